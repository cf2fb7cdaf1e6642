//! What every part of one client shares for its whole life: its id, configuration, credentials,
//! log and metrics. It does no I/O, and owns no task or connection.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, ArcSwapOption};
use http::HeaderMap;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::callbacks::{Callbacks, ProvidedCredentials};
use super::events::Reporter;
use super::lite_topics::LiteTopics;
use crate::callback::AsyncCallback;
use crate::config::restriction::{BLOCKED_TOPICS, Blocks, covers};
use crate::config::{Applier, Config, Credentials, DynamicConfig};
use crate::error::{Error, ErrorKind, Result};
use crate::metrics::{Metrics, TopicMetrics};
use crate::runtime::lock;
use crate::settings::{Backoff, ServerSettings, UserAgent};
use crate::sys;
use crate::transport::Identity;
use crate::wire::v2;

/// How an RPC is authenticated: to the cluster, or to a gateway beside it.
#[derive(Clone, PartialEq)]
pub(super) enum Auth {
    Signature(Option<Credentials>),
    GatewayToken(Option<String>),
}

pub(crate) struct Client {
    pub(super) identity: Identity,
    pub(super) user_agent: v2::Ua,
    fork_epoch: u32,
    min_link_timeout: Duration,
    pub(super) dynamic: DynamicConfig,
    pub(crate) reporter: Reporter,
    pub(crate) metrics: Metrics,
    pub(crate) callbacks: Mutex<Callbacks>,
    pub(super) provided_credentials: ArcSwapOption<Credentials>,
    pub(super) credentials_wanted: Notify,
    /// The values that the proxy sent in reply to our Settings.
    pub(super) server: ArcSwap<ServerSettings>,
    pub(crate) lite: LiteTopics,
    pub(super) blocks: ArcSwap<Blocks>,
    pub(super) last_failure: ArcSwapOption<(Instant, Error)>,
    /// Cancelled when a close or an abort begins.
    pub(crate) closing: CancellationToken,
    /// Signals a change of the configuration, credentials, server's values, routes or lite topics.
    changed: watch::Sender<()>,
}

impl Client {
    pub(super) fn new(
        identity: Identity,
        config: Config,
        user_agent: &UserAgent,
        applier: Arc<dyn Applier>,
    ) -> Self {
        Self {
            reporter: Reporter::new(identity.client_id(), config.options().log_level),
            identity,
            user_agent: user_agent.to_wire(),
            fork_epoch: sys::fork_epoch(),
            min_link_timeout: config.options().request_timeout.min(Duration::from_secs(1)),
            metrics: Metrics::new(),
            callbacks: Mutex::default(),
            provided_credentials: ArcSwapOption::empty(),
            credentials_wanted: Notify::new(),
            server: ArcSwap::from_pointee(ServerSettings::new(&config)),
            lite: LiteTopics::new(config.options().lite_topics.clone().unwrap_or_default()),
            blocks: ArcSwap::default(),
            last_failure: ArcSwapOption::empty(),
            closing: CancellationToken::new(),
            changed: watch::Sender::new(()),
            dynamic: DynamicConfig::new(config, applier),
        }
    }

    pub(crate) fn config(&self) -> Config {
        self.dynamic.current()
    }

    pub(crate) fn server(&self) -> Arc<ServerSettings> {
        self.server.load_full()
    }

    /// The server's values, with `retry-backoff` in place of its backoff.
    pub(crate) fn retry_policy(&self) -> Arc<ServerSettings> {
        let (mut server, config) = (self.server(), self.config());
        if !config.options().retry_backoff.is_empty() {
            let steps = config.options().retry_backoff.clone();
            Arc::make_mut(&mut server).backoff = Backoff::Steps(steps);
        }
        server
    }

    /// Fails as an inline gateway would fail an official SDK's send.
    pub(crate) fn check_not_blocked(&self, config: &Config, topic: &str) -> Result<()> {
        if !covers(&config.options().blocked_topics, topic) {
            return Ok(());
        }
        let by_option = || format!("topic {topic} is blocked by `{BLOCKED_TOPICS}`");
        let problem = self.blocks.load().refusal(topic).unwrap_or_else(by_option);
        Err(Error::new(ErrorKind::Rejected, problem).with_rocketmq_code(v2::Code::Forbidden.into()))
    }

    /// A send, a poll or a pull has failed. `top` and the client's health show it.
    pub(crate) fn note_failure(&self, topic: &TopicMetrics, error: &Error) {
        topic.note_error(error.clone());
        self.last_failure.store(Some((Instant::now(), error.clone()).into()));
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(crate) fn notify_changed(&self) {
        self.changed.send_replace(());
    }

    /// Whether it was subscribed to. Its messages that still wait for the application are released.
    pub(super) fn drop_lite_topic(&self, name: &str) -> bool {
        let was_subscribed = lock(&self.lite.names).remove(name);
        self.notify_changed();
        was_subscribed
    }

    /// `request-timeout` for connecting, Settings and heartbeats. A change at run time cannot take it
    /// under a second, or it could cut the client off from the operator who would undo it.
    pub(super) fn link_timeout(&self) -> Duration {
        self.config().options().request_timeout.max(self.min_link_timeout)
    }

    pub(crate) fn set_credential_provider(
        &self,
        provider: AsyncCallback<(), Result<ProvidedCredentials, String>>,
    ) {
        lock(&self.callbacks).credentials = Some(provider);
        self.credentials_wanted.notify_one();
    }

    /// Has the provider asked again, if the cluster has refused the credentials.
    pub(crate) fn refresh_credentials_after(&self, error: &Error) {
        if error.kind() == ErrorKind::Unauthorized {
            self.credentials_wanted.notify_one();
        }
    }

    pub(crate) fn has_transaction_checker(&self) -> bool {
        lock(&self.callbacks).check_transaction.is_some()
    }

    pub(crate) fn check_process(&self) -> Result<()> {
        match self.fork_epoch == sys::fork_epoch() {
            true => Ok(()),
            false => Err(Error::forked()),
        }
    }

    /// The provider's credentials, or else the configured ones. Borrowed, as every RPC needs them.
    fn with_credentials<T>(&self, config: &Config, act: impl Fn(Option<&Credentials>) -> T) -> T {
        act(self.provided_credentials.load().as_deref().or(config.options().credentials.as_ref()))
    }

    pub(crate) fn credentials(&self, config: &Config) -> Option<Credentials> {
        self.with_credentials(config, |credentials| credentials.cloned())
    }

    pub(crate) fn headers(&self, config: &Config) -> Result<HeaderMap> {
        self.with_credentials(config, |credentials| self.identity.headers(credentials))
    }

    pub(super) fn headers_with(&self, auth: &Auth) -> Result<HeaderMap> {
        match auth {
            Auth::Signature(credentials) => self.identity.headers(credentials.as_ref()),
            Auth::GatewayToken(token) => self.identity.gateway_headers(token.as_deref()),
        }
    }
}
