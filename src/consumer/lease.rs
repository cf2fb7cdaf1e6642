//! Keeps the messages that a push consumer holds hidden from the rest of its group.
//!
//! The proxy offers to do this, but then it also hides the messages of a reply that never arrived,
//! for three hours or until this client ends. In a FIFO group that stops their whole queue.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::settle::{self, Redelivery};
use crate::config::Config;
use crate::message::ReceivedMessage;
use crate::metrics::Counter;
use crate::runtime::lock;
use crate::session::Run;

/// The stock proxy refuses a poll that asks for less.
const MIN_TERM: Duration = Duration::from_secs(10);
/// Leases are looked at this many times in the shortest term.
const CHECKS_PER_TERM: u32 = 10;
/// A lease is renewed after this share of its term, which leaves time to get over an outage.
const RENEW_AFTER_ONE_IN: u32 = 3;
/// For each source, so that a broker that hangs delays only its own.
const MAX_RENEWALS_AT_ONCE: usize = 32;

/// How long a poll or a renewal hides a message.
pub(super) fn term(config: &Config) -> Duration {
    config.options().invisible_duration.max(MIN_TERM)
}

/// What the messages from one source have in common.
pub(super) struct Holding {
    pub(super) messages: Counter,
    renewals: Semaphore,
}

impl Holding {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self {
            messages: Counter::default(),
            renewals: Semaphore::new(MAX_RENEWALS_AT_ONCE),
        })
    }
}

#[derive(Default)]
pub(super) struct Leases {
    state: Mutex<State>,
    taken: Notify,
    /// Rings when a renewal has ended.
    renewed: Notify,
}

#[derive(Default)]
struct State {
    next_number: u64,
    held: BTreeMap<u64, Lease>,
}

struct Lease {
    message: ReceivedMessage,
    holding: Arc<Holding>,
    renew_at: Instant,
    renewal: Renewal,
}

#[derive(Clone, Copy, PartialEq)]
enum Renewal {
    None,
    Queued,
    Sent,
}

impl Leases {
    /// For a message that was hidden for `term` just now. Returns the lease's number.
    pub(super) fn take(
        &self,
        message: ReceivedMessage,
        term: Duration,
        holding: Arc<Holding>,
    ) -> u64 {
        let renew_at = Instant::now() + term / RENEW_AFTER_ONE_IN;
        let mut state = lock(&self.state);
        let number = state.next_number;
        state.next_number += 1;
        state.held.insert(number, Lease { message, holding, renew_at, renewal: Renewal::None });
        self.taken.notify_one();
        number
    }

    /// Waits out a renewal that is under way: settling with the handle that it replaces would
    /// report success, and the message would come again.
    pub(super) async fn end(&self, number: u64) {
        loop {
            let renewed = pin!(self.renewed.notified());
            {
                let held = &mut lock(&self.state).held;
                if !held.get(&number).is_some_and(|lease| lease.renewal == Renewal::Sent) {
                    held.remove(&number);
                    return;
                }
            }
            renewed.await;
        }
    }

    pub(super) fn abandon(&self, number: u64) {
        lock(&self.state).held.remove(&number);
    }

    /// Sleeps for good while there is no lease.
    pub(super) async fn keep_renewing(&self, run: &Arc<Run>) {
        // After a panic, the renewals of the last attempt are gone.
        lock(&self.state).held.values_mut().for_each(|lease| lease.renewal = Renewal::None);
        self.renewed.notify_waiters();
        let mut renewals = FuturesUnordered::new();
        loop {
            while renewals.is_empty() && lock(&self.state).held.is_empty() {
                self.taken.notified().await;
            }
            let next_check = Instant::now() + MIN_TERM / CHECKS_PER_TERM;
            let _ = timeout_at(next_check, renewals.by_ref().count()).await;
            sleep_until(next_check).await;
            let due = self.queue_due().into_iter();
            renewals.extend(due.map(|(number, holding)| self.renew(run, number, holding)));
        }
    }

    fn queue_due(&self) -> Vec<(u64, Arc<Holding>)> {
        let (now, mut due) = (Instant::now(), Vec::new());
        for (number, lease) in &mut lock(&self.state).held {
            if lease.renewal == Renewal::None && lease.renew_at <= now {
                lease.renewal = Renewal::Queued;
                due.push((*number, lease.holding.clone()));
            }
        }
        due
    }

    async fn renew(&self, run: &Run, number: u64, holding: Arc<Holding>) {
        let _turn = holding.renewals.acquire().await;
        let ticket = {
            let mut state = lock(&self.state);
            let Some(lease) = state.held.get_mut(&number) else { return };
            lease.renewal = Renewal::Sent;
            lease.message.ticket()
        };
        let (term, asked_at) = (term(&run.client.config()), Instant::now());
        let outcome = settle::change_invisible(run, &ticket, term, Redelivery::NextAttempt).await;
        let held = &mut lock(&self.state).held;
        if let Some(lease) = held.get_mut(&number) {
            lease.renewal = Renewal::None;
            match outcome {
                Ok(handle) => {
                    lease.message.set_receipt_handle(handle);
                    lease.renew_at = asked_at + term / RENEW_AFTER_ONE_IN;
                }
                // It has run out. Settling the message will fail too, and say so.
                Err(error) if settle::is_final(&error) => drop(held.remove(&number)),
                Err(_) => {}
            }
        }
        self.renewed.notify_waiters();
    }
}
