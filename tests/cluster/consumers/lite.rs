//! Lite topics.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use rmqcore::ConsumeResult::{DeadLetter, Failure, RetryAfter, Success, Suspend};
use rmqcore::{
    ClientType, ConfigBuilder, Credentials, ErrorKind, Event, Message, Position, ReceivedMessage,
    Update,
};

use super::pull::{puller, reading, to_the_end};
use crate::rocketmq::{Listening, assert_start_fails, take};
use crate::shared::rmqctl::Running;
use crate::support::*;

#[derive(Clone)]
pub struct Chat {
    pub parent: String,
    pub group: String,
}

impl Chat {
    /// `traits` and `model` go before and after the parent in the group's spec.
    pub async fn new(traits: &str, model: &str) -> Self {
        Self::on(topic("LITE:1", BOTH).await, traits, model).await
    }

    pub async fn on(parent: String, traits: &str, model: &str) -> Self {
        Self { group: group(&format!("{traits}:lite={parent}{model}")).await, parent }
    }

    pub fn config(&self, client_type: ClientType, lite_topics: &str) -> ConfigBuilder {
        let mut config = subscribed(client_type, &self.group, &self.parent);
        config.set("lite", "true").set("lite-topics", lite_topics);
        config
    }

    /// Bodies are `ROOM-NUMBER`.
    pub fn messages(&self, room: &str, numbers: std::ops::Range<usize>) -> Vec<Message> {
        let message = |n| Message::new(&self.parent, format!("{room}-{n}")).with_lite_topic(room);
        numbers.map(message).collect()
    }

    pub async fn listen(&self, lite_topics: &str) -> Listening {
        Listening::start(&self.config(ClientType::PushConsumer, lite_topics), |_| Success).await
    }
}

/// The next calls, as `BODY/ATTEMPT`.
pub async fn next(listening: &mut Listening, count: usize) -> Vec<String> {
    let mut calls = Vec::new();
    while calls.len() < count {
        let (message, _) = listening.next_call().await;
        calls.push(format!("{}/{}", text(&message), message.delivery_attempt()));
    }
    calls
}

#[tokio::test]
async fn each_lite_topic_arrives_in_order_and_only_if_subscribed_also_with_batching_on() {
    let (chat, rooms) = (Chat::new("", "").await, ["a", "b", "c", "d", "e", "f"]);
    let mut listening = chat.listen(&rooms.join(",")).await;
    let producer = producer(config(ClientType::Producer).set("batch.sends", "true")).await;
    let messages = rooms.iter().chain(&["other"]).flat_map(|room| chat.messages(room, 0..40));
    producer.send_many(messages).await.into_iter().for_each(|result| drop(result.unwrap()));
    let calls = next(&mut listening, 240).await;
    for room in rooms {
        let of_room = Vec::from_iter(calls.iter().filter(|call| call.starts_with(room)).cloned());
        assert_eq!(of_room, Vec::from_iter((0..40).map(|n| format!("{room}-{n}/1"))));
    }
    assert!(stored(&chat.parent).await.values().all(|count| *count > 0), "one broker has them all");
    assert_eq!(listening.close().await.len(), 0);
    // The acks have counted: the group's next consumer starts after them.
    send_all(chat.messages("a", 40..41)).await;
    assert_eq!(next(&mut chat.listen("a").await, 1).await, ["a-40/1"]);
}

