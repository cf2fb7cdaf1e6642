//! The pull consumer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use rmqcore::{
    ClientType, ConfigBuilder, ErrorKind, Filter, Message, Position, PullConsumer, ReceivedMessage,
    TopicQueue, Update,
};

use crate::rocketmq::{sorted_bodies, take};
use crate::support::*;

pub fn reading(topic: &str) -> ConfigBuilder {
    let mut builder = config(ClientType::PullConsumer);
    builder.subscribe(topic, Filter::tag("*"));
    builder
}

pub async fn puller(config: &ConfigBuilder) -> PullConsumer {
    let consumer = PullConsumer::new(config.build().unwrap()).unwrap();
    consumer.start().await.unwrap();
    consumer
}

/// Polls until every queue's position is at the end that it has now.
pub async fn to_the_end(consumer: &PullConsumer) -> Vec<ReceivedMessage> {
    let mut messages = Vec::new();
    for queue in consumer.assignment().unwrap() {
        let end = consumer.bounds(&queue).await.unwrap().end;
        eventually("the end", async || {
            messages.extend(consumer.poll_for(1000, Duration::ZERO).await.unwrap());
            consumer.position(&queue).await.unwrap() >= end
        })
        .await;
    }
    messages
}

/// Sends, and waits until a pull can see them all.
pub async fn store(topic: &str, messages: impl IntoIterator<Item = Message>) {
    let (messages, total) =
        (Vec::from_iter(messages), async || stored(topic).await.values().sum::<usize>());
    let expected = total().await + messages.len();
    send_all(messages).await;
    eventually("the broker's index", async || total().await >= expected).await;
}

pub fn named(topic: &str, prefix: &str, count: usize) -> Vec<Message> {
    (0..count).map(|n| Message::new(topic, format!("{prefix}{n:03}"))).collect()
}

pub fn bodies(messages: &[Message]) -> Vec<String> {
    messages.iter().map(|it| String::from_utf8(it.body().to_vec()).unwrap()).collect()
}

fn every_field(it: &ReceivedMessage) -> String {
    let place = (it.queue(), it.queue_offset(), it.delivery_attempt());
    let content = (it.body(), it.tag(), it.keys(), it.properties(), it.trace_context());
    let kind = (it.message_group(), it.lite_topic(), it.priority(), it.deliver_at());
    let origin = (it.born_at(), it.born_host(), it.stored_at(), it.original_topic());
    format!("{} {place:?} {content:?} {kind:?} {origin:?}", it.message_id())
}

#[tokio::test]
async fn a_pulled_message_equals_a_received_one_in_every_field() {
    let producer = producer(config(ClientType::Producer).set("compression", "gzip")).await;
    let compare = async |shape: &str| {
        let (topic, group) = tokio::join!(topic(shape, BOTH), group(""));
        for body in [vec![0, 255], vec![b'z'; 5000]] {
            let message =
                Message::new(&topic, body).with_tag("paid").with_key("k1").with_key("订单");
            let message = message.with_property("region", "欧洲").with_trace_context("00-ab-cd-01");
            let message = match shape {
                "FIFO" => message.with_message_group("order-1"),
                "DELAY" => message.with_deliver_at(SystemTime::now() + seconds(1)),
                "PRIORITY" => message.with_priority(2),
                _ => message,
            };
            producer.send(message).await.unwrap();
        }
        let simple = consumer(&subscribed(ClientType::SimpleConsumer, &group, &topic)).await;
        let (received, pulled) =
            (take(&simple, 2).await, to_the_end(&puller(&reading(&topic)).await).await);
        assert!(pulled.iter().any(|it| it.body()[..] == [b'z'; 5000]), "{shape}");
        let [received, pulled] =
            [received, pulled].map(|all| BTreeSet::from_iter(all.iter().map(every_field)));
        assert_eq!(pulled, received, "{shape}");
    };
    // A broker keeps a core busy after its first transaction, so `restarts::` has that type.
    futures_util::future::join_all(["NORMAL", "FIFO", "DELAY", "PRIORITY"].map(compare)).await;
}

