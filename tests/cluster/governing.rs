//! `rmqctl top`, `limit`, `pause` and `block`, for our clients and the official Java and Python ones.
//!
//! Each pod keeps a ledger of lines: `sent`, `error WHY`, `got BODY ATTEMPT` or `failed BODY ATTEMPT`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use rmqcore::{ClientType, ConfigBuilder, ConsumeResult, Message, PushConsumer, ReceivedMessage};
use serde_json::Value;
use tempfile::TempDir;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::shared::app::states;
use crate::shared::rmqctl::{GatewayProcess, Running, operate};
use crate::shared::{listed, metric};
use crate::support::*;

#[derive(Clone, Default)]
struct Ledger(Arc<Mutex<Vec<String>>>);

impl Ledger {
    fn add(&self, line: String) {
        self.0.lock().unwrap().push(line);
    }

    fn lines(&self, start: &str) -> Vec<String> {
        self.0.lock().unwrap().iter().filter(|line| line.starts_with(start)).cloned().collect()
    }

    fn count(&self, start: &str) -> usize {
        self.lines(start).len()
    }

    fn note(&self, outcome: &str, message: &ReceivedMessage) {
        self.add(format!("{outcome} {} {}", text(message), message.delivery_attempt()));
    }
}

/// Pods behind an inline gateway, by their `app`. The official Python client has no properties.
struct Fleet {
    gateway: GatewayProcess,
    ledgers: BTreeMap<&'static str, Ledger>,
    stop_sending: CancellationToken,
    consumers: Vec<PushConsumer>,
    home: TempDir,
}

impl Fleet {
    async fn new() -> Self {
        let flags = ["--upstream", &variable("RMQ_TEST_ENDPOINT"), "--metric-label", "app"];
        let gateway = GatewayProcess::start(GatewayProcess::command(&flags)).await;
        let (ledgers, stop_sending, consumers) = Default::default();
        Self { gateway, ledgers, stop_sending, consumers, home: TempDir::new().unwrap() }
    }

    /// An app whose name says so is beside the cluster.
    fn join(&mut self, app: &'static str, mut config: ConfigBuilder) -> (ConfigBuilder, Ledger) {
        let key = if app.contains("beside") { "control.endpoints" } else { "endpoints" };
        config
            .set(key, format!("http://{}", self.gateway.listen))
            .set_property("app", app)
            .unwrap();
        (config, self.ledgers.entry(app).or_default().clone())
    }

    async fn sender(&mut self, app: &'static str, topic: &str, pause_ms: u64) {
        let (config, ledger) = self.join(app, config(ClientType::Producer));
        let (producer, topic, stop) =
            (producer(&config).await, topic.to_owned(), self.stop_sending.clone());
        // Without a pause, several at once: one alone may be slower than a limit on a busy machine.
        for _ in 0..if pause_ms == 0 { 8 } else { 1 } {
            let (producer, topic, stop, ledger) =
                (producer.clone(), topic.clone(), stop.clone(), ledger.clone());
            tokio::spawn(async move {
                for number in (0..).take_while(|_| !stop.is_cancelled()) {
                    let sent = producer.send(Message::new(&topic, format!("{app}-{number}"))).await;
                    let pause = if sent.is_ok() { pause_ms } else { 100 };
                    ledger.add(
                        sent.map_or_else(|error| format!("error {error}"), |_| "sent".to_owned()),
                    );
                    sleep(Duration::from_millis(pause)).await;
                }
                std::future::pending::<()>().await;
            });
        }
    }

    async fn listener(
        &mut self,
        app: &'static str,
        topic: &str,
        work_ms: u64,
        result: ConsumeResult,
    ) {
        let (config, ledger) =
            self.join(app, subscribed(ClientType::PushConsumer, &group(":retries").await, topic));
        let consumer = PushConsumer::new(config.build().unwrap(), move |message| {
            ledger.note(if result == ConsumeResult::Success { "got" } else { "failed" }, &message);
            async move {
                sleep(Duration::from_millis(work_ms)).await;
                result
            }
        });
        self.consumers.push(consumer.unwrap());
        self.consumers.last().unwrap().start().await.unwrap();
    }

