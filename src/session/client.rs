//! The state of one client instance, from its creation to its close.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, Weak};

use arc_swap::{ArcSwap, ArcSwapOption};
use futures_util::future::BoxFuture;
use http::HeaderMap;
use once_cell::sync::OnceCell;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::event::Reporter;
use super::updates::SessionApplier;
use super::{ConsumeResult, Event, ProvidedCredentials, Run, TransactionResolution};
use crate::callback::AsyncCallback;
use crate::config::{ClientType, Config, Credentials, DynamicConfig};
use crate::error::{Error, ErrorKind, Result};
use crate::message::ReceivedMessage;
use crate::metrics::Metrics;
use crate::runtime::lock;
use crate::settings::{self, ServerSettings, UserAgent};
use crate::sys;
use crate::transport::Identity;
use crate::wire::v2;

/// The data path on top of a session.
pub(crate) trait Role: Send + Sync {
    /// Takes no new work and finishes the old by `deadline`, or reports what is left.
    fn drain(self: Arc<Self>, run: Arc<Run>, deadline: Instant) -> BoxFuture<'static, Result<()>>;
}

#[derive(Clone)]
pub(super) enum Phase {
    Idle,
    Starting(Arc<Run>),
    Running(Arc<Run>),
    Closing(Arc<Run>),
    Closed,
}

/// The application's answers to the core's questions.
#[derive(Default)]
pub(crate) struct Callbacks {
    pub(super) credentials: Option<AsyncCallback<(), Result<ProvidedCredentials, String>>>,
    pub(crate) stack_trace: Option<AsyncCallback<(), Option<String>>>,
    pub(crate) verify: Option<AsyncCallback<ReceivedMessage, ConsumeResult>>,
    pub(crate) check_transaction: Option<AsyncCallback<ReceivedMessage, TransactionResolution>>,
}

/// What a Telemetry stream tells the server, and as whom.
#[derive(Clone, PartialEq)]
pub(super) struct Announcement {
    pub(super) settings: v2::Settings,
    pub(super) proof: Auth,
}

/// How a client proves itself.
#[derive(Clone, PartialEq)]
pub(super) enum Auth {
    Signature(Option<Credentials>),
    GatewayToken(Option<String>),
}

pub(crate) struct Client {
    pub(super) identity: Identity,
    user_agent: v2::Ua,
    fork_epoch: u32,
    pub(super) dynamic: DynamicConfig,
    pub(crate) reporter: Reporter,
    pub(crate) metrics: Metrics,
    pub(crate) callbacks: Mutex<Callbacks>,
    pub(super) provided_credentials: ArcSwapOption<Credentials>,
    pub(super) credentials_wanted: Notify,
    /// Topics that a producer has sent to without configuring them.
    pub(super) used_topics: ArcSwap<BTreeSet<String>>,
    server: ArcSwap<ServerSettings>,
    /// Whether the server has replied yet. Held while a reply is merged, to keep replies in order.
    server_heard: Mutex<bool>,
    pub(super) phase: watch::Sender<Phase>,
    /// What a close left unfinished. Every later close reports it again.
    pub(super) close_error: OnceCell<Error>,
    /// Rings when the configuration, credentials, server's values, routes or links have changed.
    changed: watch::Sender<()>,
    pub(super) role: OnceCell<Weak<dyn Role>>,
}

impl Client {
    pub(super) fn new(config: Config, user_agent: UserAgent) -> Result<Arc<Self>> {
        let identity = Identity::new(&user_agent, &config.options().namespace)?;
        Ok(Arc::new_cyclic(|client| Self {
            reporter: Reporter::new(identity.client_id(), config.options().log_level),
            identity,
            user_agent: user_agent.to_wire(),
            fork_epoch: sys::fork_epoch(),
            metrics: Metrics::new(),
            callbacks: Mutex::default(),
            provided_credentials: ArcSwapOption::empty(),
            credentials_wanted: Notify::new(),
            used_topics: ArcSwap::default(),
            server: ArcSwap::from_pointee(ServerSettings::new(config.client_type())),
            server_heard: Mutex::new(false),
            phase: watch::Sender::new(Phase::Idle),
            close_error: OnceCell::new(),
            changed: watch::Sender::new(()),
            role: OnceCell::new(),
            dynamic: DynamicConfig::new(config, Arc::new(SessionApplier(client.clone()))),
        }))
    }

    pub(crate) fn config(&self) -> Config {
        self.dynamic.current()
    }

