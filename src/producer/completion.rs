//! Where the result of a send goes: a future, a C caller's queue, or a send-many's list.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use futures_util::FutureExt;
use tokio::sync::oneshot;

use crate::error::{Error, Result};
use crate::message::MessageHandle;
use crate::runtime::lock;

/// The server's confirmation that it has stored a message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SendReceipt {
    /// The id that consumers see.
    pub message_id: String,
    /// The topic that it went to.
    pub topic: String,
    /// Its position in its queue.
    pub offset: i64,
    /// For a delayed message, what [`crate::Producer::recall`] takes.
    pub recall_handle: Option<String>,
}

/// A stored message, and the means to end its transaction if it has one.
#[derive(Debug)]
pub(crate) struct Sent {
    pub(crate) receipt: SendReceipt,
    pub(crate) handle: Option<Box<MessageHandle>>,
}

pub(crate) type SendResults = Vec<Result<SendReceipt>>;

/// Takes the result of one send, or with `SendResults` those of a send-many.
pub(crate) trait Completion<T = Result<Sent>>: Send + Sync {
    /// Whether the sender no longer wants it sent.
    fn is_withdrawn(&self) -> bool;

    fn complete(self: Box<Self>, result: T);
}

impl<T: Send> Completion<T> for oneshot::Sender<T> {
    fn is_withdrawn(&self) -> bool {
        self.is_closed()
    }

    fn complete(self: Box<Self>, result: T) {
        let _ = self.send(result);
    }
}

/// The result of a message in the buffer. The message is sent even if this is dropped.
#[derive(Debug)]
pub struct PendingSend {
    result: oneshot::Receiver<Result<Sent>>,
    is_kept: Arc<AtomicBool>,
}

struct PendingResult {
    result: oneshot::Sender<Result<Sent>>,
    is_kept: Arc<AtomicBool>,
}

impl PendingSend {
    /// Dropping it withdraws the message, until [`Self::kept_on_drop`].
    pub(super) fn new() -> (Box<dyn Completion>, Self) {
        let ((sender, result), is_kept) = (oneshot::channel(), Arc::<AtomicBool>::default());
        (
            Box::new(PendingResult { result: sender, is_kept: is_kept.clone() }),
            Self { result, is_kept },
        )
    }

    pub(super) fn kept_on_drop(self) -> Self {
        self.is_kept.store(true, Ordering::Relaxed);
        self
    }

    pub(super) async fn sent(self) -> Result<Sent> {
        self.result.await.unwrap_or_else(|_| Err(Error::closed()))
    }
}

impl Future for PendingSend {
    type Output = Result<SendReceipt>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.result.poll_unpin(cx).map(|result| Ok(result.map_err(|_| Error::closed())??.receipt))
    }
}

impl Completion for PendingResult {
    fn is_withdrawn(&self) -> bool {
        self.result.is_closed() && !self.is_kept.load(Ordering::Relaxed)
    }

    fn complete(self: Box<Self>, result: Result<Sent>) {
        let _ = self.result.send(result);
    }
}

/// Gathers the results of a send-many, and completes when its last holder drops it.
pub(super) struct SendMany {
    results: Mutex<SendResults>,
    completion: Option<Box<dyn Completion<SendResults>>>,
}

impl SendMany {
    /// `results` has an element for each message, which stands unless it is replaced.
    pub(super) fn new(
        results: SendResults,
        completion: Box<dyn Completion<SendResults>>,
    ) -> Arc<Self> {
        Arc::new(Self { results: Mutex::new(results), completion: Some(completion) })
    }

    pub(super) fn completion_of(self: &Arc<Self>, index: usize) -> Box<dyn Completion> {
        Box::new((self.clone(), index))
    }
}

impl Completion for (Arc<SendMany>, usize) {
    fn is_withdrawn(&self) -> bool {
        self.0.completion.as_ref().is_some_and(|completion| completion.is_withdrawn())
    }

    fn complete(self: Box<Self>, result: Result<Sent>) {
        lock(&self.0.results)[self.1] = result.map(|sent| sent.receipt);
    }
}

impl Drop for SendMany {
    fn drop(&mut self) {
        if let Some(completion) = self.completion.take() {
            completion.complete(std::mem::take(&mut *lock(&self.results)));
        }
    }
}
