//! Keeps each proxy's copy of this client's Settings equal to the ones in force.
//!
//! The *wanted* Settings are built from the configuration, plus the topics that a producer has sent
//! to. Every Telemetry stream sends them when it opens, and whenever they differ from what it sent
//! last. If a proxy refuses them it gets the *last accepted* ones, so that a change made during an
//! outage cannot lock the client out.
//!
//! A change at run time is first *proposed* to the connected proxies, one change at a time, and
//! takes effect only if none refuses. Meanwhile a change notice does not make the streams resend the
//! wanted Settings, which would undo the proposal; a periodic resend or a reconnect still can, and
//! the commit repairs that. When the proposal ends, the streams wake and send what is in force. So
//! the caller must commit before its next `await`: the core has one thread, so none runs in between.
//!
//! Invariant: the client has at most one unanswered Settings message across its proxy links. Two
//! links may lead to one proxy, which replies on whichever stream sent Settings last.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use arc_swap::ArcSwap;

use super::client::{Auth, Client};
use super::events::Event;
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::lock;
use crate::settings::{self, ServerSettings};
use crate::wire::v2;

/// Topics that a producer may send to beyond those in `topics`.
const MAX_USED_TOPICS: usize = 4096;

/// Settings, and the authentication of the stream that carries them.
#[derive(Clone, PartialEq)]
pub(super) struct SettingsRequest {
    pub(super) settings: v2::Settings,
    pub(super) auth: Auth,
}

/// One Telemetry stream.
pub(super) trait SettingsStream: Send {
    /// Sends Settings, and waits for the reply.
    fn exchange(&mut self, request: SettingsRequest) -> impl Future<Output = Result<()>> + Send;
}

/// The proxies that a change is proposed to.
pub(super) trait Proxies: Sync {
    /// Telemetry accepts a topic that does not exist; only a route query tells.
    fn check_topic(&self, config: &Config, topic: &str) -> impl Future<Output = Result<()>> + Send;

    /// Succeeds if one proxy accepts and none refuses. A retriable error means that none replied.
    fn propose(&self, request: SettingsRequest) -> impl Future<Output = Result<()>> + Send;
}

pub(super) struct SettingsSync {
    pub(super) client: Arc<Client>,
    /// Topics that a producer has sent to without configuring them.
    used_topics: ArcSwap<BTreeSet<String>>,
    last_accepted: Mutex<Option<v2::Settings>>,
    /// Held from sending Settings to a proxy until its reply.
    exchange: tokio::sync::Mutex<()>,
    /// Held while a change is proposed. It has the last failed `add_topic`, for the sends behind it.
    change: tokio::sync::Mutex<Option<TopicRefusal>>,
    is_proposing: AtomicBool,
    has_reply: AtomicBool,
}

/// One refusal answers every send that was waiting for it, rather than each asking in turn.
struct TopicRefusal {
    topic: String,
    at: Instant,
    error: Error,
}

/// The topics that `config` sends to or reads.
pub(super) fn configured_topics(config: &Config) -> BTreeSet<String> {
    config.options().topics.iter().chain(config.options().subscriptions.keys()).cloned().collect()
}

impl SettingsSync {
    pub(super) fn new(client: Arc<Client>) -> Self {
        let (used_topics, last_accepted, exchange, change, is_proposing, has_reply) =
            Default::default();
        Self { client, used_topics, last_accepted, exchange, change, is_proposing, has_reply }
    }

    pub(super) fn wanted(&self, config: &Config) -> v2::Settings {
        settings::build(config, &self.client.user_agent, &self.used_topics.load())
    }

    /// The topics in the wanted Settings.
    pub(super) fn topics(&self, config: &Config) -> BTreeSet<String> {
        &configured_topics(config) | &self.used_topics.load()
    }

    /// A start must fail if the wanted Settings are refused, whatever an earlier one got accepted.
    pub(super) fn forget_accepted(&self) {
        *lock(&self.last_accepted) = None;
    }

    pub(super) fn is_proposing(&self) -> bool {
        self.is_proposing.load(Ordering::Relaxed)
    }

    /// Sends `wanted`, or what replaces it after a refusal. Returns what the stream should record as
    /// sent. After a fallback to the last accepted Settings that is still `wanted`, or it would loop.
    pub(super) async fn send_wanted(
        &self,
        stream: &mut impl SettingsStream,
        wanted: SettingsRequest,
    ) -> Result<SettingsRequest> {
        let refusal = match self.send(stream, wanted.clone()).await {
            Err(refusal) if !refusal.is_retriable() => refusal,
            outcome => return outcome.map(|()| wanted),
        };
        let with = |settings| SettingsRequest { settings, auth: wanted.auth.clone() };
        // No call removes a topic that was merely sent to, so one whose permission has been taken
        // away would be refused for good. The next send to each adds it again.
        if matches!(wanted.auth, Auth::Signature(_)) && !self.used_topics.load().is_empty() {
            let configured = with(self.request(&self.client.config(), &BTreeSet::new()).settings);
            match self.send(stream, configured.clone()).await {
                Ok(()) => {
                    self.used_topics.store(Default::default());
                    return Ok(configured);
                }
                Err(error) if error.is_retriable() => return Err(error),
                Err(_) => {}
            }
        }
        let last = lock(&self.last_accepted).clone().filter(|last| *last != wanted.settings);
        self.send(stream, with(last.ok_or_else(|| refusal.clone())?)).await?;
        let outcome = "The server keeps the last Settings that it accepted";
        self.client.reporter.warn(format_args!("{refusal}. {outcome}"));
        Ok(wanted)
    }