#[tokio::test]
async fn subscriptions_change_while_running_and_can_start_anywhere() {
    let chat = Chat::new("", "").await;
    send_all(chat.messages("a", 0..4)).await;
    let consumer = consumer(&chat.config(ClientType::SimpleConsumer, "")).await;
    let bodies = async |count| Vec::from_iter(take(&consumer, count).await.iter().map(text));
    consumer.subscribe_lite("a").await.unwrap();
    assert_eq!(bodies(4).await, ["a-0", "a-1", "a-2", "a-3"]);
    consumer.subscribe_lite_from("a", Position::Offset(2)).await.unwrap();
    assert_eq!(bodies(2).await, ["a-2", "a-3"]);
    consumer.subscribe_lite_from("a", Position::BeforeCommitted(1)).await.unwrap();
    assert_eq!(bodies(1).await, ["a-3"]);
    consumer.subscribe_lite_from("a", Position::Beginning).await.unwrap();
    assert_eq!(bodies(4).await[0], "a-0");

    consumer.unsubscribe_lite("a").await.unwrap();
    consumer.subscribe_lite("b").await.unwrap();
    assert_eq!(consumer.lite_topics().unwrap(), ["b"]);
    send_all([chat.messages("a", 4..6), chat.messages("b", 0..1)].concat()).await;
    assert_eq!(bodies(1).await, ["b-0"]);
    eventually("the index", async || stored(&chat.parent).await.values().sum::<usize>() == 7).await;
    consumer.subscribe_lite_from("a", Position::End).await.unwrap();
    send_all(chat.messages("a", 6..7)).await;
    assert_eq!(bodies(1).await, ["a-6"]);
}

#[tokio::test]
async fn what_cannot_work_is_refused_with_its_cause() {
    let (chat, ordinary) = tokio::join!(Chat::new("", ""), group(""));
    let consumer = consumer(&chat.config(ClientType::SimpleConsumer, "")).await;
    let timed = consumer.subscribe_lite_from("a", Position::Time(SystemTime::now())).await;
    assert_error(&timed.unwrap_err(), ErrorKind::InvalidArgument, &["time"]);
    assert_error(
        &consumer.subscribe_lite("a b").await.unwrap_err(),
        ErrorKind::InvalidArgument,
        &["a b"],
    );
    assert_error(
        &consumer.subscribe_lite(&"x".repeat(65)).await.unwrap_err(),
        ErrorKind::Rejected,
        &["64"],
    );
    assert_eq!(consumer.lite_topics().unwrap(), [""; 0]);

    let too_many = Vec::from_iter((0..2001).map(|n| n.to_string())).join(",");
    assert_start_fails(
        &chat.config(ClientType::PushConsumer, &too_many),
        ErrorKind::Rejected,
        &["quota"],
    )
    .await;
    let not_lite = subscribed(ClientType::PushConsumer, &chat.group, &chat.parent);
    assert_start_fails(&not_lite, ErrorKind::Rejected, &["lite=true"]).await;
    let wrong_group = chat.config(ClientType::PushConsumer, "").set("group", ordinary).clone();
    assert_start_fails(&wrong_group, ErrorKind::Rejected, &["lite.bind.topic"]).await;
    let unnamed = default_producer().await.send(Message::new(&chat.parent, "x")).await;
    assert_error(&unnamed.unwrap_err(), ErrorKind::InvalidMessage, &["a lite topic"]);
}

#[tokio::test]
async fn the_newest_subscriber_of_an_exclusive_group_evicts_the_last() {
    let chat = Chat::new("", ":exclusive").await;
    let (mut first, evicted) = (chat.listen("a,b").await, Arc::new(Mutex::new(Vec::new())));
    let record = evicted.clone();
    let watch = first.consumer.on_event(move |event| {
        if let Event::LiteTopicEvicted { lite_topic, .. } = event {
            record.lock().unwrap().push(lite_topic.clone());
        }
    });
    watch.unwrap().detach();
    // Subscribing again must not evict the subscriber itself.
    first.consumer.subscribe_lite("b").await.unwrap();
    first.consumer.subscribe_lite_from("b", Position::Beginning).await.unwrap();
    let mut second = chat.listen("a").await;
    eventually("the eviction", async || first.consumer.lite_topics().unwrap() == ["b"]).await;
    send_all([chat.messages("a", 0..10), chat.messages("b", 0..1)].concat()).await;
    assert_eq!(next(&mut second, 10).await[9], "a-9/1");
    assert_eq!(next(&mut first, 1).await, ["b-0/1"]);
    assert_eq!(first.close().await.len(), 0);
    assert_eq!(*evicted.lock().unwrap(), ["a"]);
}

