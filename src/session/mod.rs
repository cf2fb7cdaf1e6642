//! One client's standing with the cluster: routes, Settings, heartbeats and server commands.

mod client;
mod commands;
mod control;
mod credentials;
mod event;
mod export;
mod lifecycle;
mod link;
mod links;
mod peer;
mod retry;
mod routes;
mod run;
mod supervisor;
mod telemetry;
mod updates;

use std::fmt;
use std::future::Future;
use std::sync::Arc;

pub(crate) use client::{Client, Role};
pub use commands::{ConsumeResult, TransactionResolution};
pub use credentials::ProvidedCredentials;
pub use event::{Event, LogRecord};
pub(crate) use link::Link;
pub(crate) use retry::RetryDelay;
pub use routes::{MessageQueue, Route};
pub(crate) use routes::{Target, unreadable};
pub(crate) use run::Run;

use crate::callback::{AsyncCallback, Watch};
use crate::config::{Config, DynamicConfig, names::check_topic};
use crate::error::Result;
use crate::message::ReceivedMessage;
use crate::metrics::Statistics;
use crate::runtime::{self, lock};
use crate::settings::UserAgent;

/// A client without a data path: it keeps the server informed and answers its commands.
/// [`Producer`](crate::Producer) and the consumers each dereference to one.
///
/// Clones share the session. Dropping the last one without [`close`](Self::close) aborts it. Its
/// futures run on any executor, and dropping one cancels it. Callbacks that return a future
/// may block. Those for logs, events and changes mostly run on the thread that all clients share,
/// so they must not.
#[derive(Clone)]
pub struct Session(Arc<Owner>);

/// Background tasks hold the [`Client`]; only the application holds this.
struct Owner(Arc<Client>);

impl Drop for Owner {
    fn drop(&mut self) {
        match self.0.check_process() {
            Ok(()) => self.0.abort(),
            // Its locks and sockets are the parent's.
            Err(_) => std::mem::forget(self.0.clone()),
        }
    }
}

impl Session {
    /// Makes a client id. Nothing connects until [`start`](Self::start).
    pub fn new(config: Config) -> Result<Self> {
        Self::with_user_agent(config, UserAgent::default())
    }

    /// Like [`new`](Self::new), for an SDK that reports its own language and version.
    pub fn with_user_agent(config: Config, user_agent: UserAgent) -> Result<Self> {
        Ok(Self(Arc::new(Owner(Client::new(config, user_agent)?))))
    }

    /// Has the server accept the Settings and fetches the routes, within `startup-timeout`. Passing
    /// faults are retried and refusals fail at once. After a failure it may be called again.
    pub async fn start(&self) -> Result<()> {
        runtime::run(lifecycle::start(self.client()?.clone())).await
    }

    /// Finishes outstanding work, tells the server and disconnects, within `close-timeout`. It is
    /// legal in any state, and goes on if its future is dropped. An error reports unfinished work;
    /// the client is closed all the same, and every later close gives that error again.
    pub async fn close(&self) -> Result<()> {
        self.begin_close()?.await
    }

    /// Waits until a close, made elsewhere, has ended. It does not report that close's result.
    pub async fn wait_closed(&self) -> Result<()> {
        let mut phase = self.client()?.phase.subscribe();
        let _ = phase.wait_for(|phase| matches!(phase, client::Phase::Closed)).await;
        Ok(())
    }

    pub(crate) fn begin_close(&self) -> Result<impl Future<Output = Result<()>> + use<>> {
        let closing = runtime::handle()?.spawn(lifecycle::close(self.client()?.clone()));
        Ok(async { closing.await.map_err(runtime::task_failed)? })
    }

    /// The id that the server knows this instance by.
    pub fn client_id(&self) -> &str {
        self.0.0.identity.client_id()
    }

    /// The values in force, the server's included.
    pub fn config(&self) -> Config {
        self.dynamic().current()
    }

