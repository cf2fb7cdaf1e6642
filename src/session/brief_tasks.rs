//! Runs a client's per-message tasks inside one task of the runtime.
//!
//! Spawning a task of the runtime from another thread is a system call, and needs a large aligned
//! allocation. Here only the first of a burst wakes the core's thread. The RPCs of a burst also all
//! start before the connection's driver runs, so they share one write.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, CatchUnwind, FutureExt};
use futures_util::stream::FuturesUnordered;
use futures_util::task::AtomicWaker;
use tokio::time::{Instant, Sleep, sleep};

use crate::runtime::lock;

/// Less than the timeouts that an RPC usually has.
const EARLY_TIMER: Duration = Duration::from_millis(50);

type Task = BoxFuture<'static, ()>;

pub(super) struct BriefTasks {
    /// `None` once the runner is gone.
    queued: Mutex<Option<Vec<Task>>>,
    runner: AtomicWaker,
}

impl BriefTasks {
    /// The future runs the tasks and never ends. Dropping it drops them.
    pub(super) fn new(
        on_panic: impl Fn(Box<dyn Any + Send>) + Send + Unpin,
    ) -> (Arc<Self>, impl Future<Output = ()> + Send) {
        let tasks = Arc::new(Self { queued: Some(Vec::new()).into(), runner: AtomicWaker::new() });
        let (running, early_timer) = (FuturesUnordered::new(), Box::pin(sleep(Duration::ZERO)));
        let runner = Runner { tasks: tasks.clone(), running, early_timer, on_panic };
        // One task's budget of operations is too small for all of them.
        (tasks, tokio::task::unconstrained(runner))
    }

    /// Gives the task back if the runner is gone.
    pub(super) fn push(&self, task: Task) -> Result<(), Task> {
        match &mut *lock(&self.queued) {
            Some(queued) => queued.push(task),
            None => return Err(task),
        }
        self.runner.wake();
        Ok(())
    }
}

struct Runner<P> {
    tasks: Arc<BriefTasks>,
    running: FuturesUnordered<CatchUnwind<AssertUnwindSafe<Task>>>,
    /// Tokio makes two system calls for a timer that is due before all others. While there is
    /// traffic this one is, and the timeout of each RPC is not.
    early_timer: Pin<Box<Sleep>>,
    on_panic: P,
}

impl<P: Fn(Box<dyn Any + Send>) + Unpin> Future for Runner<P> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Self { tasks, running, early_timer, on_panic } = &mut *self;
        tasks.runner.register(context.waker());
        let queued = lock(&tasks.queued).as_mut().map(std::mem::take).unwrap_or_default();
        if !queued.is_empty() && early_timer.poll_unpin(context).is_ready() {
            early_timer.as_mut().reset(Instant::now() + EARLY_TIMER);
        }
        running.extend(queued.into_iter().map(|task| AssertUnwindSafe(task).catch_unwind()));
        while let Poll::Ready(Some(outcome)) = running.poll_next_unpin(context) {
            outcome.unwrap_or_else(&*on_panic);
        }
        Poll::Pending
    }
}

impl<P> Drop for Runner<P> {
    fn drop(&mut self) {
        let queued = lock(&self.tasks.queued).take();
        // Unlocked, since a task that is dropped may start another.
        drop(queued);
    }
}