    async fn receiver(&mut self, app: &'static str, topic: &str) {
        let (config, ledger) =
            self.join(app, subscribed(ClientType::SimpleConsumer, &group("").await, topic));
        let consumer = consumer(&config).await;
        tokio::spawn(async move {
            while let Ok(messages) = consumer.receive(32).await {
                let (consumer, ledger) = (consumer.clone(), ledger.clone());
                tokio::spawn(async move {
                    try_join_all(messages.iter().map(|it| consumer.ack(it))).await.unwrap();
                    messages.iter().for_each(|message| ledger.note("got", message));
                });
            }
        });
    }

    async fn puller(&mut self, app: &'static str, topic: &str) {
        let (mut config, ledger) = self.join(app, config(ClientType::PullConsumer));
        let consumer =
            rmqcore::PullConsumer::new(config.set("topic", topic).build().unwrap()).unwrap();
        consumer.start().await.unwrap();
        tokio::spawn(async move {
            while let Ok(messages) = consumer.poll(32).await {
                messages.iter().for_each(|message| ledger.note("got", message));
            }
        });
    }

    /// An app whose name says so is on the official Python client, and any other on Java's.
    async fn official(&mut self, app: &'static str, work: [&str; 3]) {
        let (tests, listen) =
            (concat!(env!("CARGO_MANIFEST_DIR"), "/tests"), self.gateway.listen.to_string());
        let mut pod = official_java(self.home.path());
        pod.args([&format!("{tests}/cluster/java/Pod.java"), &listen, app]);
        if app.starts_with("python") {
            pod = Command::new(variable("RMQCORE_CACHE") + "/official-python/bin/python");
            pod.args(["-B", &format!("{tests}/gateway_rocketmq/peers/pod.py"), &listen]);
        }
        pod.args(work).env("HOME", self.home.path()).stdin(Stdio::piped());
        let before = listed(self.gateway.admin).await.len();
        let (mut pod, ledger) = (Running::start(pod), self.ledgers.entry(app).or_default().clone());
        let (stdin, stop) = (pod.child.stdin.take(), self.stop_sending.clone());
        tokio::spawn(async move { (stop.cancelled().await, drop(stdin)) });
        tokio::spawn(async move {
            loop {
                ledger.add(pod.line_within(seconds(3600)).await);
            }
        });
        eventually(app, async || listed(self.gateway.admin).await.len() > before).await;
    }

    async fn operate(&self, line: &str) -> Value {
        operate(self.gateway.admin, line).await.json(0)
    }

    /// Each row with its app's name.
    async fn top(&self, sort: &str) -> Vec<(String, Value)> {
        let rows = self.operate(&format!("top --once --by app,rocketmq.type --sort {sort}")).await;
        let name = |by: &Value| match by["app"].as_str() {
            Some(app) => app.to_owned(),
            None => format!("python-{}", by["rocketmq.type"].as_str().unwrap()),
        };
        rows.as_array().unwrap().iter().map(|row| (name(&row["by"]), row.clone())).collect()
    }

    fn counts(&self, start: &str) -> BTreeMap<&'static str, usize> {
        self.ledgers.iter().map(|(app, ledger)| (*app, ledger.count(start))).collect()
    }
}

fn is_within_2_percent(shown: usize, ledger: usize) -> bool {
    shown.abs_diff(ledger) * 50 <= ledger
}

