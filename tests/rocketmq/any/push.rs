//! The push consumer: order, retries, dead letters, sharing and closing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{FutureExt, join_all};
use rmqcore::ConsumeResult::{Failure, Success};
use rmqcore::{ClientType, PushConsumer, ReceivedMessage};
use tokio::sync::{mpsc, watch};

use crate::support::*;

#[tokio::test]
async fn fifo_order_holds_through_listener_failures() {
    const GROUPS: [&str; 4] = ["a", "b", "c", "订单"];
    let place = Place::new("rust-order");
    let judge = |message: &ReceivedMessage| match (&*text(message), message.delivery_attempt()) {
        ("3", 1) | ("11", 1 | 2) => Failure,
        ("17", 1) => panic!("this listener throws"),
        _ => Success,
    };
    let mut listening = Listening::start(&place.config(ClientType::PushConsumer), judge).await;
    let messages = (0..20)
        .flat_map(|n| GROUPS.map(|group| place.message(n.to_string()).with_message_group(group)));
    for result in place.producer().await.send_many(messages).await {
        result.unwrap();
    }

    let mut calls = BTreeMap::<_, Vec<_>>::new();
    while GROUPS.iter().any(|group| calls.get(*group).is_none_or(|seen| !seen.contains(&(19, 1)))) {
        let (message, _) = listening.next_call().await;
        let call = (text(&message).parse::<u32>().unwrap(), message.delivery_attempt());
        calls.entry(message.message_group().unwrap().to_owned()).or_default().push(call);
    }
    let attempts = |n| match n {
        3 => 1..=2,
        11 => 1..=3,
        17 => 2..=2,
        _ => 1..=1,
    };
    let expected = Vec::from_iter((0..20).flat_map(|n| attempts(n).map(move |a| (n, a))));
    for (group, seen) in calls {
        assert_eq!(seen, expected, "group {group}");
    }
    assert_eq!(listening.consumer.statistics().consume_failures, 16);
    listening.close().await;
}

/// Returns the listener's calls, as bodies and attempts.
async fn dead_letter(name: &str, message_group: Option<&str>) -> Vec<(String, u32)> {
    let place = Place::new(name);
    let (topic, group) = (format!("%DLQ%{name}"), format!("{name}-reader"));
    let dead_letters = Place { topic, group, ..place.clone() }.consumer().await;
    let judge = |message: &ReceivedMessage| if text(message) == "bad" { Failure } else { Success };
    let mut listening = Listening::start(&place.config(ClientType::PushConsumer), judge).await;
    let messages = ["bad", "good"].map(|body| {
        let message = place.message(body).with_property("order", "7");
        message_group.into_iter().fold(message, rmqcore::Message::with_message_group)
    });
    let receipts = place.producer().await.send_many(messages).await;

    let mut calls = Vec::new();
    while calls.len() < 4 {
        let (message, _) = listening.next_call().await;
        calls.push((text(&message), message.delivery_attempt()));
    }
    let dead = take(&dead_letters, 1).await;
    assert_eq!(sorted_bodies(&dead), ["bad"]);
    assert_eq!(dead[0].message_id(), receipts[0].as_ref().unwrap().message_id);
    assert_eq!(dead[0].properties()["order"], "7");
    let consumer = listening.consumer.clone();
    assert_eq!(listening.close().await.len(), 0);
    assert_eq!(consumer.statistics().dead_lettered, 1);
    dead_letters.close().await.unwrap();
    calls
}

fn three_failures_and_a_success() -> [(String, u32); 4] {
    [("bad", 1), ("bad", 2), ("bad", 3), ("good", 1)].map(|(body, n)| (body.to_owned(), n))
}

#[tokio::test]
async fn a_message_that_keeps_failing_reaches_the_dead_letter_queue() {
    let mut calls = dead_letter("rust-dead", None).await;
    calls.sort();
    assert_eq!(calls, three_failures_and_a_success());
}

#[tokio::test]
async fn a_fifo_group_goes_on_once_its_failing_message_is_a_dead_letter() {
    assert_eq!(dead_letter("rust-dead-fifo", Some("g")).await, three_failures_and_a_success());
}

/// A push consumer that handles one message at a time.
async fn worker<F: Future<Output = ()> + Send + 'static>(
    place: &Place,
    work: impl Fn(ReceivedMessage) -> F + Send + Sync + 'static,
) -> PushConsumer {
    let mut config = place.config(ClientType::PushConsumer);
    let config = config.set("consumption-thread-count", "1").build().unwrap();
    let listener = move |message| {
        let working = work(message);
        async {
            working.await;
            Success
        }
    };
    let consumer = PushConsumer::new(config, listener).unwrap();
    consumer.start().await.unwrap();
    consumer
}

async fn close_all(consumers: &[PushConsumer]) {
    join_all(consumers.iter().map(|c| c.close())).await.into_iter().for_each(Result::unwrap);
}