#[tokio::test]
async fn a_wildcard_group_gets_every_lite_topic() {
    let chat = Chat::new("", ":wildcard").await;
    let mut listening = chat.listen("").await;
    assert_error(
        &listening.consumer.subscribe_lite("a").await.unwrap_err(),
        ErrorKind::Server,
        &["wildcard"],
    );
    send_all([chat.messages("a", 0..1), chat.messages("b", 0..1)].concat()).await;
    assert_eq!(
        BTreeSet::from_iter(next(&mut listening, 2).await),
        ["a-0/1", "b-0/1"].map(String::from).into()
    );
}

#[tokio::test]
async fn a_suspension_holds_one_lite_topic_and_never_makes_a_dead_letter() {
    let (chat, times) = (Chat::new(":retries", "").await, Arc::new(Mutex::new(Vec::new())));
    send_all(chat.messages("a", 0..4)).await;
    let record = times.clone();
    let judge = move |message: &ReceivedMessage| {
        let mut times = record.lock().unwrap();
        if text(message) != "a-1" {
            return Success;
        }
        times.push(Instant::now());
        if times.len() <= 2 * MAX_ATTEMPTS as usize { Suspend(seconds(1)) } else { Success }
    };
    let mut listening =
        Listening::start(&chat.config(ClientType::PushConsumer, "a,b"), judge).await;
    assert_eq!(next(&mut listening, 2).await, ["a-0/1", "a-1/1"]);
    eventually("the broker has them back", async || {
        listening.consumer.statistics().cached_messages == 0
    })
    .await;
    send_all(chat.messages("b", 0..1)).await;
    let calls = next(&mut listening, 9).await;
    assert!(calls[..5].contains(&"b-0/1".to_owned()), "{calls:?}");
    let of_a =
        Vec::from_iter(calls.iter().filter_map(|call| call.strip_prefix("a-")).map(|it| &it[..1]));
    assert_eq!(of_a.concat(), "11111123");
    let times = times.lock().unwrap().clone();
    assert!(
        times.windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_millis(990)),
        "{times:?}"
    );
    assert_eq!(dead_letters(&chat.group).await, BTreeSet::new());
}

#[tokio::test]
async fn a_failing_lite_message_is_retried_in_order_and_then_a_dead_letter_that_any_group_can_ack()
{
    let (chat, reader) = tokio::join!(Chat::new(":retries", ""), group(""));
    send_all(chat.messages("a", 0..3)).await;
    let judge = |message: &ReceivedMessage| if text(message) == "a-1" { Failure } else { Success };
    let mut listening = Listening::start(&chat.config(ClientType::PushConsumer, "a"), judge).await;
    assert_eq!(next(&mut listening, 5).await, ["a-0/1", "a-1/1", "a-1/2", "a-1/3", "a-2/1"]);
    send_all(chat.messages("a", 3..4)).await;
    assert_eq!(next(&mut listening, 1).await, ["a-3/1"]);

    let topic = format!("%DLQ%{}", chat.group);
    let simple = consumer(&subscribed(ClientType::SimpleConsumer, &reader, &topic)).await;
    assert_eq!(take(&simple, 1).await[0].lite_topic(), Some("a"));
    let letters = to_the_end(&puller(&reading(&topic)).await).await;
    let found =
        Vec::from_iter(letters.iter().map(|it| (text(it), it.original_topic(), it.lite_topic())));
    assert_eq!(found, [("a-1".to_owned(), Some(&*chat.parent), Some("a"))]);
}