#[tokio::test]
async fn top_finds_the_slow_pod_the_failing_pod_and_the_flooder_and_counts_as_they_do() {
    let (mut fleet, (orders, flooded)) =
        (Fleet::new().await, tokio::join!(topic("NORMAL", BOTH), topic("NORMAL", BOTH)));
    fleet.official("java-consumer", [&orders, "consume", &group("").await]).await;
    fleet.official("java-failing", [&orders, "fail", &group("").await]).await;
    fleet.official("python-simple-consumer", [&orders, "consume", &group("").await]).await;
    fleet.listener("healthy", &orders, 0, ConsumeResult::Success).await;
    fleet.receiver("simple-beside", &orders).await;
    fleet.puller("pull", &orders).await;
    fleet.official("java-producer", [&orders, "send", "100"]).await;
    fleet.official("python-producer", [&orders, "send", "100"]).await;
    fleet.sender("quiet-beside", &orders, 100).await;
    // Java's retries would otherwise go on for hours, and outnumber any other pod's.
    fleet.operate("dynamic set retry-backoff 1h --where app=java-failing").await;

    fleet.listener("slow", &orders, 300, ConsumeResult::Success).await;
    fleet.listener("failing", &orders, 0, ConsumeResult::Failure).await;
    fleet.sender("flooder", &flooded, 1).await;
    let started = Instant::now();
    for (column, app) in [("sent", "flooder"), ("handler-latency", "slow"), ("failures", "failing")]
    {
        eventually(column, async || fleet.top(column).await[0].0 == app).await;
    }
    println!("ranked after {:?}", started.elapsed());
    assert!(started.elapsed() < seconds(10));
    sleep(seconds(6)).await;
    assert!(
        fleet.top("failures").await[0].1["last_error"]
            .as_str()
            .unwrap()
            .contains("the listener failed message")
    );

    fleet.stop_sending.cancel();
    let mismatches = async || {
        let mut found = Vec::new();
        for (app, row) in fleet.top("sent").await {
            for (figure, start) in [("sent", "sent"), ("consumed", "got"), ("failures", "failed")] {
                let (shown, ledger) =
                    (row[figure].as_u64().unwrap_or(0) as usize, fleet.ledgers[&*app].count(start));
                found.extend(
                    (!is_within_2_percent(shown, ledger))
                        .then(|| format!("{app}: {figure} is {shown}, not {ledger}")),
                );
            }
        }
        found
    };
    let _ =
        tokio::time::timeout(seconds(30), comes_true(async || mismatches().await.is_empty())).await;
    assert_eq!(mismatches().await, [""; 0]);
    let (top, admin) = (BTreeMap::from_iter(fleet.top("sent").await), fleet.gateway.admin);
    assert!(fleet.counts("").values().all(|count| *count > 20) && top.len() == fleet.ledgers.len());
    for (app, unknown) in [
        ("java-consumer", "handler_latency_ms"),
        ("python-simple-consumer", "failures_per_s"),
        ("java-producer", "buffered"),
    ] {
        assert_eq!(top[app].get(unknown), None);
    }
    assert!(
        top["failing"]["dead_letters"].as_u64() > Some(0)
            && top["failing"]["retries"].as_u64() > Some(0)
    );
    let series = format!("sent_messages_total{{topic=\"{flooded}\",client_app=\"flooder\"}}");
    eventually("/metrics", async || {
        is_within_2_percent(
            metric(admin, &series).await as usize,
            fleet.ledgers["flooder"].count("sent"),
        )
    })
    .await;
    // With the group's own backoff it would have been at its third attempt by now.
    assert!(
        fleet.ledgers["java-failing"]
            .lines("failed")
            .iter()
            .rev()
            .take(20)
            .all(|line| line.ends_with(" 1"))
    );
}

#[tokio::test]
async fn a_limit_of_100_a_second_holds_within_a_tenth_and_no_sender_sees_an_error() {
    let (mut fleet, (backlog, sink)) =
        (Fleet::new().await, tokio::join!(topic("NORMAL", BOTH), topic("NORMAL", BOTH)));
    send_all(numbered(&backlog, 9000)).await;
    for rate in ["send-rate", "consume-rate"] {
        fleet.operate(&format!("limit --all --{rate} 100 --force")).await;
    }
    fleet.official("java-producer", [&sink, "send", "0"]).await;
    fleet.official("java-consumer", [&backlog, "consume", &group("").await]).await;
    fleet.sender("producer-beside", &sink, 0).await;
    fleet.listener("push", &backlog, 0, ConsumeResult::Success).await;
    fleet.receiver("simple", &backlog).await;
    fleet.puller("pull", &backlog).await;
    eventually("all are under way", async || fleet.counts("").values().all(|count| *count > 500))
        .await;
    let (before, started) = (fleet.counts(""), Instant::now());
    sleep(seconds(10)).await;
    let rate = |(app, count): (&'static str, usize)| {
        (app, (count - before[app]) as f64 / started.elapsed().as_secs_f64())
    };
    let rates = BTreeMap::from_iter(fleet.counts("").into_iter().map(rate));
    println!("{rates:.1?}");
    assert!(rates.values().all(|rate| (90.0..=110.0).contains(rate)), "{rates:?}");
    assert!(fleet.counts("error").values().all(|count| *count == 0));
    assert!(fleet.ledgers.values().flat_map(|it| it.lines("got")).all(|line| line.ends_with(" 1")));
}

