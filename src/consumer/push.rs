//! The push consumer: it fetches by itself, and `dispatch` calls its listener.

use std::ops::Deref;
use std::sync::Arc;

use super::dispatch::{Dispatcher, Listener};
use super::prefetch::Prefetch;
use crate::callback::AsyncCallback;
use crate::config::{ClientType, Config};
use crate::error::Result;
use crate::message::ReceivedMessage;
use crate::runtime::{self, lock};
use crate::session::{ConsumeResult, Session};

/// Calls a listener with each message, at most `consumption-thread-count` at a time, and for a
/// FIFO consumer group one at a time per message group. Clones share one client; start it, close
/// it and change its subscriptions through its [`Session`].
#[derive(Clone, Debug)]
pub struct PushConsumer(Session);

impl PushConsumer {
    /// Makes a consumer that has not started. A listener that panics has failed that message. It
    /// may await or block: it runs on a pool of threads, inside a tokio runtime.
    pub fn new<F>(
        config: Config,
        listener: impl Fn(ReceivedMessage) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = ConsumeResult> + Send + 'static,
    {
        Self::from_session(Session::new(config)?, listener)
    }

    /// Adds a listener to a push consumer's bare session.
    pub fn from_session<F>(
        session: Session,
        listener: impl Fn(ReceivedMessage) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = ConsumeResult> + Send + 'static,
    {
        Self::attach(session, Listener::Single(AsyncCallback::new(listener)))
    }

    /// Like [`new`](Self::new), with a listener that takes up to `listener.batch-size` messages, or
    /// what arrives in `listener.batch-wait`, and gives a result for each, in order.
    ///
    /// FIFO messages come in their order. When one is to be tried again, the results of the later
    /// ones of its message group do not count, and those come again after it.
    pub fn batched<F>(
        config: Config,
        listener: impl Fn(Vec<ReceivedMessage>) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Vec<ConsumeResult>> + Send + 'static,
    {
        Self::batched_from_session(Session::new(config)?, listener)
    }

    /// Adds a batch listener to a push consumer's bare session.
    pub fn batched_from_session<F>(
        session: Session,
        listener: impl Fn(Vec<ReceivedMessage>) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Vec<ConsumeResult>> + Send + 'static,
    {
        Self::attach(session, Listener::Batch(AsyncCallback::new(listener)))
    }

    pub(crate) fn attach(session: Session, listener: Listener) -> Result<Self> {
        let (lifecycle, runtime) = (session.lifecycle()?.clone(), runtime::handle()?);
        let prefetch = Prefetch::new(&lifecycle.client, Dispatcher::new(listener.clone()));
        lifecycle.attach(ClientType::PushConsumer, Arc::<Prefetch<_>>::downgrade(&prefetch))?;
        lock(&lifecycle.client.callbacks).verify.get_or_insert(listener.into_single());
        runtime.spawn(
            async move { lifecycle.started().await.map(|cluster| prefetch.start(&cluster)) },
        );
        Ok(Self(session))
    }
}

impl Deref for PushConsumer {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.0
    }
}
