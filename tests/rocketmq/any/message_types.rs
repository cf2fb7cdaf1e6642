//! Delayed, priority and transactional messages.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use rmqcore::TransactionResolution;

use crate::support::*;

#[tokio::test]
async fn a_delayed_message_is_not_early_and_a_recalled_one_never_arrives() {
    let place = Place::new("rust-delay");
    let (producer, consumer) = tokio::join!(place.producer(), place.consumer());
    let now = SystemTime::UNIX_EPOCH + seconds(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs());
    let recalled = place.message("recalled").with_deliver_at(now + seconds(15));
    let handle = producer.send(recalled).await.unwrap().recall_handle.unwrap();
    producer.recall(&place.topic, &handle).await.unwrap();
    // The broker's timer counts whole seconds, so this is where rounding would make it early.
    let due = now + Duration::from_millis(17_950);
    producer.send(place.message("kept").with_deliver_at(due)).await.unwrap();

    let got = take(&consumer, 1).await;
    let early = due.duration_since(SystemTime::now());
    assert!(early.is_err(), "it came {early:?} early");
    assert_eq!(sorted_bodies(&got), ["kept"]);
    assert_eq!(got[0].deliver_at(), Some(due));
    assert_nothing_comes(&consumer).await;
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn a_higher_priority_comes_first() {
    // Each broker orders only its own messages.
    server(&["create", "--topic", "rust-priority:PRIORITY", "--broker", "broker-a"]).await;
    let place = Place::new("rust-priority");
    let (producer, consumer) = tokio::join!(place.producer(), place.consumer());
    for priority in [1, 3, 0, 2] {
        producer.send(place.message("x").with_priority(priority)).await.unwrap();
    }
    let mut priorities = Vec::new();
    eventually("four messages", async || {
        for message in consumer.receive(1).await.unwrap() {
            consumer.ack(&message).await.unwrap();
            priorities.push(message.priority());
        }
        priorities.len() == 4
    })
    .await;
    assert_eq!(priorities, [3, 2, 1, 0].map(Some));
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn a_transaction_is_settled_by_its_sender_or_else_by_the_checker() {
    let place = Place::new("rust-transaction");
    let (producer, consumer) = tokio::join!(place.producer(), place.consumer());
    let checked = Arc::new(Mutex::new(BTreeSet::new()));
    let record = checked.clone();
    let checker = move |message: rmqcore::ReceivedMessage| {
        record.lock().unwrap().insert(message.message_id().to_owned());
        std::future::ready(match &*text(&message) {
            "abandoned, to keep" => TransactionResolution::Commit,
            "abandoned, to discard" => TransactionResolution::Rollback,
            _ => TransactionResolution::Unknown,
        })
    };
    producer.set_transaction_checker(checker).unwrap();
    let begin = async |body: &str| producer.send_in_transaction(place.message(body)).await.unwrap();

    begin("rolled back").await.rollback().await.unwrap();
    let open = begin("committed").await;
    let id = open.receipt().message_id.clone();
    assert_nothing_comes(&consumer).await;
    open.commit().await.unwrap();
    let got = take(&consumer, 1).await;
    assert_eq!((sorted_bodies(&got), got[0].message_id()), (vec!["committed".into()], &*id));

    let discarded = begin("abandoned, to discard").await.receipt().message_id.clone();
    let kept = begin("abandoned, to keep").await.receipt().message_id.clone();
    let was_checked = async || [&discarded, &kept].map(|id| checked.lock().unwrap().contains(id));
    eventually("the checker is asked", async || was_checked().await == [true; 2]).await;
    assert_eq!(take(&consumer, 1).await[0].message_id(), kept);
    // A slow broker may check a transaction twice, and then stores it twice.
    let rest = consumer.receive(32).await.unwrap();
    assert!(rest.iter().all(|message| message.message_id() == kept), "{:?}", sorted_bodies(&rest));
    producer.close().await.unwrap();
    consumer.close().await.unwrap();
}
