//! What a proxy remembers of its clients: their Settings, their Telemetry streams and their lite
//! subscriptions.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::options::GroupOptions;
use super::sending::{MAX_BODY_BYTES, MAX_LITE_TOPIC_BYTES, require};
use super::store::{Outcome, name_of};
use crate::settings::wire_duration;
use crate::wire::v2::retry_policy::Strategy;
use crate::wire::v2::settings::PubSub;
use crate::wire::v2::telemetry_command::Command;
use crate::wire::v2::{self, Code, Status};

const MAX_CLIENTS: usize = 20_000;
/// Real time without a heartbeat or Settings.
const EXPIRY: Duration = Duration::from_secs(120);
pub(super) const MAX_BATCH_SIZE: usize = 32;
pub(super) const MAX_POLL: Duration = Duration::from_secs(20);
pub(super) const LITE_QUOTA: usize = 2000;
const BACKOFF_SECONDS: [u64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

/// The way to a client's Telemetry stream. Weak, so that it does not hold the stream open.
pub(super) type Commands = mpsc::WeakSender<tonic::Result<v2::TelemetryCommand>>;

pub(super) struct Client {
    pub(super) settings: v2::Settings,
    pub(super) lite_topics: BTreeSet<String>,
    pub(super) seen_at: Instant,
    commands: Commands,
}

impl Client {
    pub(super) fn group(&self) -> Option<&str> {
        match &self.settings.pub_sub {
            Some(PubSub::Subscription(subscription)) => Some(name_of(&subscription.group)),
            _ => None,
        }
    }

    pub(super) fn is_lite(&self) -> bool {
        use v2::ClientType::{LitePushConsumer, LiteSimpleConsumer};
        matches!(self.settings.client_type(), LitePushConsumer | LiteSimpleConsumer)
    }

    pub(super) fn publishes(&self, topic: &str) -> bool {
        let Some(PubSub::Publishing(publishing)) = &self.settings.pub_sub else { return false };
        publishing.topics.iter().any(|it| it.name == topic)
    }

    /// Whether its stream has taken the command.
    pub(super) fn tell(&self, command: Command) -> bool {
        let command = v2::TelemetryCommand { status: Some(Status::ok()), command: Some(command) };
        self.commands.upgrade().is_some_and(|stream| stream.try_send(Ok(command)).is_ok())
    }
}

/// By client id.
#[derive(Default)]
pub(super) struct Clients(pub(super) BTreeMap<String, Client>);

impl Clients {
    pub(super) fn register(
        &mut self,
        id: &str,
        settings: v2::Settings,
        commands: Commands,
    ) -> Outcome {
        require(!id.is_empty(), Code::ClientIdRequired, "the client has no id")?;
        let has_room = self.0.len() < MAX_CLIENTS || self.0.contains_key(id);
        require(has_room, Code::TooManyRequests, "the mock cluster has its limit of clients")?;
        let lite_topics = self.0.remove(id).map(|it| it.lite_topics).unwrap_or_default();
        let client = Client { settings, lite_topics, seen_at: Instant::now(), commands };
        self.0.insert(id.to_owned(), client);
        Ok(())
    }

    /// A proxy says no more than this when it has forgotten a client.
    pub(super) fn known(&mut self, id: &str) -> Outcome<&mut Client> {
        let unknown = || Status::new(Code::InternalServerError, "the client has sent no Settings");
        self.0.get_mut(id).ok_or_else(unknown)
    }

    /// Whether any has expired.
    pub(super) fn expire(&mut self) -> bool {
        let before = self.0.len();
        self.0.retain(|_, client| client.seen_at.elapsed() < EXPIRY);
        self.0.len() < before
    }
}

/// The client's own Settings, with the server's fields filled in. `group` is a consumer's.
pub(super) fn settings_reply(mut settings: v2::Settings, group: &GroupOptions) -> v2::Settings {
    let (max_attempts, strategy) = match &mut settings.pub_sub {
        Some(PubSub::Subscription(subscription)) => {
            subscription.fifo = Some(group.is_fifo);
            subscription.receive_batch_size = Some(MAX_BATCH_SIZE as i32);
            subscription.long_polling_timeout = Some(wire_duration(MAX_POLL));
            subscription.lite_subscription_quota = Some(LITE_QUOTA as i32);
            subscription.max_lite_topic_size = Some(MAX_LITE_TOPIC_BYTES as i32);
            let steps = group
                .backoff
                .map_or(BACKOFF_SECONDS.map(Duration::from_secs).into(), |it| vec![it]);
            let next = steps.into_iter().map(wire_duration).collect();
            (group.max_attempts as i32, Strategy::CustomizedBackoff(v2::CustomizedBackoff { next }))
        }
        publishing => {
            if let Some(PubSub::Publishing(publishing)) = publishing {
                publishing.max_body_size = MAX_BODY_BYTES as i32;
                publishing.validate_message_type = true;
            }
            let backoff = v2::ExponentialBackoff {
                initial: Some(wire_duration(Duration::from_millis(10))),
                max: Some(wire_duration(Duration::from_secs(1))),
                multiplier: 2.0,
            };
            (3, Strategy::ExponentialBackoff(backoff))
        }
    };
    settings.backoff_policy = Some(v2::RetryPolicy { max_attempts, strategy: Some(strategy) });
    settings.metric = Some(v2::Metric::default());
    settings
}
