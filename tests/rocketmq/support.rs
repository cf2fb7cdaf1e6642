//! Clients of the server that `scripts/rocketmq run` provides.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use rmqcore::{
    ClientType, Config, ConfigBuilder, ConsumeResult, Error, ErrorKind, Filter, Message, Producer,
    PushConsumer, ReceivedMessage, Session, SimpleConsumer,
};
use tokio::sync::mpsc;

use crate::shared::rmqctl::finish;

/// Long enough for a server that shares two busy cores. A passing test never waits this out.
pub const PATIENCE: Duration = Duration::from_secs(300);

pub fn variable(name: &str) -> String {
    let hint = "run this test under `scripts/rocketmq run`, as tests/rocketmq/main.rs says";
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: {hint}"))
}

/// How to reach the server, as `ROCKETMQ_*` variables. The deadlines suit a very busy machine.
pub fn environment() -> Vec<(&'static str, String)> {
    let mut variables = vec![
        ("ROCKETMQ_ENDPOINTS", variable("RMQ_TEST_ENDPOINT")),
        ("ROCKETMQ_SSL_ENABLED", "false".into()),
        ("ROCKETMQ_REQUEST_TIMEOUT", "20s".into()),
        ("ROCKETMQ_PRODUCER_SEND_TIMEOUT", "5m".into()),
        ("ROCKETMQ_STARTUP_TIMEOUT", "60s".into()),
        ("ROCKETMQ_CLOSE_TIMEOUT", "60s".into()),
    ];
    if let Ok(access_key) = std::env::var("RMQ_TEST_ACCESS_KEY") {
        variables.push(("ROCKETMQ_ACCESS_KEY", access_key));
        variables.push(("ROCKETMQ_SECRET_KEY", variable("RMQ_TEST_SECRET_KEY")));
    }
    variables
}

pub fn config(client_type: ClientType) -> ConfigBuilder {
    let log = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_test_writer();
    let _ = log.try_init();
    let mut builder = Config::builder(client_type);
    builder.load_env_from(environment());
    builder
}

/// A topic, a group, and a tag that tells this run's messages from those of earlier ones.
#[derive(Clone)]
pub struct Place {
    pub topic: String,
    pub group: String,
    pub tag: String,
}

impl Place {
    /// The topic and the group that the catalog has under `name`.
    pub fn new(name: &str) -> Self {
        Self::of(name, name)
    }

    pub fn of(topic: &str, group: &str) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos();
        Self { topic: topic.into(), group: group.into(), tag: format!("run{now}") }
    }

    pub fn message(&self, body: impl Into<Vec<u8>>) -> Message {
        Message::new(&self.topic, body.into()).with_tag(&self.tag)
    }

    pub fn config(&self, client_type: ClientType) -> ConfigBuilder {
        let mut builder = config(client_type);
        match client_type {
            ClientType::Producer => builder.set("topics", &self.topic),
            _ => builder.set("group", &self.group).subscribe(&self.topic, Filter::tag(&self.tag)),
        };
        builder
    }

    pub async fn producer(&self) -> Producer {
        producer(&self.config(ClientType::Producer)).await
    }

    pub async fn consumer(&self) -> SimpleConsumer {
        consumer(&self.config(ClientType::SimpleConsumer)).await
    }

    /// Sends the bodies through a producer of their own, and returns their ids.
    pub async fn send(&self, bodies: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Vec<String> {
        let producer = self.producer().await;
        let results = producer.send_many(bodies.into_iter().map(|body| self.message(body))).await;
        producer.close().await.unwrap();
        results.into_iter().map(|result| result.unwrap().message_id).collect()
    }
}

pub async fn producer(config: &ConfigBuilder) -> Producer {
    let producer = Producer::new(config.build().unwrap()).unwrap();
    producer.start().await.unwrap();
    producer
}

pub async fn consumer(config: &ConfigBuilder) -> SimpleConsumer {
    let consumer = SimpleConsumer::new(config.build().unwrap()).unwrap();
    consumer.start().await.unwrap();
    consumer
}

/// A push consumer, and each call of its listener with the verdict that `judge` gave.
pub struct Listening {
    pub consumer: PushConsumer,
    calls: mpsc::UnboundedReceiver<(ReceivedMessage, ConsumeResult)>,
}

