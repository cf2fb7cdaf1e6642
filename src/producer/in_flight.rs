//! Bounds a producer's send RPCs in flight, by count and by bytes.
//!
//! The count is a window. It grows while confirmations come quickly, which fills a long link, and
//! shrinks while they come slowly, since more RPCs would only queue in the broker and time out.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use super::fair_queue::FairQueue;
use crate::batching::Load;
use crate::runtime::lock;

/// One topic gets four fifths of this: 64 to 512.
const WINDOW: RangeInclusive<usize> = 80..=640;
/// One topic gets 4 MiB, so a burst takes no longer on the wire than the largest body alone.
const MAX_BYTES: usize = 5 << 20;

pub(super) struct InFlight(Mutex<State>);

struct State {
    rpcs: FairQueue<Waiter>,
    limit: Load,
    was_last_quick: bool,
}

struct Waiter {
    topic: Arc<str>,
    load: Load,
    granted: oneshot::Sender<()>,
}

/// The right to one RPC, or the wait for it.
pub(super) struct Permit<'a> {
    in_flight: &'a InFlight,
    topic: &'a Arc<str>,
    load: Load,
    grant: Option<oneshot::Receiver<()>>,
}

impl InFlight {
    pub(super) fn new() -> Self {
        let limit = Load { count: *WINDOW.start(), bytes: MAX_BYTES };
        Self(Mutex::new(State { rpcs: FairQueue::new(true), limit, was_last_quick: false }))
    }

    pub(super) fn request<'a>(&'a self, topic: &'a Arc<str>, bytes: usize) -> Permit<'a> {
        let load = Load { count: 1, bytes };
        Permit { in_flight: self, topic, load, grant: lock(&self.0).take_or_wait(topic, load) }
    }

    /// `max_streams` is how many RPCs the proxy allows on a connection. Past that, those of a
    /// healthy topic would wait behind those that hang.
    pub(super) fn record_confirmation(&self, is_quick: bool, max_streams: usize) {
        let state = &mut *lock(&self.0);
        let count = if is_quick { state.limit.count + 1 } else { state.limit.count - 1 };
        state.limit.count =
            count.clamp(*WINDOW.start(), *WINDOW.end()).min(max_streams - max_streams / 8).max(1);
        state.was_last_quick = is_quick;
    }

    pub(super) fn was_last_confirmation_quick(&self) -> bool {
        lock(&self.0).was_last_quick
    }
}

impl State {
    fn take_or_wait(&mut self, topic: &Arc<str>, load: Load) -> Option<oneshot::Receiver<()>> {
        if self.rpcs.has_room_for(topic, load, self.limit) {
            self.rpcs.take(topic, load);
            return None;
        }
        let (granted, grant) = oneshot::channel();
        self.rpcs.wait(topic, load, Waiter { topic: topic.clone(), load, granted });
        Some(grant)
    }
}

impl Permit<'_> {
    pub(super) fn is_granted(&self) -> bool {
        self.grant.is_none()
    }

    pub(super) async fn granted(&mut self) {
        if let Some(grant) = &mut self.grant {
            let _ = grant.await;
            self.grant = None;
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let state = &mut *lock(&self.in_flight.0);
        // The receiver is dropped under the lock, so no grant can come after this look.
        if self.grant.take().is_some_and(|mut grant| grant.try_recv().is_err()) {
            return;
        }
        state.rpcs.release(self.topic, self.load);
        while let Some(Waiter { topic, load, granted }) = state.rpcs.admit_next(state.limit) {
            if granted.send(()).is_err() {
                state.rpcs.release(&topic, load);
            }
        }
    }
}
