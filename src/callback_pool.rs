//! Runs a Rust application's callbacks off the core's thread, where one that blocked would stop
//! every client of the process.
//!
//! Each poll of a callback's future is a job, so a future that awaits holds no thread. A worker
//! that takes a job wakes one more if jobs remain and none is already waking. Quick callbacks are
//! thus drained by one or two threads, and blocking ones spread over as many as they need.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::future::BoxFuture;
use once_cell::sync::OnceCell;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{Notify, oneshot};

use crate::runtime::{after_ready_work, lock};
use crate::sys::PerProcess;

/// More than one consumer's slots can be. Threads end after ten idle seconds.
const MAX_THREADS: usize = 16_384;

static POOL: PerProcess<OnceCell<Pool>> = PerProcess::new();

struct Pool {
    /// Only its blocking threads are used.
    threads: Runtime,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    is_waking: bool,
}

struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Awaits `future`, polling it on the pool inside the caller's tokio context. `None` if it panics.
pub(crate) async fn run<T: Send + 'static>(mut future: BoxFuture<'static, T>) -> Option<T> {
    let pool = POOL.get().get_or_try_init(Pool::new).ok()?;
    let woken = Arc::new(Woken(Notify::new()));
    loop {
        let (waker, context) = (Waker::from(woken.clone()), Handle::current());
        let (done, polled) = oneshot::channel();
        pool.submit(Box::new(move || {
            let _context = context.enter();
            if !done.is_closed() {
                let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
                let _ = done.send((poll, future));
            }
        }));
        future = match polled.await.ok()? {
            (Poll::Ready(output), _) => return Some(output),
            (Poll::Pending, future) => future,
        };
        woken.0.notified().await;
    }
}

impl Pool {
    fn new() -> std::io::Result<Self> {
        let mut builder = Builder::new_current_thread();
        let threads = builder.max_blocking_threads(MAX_THREADS).thread_name("rmqcore-callback");
        Ok(Self { threads: threads.build()?, queue: Mutex::default() })
    }

    fn submit(&'static self, job: Box<dyn FnOnce() + Send>) {
        let mut queue = lock(&self.queue);
        queue.jobs.push_back(job);
        if !std::mem::replace(&mut queue.is_waking, true) {
            drop(queue);
            after_ready_work(|| self.wake_worker());
        }
    }

    fn wake_worker(&'static self) {
        self.threads.spawn_blocking(|| self.work());
    }

    fn work(&'static self) {
        let mut queue = lock(&self.queue);
        queue.is_waking = false;
        while let Some(job) = queue.jobs.pop_front() {
            let needs_help =
                !queue.jobs.is_empty() && !std::mem::replace(&mut queue.is_waking, true);
            drop(queue);
            if needs_help {
                self.wake_worker();
            }
            let _ = catch_unwind(AssertUnwindSafe(job));
            queue = lock(&self.queue);
        }
    }
}
