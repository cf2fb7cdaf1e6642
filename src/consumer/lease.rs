//! Keeps the messages that a push consumer holds hidden from the rest of its group.
//!
//! The proxy offers to do this, but then it also hides the messages of a reply that never arrived,
//! for three hours or until this client ends. In a FIFO group that stops their whole queue.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::settle::{self, Redelivery};
use crate::config::Config;
use crate::error::ErrorKind;
use crate::message::ReceivedMessage;
use crate::runtime::lock;
use crate::session::Run;

/// The stock proxy refuses a poll that asks for less.
const MIN_TERM: Duration = Duration::from_secs(10);
/// Leases are looked at this many times in the shortest term.
const CHECKS_PER_TERM: u32 = 10;
/// A lease is renewed after this share of its term, which leaves time to get over an outage.
const RENEW_AFTER_ONE_IN: u32 = 3;
const MAX_RENEWALS_AT_ONCE: usize = 32;

/// How long a poll or a renewal hides a message.
pub(super) fn term(config: &Config) -> Duration {
    config.options().invisible_duration.max(MIN_TERM)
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
    renew_at: Instant,
    is_renewing: bool,
}

impl Leases {
    /// For a message that was hidden for `term` just now. Returns the lease's number.
    pub(super) fn take(&self, message: ReceivedMessage, term: Duration) -> u64 {
        let renew_at = Instant::now() + term / RENEW_AFTER_ONE_IN;
        let mut state = lock(&self.state);
        let number = state.next_number;
        state.next_number += 1;
        state.held.insert(number, Lease { message, renew_at, is_renewing: false });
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
                if !held.get(&number).is_some_and(|lease| lease.is_renewing) {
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
        loop {
            while lock(&self.state).held.is_empty() {
                self.taken.notified().await;
            }
            sleep(MIN_TERM / CHECKS_PER_TERM).await;
            let renew = |number| self.renew(run, number);
            stream::iter(self.due()).for_each_concurrent(MAX_RENEWALS_AT_ONCE, renew).await;
        }
    }

    fn due(&self) -> Vec<u64> {
        let (now, state) = (Instant::now(), lock(&self.state));
        state.held.iter().filter(|(_, lease)| lease.renew_at <= now).map(|(n, _)| *n).collect()
    }

    async fn renew(&self, run: &Run, number: u64) {
        let ticket = {
            let mut state = lock(&self.state);
            let Some(lease) = state.held.get_mut(&number) else { return };
            let ticket = lease.message.ticket();
            // Waiting for one proxy would let the leases on the others run out.
            if !run.links.by_key(&ticket.link).is_ready() {
                return;
            }
            lease.is_renewing = true;
            ticket
        };
        let (term, asked_at) = (term(&run.client.config()), Instant::now());
        let outcome = settle::change_invisible(run, &ticket, term, Redelivery::NextAttempt).await;
        let held = &mut lock(&self.state).held;
        if let Some(lease) = held.get_mut(&number) {
            lease.is_renewing = false;
            match outcome {
                Ok(handle) => {
                    lease.message.set_receipt_handle(handle);
                    lease.renew_at = asked_at + term / RENEW_AFTER_ONE_IN;
                }
                // It has run out. Settling the message will fail too, and say so.
                Err(error) if error.kind() == ErrorKind::Rejected => drop(held.remove(&number)),
                Err(_) => {}
            }
        }
        self.renewed.notify_waiters();
    }
}