    /// Changes and watches the configuration while the client runs.
    pub fn dynamic(&self) -> &DynamicConfig {
        &self.0.0.dynamic
    }

    /// The `Settings` message that this client sends now, as protobuf bytes.
    pub fn settings(&self) -> Result<Vec<u8>> {
        Ok(prost::Message::encode_to_vec(&self.client()?.announcement(&self.config()).settings))
    }

    /// gRPC metadata for one call made under this client's id, signed now.
    pub fn signed_headers(&self) -> Result<Vec<(String, String)>> {
        let headers = self.client()?.headers(&self.config())?;
        let text =
            |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        Ok(headers.iter().map(|(name, value)| (name.to_string(), text(value))).collect())
    }

    /// The route of `topic`: the one that is kept fresh if the client uses that topic, or else one
    /// that is at most `route-refresh-interval` old.
    pub async fn route(&self, topic: &str) -> Result<Arc<Route>> {
        check_topic(topic)?;
        let (run, topic) = (self.client()?.running()?, topic.to_owned());
        runtime::run(async move { run.until_stopped(routes::get(&run, &topic)).await }).await
    }

    /// Totals and levels, as of now.
    pub fn statistics(&self) -> Statistics {
        self.0.0.metrics.totals.snapshot()
    }

    /// Tells `listener` what happens to the session.
    pub fn on_event(&self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Result<Watch> {
        Ok(self.client()?.reporter.events.add(listener))
    }

    /// Gives `listener` each record that passes `log-level`. They also go to `tracing`.
    pub fn on_log(&self, listener: impl Fn(&LogRecord) + Send + Sync + 'static) -> Result<Watch> {
        Ok(self.client()?.reporter.logs.add(listener))
    }

    /// Takes credentials from `provider` rather than the configuration. It is asked at start-up,
    /// before they expire, and when the server refuses them. An error, or silence for
    /// `callback-timeout`, keeps the last ones.
    pub fn set_credential_provider<F>(
        &self,
        provider: impl Fn() -> F + Send + Sync + 'static,
    ) -> Result<()>
    where
        F: Future<Output = Result<ProvidedCredentials, String>> + Send + 'static,
    {
        self.client()?.set_credential_provider(AsyncCallback::new(move |()| provider()));
        Ok(())
    }

    /// Supplies the application's stacks when an operator asks. Without an answer, the server gets
    /// the core's own state.
    pub fn set_stack_trace_provider<F>(
        &self,
        provider: impl Fn() -> F + Send + Sync + 'static,
    ) -> Result<()>
    where
        F: Future<Output = Option<String>> + Send + 'static,
    {
        lock(&self.client()?.callbacks).stack_trace =
            Some(AsyncCallback::new(move |()| provider()));
        Ok(())
    }

    /// Consumes the message of a verify-message command. Without an answer, the server is told
    /// that it is not implemented. A push consumer uses its listener unless this is set.
    pub fn set_message_verifier<F>(
        &self,
        verifier: impl Fn(ReceivedMessage) -> F + Send + Sync + 'static,
    ) -> Result<()>
    where
        F: Future<Output = ConsumeResult> + Send + 'static,
    {
        lock(&self.client()?.callbacks).verify = Some(AsyncCallback::new(verifier));
        Ok(())
    }

    /// Settles a transaction that its sender left open. Without an answer it stays open, and the
    /// server asks again.
    pub fn set_transaction_checker<F>(
        &self,
        checker: impl Fn(ReceivedMessage) -> F + Send + Sync + 'static,
    ) -> Result<()>
    where
        F: Future<Output = TransactionResolution> + Send + 'static,
    {
        lock(&self.client()?.callbacks).check_transaction = Some(AsyncCallback::new(checker));
        Ok(())
    }

    /// Fails in a forked child, before any lock is taken.
    pub(crate) fn client(&self) -> Result<&Arc<Client>> {
        self.0.0.check_process().map(|()| &self.0.0)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(&self.client_id()).finish()
    }
}
