//! What stands behind a queue handle: bounded, and one completion for each operation.

use std::collections::{BTreeMap, VecDeque};
use std::mem::MaybeUninit;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::constants::{RMQ_EVENT_CHANGE, RMQ_EVENT_OVERFLOW};
use super::encode::{self, Encoded};
use super::guard::panicked;
use super::handle::{self, Kind, Object};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::lock;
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

pub(super) struct Mailbox {
    capacity: usize,
    state: Mutex<State>,
    arrived: Condvar,
}

impl Object for Mailbox {
    const KIND: Kind = Kind::Queue;
}

#[derive(Default)]
struct State {
    events: VecDeque<(Class, Encoded)>,
    /// Whoever removes an operation from here queues its completion.
    under_way: BTreeMap<OperationId, Option<CancellationToken>>,
    next_number: u64,
    /// Operations under way, and completions not yet polled.
    reserved: usize,
    /// The count and bytes of the other notices, and of changes.
    notices: [(usize, usize); 2],
    dropped_notices: u64,
    sleepers: usize,
    wake_socket: Option<WakeSocket>,
    released: bool,
}

/// What a poll found.
pub(super) enum Polled {
    Wrote(usize),
    Needs(usize),
}

impl Mailbox {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::default(), arrived: Condvar::new() }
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
        Ok(Operation { mailbox: self.clone(), id, completed: false })
    }

    pub(super) fn cancel(&self, tag: u64) {
        let mut state = lock(&self.state);
        while let Some((&id, _)) = state.under_way.range((tag, 0)..=(tag, u64::MAX)).next() {
            state.under_way.remove(&id).flatten().inspect(CancellationToken::cancel);
            self.push(&mut state, Class::Completion, tag, encode::failure(&Error::cancelled()));
        }
    }

    /// Drops the notice if the host has fallen too far behind.
    pub(super) fn notify(&self, tag: u64, notice: Encoded) {
        let mut state = lock(&self.state);
        let is_change = notice.head.kind == RMQ_EVENT_CHANGE;
        let (count, bytes) = state.notices[usize::from(is_change)];
        if count >= MAX_NOTICES || bytes >= MAX_NOTICE_BYTES {
            state.dropped_notices += 1;
        } else {
            self.push(&mut state, Class::Notice { is_change }, tag, notice);
        }
    }

    pub(super) fn ask(&self, tag: u64, request: u64, mut question: Encoded) {
        question.head.request = request;
        self.push(&mut lock(&self.state), Class::Request, tag, question);
    }

    pub(super) fn withdraw(&self, request: u64) {
        lock(&self.state).events.retain(|(_, event)| event.head.request != request);
    }

    fn push(&self, state: &mut State, class: Class, tag: u64, mut event: Encoded) {
        if state.released {
            return;
        }
        if let Class::Notice { is_change } = class {
            let (count, bytes) = &mut state.notices[usize::from(is_change)];
            (*count, *bytes) = (*count + 1, *bytes + event.len());
        }
        event.head.tag = tag;
        state.events.push_back((class, event));
        if state.events.len() == 1 {
            self.wake(state);
        }
    }

    fn wake(&self, state: &State) {
        state.wake_socket.as_ref().inspect(|socket| socket.wake());
        if state.sleepers > 0 {
            self.arrived.notify_one();
        }
    }

    pub(super) fn set_wake_socket(&self, socket: Option<WakeSocket>) {
        let mut state = lock(&self.state);
        state.wake_socket = socket;
        if !state.events.is_empty() {
            self.wake(&state);
        }
    }

    /// Moves as many whole events as fit. `None` waits until there is one.
    pub(super) fn poll(
        &self,
        buffer: &mut [MaybeUninit<u8>],
        wait: Option<Duration>,
    ) -> Result<Polled> {
        let is_idle = |state: &mut State| state.events.is_empty() && !state.released;
        let mut state = lock(&self.state);
        state.sleepers += 1;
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
        state.sleepers -= 1;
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
            self.push(
                &mut state,
                Class::Notice { is_change: false },
                0,
                encode::plain(RMQ_EVENT_OVERFLOW, Some(text.as_bytes())),
            );
        }
        let Some((_, next)) = state.events.front() else { return Ok(Polled::Wrote(written)) };
        // What is left must not wait for the next arrival.
        self.wake(&state);
        Ok(if written == 0 { Polled::Needs(next.len()) } else { Polled::Wrote(written) })
    }

    pub(super) fn release(&self) {
        let mut state = lock(&self.state);
        state.released = true;
        state.events = VecDeque::new();
        state.wake_socket = None;
        self.arrived.notify_all();
    }
}

/// The promise of one completion. If it is dropped unkept, as by a panic, it completes as failed.
pub(super) struct Operation {
    mailbox: Arc<Mailbox>,
    id: OperationId,
    completed: bool,
}

impl Operation {
    pub(super) fn is_cancelled(&self) -> bool {
        !lock(&self.mailbox.state).under_way.contains_key(&self.id)
    }

    pub(super) fn complete(&mut self, outcome: Result<Encoded>) {
        let event = outcome.unwrap_or_else(|error| encode::failure(&error));
        let mut state = lock(&self.mailbox.state);
        if state.under_way.remove(&self.id).is_some() {
            self.mailbox.push(&mut state, Class::Completion, self.id.0, event);
        }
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
