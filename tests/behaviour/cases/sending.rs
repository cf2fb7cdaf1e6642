//! Every type of message, and the sends that a cluster refuses.

use std::collections::BTreeSet;
use std::time::SystemTime;

use rmqcore::{ErrorKind, TransactionResolution};

use super::*;

async fn start(
    brokers: u32,
    message_type: &str,
    queues: u32,
    traits: &str,
) -> (Server, String, String) {
    let server = Server::with_brokers(brokers);
    let (topic, group) = tokio::join!(server.topic(message_type, queues), server.group(traits));
    (server, topic, group)
}

#[tokio::test]
async fn every_field_arrives_by_a_receive_and_by_a_pull() {
    let (server, topic, group) = start(2, "NORMAL", 2, "").await;
    let mut config = server.config(ClientType::Producer);
    let producer = Producer::new(config.set("compression", "zlib").build().unwrap()).unwrap();
    producer.start().await.unwrap();
    let message =
        Message::new(&topic, "订单".repeat(5000)).with_tag("paid").with_key("k1").with_key("k2");
    let message = message.with_property("region", "欧洲").with_trace_context("00-1-2-01");
    let receipt = producer.send(message.clone()).await.unwrap();
    let received = take(&consumer(&server, &group, &topic, Filter::tag("*")).await, 1).await;
    let pulled =
        pull(&puller(&server, &server.group("").await, &topic, Filter::tag("*")).await, 1).await;
    for got in [&received[0], &pulled[0]] {
        assert_eq!(
            (got.message_id(), got.topic(), got.body()),
            (&*receipt.message_id, &*topic, message.body())
        );
        assert_eq!(
            (got.tag(), got.keys(), got.properties()),
            (message.tag(), message.keys(), message.properties())
        );
        assert_eq!(
            (got.trace_context(), got.delivery_attempt(), got.queue_offset()),
            (message.trace_context(), 1, 0)
        );
        assert!(
            got.born_at().is_some() && got.stored_at().is_some() && !got.born_host().is_empty()
        );
    }
    assert_eq!(received[0].queue(), pulled[0].queue());
}

#[tokio::test]
async fn the_server_refuses_what_the_client_leaves_to_it() {
    let server = Server::with_brokers(1);
    let (normal, fifo, delay) =
        tokio::join!(server.topic("NORMAL", 1), server.topic("FIFO", 1), server.topic("DELAY", 1));
    let (producer, to) = (producer(&server).await, |topic: &str| Message::new(topic, "x"));
    let many = (0..129).fold(to(&normal), |message, n| message.with_property(format!("p{n}"), "x"));
    let refusals = [
        (to("no-such-topic"), 40402),
        (to(&fifo), 40014),
        (to(&fifo).with_message_group("g".repeat(64)), 40006),
        (to(&normal).with_property("TAGS", "x"), 40007),
        (to(&normal).with_property("large", "x".repeat(17_000)), 43101),
        (many, 43101),
        (to(&delay).with_deliver_at(SystemTime::now() + seconds(25 * 3600)), 40012),
    ];
    for (message, code) in refusals {
        let error = producer.send(message).await.unwrap_err();
        assert_eq!((error.rocketmq_code(), error.is_retriable()), (Some(code), false), "{error}");
    }
}

#[tokio::test]
async fn sends_spread_over_the_brokers_and_a_message_group_keeps_its_order() {
    let (server, topic, group) = start(2, "FIFO", 2, ":fifo").await;
    let message = |n: usize| {
        Message::new(&topic, n.to_string()).with_message_group(format!("order-{}", n % 20))
    };
    send(&server, (0..60).map(message)).await;
    let all = take(&consumer(&server, &group, &topic, Filter::tag("*")).await, 60).await;
    assert_eq!(
        BTreeSet::from_iter(all.iter().map(|it| it.broker())),
        ["broker-a", "broker-b"].into()
    );
    for n in 0..20 {
        let own = Vec::from_iter(
            all.iter().filter(|it| it.message_group() == Some(&format!("order-{n}"))).cloned(),
        );
        assert_eq!(bodies(&own), [n, n + 20, n + 40].map(|n| n.to_string()));
    }
}

