//! Clients of a mock cluster, and checks that many tests share.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use rmqcore::wire::v2::{self, settings::PubSub};
use rmqcore::{
    ClientType, Config, ConfigBuilder, Error, ErrorKind, Event, LogRecord, Producer, Session,
    SimpleConsumer,
};

use crate::harness::{Proxy, Wait, eventually, wait_for};

pub type Options<'a> = &'a [(&'a str, &'a str)];

/// A plaintext client of topic `orders`, whose deadlines only a hang reaches. `options` win.
pub fn builder(client_type: ClientType, endpoints: &str, options: Options) -> ConfigBuilder {
    let mut builder = Config::builder(client_type);
    builder.set_default("endpoints", endpoints).set_default("ssl-enabled", "false");
    builder.set_default("request-timeout", "10s");
    builder.set_default("startup-timeout", "50s").set_default("close-timeout", "50s");
    match client_type {
        ClientType::Producer => builder.set_default("topics", "orders"),
        _ => builder.set_default("group", "billing").set_default("topic", "orders"),
    };
    for (key, value) in options {
        builder.set(*key, *value);
    }
    builder
}

pub fn config(client_type: ClientType, proxy: &Proxy, options: Options) -> Config {
    builder(client_type, &proxy.address(), options).build().unwrap()
}

/// A producer's bare session that has not started.
pub fn new_session(endpoints: &str, options: Options) -> Session {
    Session::new(builder(ClientType::Producer, endpoints, options).build().unwrap()).unwrap()
}

#[track_caller]
pub fn session(client_type: ClientType, proxy: &Proxy, options: Options) -> Session {
    let session = Session::new(config(client_type, proxy, options)).unwrap();
    session.start().wait().unwrap();
    session
}

#[track_caller]
pub fn producer(proxy: &Proxy, options: Options) -> Producer {
    Producer::from_session(session(ClientType::Producer, proxy, options)).unwrap()
}

#[track_caller]
pub fn simple_consumer(proxy: &Proxy, options: Options) -> SimpleConsumer {
    SimpleConsumer::from_session(session(ClientType::SimpleConsumer, proxy, options)).unwrap()
}

/// Checks that the call failed in this way, with a message that has each of `parts`.
#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T, Error>, kind: ErrorKind, parts: &[&str]) -> Error {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    for part in parts {
        assert!(error.message().contains(part), "no {part:?} in: {error}");
    }
    error
}

/// The value in force.
pub fn value(session: &Session, key: &str) -> Option<String> {
    session.config().get(key).unwrap().map(|entry| entry.value().to_owned())
}

/// The topics that these Settings publish or subscribe to.
pub fn topics(settings: &v2::Settings) -> Vec<String> {
    let topics = match settings.pub_sub.clone().unwrap() {
        PubSub::Publishing(publishing) => publishing.topics,
        PubSub::Subscription(all) => all.subscriptions.into_iter().flat_map(|s| s.topic).collect(),
    };
    topics.into_iter().map(|topic| topic.name).collect()
}

/// What a callback was given, in order.
#[derive(Clone)]
pub struct Record<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone + Send + 'static> Record<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, item: T) {
        self.0.lock().unwrap().push(item);
    }

    pub fn listener(&self) -> impl Fn(&T) + Send + Sync + 'static {
        let record = self.clone();
        move |item| record.push(item.clone())
    }

    pub fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn wait_for(&self, matches: impl Fn(&T) -> bool) -> T {
        wait_for("a callback", || self.all().into_iter().find(&matches))
    }

    #[track_caller]
    pub fn wait_for_count(&self, count: usize) -> Vec<T> {
        wait_for("callbacks", || Some(self.all()).filter(|all| all.len() >= count))
    }
}

pub fn events(session: &Session) -> Record<Event> {
    let record = Record::new();
    session.on_event(record.listener()).unwrap().detach();
    record
}

pub fn logs(session: &Session) -> Record<LogRecord> {
    let record = Record::new();
    session.on_log(record.listener()).unwrap().detach();
    record
}

#[track_caller]
pub fn set(session: &Session, key: &str, value: &str) {
    session.dynamic().set(key, value).wait().unwrap();
}

/// The Settings that the proxy holds for this client.
#[track_caller]
pub fn held(proxy: &Proxy, session: &Session) -> v2::Settings {
    proxy.settings_of(session.client_id()).unwrap()
}

/// Waits for the client to have connected `count` times since `events` began.
#[track_caller]
pub fn wait_for_connections(events: &Record<Event>, count: usize) {
    let is_connection = |event: &&Event| matches!(event, Event::Connected { .. });
    eventually("a connection", || events.all().iter().filter(is_connection).count() >= count);
}

/// Lets `count` more heartbeats pass: time in which the client would have done a wrong thing.
#[track_caller]
pub fn pass_heartbeats(proxy: &Proxy, count: usize) {
    proxy
        .wait_for_count::<v2::HeartbeatRequest>(proxy.seen::<v2::HeartbeatRequest>().len() + count);
}

pub const QUICK_HEARTBEAT: (&str, &str) = ("heartbeat-interval", "20ms");

pub fn system(message: &v2::Message) -> &v2::SystemProperties {
    message.system_properties.as_ref().unwrap()
}

pub fn text(body: &[u8]) -> String {
    String::from_utf8(body.to_vec()).unwrap()
}
