//! The one thread that all clients of a process share, and lock helpers for it.

use std::cell::Cell;
use std::future::{Future, pending};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, thread};

use futures_util::FutureExt;
use once_cell::sync::OnceCell;
use tokio::runtime::{Builder, Handle};
use tokio::task::JoinError;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::error::{Error, ErrorKind, Result};
use crate::sys::{self, PerProcess};

const THREAD_NAME: &str = "rmqcore";
/// For name lookups, file reads and inflating. They end after ten idle seconds.
const BLOCKING_THREADS: usize = 4;
/// How many of them name lookups may hold.
pub(crate) const LOOKUP_THREADS: usize = BLOCKING_THREADS - 1;

static RUNTIME: PerProcess<OnceCell<Handle>> = PerProcess::new();

thread_local! {
    static IS_CORE_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// This process's runtime, started by the first call.
pub(crate) fn handle() -> Result<&'static Handle> {
    RUNTIME.get().get_or_try_init(|| sys::with_signals_blocked(start)).map_err(|cause| {
        Error::new(
            ErrorKind::Internal,
            format!("cannot start rmqcore's thread: {cause}; check the process's limits"),
        )
    })
}

/// This scheduler runs tasks in the order that they became ready, which lets work gather.
fn start() -> io::Result<Handle> {
    let runtime = Builder::new_current_thread()
        .max_blocking_threads(BLOCKING_THREADS)
        .thread_name(THREAD_NAME)
        .enable_all()
        .build()?;
    let handle = runtime.handle().clone();
    thread::Builder::new().name(THREAD_NAME.to_owned()).spawn(move || {
        IS_CORE_THREAD.set(true);
        runtime.block_on(pending::<()>());
    })?;
    Ok(handle)
}

/// Runs `work` on the shared runtime and waits for it from any executor. Dropping the returned
/// future cancels the work.
pub(crate) fn run<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> + Send + 'static {
    // Boxed first, as each layer around a future copies it.
    let work = work.boxed();
    async { AbortOnDropHandle::new(handle()?.spawn(work)).await.map_err(task_failed)? }
}

/// Like [`run`], for work that must not stop half way: it goes on if the future is dropped.
pub(crate) async fn finish<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    handle()?.spawn(work).await.map_err(task_failed)?
}

/// For a caller whose executor may have no timers.
pub(crate) async fn sleep_until(due: Instant) {
    let is_thread_ending = Handle::try_current().is_err_and(|it| it.is_thread_local_destroyed());
    match handle() {
        // This saves waking the core's thread, but needs thread-locals.
        Ok(core) if !is_thread_ending => {
            let timer = {
                let _context = core.enter();
                tokio::time::sleep_until(due)
            };
            timer.await;
        }
        _ => drop(run(async move { tokio::time::sleep_until(due).map(Ok).await }).await),
    }
}

/// Runs `work`, which may block, off the thread of the runtime that awaits this.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(task_failed)
}

/// On the core's thread, puts `wake` behind the work that is ready now. A wake-up costs more than
/// many messages do, so the thread that it wakes should find them all.
pub(crate) fn after_ready_work(wake: impl FnOnce() + Send + 'static) {
    match IS_CORE_THREAD.get() {
        true => drop(tokio::spawn(async { wake() })),
        false => wake(),
    }
}

pub(crate) fn task_failed(cause: JoinError) -> Error {
    Error::new(ErrorKind::Internal, format!("a core task failed: {cause}"))
}

/// Locks `mutex` even after a caught panic: one failed call must not fail all later ones.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
