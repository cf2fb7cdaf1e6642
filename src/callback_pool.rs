//! Runs a Rust application's callbacks off the core's thread, where one that blocked would stop
//! every client of the process.
//!
//! Each poll of a callback's future is a job, so a future that awaits holds no thread. A worker
//! runs jobs until none is left, and then passes their results to the core together. Before each
//! job it makes sure that another worker is waking if anything else is pending, in case this job
//! blocks. Quick callbacks thus cost a few wake-ups for many, and blocking ones get a thread each.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::future::BoxFuture;
use once_cell::sync::OnceCell;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{Notify, oneshot};

use crate::runtime::{self, after_ready_work, lock};
use crate::sys::PerProcess;

/// More than one consumer's slots can be. Threads end after ten idle seconds.
const MAX_THREADS: usize = 16_384;

static POOL: PerProcess<OnceCell<Pool>> = PerProcess::new();

type Job = Box<dyn FnOnce() -> Option<PassOn> + Send>;
/// Gives a job's result to the task that waits for it.
type PassOn = Box<dyn FnOnce() + Send>;

struct Pool {
    /// Only its blocking threads are used.
    threads: Runtime,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    results: Vec<PassOn>,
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
            (!done.is_closed()).then(|| {
                let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
                Box::new(move || drop(done.send((poll, future)))) as PassOn
            })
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

    fn submit(&'static self, job: Job) {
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
        queue.pass_on_results();
        while let Some(job) = queue.jobs.pop_front() {
            let is_more_pending = !(queue.jobs.is_empty() && queue.results.is_empty());
            let needs_help = is_more_pending && !std::mem::replace(&mut queue.is_waking, true);
            drop(queue);
            if needs_help {
                self.wake_worker();
            }
            let result = catch_unwind(AssertUnwindSafe(job)).ok().flatten();
            queue = lock(&self.queue);
            queue.results.extend(result);
        }
        queue.pass_on_results();
    }
}

impl Queue {
    fn pass_on_results(&mut self) {
        if let (false, Ok(core)) = (self.results.is_empty(), runtime::handle()) {
            let results = std::mem::take(&mut self.results);
            core.spawn(async { results.into_iter().for_each(|pass_on| pass_on()) });
        }
    }
}