#[tokio::test]
async fn a_pause_stops_the_polls_loses_nothing_and_costs_no_attempt_and_a_block_ends_by_itself() {
    let (mut fleet, (orders, sink)) =
        (Fleet::new().await, tokio::join!(topic("NORMAL", BOTH), topic("NORMAL", BOTH)));
    let (senders, admin) = (["java-producer", "python-producer", "producer"], fleet.gateway.admin);
    fleet.official("java-consumer", [&orders, "consume", &group("").await]).await;
    fleet.official("python-simple-consumer", [&orders, "consume", &group("").await]).await;
    fleet.listener("push", &orders, 0, ConsumeResult::Success).await;
    fleet.receiver("simple", &orders).await;
    fleet.puller("pull", &orders).await;
    let consumers = Vec::from_iter(fleet.ledgers.keys().copied());
    fleet.official(senders[0], [&sink, "send", "50"]).await;
    fleet.official(senders[1], [&sink, "send", "50"]).await;
    fleet.sender(senders[2], &sink, 50).await;
    fleet.sender("source", &orders, 10).await;
    eventually("all are under way", async || fleet.counts("").values().all(|count| *count > 50))
        .await;

    let paused = fleet.operate(&format!("pause --all --topic {orders}")).await;
    let paused = Vec::from_iter(states(&paused).into_values());
    assert_eq!(
        ["applied", "enforced"].map(|state| paused.iter().filter(|it| **it == state).count()),
        [3, 2]
    );
    sleep(seconds(1)).await;
    let polls = async |app| {
        metric(admin, &format!("requests_total{{method=\"ReceiveMessage\",client_app=\"{app}\"}}"))
            .await
    };
    let all_polls = async || {
        [polls("push").await, polls("simple").await, polls("java-consumer").await, polls("").await]
    };
    let (got, polls_before) = (fleet.counts("got"), all_polls().await);

    fleet.operate(&format!("block --all --topic {sink} --ttl 5s --reason INC-42")).await;
    for app in senders {
        let is_told = async || {
            fleet.ledgers[app]
                .lines("error")
                .iter()
                .any(|it| it.contains("blocked by 127.0.0.1 until") && it.contains("INC-42"))
        };
        eventually(app, is_told).await;
    }
    let sent = fleet.counts("sent");
    eventually("the block ends", async || {
        senders.iter().all(|app| fleet.counts("sent")[app] > sent[app] + 20)
    })
    .await;
    let new_polls = Vec::from_iter(
        all_polls().await.iter().zip(polls_before).map(|(now, before)| now - before),
    );
    assert!(
        new_polls[..2] == [0, 0] && new_polls[2..].iter().all(|count| *count <= 4),
        "{new_polls:?}"
    );
    assert_eq!(fleet.counts("got"), got);

    fleet.operate("resume --all").await;
    let resumed = Instant::now();
    while !consumers.iter().all(|app| fleet.ledgers[app].count("got") > got[app]) {
        assert!(resumed.elapsed() < seconds(1), "{:?} after {got:?}", fleet.counts("got"));
        sleep(Duration::from_millis(10)).await;
    }
    println!("resumed after {:?}", resumed.elapsed());
    fleet.stop_sending.cancel();
    sleep(seconds(1)).await;
    let all = BTreeSet::from_iter(
        (0..fleet.ledgers["source"].count("sent")).map(|n| format!("got source-{n} 1")),
    );
    for app in consumers {
        eventually(app, async || fleet.ledgers[app].count("got") >= all.len()).await;
        assert!(BTreeSet::from_iter(fleet.ledgers[app].lines("got")) == all, "{app}");
        assert_eq!(fleet.ledgers[app].lines("error"), [""; 0]);
    }
}
