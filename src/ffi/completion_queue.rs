//! The completion queue: the only way in which the core tells a C host anything.
//!
//! An operation is *under way* from the call that reserves its room until it is completed or
//! cancelled, then *queued*, and its room is free once a poll has taken it. Invariant: whoever
//! removes it from those under way queues its completion, so there is exactly one, and it always
//! fits. Notices (logs, events, changes) have a budget, and are dropped beyond it. A request to the
//! host is taken off the queue if it expires first.

use std::collections::{BTreeMap, VecDeque};
use std::mem::MaybeUninit;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::constants::{RMQ_EVENT_CHANGE, RMQ_EVENT_OVERFLOW};
use super::encode::{self, Encoded};
use super::guard::panicked;
use super::handle::{self, Kind, Object};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{self, lock};
use crate::sys::WakeSocket;

pub(super) const DEFAULT_CAPACITY: usize = 1 << 20;
const MAX_NOTICES: usize = 4096;
const MAX_NOTICE_BYTES: usize = 4 << 20;

/// A tag, which need not be unique, and a number that is.
type OperationId = (u64, u64);

#[derive(Clone, Copy)]
enum Class {
    Completion,
    /// Changes have a budget apart from other notices, so that a burst of logs loses none.
    Notice {
        is_change: bool,
    },
    /// Bounded by the core, which withdraws each when it expires.
    Request,
}

pub(super) struct CompletionQueue {
    capacity: usize,
    state: Mutex<State>,
    arrived: Condvar,
    /// Held by a cancel, and by each step of an operation. A receive takes its messages and
    /// completes in one step, so a cancel cannot discard them.
    pub(super) step: Mutex<()>,
}

impl Object for CompletionQueue {
    const KIND: Kind = Kind::Queue;
}

#[derive(Default)]
struct State {
    events: VecDeque<(Class, Encoded)>,
    under_way: BTreeMap<OperationId, Option<CancellationToken>>,
    next_number: u64,
    /// Operations under way, and completions not yet polled.
    reserved: usize,
    /// The count and bytes of the other notices, and of changes.
    notices: [(usize, usize); 2],
    dropped_notices: u64,
    blocked_polls: usize,
    wake_socket: Option<WakeSocket>,
    released: bool,
}

impl State {
    fn push(&mut self, class: Class, tag: u64, mut event: Encoded) {
        if self.released {
            return;
        }
        if let Class::Notice { is_change } = class {
            let (count, bytes) = &mut self.notices[usize::from(is_change)];
            (*count, *bytes) = (*count + 1, *bytes + event.len());
        }
        event.head.tag = tag;
        self.events.push_back((class, event));
    }
}

/// What a poll found.
pub(super) enum Polled {
    Wrote(usize),
    Needs(usize),
}