#[tokio::test]
async fn a_lite_topics_first_message_is_never_a_dead_letter_and_so_no_later_one_is_lost() {
    let chat = Chat::new(":retries", "").await;
    let other = Chat::on(chat.parent.clone(), "", "").await;
    send_all(chat.messages("a", 0..2)).await;
    let judge = |message: &ReceivedMessage| match (&*text(message), message.delivery_attempt()) {
        ("a-0", 1) => DeadLetter,
        ("a-0", 2..=4) => Failure,
        _ => Success,
    };
    let mut listening = Listening::start(&chat.config(ClientType::PushConsumer, "a"), judge).await;
    let calls = next(&mut listening, 6).await;
    assert_eq!(calls, ["a-0/1", "a-0/2", "a-0/3", "a-0/4", "a-0/5", "a-1/1"]);

    let simple = consumer(&other.config(ClientType::SimpleConsumer, "a")).await;
    let mut first = Vec::new();
    eventually("the first message", async || {
        first.extend(simple.receive(1).await.unwrap());
        !first.is_empty()
    })
    .await;
    let refusal = simple.dead_letter(&first[0]).await.unwrap_err();
    assert_error(&refusal, ErrorKind::Unsupported, &["first message", "ack it"]);
    simple.ack(&first[0]).await.unwrap();
    send_all(chat.messages("a", 2..4)).await;
    assert_eq!(next(&mut listening, 2).await, ["a-2/1", "a-3/1"]);
    assert_eq!(Vec::from_iter(take(&simple, 3).await.iter().map(text)), ["a-1", "a-2", "a-3"]);
    assert_eq!(dead_letters(&chat.group).await, BTreeSet::new());
}

#[tokio::test]
async fn a_message_that_waits_for_its_retry_goes_to_the_subscriber_that_has_evicted_its_consumer() {
    let chat = Chat::new("", ":exclusive").await;
    send_all(chat.messages("a", 0..2)).await;
    let config = chat.config(ClientType::PushConsumer, "a");
    let mut first = Listening::start(&config, |_| RetryAfter(seconds(3600))).await;
    assert_eq!(next(&mut first, 1).await, ["a-0/1"]);
    let mut second = chat.listen("a").await;
    let calls = next(&mut second, 2).await;
    assert!(calls[0] == "a-0/2" && calls[1].starts_with("a-1/"), "{calls:?}");
    assert_eq!(first.close().await.len(), 0);
}

/// The proxy deletes a client's subscriptions when it sees the old stream end.
#[tokio::test]
async fn subscriptions_survive_a_new_telemetry_stream() {
    let chat = Chat::new("", "").await;
    let mut listening = chat.listen("a").await;
    let credentials = Credentials::new("app", "app-secret").with_security_token("another");
    listening.consumer.dynamic().update([Update::Credentials(credentials)]).await.unwrap();
    for number in 0..3 {
        send_all(chat.messages("a", number..number + 1)).await;
        let call = tokio::time::timeout(seconds(20), next(&mut listening, 1)).await;
        assert_eq!(call.expect("before the periodic resend"), [format!("a-{number}/1")]);
    }
}

#[tokio::test]
async fn messages_cross_both_ways_with_the_official_java_client_compressed_ones_too() {
    let ours = Chat::new("", "").await;
    let (theirs, home) =
        (Chat::on(ours.parent.clone(), ":fifo", "").await, tempfile::tempdir().unwrap());
    let mut java = official_java(home.path());
    java.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/java/LiteEcho.java"));
    java.args([&theirs.group, &ours.parent, "ping", "pong"]).stdin(Stdio::piped());
    let _echo = Running::start(java);
    let mut expected = Vec::new();
    for compression in ["none", "gzip", "zlib"] {
        let producer = producer(config(ClientType::Producer).set("compression", compression)).await;
        for body in [compression.to_owned(), compression.repeat(5000)] {
            producer
                .send(Message::new(&ours.parent, body.clone()).with_lite_topic("ping"))
                .await
                .unwrap();
            expected.push((body, Some("pong".to_owned())));
        }
    }
    let echoed = take(&consumer(&ours.config(ClientType::SimpleConsumer, "pong")).await, 6).await;
    assert_eq!(
        Vec::from_iter(echoed.iter().map(|it| (text(it), it.lite_topic().map(String::from)))),
        expected
    );
}