#[tokio::test]
async fn eight_consumers_on_one_queue_all_get_work() {
    let place = Place::new("rust-share");
    let done = Arc::new(Mutex::new(BTreeMap::new()));
    let consumers = join_all((0..8).map(|number| {
        let done = done.clone();
        worker(&place, move |message| {
            done.lock().unwrap().insert(message.message_id().to_owned(), number);
            tokio::time::sleep(Duration::from_millis(250))
        })
    }))
    .await;
    place.send((0..200).map(|n| n.to_string())).await;
    eventually("every message is consumed", async || done.lock().unwrap().len() == 200).await;
    assert_eq!(BTreeSet::from_iter(done.lock().unwrap().values().copied()).len(), 8);
    close_all(&consumers).await;
}

/// One consumer is quick for `before` messages and then hangs; seven others must do the rest.
async fn one_of_eight_gets_stuck(name: &str, before: usize) {
    let place = Place::new(name);
    let rest = Arc::new(Mutex::new(BTreeSet::from_iter(place.send(["x"; 150]).await)));
    let (release, released) = watch::channel(false);
    let (calls, left) = (AtomicUsize::new(0), rest.clone());
    let stuck = worker(&place, move |message| {
        left.lock().unwrap().remove(message.message_id());
        let (is_quick, mut released) = (calls.fetch_add(1, Relaxed) < before, released.clone());
        async move { drop(released.wait_for(|released| is_quick || *released).await) }
    })
    .await;
    eventually("it hangs", async || rest.lock().unwrap().len() < 150 - before).await;

    let mut consumers = join_all((0..7).map(|_| {
        let rest = rest.clone();
        worker(&place, move |message| {
            rest.lock().unwrap().remove(message.message_id());
            async {}
        })
    }))
    .await;
    eventually("the others consume the rest", async || rest.lock().unwrap().is_empty()).await;
    assert_eq!(stuck.statistics().consumed, before as u64);
    release.send_replace(true);
    consumers.push(stuck);
    close_all(&consumers).await;
}

#[tokio::test]
async fn a_stuck_consumer_holds_only_the_message_in_its_listener() {
    one_of_eight_gets_stuck("rust-stuck-1", 0).await;
}

#[tokio::test]
async fn a_consumer_that_gets_stuck_releases_what_it_fetched_ahead() {
    one_of_eight_gets_stuck("rust-stuck-2", 50).await;
}

#[tokio::test]
async fn a_close_waits_for_the_listener_and_acknowledges_its_work() {
    let place = Place::new("rust-drain");
    let (entered, mut working) = mpsc::unbounded_channel();
    let consumer = worker(&place, move |_| {
        entered.send(()).unwrap();
        tokio::time::sleep(seconds(2))
    })
    .await;
    place.send(["slow"]).await;
    in_time("the message", working.recv()).await;
    consumer.close().await.unwrap();
    let totals = consumer.statistics();
    assert_eq!((totals.consumed, totals.acked, totals.cached_messages), (1, 1, 0));

    // The proxy gives back what a closed consumer had not acknowledged after one second.
    let successor = place.consumer().await;
    assert_nothing_comes(&successor).await;
    successor.close().await.unwrap();
}

/// The listener takes twice the invisible time, while a rival in the same group is idle.
async fn outlast_the_invisible_time(name: &str, message_group: Option<&str>) {
    let place = Place::new(name);
    let mut config = place.config(ClientType::PushConsumer);
    config.set("invisible-duration", "10s");
    let (entered, mut working) = mpsc::unbounded_channel();
    let listener = move |_| {
        entered.send(()).unwrap();
        tokio::time::sleep(seconds(20)).map(|()| Success)
    };
    let slow = PushConsumer::new(config.build().unwrap(), listener).unwrap();
    slow.start().await.unwrap();
    let message =
        message_group.into_iter().fold(place.message("slow"), rmqcore::Message::with_message_group);
    place.producer().await.send(message).await.unwrap();
    in_time("the message", working.recv()).await;

    let rival = Listening::start(&config, |_| Success).await;
    eventually("the acknowledgement", async || slow.statistics().acked > 0).await;
    slow.close().await.unwrap();
    assert_eq!((slow.statistics().received, rival.close().await.len()), (1, 0));
}

#[tokio::test]
async fn a_slow_listener_keeps_its_message() {
    outlast_the_invisible_time("rust-lease", None).await;
}

#[tokio::test]
async fn a_slow_listener_keeps_its_fifo_group() {
    outlast_the_invisible_time("rust-lease-fifo", Some("g")).await;
}

#[tokio::test]
async fn a_fifo_group_moves_to_another_consumer_in_order_after_a_close() {
    let place = Place::new("rust-takeover");
    let messages = ["1", "2", "3"].map(|body| place.message(body).with_message_group("g"));
    for result in place.producer().await.send_many(messages).await {
        result.unwrap();
    }
    let config = place.config(ClientType::PushConsumer);
    let judge = |message: &ReceivedMessage| if text(message) == "1" { Success } else { Failure };
    let mut first = Listening::start(&config, judge).await;
    for body in ["1", "2"] {
        assert_eq!(text(&first.next_call().await.0), body);
    }
    assert!(first.close().await.iter().all(|(message, _)| text(message) == "2"));

    let mut second = Listening::start(&config, |_| Success).await;
    for body in ["2", "3"] {
        assert_eq!(text(&second.next_call().await.0), body);
    }
    second.close().await;
}