#[tokio::test]
async fn a_seek_reaches_a_time_the_beginning_the_end_and_an_offset() {
    let topic = topic("NORMAL:2", BOTH).await;
    let (early, late) = (named(&topic, "early", 100), named(&topic, "late", 100));
    store(&topic, early.clone()).await;
    let cut = SystemTime::now();
    store(&topic, late.clone()).await;
    let consumer = puller(&reading(&topic)).await;
    let all = to_the_end(&consumer).await;
    assert_eq!(sorted_bodies(&all), bodies(&[early, late.clone()].concat()));
    let queues = consumer.assignment().unwrap();
    assert_eq!(
        BTreeSet::from_iter(all.iter().map(|it| it.queue())),
        BTreeSet::from_iter(queues.clone())
    );
    assert_eq!(queues.len(), 4);

    consumer.seek_all(Position::Time(cut)).await.unwrap();
    assert_eq!(sorted_bodies(&to_the_end(&consumer).await), bodies(&late));
    consumer.seek_all(Position::Beginning).await.unwrap();
    assert_eq!(to_the_end(&consumer).await.len(), 200);
    let last = consumer.bounds(&queues[3]).await.unwrap().end - 1;
    consumer.seek(&queues[3..], Position::Offset(last)).await.unwrap();
    let found = Vec::from_iter(
        to_the_end(&consumer).await.iter().map(|it| (it.queue(), it.queue_offset())),
    );
    assert_eq!(found, [(queues[3].clone(), last)]);
    assert_eq!(consumer.offset_at(&queues[3], cut + seconds(3600)).await.unwrap(), last + 1);
    let past = consumer.seek(&queues[3..], Position::Offset(last + 2)).await;
    assert_error(&past.unwrap_err(), ErrorKind::OffsetOutOfRange, &[&topic, "broker-b"]);
}

#[tokio::test]
async fn consumers_that_start_at_the_end_each_get_everything_new() {
    let (topic, later) = tokio::join!(topic("NORMAL", BOTH), topic("NORMAL", BOTH));
    tokio::join!(store(&topic, named(&topic, "old", 20)), store(&later, named(&later, "old", 20)));
    let config = reading(&topic).set("pull.start", "end").clone();
    let (first, second) = tokio::join!(puller(&config), puller(&config));
    second.dynamic().update([Update::subscribe(&later, Filter::tag("*"))]).await.unwrap();
    let (new, other) = (named(&topic, "new", 20), named(&later, "other", 20));
    tokio::join!(store(&topic, new.clone()), store(&later, other.clone()));
    assert_eq!(sorted_bodies(&to_the_end(&first).await), bodies(&new));
    assert_eq!(sorted_bodies(&to_the_end(&second).await), bodies(&[new, other].concat()));
}

#[tokio::test]
async fn a_commit_is_where_the_group_goes_on_and_is_range_checked() {
    let (topic, group) = tokio::join!(topic("NORMAL:1", ONLY_B), group(""));
    store(&topic, numbered(&topic, 10)).await;
    let (queue, config) =
        (TopicQueue::new(&topic, "broker-b", 0), reading(&topic).set("group", &group).clone());
    let first = puller(&config).await;
    assert_eq!(first.committed(&queue).await.unwrap(), None);
    eventually("a poll", async || !first.poll(4).await.unwrap().is_empty()).await;
    first.commit().await.unwrap();
    for offset in [-1, 11] {
        let refused = first.commit_offsets(&[(queue.clone(), 2), (queue.clone(), offset)]).await;
        assert_error(&refused.unwrap_err(), ErrorKind::OffsetOutOfRange, &["from 0 to 10"]);
    }
    assert_eq!(first.committed(&queue).await.unwrap(), Some(4));
    let second = puller(&config).await;
    assert_eq!(
        Vec::from_iter(to_the_end(&second).await.iter().map(|it| it.queue_offset())),
        [4, 5, 6, 7, 8, 9]
    );
    second.seek_all(Position::BeforeCommitted(1)).await.unwrap();
    assert_eq!(second.position(&queue).await.unwrap(), 3);

    let groupless = puller(&reading(&topic)).await;
    assert_error(&groupless.commit().await.unwrap_err(), ErrorKind::InvalidState, &["`group`"]);
}

#[tokio::test]
async fn a_queue_that_does_not_exist_is_refused_though_a_broker_would_say_0() {
    let (topic, consumer) =
        (topic("NORMAL:1", ONLY_A).await, puller(&config(ClientType::PullConsumer)).await);
    for (topic, broker, id, kind) in [
        (&*topic, "broker-a", 1, ErrorKind::InvalidArgument),
        (&*topic, "broker-b", 0, ErrorKind::InvalidArgument),
        ("missing", "broker-a", 0, ErrorKind::TopicNotFound),
    ] {
        let queue = TopicQueue::new(topic, broker, id);
        assert_error(&consumer.bounds(&queue).await.unwrap_err(), kind, &[topic]);
        assert_error(&consumer.assign(&[queue]).await.unwrap_err(), kind, &[topic]);
    }
    assert_error(&consumer.poll(1).await.unwrap_err(), ErrorKind::InvalidState, &["assign"]);
}

