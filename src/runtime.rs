//! The small tokio runtime that all clients of a process share, and lock helpers for it.

use std::future::Future;
use std::sync::{Mutex, MutexGuard, PoisonError};

use once_cell::sync::OnceCell;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

use crate::error::{Error, ErrorKind, Result};
use crate::sys::{self, PerProcess};

const WORKER_THREADS: usize = 1;
/// For name lookups and file reads. They end after ten idle seconds.
const BLOCKING_THREADS: usize = 3;

static RUNTIME: PerProcess<OnceCell<Runtime>> = PerProcess::new();

/// This process's runtime, started by the first call.
pub(crate) fn handle() -> Result<&'static Handle> {
    let start = || {
        Builder::new_multi_thread()
            .worker_threads(WORKER_THREADS)
            .max_blocking_threads(BLOCKING_THREADS)
            .thread_name("rmqcore")
            .enable_all()
            .build()
    };
    match RUNTIME.get().get_or_try_init(|| sys::with_signals_blocked(start)) {
        Ok(runtime) => Ok(runtime.handle()),
        Err(cause) => Err(Error::new(
            ErrorKind::Internal,
            format!("cannot start rmqcore's thread: {cause}; check the process's limits"),
        )),
    }
}

/// Runs `work` on the shared runtime and waits for it from any executor. Dropping the returned
/// future cancels the work.
pub(crate) async fn run<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    AbortOnDropHandle::new(handle()?.spawn(work)).await.map_err(task_failed)?
}

pub(crate) fn task_failed(cause: JoinError) -> Error {
    Error::new(ErrorKind::Internal, format!("a core task failed: {cause}"))
}

/// Locks `mutex` even after a caught panic: one failed call must not fail all later ones.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
