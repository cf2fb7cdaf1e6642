//! A message's properties arrive as they were sent, or the send is refused.

use std::collections::BTreeMap;
use std::future::ready;

use rmqcore::{
    ClientType, ErrorKind, Message, ReceivedMessage, SimpleConsumer, TransactionResolution,
};

use crate::scenario::NACK_DELAY;
use crate::support::*;

/// The last only looks like one of the server's.
const PROPERTIES: [(&str, &str); 3] = [("region", "欧洲"), ("note", " a=b "), ("__MINE", "1")];

fn message(topic: &str) -> Message {
    PROPERTIES.into_iter().fold(Message::new(topic, "x"), |m, (k, v)| m.with_property(k, v))
}

async fn next(consumer: &SimpleConsumer) -> ReceivedMessage {
    let mut batch = Vec::new();
    eventually("a message", async || {
        batch = consumer.receive(1).await.unwrap();
        !batch.is_empty()
    })
    .await;
    batch.remove(0)
}

/// Nacks the topic's one message at every attempt, and then reads it from the dead-letter queue.
async fn assert_properties_never_change(topic: &str, group_traits: &str) {
    let (failing, reading) = tokio::join!(group(group_traits), group(""));
    let nacker = consumer(&subscribed(ClientType::SimpleConsumer, &failing, topic)).await;
    let mut seen = BTreeMap::new();
    for attempt in 1..=MAX_ATTEMPTS {
        let got = next(&nacker).await;
        assert_eq!(got.delivery_attempt(), attempt);
        seen.insert(format!("attempt {attempt}"), got.properties().clone());
        nacker.change_invisible_duration(&got, NACK_DELAY).await.unwrap();
    }
    // The proxy dead-letters a message in the course of a receive.
    let dead_letter_topic = format!("%DLQ%{failing}");
    eventually("the dead-letter topic", async || {
        assert!(nacker.receive(1).await.unwrap().is_empty());
        !dead_letters(&failing).await.is_empty() && nacker.route(&dead_letter_topic).await.is_ok()
    })
    .await;
    let reader = subscribed(ClientType::SimpleConsumer, &reading, &dead_letter_topic);
    seen.insert("dead letter".into(), next(&consumer(&reader).await).await.properties().clone());

    seen.retain(|_, properties| properties != message(topic).properties());
    assert!(seen.is_empty(), "sent {PROPERTIES:?}, but got {seen:#?}");
}

#[tokio::test]
async fn a_fifo_message_keeps_its_properties_when_retried_and_dead_lettered() {
    let topic = topic("FIFO:1", ONLY_A).await;
    send_all([message(&topic).with_message_group("order-1")]).await;
    // A FIFO group retries in place, and any other through its retry topic.
    tokio::join!(
        assert_properties_never_change(&topic, ":fifo:retries"),
        assert_properties_never_change(&topic, ":retries"),
    );
}

#[tokio::test]
async fn a_transactional_message_keeps_its_properties_when_retried_and_dead_lettered() {
    let (topic, producer) = tokio::join!(topic("TRANSACTION:1", ONLY_A), default_producer());
    producer.set_transaction_checker(|_| ready(TransactionResolution::Unknown)).unwrap();
    producer.send_in_transaction(message(&topic)).await.unwrap().commit().await.unwrap();
    assert_properties_never_change(&topic, ":retries").await;
}

#[tokio::test]
async fn a_property_that_would_not_arrive_is_refused() {
    let (topic, producer) = tokio::join!(topic("NORMAL", BOTH), default_producer());
    for (name, value) in [("empty", ""), ("TRACE_CONTEXT", "mine"), ("__SHARDINGKEY", "mine")] {
        let result = producer.send(message(&topic).with_property(name, value)).await;
        assert_error(&result.expect_err(name), ErrorKind::InvalidMessage, &[name]);
    }
    producer.send(message(&topic)).await.unwrap();
    eventually("the sound message alone", async || {
        stored(&topic).await.values().sum::<usize>() == 1
    })
    .await;
}
