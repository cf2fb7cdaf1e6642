//! Pull and lite consumers through a node's death.

use std::collections::BTreeMap;
use std::future::ready;
use std::time::{Duration, Instant};

use rmqcore::{ClientType, Message, PullConsumer, TopicQueue, TransactionResolution};

use crate::consumers::lite::{Chat, next};
use crate::consumers::pull::{puller, reading, store, to_the_end};
use crate::consumers::succeed;
use crate::outages::Outage;
use crate::rocketmq::take;
use crate::support::*;

/// The offset that each queue's next message must have.
type Expected = BTreeMap<TopicQueue, i64>;

/// Says whether any message came.
async fn poll(consumer: &PullConsumer, expected: &mut Expected, max: i64) -> bool {
    let polled = consumer.poll_for(max as u32, seconds(1)).await;
    let messages =
        polled.inspect_err(|error| assert!(error.is_retriable(), "{error}")).unwrap_or_default();
    for message in &messages {
        let next = expected.entry(message.queue()).or_default();
        assert_eq!(message.queue_offset(), *next, "in {}", message.queue());
        *next += 1;
    }
    !messages.is_empty()
}

/// Polls until `count` messages have come in all.
async fn read_on(consumer: &PullConsumer, expected: &mut Expected, count: i64) {
    eventually("the messages", async || {
        poll(consumer, expected, count - expected.values().sum::<i64>()).await;
        expected.values().sum::<i64>() == count
    })
    .await;
}

/// Kills the node in the middle of a backlog. Lite messages must flow within `limit` of its return.
async fn assert_both_survive(node: &'static str, limit: Duration) {
    let (topic, chat) = tokio::join!(topic("NORMAL:2", BOTH), Chat::new("", ""));
    store(&topic, numbered(&topic, 2000)).await;
    let mut config = reading(&topic);
    config.set("max-cache-message-count", "32").set("route-refresh-interval", "1s");
    let (consumer, mut positions) = (puller(&config).await, BTreeMap::new());
    read_on(&consumer, &mut positions, 500).await;
    let rooms = ["a", "b", "c", "d", "e", "f"];
    let mut listening = chat.listen(&rooms.join(",")).await;

    let outage = Outage::kill(node).await;
    // What is fetched already, or on the other broker.
    while poll(&consumer, &mut positions, 100).await {}
    assert!(positions.values().sum::<i64>() < 2000, "no pull met the outage");
    tokio::task::spawn_blocking(|| drop(outage)).await.unwrap();

    // Or the proxy would send nothing to a broker that is back.
    let brokers =
        async || default_producer().await.route(&chat.parent).await.unwrap().queues().len();
    eventually("the whole route", async || brokers().await == 2).await;
    let producer = default_producer().await;
    let crossing = async {
        let sent =
            producer.send_many(rooms.iter().flat_map(|room| chat.messages(room, 0..1))).await;
        sent.into_iter().for_each(|result| drop(result.unwrap()));
        let mut calls = next(&mut listening, rooms.len()).await;
        calls.sort();
        calls
    };
    let started = Instant::now();
    let calls = tokio::time::timeout(limit, crossing).await.expect("lite messages");
    println!("lite messages came {:?} after {node} was back", started.elapsed());
    assert_eq!(calls, rooms.map(|room| format!("{room}-0/1")));
    let is_on_both = async || stored(&chat.parent).await.values().all(|count| *count > 0);
    eventually("each broker has some", is_on_both).await;

    store(&topic, numbered(&topic, 100)).await;
    read_on(&consumer, &mut positions, stored(&topic).await.values().sum::<usize>() as i64).await;
    assert_eq!(positions.len(), 4);
}

#[tokio::test]
async fn a_killed_proxy_causes_no_gap_no_repeat_and_no_lost_lite_subscription() {
    assert_both_survive("proxy-a", seconds(5)).await;
}

#[tokio::test]
async fn a_killed_broker_causes_none_either() {
    // Well before the periodic resend would repair a lost subscription.
    assert_both_survive("broker-b", seconds(20)).await;
}

#[tokio::test]
async fn a_pull_consumer_moves_to_another_proxy() {
    let topic = topic("NORMAL:2", BOTH).await;
    store(&topic, numbered(&topic, 1000)).await;
    let mut config = reading(&topic);
    config.set("endpoints", variable("RMQ_TEST_ENDPOINTS")).set("max-cache-message-count", "32");
    config.set("pull.endpoints", "127.0.0.1:8080;127.0.0.1:8180").set("request-timeout", "3s");
    let (consumer, mut positions) = (puller(&config).await, BTreeMap::new());
    read_on(&consumer, &mut positions, 100).await;
    for (node, count) in [("proxy-a", 500), ("proxy-b", 1000)] {
        let _outage = Outage::freeze(node).await;
        read_on(&consumer, &mut positions, count).await;
    }
}

/// Here and last, since a broker keeps a core busy after its first transaction.
#[tokio::test]
async fn the_dead_letter_of_a_transaction_is_resent_in_one() {
    let (topic, group, producer) =
        tokio::join!(topic("TRANSACTION", BOTH), group(":retries"), default_producer());
    producer.set_transaction_checker(|_| ready(TransactionResolution::Unknown)).unwrap();
    let message = Message::new(&topic, "paid").with_property("p", "1");
    producer.send_in_transaction(message).await.unwrap().commit().await.unwrap();
    let (consumer, mut first) =
        (consumer(&subscribed(ClientType::SimpleConsumer, &group, &topic)).await, Vec::new());
    while first.is_empty() {
        first = consumer.receive(1).await.unwrap();
    }
    let pulled = to_the_end(&puller(&reading(&topic)).await).await;
    assert_eq!(
        (pulled[0].message_id(), pulled[0].properties()),
        (first[0].message_id(), first[0].properties())
    );
    consumer.dead_letter(&first[0]).await.unwrap();
    eventually("the dead letter", async || dead_letters(&group).await.len() == 1).await;
    succeed(&["dlq", "resend", "-g", &group, "--all", "--execute"]).await;
    assert_eq!(text(&take(&consumer, 1).await[0]), "paid");
}
