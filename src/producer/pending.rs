//! The result of a send, as a future.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::{Completion, SendReceipt, Sent};
use crate::error::{Error, Result};

/// The result of a message in the buffer. The message is sent even if this is dropped.
#[derive(Debug)]
pub struct PendingSend {
    result: oneshot::Receiver<Result<Sent>>,
    withdrawable: Arc<AtomicBool>,
}

struct Waiter {
    result: oneshot::Sender<Result<Sent>>,
    withdrawable: Arc<AtomicBool>,
}

impl PendingSend {
    pub(super) fn new() -> (Box<dyn Completion>, Self) {
        let (sender, result) = oneshot::channel();
        let withdrawable = Arc::new(AtomicBool::new(false));
        (
            Box::new(Waiter { result: sender, withdrawable: withdrawable.clone() }),
            Self { result, withdrawable },
        )
    }

    pub(crate) fn withdrawn_on_drop(self) -> Self {
        self.withdrawable.store(true, Ordering::Relaxed);
        self
    }

    pub(super) fn kept_on_drop(self) -> Self {
        self.withdrawable.store(false, Ordering::Relaxed);
        self
    }

    pub(crate) async fn sent(self) -> Result<Sent> {
        self.result.await.unwrap_or_else(|_| Err(Error::closed()))
    }
}

impl Future for PendingSend {
    type Output = Result<SendReceipt>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.result.poll_unpin(cx).map(|result| Ok(result.map_err(|_| Error::closed())??.receipt))
    }
}

impl Completion for Waiter {
    fn is_withdrawn(&self) -> bool {
        self.result.is_closed() && self.withdrawable.load(Ordering::Relaxed)
    }

    fn complete(self: Box<Self>, result: Result<Sent>) {
        let _ = self.result.send(result);
    }
}
