//! A confirmed send arrives as it was sent, and a healthy cluster fails none.

use std::collections::BTreeSet;
use std::future::ready;
use std::ops::Range;

use rmqcore::{Bytes, ClientType, Message, Producer, Result, TransactionResolution};

use crate::relay;
use crate::support::*;

const BATCH_CQ: &[&str] = &["--broker", "broker-a", "--attribute", "queue.type=BatchCQ"];

/// A message's id, tag and body.
type Identity = (String, Option<String>, Bytes);

async fn send_tagged(producer: &Producer, topic: &str, range: Range<u32>) -> Vec<Result<Identity>> {
    let message = |n| Message::new(topic, format!("body-{n}")).with_tag(format!("tag-{n}"));
    let messages = Vec::from_iter(range.map(message));
    let results = producer.send_many(messages.clone()).await.into_iter().zip(messages);
    results
        .map(|(result, sent)| {
            Ok((result?.message_id, sent.tag().map(String::from), sent.body().clone()))
        })
        .collect()
}

/// Fails at a message that has a confirmed id, and another tag or body.
async fn assert_all_arrive(topic: &str, confirmed: impl IntoIterator<Item = Identity>) {
    let confirmed = BTreeSet::from_iter(confirmed);
    let consumer = consumer(&subscribed(ClientType::SimpleConsumer, &group("").await, topic)).await;
    let mut missing = confirmed.clone();
    let all_came = comes_true(async || {
        for got in consumer.receive(32).await.unwrap() {
            let got = (got.message_id().into(), got.tag().map(String::from), got.body().clone());
            let is_known = confirmed.iter().any(|(id, ..)| *id == got.0);
            assert!(!is_known || confirmed.contains(&got), "this was not sent: {got:?}");
            missing.remove(&got);
        }
        missing.is_empty()
    });
    assert!(all_came.await, "these never came: {missing:?}");
}

async fn assert_default_sends_arrive_intact(topic: &str) {
    let results = send_tagged(&default_producer().await, topic, 0..20).await;
    assert_all_arrive(topic, results.into_iter().map(Result::unwrap)).await;
}

/// Before 5.4.0, a broker gives every message of a batch the first one's id and tag.
#[tokio::test]
async fn sends_arrive_intact_on_an_old_broker() {
    assert_broker_b_is_old();
    assert_default_sends_arrive_intact(&topic("NORMAL", ONLY_B).await).await;
}

#[tokio::test]
async fn sends_arrive_intact_on_a_batch_cq_topic() {
    assert_default_sends_arrive_intact(&topic("NORMAL:1", BATCH_CQ).await).await;
}

#[tokio::test]
async fn a_batch_that_was_stored_as_one_record_fails_and_later_sends_arrive_intact() {
    let topic = topic("NORMAL:1", BATCH_CQ).await;
    let mut config = config(ClientType::Producer);
    let producer = producer(config.set("batch.sends", "true").set("batch.linger", "1s")).await;

    let first = send_tagged(&producer, &topic, 0..20).await;
    let errors = Vec::from_iter(first.iter().filter_map(|result| result.as_ref().err()));
    assert!(errors.len() > 1, "no batch failed: {first:?}");
    assert!(errors.iter().all(|error| error.message().contains("batch.sends")), "{errors:?}");

    let later = send_tagged(&producer, &topic, 20..40).await.into_iter().map(Result::unwrap);
    assert_all_arrive(&topic, first.into_iter().flatten().chain(later)).await;
}

#[tokio::test]
async fn a_burst_of_large_bodies_on_a_slow_link_does_not_time_itself_out() {
    // One body takes a tenth of `request-timeout`, and a full buffer of them takes more than all.
    let link = relay::throttled(variable("RMQ_TEST_ENDPOINT"), 4 << 20).await;
    let mut config = config(ClientType::Producer);
    config.set("endpoints", link.to_string()).set("use-route-endpoints", "false");
    config.set("request-timeout", "10s").set("send-timeout", "2m").set("max-attempts", "1");
    let (topic, producer) = tokio::join!(topic("NORMAL", BOTH), producer(&config));

    let results = producer.send_many(vec![Message::new(&topic, vec![b'x'; 4 << 20]); 24]).await;
    let errors = Vec::from_iter(results.into_iter().filter_map(Result::err));
    assert!(errors.is_empty(), "{} of 24 failed, as: {}", errors.len(), errors[0]);
}

#[tokio::test]
async fn a_transactional_send_is_refused_until_there_is_a_checker() {
    let (topic, producer) = tokio::join!(topic("TRANSACTION", BOTH), default_producer());
    let error = producer.send_in_transaction(Message::new(&topic, "x")).await.unwrap_err();
    assert!(error.message().contains("checker") && !error.is_retriable(), "{error}");
    assert_eq!(producer.statistics().send_calls, 0);

    producer.set_transaction_checker(|_| ready(TransactionResolution::Unknown)).unwrap();
    let transaction = producer.send_in_transaction(Message::new(&topic, "x")).await.unwrap();
    transaction.rollback().await.unwrap();
}