impl Listening {
    pub async fn start(
        config: &ConfigBuilder,
        judge: impl Fn(&ReceivedMessage) -> ConsumeResult + Send + Sync + 'static,
    ) -> Self {
        let (sender, calls) = mpsc::unbounded_channel();
        let listener = move |message| {
            let verdict = judge(&message);
            let _ = sender.send((message, verdict));
            std::future::ready(verdict)
        };
        let consumer = PushConsumer::new(config.build().unwrap(), listener).unwrap();
        consumer.start().await.unwrap();
        Self { consumer, calls }
    }

    pub async fn next_call(&mut self) -> (ReceivedMessage, ConsumeResult) {
        in_time("a call of the listener", self.calls.recv()).await.unwrap()
    }

    /// Closes the consumer, and returns the calls not yet seen.
    pub async fn close(mut self) -> Vec<(ReceivedMessage, ConsumeResult)> {
        self.consumer.close().await.unwrap();
        std::iter::from_fn(|| self.calls.try_recv().ok()).collect()
    }
}

pub async fn in_time<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(|_| panic!("never came: {what}"))
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    in_time(what, wait).await;
}

/// Receives and acknowledges until `count` different messages have come. A send that was retried
/// may be stored twice, so a repeated id is left out.
pub async fn take(consumer: &SimpleConsumer, count: usize) -> Vec<ReceivedMessage> {
    let (mut taken, mut ids) = (Vec::new(), BTreeSet::new());
    let work = async {
        while taken.len() < count {
            let batch = consumer.receive(32).await.unwrap();
            consumer.ack_many(&batch).await.into_iter().for_each(Result::unwrap);
            taken.extend(
                batch.into_iter().filter(|message| ids.insert(message.message_id().to_owned())),
            );
        }
    };
    let finished = tokio::time::timeout(PATIENCE, work).await;
    assert!(finished.is_ok(), "{} of {count} messages came: {taken:?}", taken.len());
    taken
}

/// Waits out one whole poll.
pub async fn assert_nothing_comes(consumer: &SimpleConsumer) {
    let messages = consumer.receive(32).await.unwrap();
    assert!(messages.is_empty(), "these came: {:?}", sorted_bodies(&messages));
}

pub fn text(message: &ReceivedMessage) -> String {
    String::from_utf8(message.body().to_vec()).unwrap()
}

pub fn sorted_bodies(messages: &[ReceivedMessage]) -> Vec<String> {
    let mut bodies = Vec::from_iter(messages.iter().map(text));
    bodies.sort();
    bodies
}

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Asserts that start-up is refused, without waiting for `startup-timeout`.
pub async fn assert_start_fails(config: &ConfigBuilder, kind: ErrorKind, words: &[&str]) -> Error {
    let error = Session::new(config.build().unwrap()).unwrap().start().await.unwrap_err();
    assert_error(&error, kind, words);
    assert!(error.message().starts_with("start-up failed") && !error.is_retriable(), "{error:?}");
    error
}

#[track_caller]
pub fn assert_error(error: &Error, kind: ErrorKind, words: &[&str]) {
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.message().contains(word), "{word:?} is not in: {error}");
    }
}

/// A JVM with the official client, which keeps its logs in `home`.
pub fn official_java(home: &Path) -> Command {
    // An empty hosts file keeps the client from asking DNS for this machine's name.
    let hosts = home.join("hosts");
    std::fs::write(&hosts, "").unwrap();
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"])
        .args(["user.home", "java.io.tmpdir"].map(|key| format!("-D{key}={}", home.display())))
        .arg(format!("-Djdk.net.hosts.file={}", hosts.display()))
        .args(["-cp", &format!("{}:{}", home.display(), variable("RMQ_JAVA_CLIENT_JAR"))]);
    java
}

/// The output of `scripts/rocketmq ARGS`, which must succeed.
pub async fn server(args: &[&str]) -> String {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/rocketmq"));
    command.args(args);
    let finished = finish(command).await;
    assert_eq!(finished.status, Some(0), "{args:?}: {finished:?}");
    // mqadmin exits 0 after most failures.
    eprint!("{}", finished.stderr);
    finished.stdout
}
