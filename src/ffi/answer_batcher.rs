//! Takes the host's answers to the core's thread, several to a wake-up.
//!
//! Requests made within [`WINDOW`] form a round. Its answers are passed on together, when the
//! last is in or the time is up. One that comes after that is passed on at once.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;

use crate::runtime::{self, lock};

const WINDOW: Duration = Duration::from_millis(1);

type Held<T> = Vec<(oneshot::Sender<T>, T)>;

pub(super) struct AnswerBatcher<T>(Mutex<Round<T>>);

struct Round<T> {
    number: u64,
    is_open: bool,
    unanswered: usize,
    held: Held<T>,
}

/// The way back for one answer.
pub(super) struct Reply<T> {
    answers: Arc<AnswerBatcher<T>>,
    round: u64,
    sender: oneshot::Sender<T>,
}

impl<T> Default for AnswerBatcher<T> {
    fn default() -> Self {
        Self(Mutex::new(Round { number: 0, is_open: false, unanswered: 0, held: Vec::new() }))
    }
}

impl<T: Send + 'static> AnswerBatcher<T> {
    pub(super) fn expect(self: &Arc<Self>) -> (Reply<T>, oneshot::Receiver<T>) {
        let (sender, receiver) = oneshot::channel();
        let mut round = lock(&self.0);
        round.unanswered += 1;
        // A lone request's answer is never held, so it needs no timer.
        if round.unanswered > 1
            && !std::mem::replace(&mut round.is_open, true)
            && let Ok(runtime) = runtime::handle()
        {
            runtime.spawn(self.clone().close_round());
        }
        (Reply { answers: self.clone(), round: round.number, sender }, receiver)
    }

    async fn close_round(self: Arc<Self>) {
        tokio::time::sleep(WINDOW).await;
        let mut round = lock(&self.0);
        (round.number, round.is_open, round.unanswered) = (round.number + 1, false, 0);
        let held = std::mem::take(&mut round.held);
        drop(round);
        pass_on(held);
    }
}

impl<T: Send + 'static> Reply<T> {
    /// `None` if nobody waits for the answer any more.
    pub(super) fn give(self, answer: T) -> Option<()> {
        let mut round = lock(&self.answers.0);
        let is_current = round.number == self.round;
        round.unanswered -= usize::from(is_current);
        if !is_current || (round.unanswered == 0 && round.held.is_empty()) {
            drop(round);
            return self.sender.send(answer).ok();
        }
        let is_awaited = !self.sender.is_closed();
        round.held.push((self.sender, answer));
        if round.unanswered == 0 {
            let held = std::mem::take(&mut round.held);
            drop(round);
            runtime::handle().ok()?.spawn(async { pass_on(held) });
        }
        is_awaited.then_some(())
    }
}

fn pass_on<T>(held: Held<T>) {
    for (sender, answer) in held {
        let _ = sender.send(answer);
    }
}
