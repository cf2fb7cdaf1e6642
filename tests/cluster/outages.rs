//! One node is frozen or dead, and work that another can serve goes on.

use std::cell::Cell;
use std::process::Command;

use futures_util::future::join_all;
use rmqcore::{ClientType, ConfigBuilder, Error, Message};

use crate::support::*;

/// Lasts until it is dropped, so that a test that fails leaves the next a whole cluster.
pub struct Outage {
    node: &'static str,
    repair: &'static str,
}

impl Outage {
    pub async fn freeze(node: &'static str) -> Self {
        server(&["freeze", node]).await;
        Self { node, repair: "thaw" }
    }

    pub async fn kill(node: &'static str) -> Self {
        server(&["kill", node]).await;
        Self { node, repair: "restart" }
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/rocketmq"));
        let is_repaired = script.args([self.repair, self.node]).status().is_ok_and(|s| s.success());
        assert!(is_repaired || std::thread::panicking(), "cannot {} {}", self.repair, self.node);
    }
}

/// A producer with the default `request-timeout`. The proxy picks the broker for each attempt, so
/// with half of them down a longer `send-timeout` keeps a run of bad luck from failing the test.
fn producer_config() -> ConfigBuilder {
    let mut config = config(ClientType::Producer);
    config.set("request-timeout", "3s").set("send-timeout", "90s");
    config
}

/// Sends from 16 tasks, from before the outage until each has sent five messages during it.
async fn assert_no_send_fails_through(outage: impl Future<Output = Outage>) {
    let topic = topic("NORMAL", BOTH).await;
    send_all(numbered(&topic, 16)).await;
    let (producer, has_begun) = (producer(&producer_config()).await, Cell::new(false));
    let sender = async |_| {
        let mut left = 5;
        while left > 0 {
            left -= u32::from(has_begun.get());
            producer.send(Message::new(&topic, "x")).await?;
        }
        Ok::<_, Error>(())
    };
    let begin = async {
        let outage = outage.await;
        has_begun.set(true);
        outage
    };
    let (results, _outage) = tokio::join!(join_all((0..16).map(sender)), begin);
    results.into_iter().for_each(Result::unwrap);
    assert!(producer.statistics().send_retries > 0, "no send met the outage");
}

#[tokio::test]
async fn sends_succeed_while_one_broker_is_frozen() {
    assert_no_send_fails_through(Outage::freeze("broker-b")).await;
}

#[tokio::test]
async fn sends_succeed_after_one_broker_is_killed() {
    assert_no_send_fails_through(Outage::kill("broker-b")).await;
}

#[tokio::test]
async fn sends_to_a_healthy_broker_overtake_those_to_a_frozen_one() {
    let (healthy, sick) = tokio::join!(topic("NORMAL", ONLY_A), topic("FIFO", ONLY_B));
    let mut config = producer_config();
    // The frozen broker's topic wants more than the whole buffer, as well as every RPC.
    let producer = producer(config.set("buffer.max-messages", "1000")).await;
    let fifo = |n| Message::new(&sick, "x").with_message_group(format!("order-{n}"));
    producer.send(fifo(0)).await.unwrap();
    let rpcs = producer.statistics().send_calls;

    let _outage = Outage::freeze("broker-b").await;
    let stuck = Vec::from_iter((0..1500).map(fifo).map(|message| {
        let producer = producer.clone();
        tokio::spawn(async move { producer.send(message).await })
    }));
    eventually("RPCs to broker-b", async || producer.statistics().send_calls > rpcs).await;
    for message in numbered(&healthy, 20) {
        producer.send(message).await.unwrap();
        let ended = stuck.iter().filter(|send| send.is_finished()).count();
        assert!(ended < stuck.len() / 2, "it waited for {ended} sends to the frozen broker");
    }
}

#[tokio::test]
async fn acks_for_a_healthy_broker_do_not_fail_with_those_for_a_frozen_one() {
    // A message does not name its broker, so the first are stored before broker-b has the topic.
    let topic = topic("NORMAL:1", ONLY_A).await;
    send_all(vec![Message::new(&topic, "on broker-a"); 8]).await;
    server(&["create", "--topic", &format!("{topic}:NORMAL:1"), "--broker", "broker-b"]).await;
    eventually("messages on broker-b", async || {
        send_all(numbered(&topic, 2)).await;
        stored(&topic).await["broker-b"] >= 4
    })
    .await;
    let total: usize = stored(&topic).await.values().sum();
    let mut config = subscribed(ClientType::SimpleConsumer, &group("").await, &topic);
    let consumer = consumer(config.set("request-timeout", "3s")).await;
    let mut held = Vec::new();
    eventually("every message", async || {
        held.extend(consumer.receive(32).await.unwrap());
        held.len() >= total
    })
    .await;

    let _outage = Outage::freeze("broker-b").await;
    let results = consumer.ack_many(&held).await;
    assert!(results.iter().any(Result::is_err), "no ack met the outage");
    for (message, result) in held.iter().zip(results) {
        assert!(text(message) != "on broker-a" || result.is_ok(), "{result:?}");
    }
}

#[tokio::test]
async fn a_send_that_times_out_on_a_frozen_proxy_is_retried_on_the_other() {
    let topic = topic("NORMAL", BOTH).await;
    let mut config = producer_config();
    // No heartbeat finds the fault first.
    config.set("endpoints", variable("RMQ_TEST_ENDPOINTS")).set("heartbeat-interval", "1m");
    // Each producer picks its own proxy, so it takes many to be sure that one is on proxy-a.
    let producers = join_all((0..20).map(|_| producer(&config))).await;
    let send_from_each = async || {
        let sends = producers.iter().map(|producer| producer.send(Message::new(&topic, "x")));
        join_all(sends).await.into_iter().for_each(|result| drop(result.unwrap()));
        Vec::from_iter(producers.iter().map(|producer| producer.statistics().send_retries))
    };
    let before = send_from_each().await;

    let _outage = Outage::freeze("proxy-a").await;
    let after = send_from_each().await;
    let most_retries = after.iter().zip(before).map(|(after, before)| after - before).max();
    assert_eq!(most_retries, Some(1));
}
