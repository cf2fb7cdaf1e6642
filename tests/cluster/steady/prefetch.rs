//! What consumers fetch, from which topics, and when they hand it out.

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use rmqcore::{ClientType, ConfigBuilder, ConsumeResult, Filter, PushConsumer, ReceivedMessage};
use tokio::sync::OnceCell;

use crate::support::*;

#[tokio::test]
async fn a_receive_holds_back_a_message_group_until_its_earlier_messages_are_acked() {
    let topics = [topic("FIFO:1", ONLY_A).await, topic("FIFO:1", ONLY_A).await];
    let messages = topics.iter().flat_map(|topic| numbered(topic, 6));
    send_all(messages.map(|message| message.with_message_group("order-1"))).await;
    let mut config = subscribed(ClientType::SimpleConsumer, &group(":fifo").await, &topics[0]);
    let consumer = consumer(config.subscribe(&topics[1], Filter::tag("*"))).await;

    // The first receive is large, so that a later one could get part of what it fetched.
    let (mut max, mut unacked) = (6, Vec::<ReceivedMessage>::new());
    let mut seen = BTreeMap::<_, Vec<_>>::new();
    eventually("all 12 messages", async || {
        let batch = consumer.receive(std::mem::replace(&mut max, 2)).await.unwrap();
        for got in &batch {
            let earlier = unacked.iter().find(|earlier| earlier.topic() == got.topic());
            assert_eq!(earlier.map(text), None, "{} came while this was unacked", text(got));
            let delivery = (text(got), got.delivery_attempt());
            seen.entry(got.topic().to_owned()).or_default().push(delivery);
        }
        consumer.ack_many(&unacked).await.into_iter().for_each(Result::unwrap);
        unacked = batch;
        seen.values().flatten().count() >= 12
    })
    .await;
    let in_order = Vec::from_iter((0..6).map(|number| (number.to_string(), 1)));
    assert_eq!(seen, topics.map(|topic| (topic, in_order.clone())).into());
}

#[tokio::test]
async fn a_push_consumer_fetches_for_its_free_slots_once_not_once_per_broker() {
    const SLOTS: u64 = 4;
    let topic = topic("NORMAL", BOTH).await;
    send_all(numbered(&topic, 64)).await;
    let mut config = subscribed(ClientType::PushConsumer, &group("").await, &topic);
    config.set("consumption-thread-count", SLOTS.to_string());
    let calls = Arc::new(AtomicU64::new(0));
    let counter = calls.clone();
    let consumer = PushConsumer::new(config.build().unwrap(), move |_| {
        counter.fetch_add(1, Ordering::SeqCst);
        async {
            tokio::time::sleep(seconds(4)).await;
            ConsumeResult::Success
        }
    })
    .unwrap();
    consumer.start().await.unwrap();

    eventually("32 listener calls", async || {
        let (fetched, calls) = (consumer.statistics().received, calls.load(Ordering::SeqCst));
        // Credit is the free slots and as many just finished. Each broker's long poll adds one.
        assert!(fetched <= calls + 2 * SLOTS + 2, "fetched {fetched} for {calls} listener calls");
        calls >= 32
    })
    .await;
}

const BACKLOG: usize = 1000;

/// A consumer of 1,000 topics on both brokers, one of which has a backlog.
async fn one_busy_topic_in_1000(client_type: ClientType) -> ConfigBuilder {
    static QUIET: OnceCell<String> = OnceCell::const_new();
    QUIET.get_or_init(|| server(&["create", "--topic", "quiet-1..999:NORMAL:1"])).await;
    let busy = topic("NORMAL", BOTH).await;
    send_all(numbered(&busy, BACKLOG)).await;
    let mut config = subscribed(client_type, &group("").await, &busy);
    // Their polls keep a proxy busy for a while, so they stay off the one that other tests use.
    config.set("endpoints", variable("RMQ_TEST_ENDPOINTS").rsplit(';').next().unwrap());
    for number in 1..=999 {
        config.subscribe(format!("quiet-{number}"), Filter::tag("*"));
    }
    config
}

#[tokio::test]
async fn quiet_topics_do_not_starve_a_busy_one_in_a_push_consumer() {
    let config = one_busy_topic_in_1000(ClientType::PushConsumer).await;
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let record = seen.clone();
    let consumer = PushConsumer::new(config.build().unwrap(), move |message| {
        record.lock().unwrap().insert(text(&message));
        ready(ConsumeResult::Success)
    })
    .unwrap();
    consumer.start().await.unwrap();
    let count = || seen.lock().unwrap().len();
    assert!(comes_true(async || count() == BACKLOG).await, "{} of {BACKLOG} came", count());
}

#[tokio::test]
async fn quiet_topics_do_not_starve_a_busy_one_in_a_simple_consumer() {
    let consumer = consumer(&one_busy_topic_in_1000(ClientType::SimpleConsumer).await).await;
    let mut seen = BTreeSet::new();
    let is_drained = comes_true(async || {
        let batch = consumer.receive(32).await.unwrap();
        consumer.ack_many(&batch).await.into_iter().for_each(Result::unwrap);
        seen.extend(batch.iter().map(text));
        seen.len() == BACKLOG
    });
    assert!(is_drained.await, "{} of {BACKLOG} came", seen.len());
}

#[tokio::test]
async fn a_receive_from_a_topic_with_no_readable_queue_is_an_error() {
    let topic = topic("NORMAL", &["--permission", "write"]).await;
    send_all(numbered(&topic, 1)).await;
    let consumer =
        consumer(&subscribed(ClientType::SimpleConsumer, &group("").await, &topic)).await;
    let error = consumer.receive(1).await.unwrap_err();
    assert!(error.message().contains(&topic) && error.message().contains("readable"), "{error}");
}
