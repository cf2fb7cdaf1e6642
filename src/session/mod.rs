//! One client's session with the cluster: connections, routes, Settings and server commands.
//!
//! Each of these owns the next, and nothing owns upwards:
//!
//! | Type | Owns |
//! |---|---|
//! | [`Session`] | The application's handle. Dropping the last one aborts the client |
//! | `Lifecycle` | Start and close, `SettingsSync`, and the `Cluster` while the client runs |
//! | `Cluster` | The links and routes, and the `TaskScope` of all background tasks |
//! | `Client` | The id, configuration, credentials, log and metrics |

mod brief_tasks;
mod callbacks;
mod client;
mod cluster;
mod control;
mod credentials;
mod events;
mod health;
mod hints;
mod lifecycle;
mod link;
mod link_set;
mod lite_sync;
mod lite_topics;
mod metrics_export;
mod retry;
mod routes;
mod server_commands;
mod settings_sync;
mod tasks;

use std::fmt;
use std::sync::Arc;

pub use callbacks::{CloseSignal, ConsumeResult, ProvidedCredentials, TransactionResolution};
pub(crate) use client::Client;
pub(crate) use cluster::Cluster;
pub use events::{Event, LogRecord};
pub use health::{Health, HealthStatus};
pub(crate) use lifecycle::DataPath;
use lifecycle::Lifecycle;
pub(crate) use link::Link;
pub(crate) use retry::RetryDelay;
pub use routes::{MessageQueue, Route};
pub(crate) use routes::{Target, no_queue};
#[cfg(test)]
pub(crate) use tests::offline_cluster;

use crate::callback::{AsyncCallback, Watch};
use crate::config::{Config, DynamicConfig, names::check_topic};
use crate::error::Result;
use crate::message::{Position, ReceivedMessage};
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

/// Only the application holds this, so that background work cannot keep a dropped client alive.
struct Owner {
    lifecycle: Arc<Lifecycle>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        match self.lifecycle.client.check_process() {
            Ok(()) => self.lifecycle.abort(),
            // In a forked child, its locks and sockets are the parent's.
            Err(_) => std::mem::forget(self.lifecycle.clone()),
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
        Ok(Self(Arc::new(Owner { lifecycle: Lifecycle::new(config, &user_agent)? })))
    }

    /// Has the server accept the Settings and fetches the routes, within `startup-timeout`. Retriable
    /// errors are retried; permanent ones fail it at once. After a failure it may be called again.
    pub async fn start(&self) -> Result<()> {
        runtime::run(self.lifecycle()?.clone().start()).await
    }

    /// Finishes outstanding work, tells the server and disconnects, within `close-timeout`. It is
    /// legal in any state, and goes on if its future is dropped. An error reports unfinished work;
    /// the client is closed all the same, and every later close gives that error again.
    pub async fn close(&self) -> Result<()> {
        self.begin_close()?.await
    }

    /// Waits until a close, made elsewhere, has ended. It does not report that close's result.
    pub async fn wait_closed(&self) -> Result<()> {
        self.lifecycle()?.ended.cancelled().await;
        Ok(())
    }

    /// Lets a listener learn that a close has begun, so that it can wind up long work in time.
    pub fn close_signal(&self) -> CloseSignal {
        CloseSignal(self.0.lifecycle.client.closing.clone())
    }

    pub(crate) fn begin_close(&self) -> Result<impl Future<Output = Result<()>> + use<>> {
        let closing = runtime::handle()?.spawn(self.lifecycle()?.clone().close());
        Ok(async { closing.await.map_err(runtime::task_failed)? })
    }

    /// The id that the server knows this instance by.
    pub fn client_id(&self) -> &str {
        self.0.lifecycle.client.identity.client_id()
    }

    /// The values in force, the server's included.
    pub fn config(&self) -> Config {
        self.dynamic().current()
    }

    /// Changes and watches the configuration while the client runs.
    pub fn dynamic(&self) -> &DynamicConfig {
        &self.0.lifecycle.client.dynamic
    }

    /// The `Settings` message that this client sends now, as protobuf bytes.
    pub fn settings(&self) -> Result<Vec<u8>> {
        Ok(prost::Message::encode_to_vec(&self.lifecycle()?.settings.wanted(&self.config())))
    }

    /// gRPC metadata for one RPC made under this client's id, signed now.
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
        let (cluster, topic) = (self.lifecycle()?.running()?, topic.to_owned());
        runtime::run(async move { cluster.tasks.until_stopped(cluster.route(&topic)).await }).await
    }

    /// Subscribes a consumer with `lite=true` to a lite topic, from where its group has got to. In
    /// an exclusive group that evicts the last subscriber. It goes on if its future is dropped.
    pub async fn subscribe_lite(&self, lite_topic: &str) -> Result<()> {
        self.subscribe_lite_from(lite_topic, Position::Committed).await
    }

    /// Like [`subscribe_lite`](Self::subscribe_lite), but first moves the whole group to `position`.
    pub async fn subscribe_lite_from(&self, lite_topic: &str, position: Position) -> Result<()> {
        let (cluster, name) = (self.lifecycle()?.running()?, lite_topic.to_owned());
        runtime::finish(async move {
            cluster.tasks.until_stopped(lite_sync::subscribe(&cluster, name, position)).await
        })
        .await
    }

    /// Ends a lite subscription, and releases its messages that the application has not seen.
    pub async fn unsubscribe_lite(&self, lite_topic: &str) -> Result<()> {
        let (cluster, name) = (self.lifecycle()?.running()?, lite_topic.to_owned());
        runtime::finish(async move {
            cluster.tasks.until_stopped(lite_sync::unsubscribe(&cluster, name)).await
        })
        .await
    }

    /// The lite topics that it subscribes to, sorted.
    pub fn lite_topics(&self) -> Result<Vec<String>> {
        Ok(self.client()?.lite.list())
    }

    /// Totals and levels, as of now.
    pub fn statistics(&self) -> Statistics {
        self.0.lifecycle.client.metrics.totals.snapshot()
    }

    /// Whether it can do its work now. This makes no RPC, so a probe may call it often.
    pub fn health(&self) -> Health {
        let running = self.lifecycle().and_then(|lifecycle| lifecycle.running());
        Health::of(running.as_deref().map_err(Clone::clone))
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
    /// before they expire, and when the server refuses them. An error, or no answer in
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
    pub(crate) fn lifecycle(&self) -> Result<&Arc<Lifecycle>> {
        self.0.lifecycle.client.check_process().map(|()| &self.0.lifecycle)
    }

    pub(crate) fn client(&self) -> Result<&Arc<Client>> {
        Ok(&self.lifecycle()?.client)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(&self.client_id()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::ClientType;

    /// A cluster on the caller's runtime that never connects, so every RPC times out.
    pub(crate) fn offline_cluster(
        client_type: ClientType,
        options: &[(&str, &str)],
    ) -> Arc<Cluster> {
        let mut builder = Config::builder(client_type);
        for (key, value) in [("endpoints", "127.0.0.1:1")].iter().chain(options) {
            builder.set(*key, *value);
        }
        let lifecycle = Lifecycle::new(builder.build().unwrap(), &UserAgent::default()).unwrap();
        Cluster::new(lifecycle.settings.clone(), Box::new(|_, _, _| ()))
    }
}
