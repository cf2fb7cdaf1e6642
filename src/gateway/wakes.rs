//! Lets the parts of one task wake each other without going through the scheduler.
//!
//! Tokio takes a task that is woken while it runs for one that yields, and rouses another thread
//! to steal it. That costs more than relaying a call does.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::AcqRel, Ordering::Acquire};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

const RUNNING: u8 = 1;
const WOKEN: u8 = 2;
/// After this many polls in a row, other tasks get their turn.
const MAX_ROUNDS: usize = 16;

#[derive(Default)]
struct Alarm {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.fetch_or(WOKEN, AcqRel) & RUNNING == 0 {
            self.task.wake();
        }
    }
}

/// Like [`poll_fn`], but a wake-up during `poll` just makes it run again.
pub(super) fn poll_until_quiet<T>(
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
) -> impl Future<Output = T> {
    let alarm = Arc::<Alarm>::default();
    let waker = Waker::from(alarm.clone());
    poll_fn(move |task| {
        alarm.task.register(task.waker());
        for _ in 0..MAX_ROUNDS {
            alarm.state.swap(RUNNING, AcqRel);
            let outcome = poll(&mut Context::from_waker(&waker));
            if outcome.is_ready()
                || alarm.state.compare_exchange(RUNNING, 0, AcqRel, Acquire).is_ok()
            {
                return outcome;
            }
        }
        task.waker().wake_by_ref();
        Poll::Pending
    })
}
