//! The object behind a client handle, and the two ways to run an operation on it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::completion_queue::CompletionQueue;
use super::encode::Encoded;
use super::handle::{self, Kind, Object};
use super::types::{rmq_client_t, rmq_queue_t};
use crate::config::ClientType;
use crate::consumer::{PullConsumer, SimpleConsumer};
use crate::error::{Error, Result};
use crate::producer::Producer;
use crate::runtime::{self, lock};
use crate::session::Session;

/// How many claimed requests of one kind may be unanswered.
pub(super) const MAX_CALLBACKS: usize = 256;

pub(super) struct Instance {
    pub(super) session: Session,
    producer: Option<Producer>,
    simple_consumer: Option<SimpleConsumer>,
    pull_consumer: Option<PullConsumer>,
    pub(super) released: CancellationToken,
    /// For each kind of request, from RMQ_EVENT_VALIDATE on.
    pub(super) callbacks: [Arc<Semaphore>; 7],
}

impl Object for Instance {
    const KIND: Kind = Kind::Client;
}

impl Instance {
    /// A data path does nothing until it is called, so every client can serve as a bare session.
    pub(super) fn new(session: Session) -> Result<Self> {
        let is =
            |client_type| (session.config().client_type() == client_type).then(|| session.clone());
        Ok(Self {
            producer: is(ClientType::Producer).map(Producer::from_session).transpose()?,
            simple_consumer: is(ClientType::SimpleConsumer)
                .map(SimpleConsumer::from_session)
                .transpose()?,
            pull_consumer: is(ClientType::PullConsumer)
                .map(PullConsumer::from_session)
                .transpose()?,
            session,
            released: CancellationToken::new(),
            callbacks: std::array::from_fn(|_| Arc::new(Semaphore::new(MAX_CALLBACKS))),
        })
    }

    pub(super) fn producer(&self) -> Result<&Producer> {
        self.producer.as_ref().ok_or_else(|| self.is_not(ClientType::Producer))
    }

    pub(super) fn simple_consumer(&self) -> Result<&SimpleConsumer> {
        self.simple_consumer.as_ref().ok_or_else(|| self.is_not(ClientType::SimpleConsumer))
    }

    pub(super) fn pull_consumer(&self) -> Result<&PullConsumer> {
        self.pull_consumer.as_ref().ok_or_else(|| self.is_not(ClientType::PullConsumer))
    }

    fn is_not(&self, wanted: ClientType) -> Error {
        wanted.wanted_of(self.session.config().client_type())
    }

    /// Operations hold the session too, so dropping ours would not be enough.
    pub(super) fn release(&self) -> Result<()> {
        self.released.cancel();
        self.session.lifecycle().map(|lifecycle| lifecycle.abort())
    }
}

/// An operation that a blocking call and its `_async` form share.
pub(super) trait Work<T = ()>: Future<Output = Result<T>> + Send + 'static {}

impl<T, F: Future<Output = Result<T>> + Send + 'static> Work<T> for F {}

/// `work` is polled first, so a result that it already has is not lost.
async fn unless_cancelled<T>(
    cancelled: &CancellationToken,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        biased;
        result = work => result.map_err(|error| if cancelled.is_cancelled() { Error::cancelled() } else { error }),
        () = cancelled.cancelled() => Err(Error::cancelled()),
    }
}

/// The usual executors park through thread-locals, which are gone by the time that `atexit`
/// handlers and static destructors close their clients.
fn wait_for<T>(work: impl Future<Output = T>) -> T {
    #[derive(Default)]
    struct ThreadWaker(Mutex<bool>, Condvar);
    impl Wake for ThreadWaker {
        fn wake(self: Arc<Self>) {
            runtime::after_ready_work(move || {
                *lock(&self.0) = true;
                self.1.notify_one();
            });
        }
    }
    let signal = Arc::new(ThreadWaker::default());
    let (waker, mut work) = (Waker::from(signal.clone()), pin!(work));
    loop {
        if let Poll::Ready(result) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
            return result;
        }
        *signal
            .1
            .wait_while(lock(&signal.0), |is_woken| !*is_woken)
            .unwrap_or_else(PoisonError::into_inner) = false;
    }
}

/// Waits on the host's thread. The work itself still runs on the core's.
pub(super) fn block<T, F: IntoFuture<Output = Result<T>>>(
    client: rmq_client_t,
    prepare: impl FnOnce(&Instance) -> Result<F>,
) -> Result<T> {
    let instance = handle::get::<Instance>(client)?;
    wait_for(unless_cancelled(&instance.released, prepare(&instance)?.into_future()))
}

/// `into_future` runs during the call, once nothing can make the call fail any more.
pub(super) fn submit<
    T: Send + 'static,
    F: IntoFuture<Output = Result<T>, IntoFuture: Send + 'static>,
>(
    client: rmq_client_t,
    queue: rmq_queue_t,
    tag: u64,
    encode: fn(T) -> Encoded,
    prepare: impl FnOnce(&Instance) -> Result<F>,
) -> Result<()> {
    let (instance, queue) =
        (handle::get::<Instance>(client)?, handle::get::<CompletionQueue>(queue)?);
    let (runtime, work) = (runtime::handle()?, prepare(&instance)?);
    let cancelled = instance.released.child_token();
    let mut operation = queue.begin(tag, Some(cancelled.clone()))?;
    let work = work.into_future();
    runtime.spawn(async move {
        let mut work = pin!(unless_cancelled(&cancelled, work));
        let step = |context: &mut Context<'_>| {
            let _no_cancel = lock(&queue.step);
            // The host has had its completion by then, so a receive would take messages for nobody.
            if cancelled.is_cancelled() && operation.is_cancelled() {
                return Poll::Ready(());
            }
            work.as_mut().poll(context).map(|outcome| operation.complete(outcome.map(encode)))
        };
        poll_fn(step).await;
    });
    Ok(())
}
