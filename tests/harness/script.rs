//! The routes, Settings and faults that a test has asked for.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use rmqcore::mock::{GroupOptions, MockCluster, TopicOptions};
use rmqcore::wire::v2::{self, retry_policy::Strategy};

use super::raw::RawReply;

pub(super) const DEFAULT_BROKER: &str = "broker-a";

/// What becomes of a call.
#[derive(Clone, Debug)]
pub enum Fault {
    /// RocketMQ's status in the reply. On Telemetry the stream then ends with OK.
    Status(v2::Code),
    /// A gRPC error.
    Grpc(tonic::Code, &'static str),
    /// Nothing is done, and no reply ever comes.
    Silence,
    /// The work is done, and the reply is a gRPC UNAVAILABLE.
    LoseReply,
}

/// A topic with one queue on each of its brokers.
#[derive(Clone)]
pub struct Topic {
    pub message_type: v2::MessageType,
    /// Each broker's name, and the address advertised for it if that is not what the client asked.
    pub brokers: Vec<(String, Option<String>)>,
}

impl Topic {
    pub fn of(message_type: v2::MessageType) -> Self {
        Self { message_type, brokers: vec![(DEFAULT_BROKER.to_owned(), None)] }
    }

    /// A normal topic on these brokers, each with its advertised address.
    pub fn on(brokers: &[(&str, &str)]) -> Self {
        let brokers = brokers.iter().map(|(name, at)| (name.to_string(), Some(at.to_string())));
        Self { message_type: v2::MessageType::Normal, brokers: brokers.collect() }
    }
}

pub(super) type Rule = Box<dyn FnMut(&dyn Any) -> Option<Fault> + Send>;

/// What [`Proxy::script`](super::Proxy::script) edits.
pub struct Script {
    pub topics: BTreeMap<String, Topic>,
    /// That of every queue.
    pub permission: v2::Permission,
    pub batch: super::batch::Batching,
    /// Access keys and their secrets. While it is empty, signatures are not checked.
    pub users: BTreeMap<String, String>,
    /// Whether every consumer group is FIFO.
    pub fifo: bool,
    /// Those that are, if not.
    pub fifo_groups: Vec<&'static str>,
    pub max_attempts: i32,
    /// The steps of the retry policy.
    pub backoff: Vec<Duration>,
    /// Where metrics go; the proxy itself takes OTLP.
    pub metrics: Option<String>,
    /// Has the last word on each Settings reply.
    pub edit_reply: fn(&mut v2::Settings),
    /// Closes each new connection at once.
    pub hang_up: bool,
    /// What ends a raw reply.
    pub raw_trailers: Vec<(&'static str, &'static str)>,
    /// By method name: the bytes of its reply, in place of a proper one.
    pub(super) raw: HashMap<&'static str, RawReply>,
    pub(super) next: HashMap<TypeId, VecDeque<Fault>>,
    pub(super) rules: HashMap<TypeId, Rule>,
}

impl Default for Script {
    fn default() -> Self {
        let topic = |name: &str| (name.to_owned(), Topic::of(v2::MessageType::Normal));
        Self {
            topics: ["orders", "refunds"].map(topic).into(),
            permission: v2::Permission::ReadWrite,
            batch: Default::default(),
            users: BTreeMap::new(),
            fifo: false,
            fifo_groups: Vec::new(),
            max_attempts: 3,
            backoff: vec![Duration::from_millis(10)],
            metrics: None,
            edit_reply: |_| {},
            hang_up: false,
            raw_trailers: vec![("grpc-status", "0")],
            raw: HashMap::new(),
            next: HashMap::new(),
            rules: HashMap::new(),
        }
    }
}

impl Script {
    pub fn add_topic(&mut self, name: &str, topic: Topic) {
        self.topics.insert(name.to_owned(), topic);
    }

    pub fn add_user(&mut self, access_key: &str, secret_key: &str) {
        self.users.insert(access_key.to_owned(), secret_key.to_owned());
    }

    pub(super) fn declare_topics(&self, mock: &MockCluster) {
        for (name, topic) in &self.topics {
            let message_type = topic.message_type.as_str_name().parse().unwrap();
            let options = TopicOptions::default().with_message_type(message_type);
            mock.create_topic(name, options.with_queues(1)).unwrap();
        }
    }

    pub(super) fn declare_group(&self, mock: &MockCluster, name: &str) {
        let options = GroupOptions::default().with_max_attempts(self.max_attempts as u32);
        mock.create_group(name, options.with_fifo(self.fifo || self.fifo_groups.contains(&name)))
            .unwrap();
    }

    pub(super) fn fault<T: 'static>(&mut self, request: &T) -> Option<Fault> {
        let kind = TypeId::of::<T>();
        let planned = self.next.get_mut(&kind).and_then(VecDeque::pop_front);
        planned.or_else(|| self.rules.get_mut(&kind)?(request))
    }

    /// Changes the mock's reply to Settings.
    pub(super) fn amend(&self, mut settings: v2::Settings) -> v2::Settings {
        let next = self.backoff.iter().map(|step| (*step).try_into().unwrap()).collect();
        settings.backoff_policy = Some(v2::RetryPolicy {
            max_attempts: self.max_attempts,
            strategy: Some(Strategy::CustomizedBackoff(v2::CustomizedBackoff { next })),
        });
        settings.metric = Some(v2::Metric {
            on: self.metrics.is_some(),
            endpoints: self.metrics.as_deref().map(endpoints),
        });
        (self.edit_reply)(&mut settings);
        settings
    }
}

/// `ip:port` as the protocol writes it.
pub fn endpoints(address: &str) -> v2::Endpoints {
    let address: SocketAddr = address.parse().unwrap();
    v2::Endpoints {
        scheme: v2::AddressScheme::IPv4.into(),
        addresses: vec![v2::Address {
            host: address.ip().to_string(),
            port: address.port().into(),
        }],
    }
}
