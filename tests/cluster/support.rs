//! Topics, groups and clients on the cluster that `scripts/rocketmq run` provides.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rmqcore::{
    ClientType, Config, ConfigBuilder, Filter, LogLevel, LogRecord, Message, Producer, Session,
};

pub use crate::rocketmq::{
    assert_error, consumer, official_java, producer, seconds, server, text, variable,
};

/// Long enough for a cluster that shares two busy cores. A passing test never waits this out.
const PATIENCE: Duration = Duration::from_secs(150);

pub const ONLY_A: &[&str] = &["--broker", "broker-a"];
pub const ONLY_B: &[&str] = &["--broker", "broker-b"];
pub const BOTH: &[&str] = &[];

/// The attempts that a message gets in a group made with `:retries`.
pub const MAX_ATTEMPTS: u32 = 3;

pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    format!("{prefix}-{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A new topic. `shape` is `TYPE[:QUEUES]`, and `flags` go to `scripts/rocketmq create`.
pub async fn topic(shape: &str, flags: &[&str]) -> String {
    let name = unique("topic");
    server(&[&["create", "--topic", &format!("{name}:{shape}")], flags].concat()).await;
    name
}

/// A new consumer group. `traits` is `[:fifo][:retries]`.
pub async fn group(traits: &str) -> String {
    let name = unique("group");
    server(&["create", "--group", &format!("{name}{traits}")]).await;
    name
}

/// How many messages of the topic each broker holds.
pub async fn stored(topic: &str) -> BTreeMap<String, usize> {
    serde_json::from_str(&server(&["stored", topic]).await).unwrap()
}

pub async fn dead_letters(group: &str) -> BTreeSet<String> {
    let bodies = server(&["dead-letters", group]).await;
    bodies.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn assert_broker_b_is_old() {
    let options = std::fs::read_to_string(variable("RMQ_SERVER_DIR") + "/conf/options").unwrap();
    let is_old = options.lines().any(|line| line == "old_broker=broker-b");
    assert!(is_old, "run this test under `scripts/rocketmq run --old-broker`");
}

/// Default options, but for the server's ACL and TLS, and two deadlines that a busy machine would miss.
pub fn environment() -> Vec<(String, String)> {
    let given = |name: &str| std::env::var(format!("RMQ_TEST_{name}")).ok();
    let ca_file = given("CA_FILE");
    let options = [
        ("ENDPOINTS", Some(variable("RMQ_TEST_ENDPOINT"))),
        ("SSL_ENABLED", Some(ca_file.is_some().to_string())),
        ("TLS_CA_FILE", ca_file),
        ("ACCESS_KEY", given("ACCESS_KEY")),
        ("SECRET_KEY", given("SECRET_KEY")),
        ("REQUEST_TIMEOUT", Some("15s".into())),
        ("STARTUP_TIMEOUT", Some("90s".into())),
    ];
    options
        .into_iter()
        .filter_map(|(key, value)| Some((format!("ROCKETMQ_{key}"), value?)))
        .collect()
}

pub fn config(client_type: ClientType) -> ConfigBuilder {
    let log = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_test_writer();
    let _ = log.try_init();
    let mut builder = Config::builder(client_type);
    builder.load_env_from(environment());
    builder
}

/// What the client logs from now on, at that level or worse.
pub fn warnings(session: &Session) -> Arc<Mutex<Vec<String>>> {
    let warnings = Arc::<Mutex<Vec<_>>>::default();
    let record = warnings.clone();
    let listener = move |log: &LogRecord| {
        record.lock().unwrap().extend((log.level <= LogLevel::Warn).then(|| log.message.clone()));
    };
    session.on_log(listener).unwrap().detach();
    warnings
}

pub fn subscribed(client_type: ClientType, group: &str, topic: &str) -> ConfigBuilder {
    let mut builder = config(client_type);
    builder.set("group", group).subscribe(topic, Filter::tag("*"));
    builder
}

pub async fn default_producer() -> Producer {
    producer(&config(ClientType::Producer)).await
}

/// Sends the messages through a producer of their own. All must be confirmed.
pub async fn send_all(messages: impl IntoIterator<Item = Message>) {
    let producer = producer(config(ClientType::Producer).set("send-timeout", "2m")).await;
    for result in producer.send_many(messages).await {
        result.unwrap();
    }
    producer.close().await.unwrap();
}

/// Messages whose bodies are "0", "1" and so on.
pub fn numbered(topic: &str, count: usize) -> impl Iterator<Item = Message> {
    (0..count).map(move |number| Message::new(topic, number.to_string()))
}

/// Repeats `holds` until it is true, and says whether that happened in time.
#[must_use]
pub async fn comes_true(mut holds: impl AsyncFnMut() -> bool) -> bool {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.is_ok()
}

pub async fn eventually(what: &str, holds: impl AsyncFnMut() -> bool) {
    assert!(comes_true(holds).await, "never came: {what}");
}