    pub(super) async fn send(
        &self,
        stream: &mut impl SettingsStream,
        request: SettingsRequest,
    ) -> Result<()> {
        // A gateway beside the cluster only lists the client, so nothing may wait for its reply.
        if matches!(request.auth, Auth::GatewayToken(_)) {
            return stream.exchange(request).await;
        }
        let _one_at_a_time = self.exchange.lock().await;
        stream.exchange(request.clone()).await?;
        *lock(&self.last_accepted) = Some(request.settings);
        Ok(())
    }

    /// Takes the `server.*` values from a proxy's reply.
    pub(super) fn merge_reply(&self, reply: &v2::Settings) {
        let client = &self.client;
        let mut merged = ServerSettings::clone(&client.server());
        if !merged.merge(reply) {
            client.reporter.warn_once(
                "the proxy now says that the consumer group is not FIFO, as it does when it cannot \
                 look the group up; this consumer keeps FIFO order until it is restarted"
                    .to_owned(),
            );
        }
        if self.has_reply.swap(true, Ordering::Relaxed) && merged == *client.server() {
            return;
        }
        let values = merged.values();
        client.server.store(Arc::new(merged));
        client.dynamic.set_server_values(values.clone());
        client.notify_changed();
        let values = values.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        client.reporter.emit(Event::ServerSettings { values });
    }

    /// Asks the proxies to accept the Settings of `candidate`, which is not in force yet.
    pub(super) async fn propose_config(
        &self,
        proxies: &impl Proxies,
        candidate: &Config,
    ) -> Result<()> {
        let _one_at_a_time = self.change.lock().await;
        let (current, topics) = (self.client.config(), self.used_topics.load_full());
        let request = self.request(candidate, &topics);
        if request == self.request(&current, &topics) {
            return Ok(());
        }
        for topic in &configured_topics(candidate) - &configured_topics(&current) {
            proxies.check_topic(candidate, &topic).await?;
        }
        let (old, new) = (current.options(), candidate.options());
        let is_new = |(topic, filter)| old.subscriptions.get::<String>(topic) != Some(filter);
        let needs_reply =
            !new.topics.is_subset(&old.topics) || new.subscriptions.iter().any(is_new);
        match self.propose(proxies, request).await {
            // New credentials may be what ends an outage, so the outage must not block them.
            Err(error) if error.is_retriable() && !needs_reply => Ok(()),
            outcome => outcome,
        }
    }

    pub(super) fn publishes_to(&self, topic: &str) -> bool {
        self.client.config().options().topics.contains(topic)
            || self.used_topics.load().contains(topic)
    }

    /// Adds a topic before the first send to it. The broker asks about open transactions only those
    /// producers whose Settings name the topic.
    pub(super) async fn add_topic(&self, proxies: &impl Proxies, topic: &str) -> Result<()> {
        let asked_at = Instant::now();
        let mut last = self.change.lock().await;
        match &*last {
            Some(last) if last.topic == topic && last.at > asked_at => Err(last.error.clone()),
            _ if self.publishes_to(topic) => Ok(()),
            _ => self.propose_topic(proxies, topic).await.inspect_err(|error| {
                let (topic, error) = (topic.to_owned(), error.clone());
                *last = Some(TopicRefusal { topic, at: Instant::now(), error });
            }),
        }
    }

    async fn propose_topic(&self, proxies: &impl Proxies, topic: &str) -> Result<()> {
        let (config, mut topics) =
            (self.client.config(), BTreeSet::clone(&self.used_topics.load()));
        if topics.len() >= MAX_USED_TOPICS {
            let message =
                format!("a producer can send to {MAX_USED_TOPICS} topics beyond those in `topics`");
            return Err(Error::new(ErrorKind::InvalidMessage, message));
        }
        topics.insert(topic.to_owned());
        proxies.check_topic(&config, topic).await?;
        self.propose(proxies, self.request(&config, &topics)).await?;
        self.used_topics.store(Arc::new(topics));
        self.client.notify_changed();
        Ok(())
    }

    async fn propose(&self, proxies: &impl Proxies, request: SettingsRequest) -> Result<()> {
        self.is_proposing.store(true, Ordering::Relaxed);
        let _ends_also_if_cancelled = Proposing(self);
        proxies.propose(request).await
    }

    fn request(&self, config: &Config, used_topics: &BTreeSet<String>) -> SettingsRequest {
        SettingsRequest {
            settings: settings::build(config, &self.client.user_agent, used_topics),
            auth: Auth::Signature(self.client.credentials(config)),
        }
    }
}

struct Proposing<'a>(&'a SettingsSync);

impl Drop for Proposing<'_> {
    fn drop(&mut self) {
        self.0.is_proposing.store(false, Ordering::Relaxed);
        self.0.client.notify_changed();
    }
}
