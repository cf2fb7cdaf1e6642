//! Lets the futures inside one task wake each other without going through the scheduler.
//!
//! Tokio treats a task that is woken while it runs as yielding, and wakes another thread to steal
//! it. That costs more than relaying an RPC does. Here a wake-up during a poll only sets `WOKEN`,
//! and the poll is repeated. Invariant: none is lost, since `RUNNING` is cleared only if `WOKEN` is
//! not set.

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
struct InlineWaker {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Wake for InlineWaker {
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
pub(crate) fn poll_inline<T>(
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
) -> impl Future<Output = T> {
    let inline = Arc::<InlineWaker>::default();
    let waker = Waker::from(inline.clone());
    poll_fn(move |task| {
        inline.task.register(task.waker());
        for _ in 0..MAX_ROUNDS {
            inline.state.swap(RUNNING, AcqRel);
            let outcome = poll(&mut Context::from_waker(&waker));
            if outcome.is_ready()
                || inline.state.compare_exchange(RUNNING, 0, AcqRel, Acquire).is_ok()
            {
                return outcome;
            }
        }
        task.waker().wake_by_ref();
        Poll::Pending
    })
}