#[tokio::test]
async fn a_delayed_message_comes_when_it_is_due_unless_it_is_recalled() {
    let (server, topic, group) = start(1, "DELAY", 1, "").await;
    let (producer, now) = (producer(&server).await, SystemTime::now());
    let send = async |body: &'static str, delay| {
        producer
            .send(Message::new(&topic, body).with_deliver_at(now + seconds(delay)))
            .await
            .unwrap()
    };
    send("later", 12).await;
    let recalled = send("recalled", 10).await;
    send("never", 3600).await;
    send("at once", 0).await;
    producer.recall(&topic, &recalled.recall_handle.unwrap()).await.unwrap();
    let consumer = consumer(&server, &group, &topic, Filter::tag("*")).await;
    assert_eq!(bodies(&take(&consumer, 1).await), ["at once"]);
    server.pass(seconds(12)).await;
    let due = take(&consumer, 1).await;
    assert_eq!((bodies(&due), due[0].deliver_at().is_some()), (vec!["later".to_owned()], true));
}

#[tokio::test]
async fn a_higher_priority_comes_first() {
    let (server, topic, group) = start(1, "PRIORITY", 4, "").await;
    send(&server, [0, 2, 1, 9].map(|it| Message::new(&topic, it.to_string()).with_priority(it)))
        .await;
    pull(&puller(&server, &group, &topic, Filter::tag("*")).await, 4).await;
    let raw = super::raw::Raw::start(&server, &group, &topic).await;
    for expected in ["9@1", "2@1", "1@1", "0@1"] {
        assert_eq!(super::raw::labels(&raw.pop(1).await), [expected]);
    }
}

#[tokio::test]
async fn a_transaction_is_delivered_once_its_sender_or_a_check_commits_it() {
    let (server, topic, group) = start(1, "TRANSACTION", 1, "").await;
    let mut config = server.config(ClientType::Producer);
    let producer = Producer::new(config.set("topics", &topic).build().unwrap()).unwrap();
    let checker = async |half: ReceivedMessage| match &half.body()[..] {
        b"checked" => TransactionResolution::Commit,
        _ => TransactionResolution::Unknown,
    };
    producer.set_transaction_checker(checker).unwrap();
    producer.start().await.unwrap();
    let begin = async |body: &'static str| {
        producer.send_in_transaction(Message::new(&topic, body)).await.unwrap()
    };
    begin("rolled back").await.rollback().await.unwrap();
    drop(begin("open").await);
    begin("committed").await.commit().await.unwrap();
    drop(begin("checked").await);
    server.pass(seconds(6)).await;
    let consumer = consumer(&server, &group, &topic, Filter::tag("*")).await;
    assert_eq!(sorted(bodies(&take(&consumer, 2).await)), ["checked", "committed"]);
}

#[tokio::test]
async fn a_delayed_message_comes_at_most_a_second_early() {
    let (server, topic, group) = start(1, "DELAY", 1, "").await;
    let consumer = consumer(&server, &group, &topic, Filter::tag("*")).await;
    let due = SystemTime::now() + seconds(3);
    send(&server, [Message::new(&topic, "x").with_deliver_at(due)]).await;
    take(&consumer, 1).await;
    assert!(SystemTime::now() >= due - seconds(1));
}

#[tokio::test]
async fn a_lite_consumer_gets_its_lite_topics_in_order_until_it_is_evicted() {
    let server = Server::with_brokers(2);
    let topic = server.topic("LITE", 1).await;
    let group = server.group(&format!(":lite={topic}:exclusive")).await;
    let subscriber = async || {
        let mut config = server.config(ClientType::SimpleConsumer);
        config.set("group", &group).set("topic", &topic).set("lite-topics", "mine");
        let consumer = SimpleConsumer::new(config.build().unwrap()).unwrap();
        consumer.start().await.map(|()| consumer).unwrap()
    };
    let message = |(lite_topic, body): (&str, &'static str)| {
        Message::new(&topic, body).with_lite_topic(lite_topic)
    };
    let first = subscriber().await;
    send(&server, [("theirs", "x"), ("mine", "a"), ("theirs", "y"), ("mine", "b")].map(message))
        .await;
    let got = take(&first, 2).await;
    let places = Vec::from_iter(got.iter().map(|it| (it.lite_topic(), it.queue_offset())));
    assert_eq!(
        (bodies(&got).concat(), places),
        ("ab".to_owned(), vec![(Some("mine"), 0), (Some("mine"), 1)])
    );

    let _second = subscriber().await;
    in_time(async {
        while !first.lite_topics().unwrap().is_empty() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
    let without = producer(&server).await.send(Message::new(&topic, "x")).await.unwrap_err();
    assert_eq!(without.kind(), ErrorKind::InvalidMessage);
}
