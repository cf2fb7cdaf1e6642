//! What each listener result leads to.

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rmqcore::ConsumeResult::{DeadLetter, Failure, RetryAfter, Success, Suspend};
use rmqcore::{ClientType, Message, PushConsumer, ReceivedMessage};

use super::pull::{puller, reading, to_the_end};
use crate::rocketmq::{Listening, take};
use crate::support::*;

/// Longer than the groups' backoff and the broker's own delay together.
const LATER: Duration = Duration::from_secs(6);

/// Each dead letter's body, with the topic and the id that it names.
async fn origins(group: &str, count: usize) -> BTreeMap<String, (String, String)> {
    eventually("the dead letters", async || dead_letters(group).await.len() >= count).await;
    let letters = to_the_end(&puller(&reading(&format!("%DLQ%{group}"))).await).await;
    let origin = |it: &ReceivedMessage| {
        (it.original_topic().unwrap().into(), it.original_message_id().unwrap().into())
    };
    letters.iter().map(|letter| (text(letter), origin(letter))).collect()
}

async fn assert_results_hold(shape: &str, traits: &str) {
    let (topic, group) = tokio::join!(topic(shape, BOTH), group(traits));
    let message = |body: &'static str| match shape {
        "FIFO" => Message::new(&topic, body).with_message_group(body),
        _ => Message::new(&topic, body),
    };
    send_all(["dead", "later", "never", "suspended"].map(message)).await;
    let calls = Arc::new(Mutex::new(BTreeMap::<_, Vec<_>>::new()));
    let (record, mut ids) = (calls.clone(), BTreeMap::new());
    let judge = move |it: &ReceivedMessage| {
        let mut calls = record.lock().unwrap();
        let own = calls.entry(text(it)).or_default();
        own.push((it.delivery_attempt(), Instant::now()));
        match (text(it).as_str(), own.len()) {
            ("dead", _) => DeadLetter,
            ("later", 1) => RetryAfter(LATER),
            ("never", _) => RetryAfter(Duration::ZERO),
            ("suspended", 1..=3) => Suspend(Duration::ZERO),
            _ => Success,
        }
    };
    let mut listening =
        Listening::start(&subscribed(ClientType::PushConsumer, &group, &topic), judge).await;
    for _ in 0..1 + 2 + 3 + 4 {
        let (message, _) = listening.next_call().await;
        ids.insert(text(&message), (topic.clone(), message.message_id().to_owned()));
    }
    ids.retain(|body, _| ["dead", "never"].contains(&body.as_str()));
    assert_eq!(origins(&group, 2).await, ids);
    assert_eq!(listening.close().await.len(), 0);
    let calls = calls.lock().unwrap();
    let attempts =
        calls.values().map(|own| Vec::from_iter(own.iter().map(|(attempt, _)| *attempt)));
    assert_eq!(Vec::from_iter(attempts), [&[1][..], &[1, 2], &[1, 2, 3], &[1, 1, 1, 1]]);
    assert!(calls["later"][1].1 - calls["later"][0].1 >= LATER);
}

#[tokio::test]
async fn an_ordinary_group_retries_suspends_and_dead_letters_as_the_listener_says() {
    assert_results_hold("NORMAL", ":retries").await;
}

#[tokio::test]
async fn a_fifo_group_does_too() {
    assert_results_hold("FIFO", ":fifo:retries").await;
}

#[tokio::test]
async fn a_simple_consumers_dead_letter_lets_its_fifo_queue_go_on() {
    let (topic, group) = tokio::join!(topic("FIFO:1", ONLY_B), group(":fifo:retries"));
    send_all(numbered(&topic, 2).map(|message| message.with_message_group("g"))).await;
    let (consumer, mut first) =
        (consumer(&subscribed(ClientType::SimpleConsumer, &group, &topic)).await, Vec::new());
    while first.is_empty() {
        first = consumer.receive(1).await.unwrap();
    }
    consumer.dead_letter(&first[0]).await.unwrap();
    let second = &take(&consumer, 1).await[0];
    assert_eq!((text(second).as_str(), second.delivery_attempt()), ("1", 1));
    assert_eq!(
        origins(&group, 1).await,
        [("0".into(), (topic, first[0].message_id().into()))].into()
    );
}

#[tokio::test]
async fn a_batch_listener_keeps_each_message_groups_order_through_failures() {
    let (topic, group) = tokio::join!(topic("FIFO:2", BOTH), group(":fifo:retries"));
    let message =
        |n: usize| Message::new(&topic, n.to_string()).with_message_group(format!("g{}", n % 5));
    send_all((0..300).map(message)).await;
    // What took effect, for each group; and the sizes of the batches.
    let seen = Arc::new(Mutex::new((BTreeMap::<usize, Vec<usize>>::new(), BTreeSet::new())));
    let record = seen.clone();
    let listener = move |batch: Vec<ReceivedMessage>| {
        let ((done, sizes), mut failed) = (&mut *record.lock().unwrap(), BTreeSet::new());
        sizes.insert(batch.len());
        let judge = |it: &ReceivedMessage| {
            let number: usize = text(it).parse().unwrap();
            if number % 47 == 46 && it.delivery_attempt() == 1 && failed.insert(number % 5) {
                return Failure;
            }
            done.entry(number % 5)
                .or_default()
                .extend((!failed.contains(&(number % 5))).then_some(number));
            Success
        };
        ready(Vec::from_iter(batch.iter().map(judge)))
    };
    let config = subscribed(ClientType::PushConsumer, &group, &topic)
        .set("listener.batch-size", "8")
        .build();
    let consumer = PushConsumer::batched(config.unwrap(), listener).unwrap();
    consumer.start().await.unwrap();
    eventually("all are acked", async || consumer.statistics().acked >= 300).await;
    consumer.close().await.unwrap();
    let (done, sizes) = seen.lock().unwrap().clone();
    assert_eq!(done, (0..5).map(|group| (group, (group..300).step_by(5).collect())).collect());
    assert_eq!((sizes.last(), consumer.statistics().consume_failures), (Some(&8), 6));
}