impl CompletionQueue {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::default(), arrived: Condvar::new(), step: Mutex::default() }
    }

    /// Reserves room for one completion. `on_cancel` fires if the host cancels the operation.
    pub(super) fn begin(
        self: &Arc<Self>,
        tag: u64,
        on_cancel: Option<CancellationToken>,
    ) -> Result<Operation> {
        let mut state = lock(&self.state);
        if state.reserved >= self.capacity {
            let message =
                format!("the queue holds its limit of {} operations; poll it", self.capacity);
            return Err(Error::new(ErrorKind::QueueFull, message));
        }
        state.reserved += 1;
        state.next_number += 1;
        let id = (tag, state.next_number);
        state.under_way.insert(id, on_cancel);
        Ok(Operation { queue: self.clone(), id, completed: false })
    }

    pub(super) fn cancel(self: &Arc<Self>, tag: u64) {
        let _between_steps = lock(&self.step);
        self.post(|state| {
            while let Some((&id, _)) = state.under_way.range((tag, 0)..=(tag, u64::MAX)).next() {
                state.under_way.remove(&id).flatten().inspect(CancellationToken::cancel);
                state.push(Class::Completion, tag, encode::failure(&Error::cancelled()));
            }
        });
    }

    /// Drops the notice if the host has fallen too far behind.
    pub(super) fn notify(self: &Arc<Self>, tag: u64, notice: Encoded) {
        self.post(|state| {
            let is_change = notice.head.kind == RMQ_EVENT_CHANGE;
            let (count, bytes) = state.notices[usize::from(is_change)];
            if count >= MAX_NOTICES || bytes >= MAX_NOTICE_BYTES {
                state.dropped_notices += 1;
            } else {
                state.push(Class::Notice { is_change }, tag, notice);
            }
        });
    }

    pub(super) fn ask(self: &Arc<Self>, tag: u64, request: u64, mut event: Encoded) {
        event.head.request = request;
        self.post(|state| state.push(Class::Request, tag, event));
    }

    pub(super) fn withdraw(&self, request: u64) {
        lock(&self.state).events.retain(|(_, event)| event.head.request != request);
    }

    /// Unlocks first: a thread that is woken into a held lock goes to sleep again.
    fn wake(&self, state: MutexGuard<'_, State>) {
        if state.events.is_empty() {
            return;
        }
        state.wake_socket.as_ref().inspect(|socket| socket.wake());
        let has_blocked_poll = state.blocked_polls > 0;
        drop(state);
        if has_blocked_poll {
            self.arrived.notify_one();
        }
    }

    /// Makes a change that may queue events, and wakes a poller if they are the first.
    fn post(self: &Arc<Self>, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        let was_empty = state.events.is_empty();
        change(&mut state);
        let is_awaited = state.blocked_polls > 0 || state.wake_socket.is_some();
        if was_empty && is_awaited && !state.events.is_empty() {
            drop(state);
            let queue = self.clone();
            runtime::after_ready_work(move || queue.wake(lock(&queue.state)));
        }
    }

    pub(super) fn set_wake_socket(&self, socket: Option<WakeSocket>) {
        let mut state = lock(&self.state);
        state.wake_socket = socket;
        self.wake(state);
    }

    /// Moves as many whole events as fit. `None` waits until there is one.
    pub(super) fn poll(
        &self,
        buffer: &mut [MaybeUninit<u8>],
        wait: Option<Duration>,
    ) -> Result<Polled> {
        let is_idle = |state: &mut State| state.events.is_empty() && !state.released;
        let mut state = lock(&self.state);
        state.blocked_polls += 1;
        state = match wait {
            Some(Duration::ZERO) => state,
            Some(wait) => {
                self.arrived
                    .wait_timeout_while(state, wait, is_idle)
                    .unwrap_or_else(PoisonError::into_inner)
                    .0
            }
            None => self.arrived.wait_while(state, is_idle).unwrap_or_else(PoisonError::into_inner),
        };
        state.blocked_polls -= 1;
        if state.released {
            return Err(handle::released::<Self>());
        }
        let mut written = 0;
        while state.events.front().is_some_and(|(_, event)| event.len() <= buffer.len() - written)
            && let Some((class, event)) = state.events.pop_front()
        {
            event.write_to(&mut buffer[written..]);
            written += event.len();
            match class {
                Class::Completion => state.reserved -= 1,
                Class::Notice { is_change } => {
                    let (count, bytes) = &mut state.notices[usize::from(is_change)];
                    (*count, *bytes) = (*count - 1, *bytes - event.len());
                }
                Class::Request => {}
            }
        }
        if written > 0 && state.dropped_notices > 0 {
            let text = format!(
                "{} notices were dropped, as the queue was not polled in time",
                std::mem::take(&mut state.dropped_notices)
            );
            state.push(
                Class::Notice { is_change: false },
                0,
                encode::plain(RMQ_EVENT_OVERFLOW, Some(text.as_bytes())),
            );
        }
        let polled = match state.events.front() {
            Some((_, next)) if written == 0 => Polled::Needs(next.len()),
            _ => Polled::Wrote(written),
        };
        // What is left must not wait for the next arrival.
        self.wake(state);
        Ok(polled)
    }

    pub(super) fn release(&self) {
        let mut state = lock(&self.state);
        state.released = true;
        state.events = VecDeque::new();
        state.wake_socket = None;
        self.arrived.notify_all();
    }
}

/// Owes one completion. If it is dropped first, as by a panic, it completes as failed.
pub(super) struct Operation {
    queue: Arc<CompletionQueue>,
    id: OperationId,
    completed: bool,
}

impl Operation {
    pub(super) fn is_cancelled(&self) -> bool {
        !lock(&self.queue.state).under_way.contains_key(&self.id)
    }

    pub(super) fn complete(&mut self, outcome: Result<Encoded>) {
        let event = outcome.unwrap_or_else(|error| encode::failure(&error));
        self.queue.post(|state| {
            if state.under_way.remove(&self.id).is_some() {
                state.push(Class::Completion, self.id.0, event);
            }
        });
        self.completed = true;
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        if !self.completed {
            self.complete(Err(panicked()));
        }
    }
}