#[tokio::test]
async fn filters_give_exactly_what_matches_in_assigned_queues() {
    let topic = topic("NORMAL:1", BOTH).await;
    // The first two tags have the same hash, which is all that a broker compares.
    let tagged = |n: usize| {
        let tag = ["Aa", "BB", "C"][n % 3];
        Message::new(&topic, format!("{tag}{n:03}")).with_tag(tag).with_property("n", n.to_string())
    };
    store(&topic, (0..90).map(tagged)).await;
    let all = to_the_end(&puller(&reading(&topic)).await).await;
    let matching = |is_wanted: fn(&ReceivedMessage) -> bool| {
        sorted_bodies(&Vec::from_iter(all.iter().filter(|it| is_wanted(it)).cloned()))
    };
    let tags = puller(reading(&topic).subscribe(&topic, Filter::tag("Aa || C"))).await;
    assert_eq!(sorted_bodies(&to_the_end(&tags).await), matching(|it| it.tag() != Some("BB")));
    let sql =
        puller(reading(&topic).subscribe(&topic, Filter::sql92("n < 30 AND TAGS = 'BB'"))).await;
    sql.assign(&sql.queues(&topic).await.unwrap()[1..]).await.unwrap();
    let expected = matching(|it| {
        it.broker() == "broker-b" && it.tag() == Some("BB") && text(it).as_str() < "BB030"
    });
    assert_eq!(sorted_bodies(&to_the_end(&sql).await), expected);
}

#[tokio::test]
async fn large_replies_from_many_queues_all_arrive_at_the_first_attempt() {
    let topic = topic("NORMAL:16", BOTH).await;
    store(&topic, (0..128).map(|n| Message::new(&topic, vec![n as u8; 240 << 10]))).await;
    let consumer = puller(&reading(&topic)).await;
    let warnings = warnings(&consumer);
    let firsts = BTreeSet::from_iter(to_the_end(&consumer).await.iter().map(|it| it.body()[0]));
    assert_eq!((firsts.len(), warnings.lock().unwrap().clone()), (128, Vec::new()));
}

#[tokio::test]
async fn a_batch_that_was_stored_as_one_record_comes_as_its_messages() {
    let topic = topic("NORMAL:1", &[ONLY_A, &["--attribute", "queue.type=BatchCQ"]].concat()).await;
    let mut batching = config(ClientType::Producer);
    let producer = producer(batching.set("batch.sends", "true").set("batch.linger", "1s")).await;
    // The producer reports that the batch has become one record.
    let _ = producer.send_many(named(&topic, "m", 5).into_iter().map(|it| it.with_key("k"))).await;
    eventually("the batch", async || stored(&topic).await["broker-a"] == 5).await;
    let consumer = puller(&reading(&topic)).await;
    consumer.seek_all(Position::Offset(2)).await.unwrap();
    let found = BTreeMap::from_iter(
        to_the_end(&consumer).await.iter().map(|it| (it.queue_offset(), text(it))),
    );
    assert_eq!(found, [2, 3, 4].map(|n| (n, format!("m00{n}"))).into());
}

#[tokio::test]
async fn an_operators_reset_is_reported_to_the_groups_own_consumer_and_to_no_other() {
    let (topic, group) = tokio::join!(topic("NORMAL:1", ONLY_A), group(""));
    store(&topic, numbered(&topic, 5)).await;
    let (queue, config) =
        (TopicQueue::new(&topic, "broker-a", 0), reading(&topic).set("group", &group).clone());
    let own = puller(&config).await;
    own.seek_all(Position::End).await.unwrap();
    own.commit().await.unwrap();
    server(&["admin", "resetOffsetByTime", "-g", &group, "-t", &topic, "-s", "1"]).await;
    let overwrite = own.commit_offsets(&[(queue, 3)]).await;
    assert_error(&overwrite.unwrap_err(), ErrorKind::OffsetOutOfRange, &["an operator has reset"]);

    let peeked = super::rmqctl::succeed(&["peek", "-t", &topic, "-g", &group]).await;
    assert_eq!(peeked.lines().count(), 5);
    let moved = own.poll_for(1, seconds(100)).await.unwrap_err();
    assert_error(&moved, ErrorKind::OffsetOutOfRange, &["from 5 to 0", "operator"]);
    assert_eq!(to_the_end(&own).await.len(), 5);
}