    pub(crate) fn server(&self) -> Arc<ServerSettings> {
        self.server.load_full()
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(super) fn ring_changed(&self) {
        self.changed.send_replace(());
    }

    /// Puts a data path on this session. There can be one, and it must suit the configuration.
    pub(crate) fn attach(&self, client_type: ClientType, role: Weak<dyn Role>) -> Result<()> {
        let configured = self.config().client_type();
        if configured != client_type {
            return Err(client_type.wanted_of(configured));
        }
        self.role
            .set(role)
            .map_err(|_| invalid_state(format!("this session already serves a {client_type}")))
    }

    pub(crate) fn set_credential_provider(
        &self,
        provider: AsyncCallback<(), Result<ProvidedCredentials, String>>,
    ) {
        lock(&self.callbacks).credentials = Some(provider);
        self.credentials_wanted.notify_one();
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

    /// The run that new work may use.
    pub(crate) fn running(&self) -> Result<Arc<Run>> {
        match &*self.phase.borrow() {
            Phase::Running(run) => Ok(run.clone()),
            Phase::Idle | Phase::Starting(_) => Err(invalid_state("the client has not started")),
            Phase::Closing(_) | Phase::Closed => Err(Error::closed()),
        }
    }

    /// The run that finishing old work may use, which includes the time of a close.
    pub(crate) fn finishing(&self) -> Result<Arc<Run>> {
        if let Phase::Closing(run) = &*self.phase.borrow() {
            return Ok(run.clone());
        }
        self.running()
    }

    /// Waits for a start to succeed. `None` if the client closes first.
    pub(crate) async fn started(&self) -> Option<Arc<Run>> {
        let settled = |phase: &Phase| !matches!(phase, Phase::Idle | Phase::Starting(_));
        self.phase.subscribe().wait_for(settled).await.ok()?;
        self.running().ok()
    }

    /// Stops everything at once, without telling the server.
    pub(crate) fn abort(&self) {
        // Read first: stopping the run empties the buffer.
        let totals = &self.metrics.totals;
        let unsent = totals.buffered_messages.get() + totals.waiting_messages.get();
        match self.phase.send_replace(Phase::Closed) {
            Phase::Closed => return,
            Phase::Idle => {}
            Phase::Starting(run) | Phase::Running(run) | Phase::Closing(run) => run.stop(),
        }
        if unsent > 0 {
            self.reporter.warn(format_args!(
                "the client ends with {unsent} unsent messages; only a finished close flushes them"
            ));
        }
        self.dynamic.close();
        // A callback may hold this very session.
        let callbacks = std::mem::take(&mut *lock(&self.callbacks));
        drop(callbacks);
        self.reporter.emit(Event::Closed);
        self.reporter.events.clear();
        self.reporter.logs.clear();
    }

    /// The provider's win over the configured ones. They are lent, since every call needs them.
    fn with_credentials<T>(&self, config: &Config, act: impl Fn(Option<&Credentials>) -> T) -> T {
        act(self.provided_credentials.load().as_deref().or(config.options().credentials.as_ref()))
    }

    pub(super) fn credentials(&self, config: &Config) -> Option<Credentials> {
        self.with_credentials(config, |credentials| credentials.cloned())
    }

    pub(crate) fn headers(&self, config: &Config) -> Result<HeaderMap> {
        self.with_credentials(config, |credentials| self.identity.headers(credentials))
    }

    pub(super) fn headers_with(&self, proof: &Auth) -> Result<HeaderMap> {
        match proof {
            Auth::Signature(credentials) => self.identity.headers(credentials.as_ref()),
            Auth::GatewayToken(token) => self.identity.gateway_headers(token.as_deref()),
        }
    }

    pub(super) fn announcement(&self, config: &Config) -> Announcement {
        self.announcement_with(config, &self.used_topics.load())
    }

    pub(super) fn announcement_with(
        &self,
        config: &Config,
        used_topics: &BTreeSet<String>,
    ) -> Announcement {
        Announcement {
            settings: settings::build(config, &self.user_agent, used_topics),
            proof: Auth::Signature(self.credentials(config)),
        }
    }

    pub(super) fn merge_server_settings(&self, reply: &v2::Settings) {
        let mut heard = lock(&self.server_heard);
        let mut merged = ServerSettings::clone(&self.server());
        if !merged.merge(reply) {
            self.reporter.warn_once(
                "the proxy now says that the consumer group is not FIFO, as it does when it cannot \
                 look the group up; this consumer keeps FIFO order until it is restarted"
                    .to_owned(),
            );
        }
        if std::mem::replace(&mut *heard, true) && merged == *self.server() {
            return;
        }
        let values = merged.values();
        self.server.store(Arc::new(merged));
        self.dynamic.set_server_values(values.clone());
        self.ring_changed();
        let values = values.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        self.reporter.emit(Event::ServerSettings { values });
    }
}

pub(super) fn invalid_state(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidState, message)
}
