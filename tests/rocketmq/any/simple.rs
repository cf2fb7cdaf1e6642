//! Normal messages, from a producer to a simple consumer.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use rmqcore::{ClientType, ErrorKind, Filter, Message, Update};

use crate::support::*;

#[tokio::test]
async fn every_field_arrives_as_it_was_sent() {
    const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let place = Place::new("rust-fields");
    let (producer, consumer) = tokio::join!(place.producer(), place.consumer());
    let before = SystemTime::now() - Duration::from_millis(1);
    let message = (place.message("订单").with_key("k1").with_key("键"))
        .with_property("region", "欧洲 = eu")
        .with_trace_context(TRACE);
    let receipt = producer.send(message).await.unwrap();

    let got = take(&consumer, 1).await.remove(0);
    assert_eq!((got.message_id(), got.topic()), (&*receipt.message_id, &*place.topic));
    assert_eq!((text(&got), got.tag()), ("订单".into(), Some(&*place.tag)));
    assert_eq!(got.keys(), ["k1", "键"]);
    assert_eq!(got.properties(), &BTreeMap::from([("region".into(), "欧洲 = eu".into())]));
    assert_eq!(got.trace_context(), Some(TRACE));
    assert_eq!((got.delivery_attempt(), got.queue_offset()), (1, receipt.offset));
    assert_eq!((got.message_group(), got.deliver_at(), got.priority()), (None, None, None));
    assert!((before..=SystemTime::now()).contains(&got.born_at().unwrap()));
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn send_many_gives_each_message_its_own_result() {
    let place = Place::new("rust-many");
    let (producer, consumer) = tokio::join!(place.producer(), place.consumer());
    let mut messages = vec![
        place.message(vec![b'x'; (4 << 20) + 1]),
        place.message("wrong type").with_message_group("g"),
        Message::new("rust-absent", "no topic"),
        place.message("reserved name").with_property("KEYS", "k"),
    ];
    messages.extend((0..300).map(|n| place.message(n.to_string())));
    let results = producer.send_many(messages).await;

    let refusal = |index: usize| results[index].as_ref().unwrap_err();
    assert_error(refusal(0), ErrorKind::InvalidMessage, &["server.max-body-size"]);
    assert_error(refusal(1), ErrorKind::InvalidMessage, &["rust-many", "Fifo"]);
    assert_error(refusal(2), ErrorKind::TopicNotFound, &["rust-absent"]);
    assert_error(refusal(3), ErrorKind::Rejected, &["KEYS"]);
    let ids = results[4..].iter().map(|result| result.clone().unwrap().message_id);
    let sent = BTreeMap::from_iter(ids.zip((0..).map(|n: u32| n.to_string())));
    let got = take(&consumer, 300).await;
    assert_eq!(BTreeMap::from_iter(got.iter().map(|m| (m.message_id().to_owned(), text(m)))), sent);
    let totals = producer.statistics();
    assert_eq!((totals.sent, totals.send_failures, totals.buffered_messages), (300, 3, 0));
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn a_tag_filter_passes_only_its_tags() {
    let place = Place::new("rust-tags");
    let tag = |name| format!("{}-{name}", place.tag);
    let mut config = place.config(ClientType::SimpleConsumer);
    config.subscribe(&place.topic, Filter::tag(format!("{} || {}", tag("paid"), tag("shipped"))));
    let (producer, consumer) = tokio::join!(place.producer(), consumer(&config));
    for name in ["created", "paid", "lost", "shipped"] {
        producer.send(place.message(name).with_tag(tag(name))).await.unwrap();
    }
    assert_eq!(sorted_bodies(&take(&consumer, 2).await), ["paid", "shipped"]);
    assert_nothing_comes(&consumer).await;
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn an_sql_filter_passes_only_what_meets_it() {
    let place = Place::new("rust-sql");
    let condition = format!("TAGS = '{}' AND region = 'eu' AND amount > 10", place.tag);
    let mut config = place.config(ClientType::SimpleConsumer);
    config.subscribe(&place.topic, Filter::sql92(condition));
    let (producer, consumer) = tokio::join!(place.producer(), consumer(&config));
    for (region, amount) in [("us", "50"), ("eu", "5"), ("eu", "50")] {
        let message = place.message(format!("{region} {amount}"));
        let message = message.with_property("region", region).with_property("amount", amount);
        producer.send(message).await.unwrap();
    }
    assert_eq!(sorted_bodies(&take(&consumer, 1).await), ["eu 50"]);
    assert_nothing_comes(&consumer).await;
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn changing_the_invisible_duration_hastens_or_holds_a_redelivery() {
    let place = Place::new("rust-invisible");
    let consumer = place.consumer().await;
    let receive = async |body: &str, invisible| {
        place.send([body]).await;
        loop {
            if let Some(message) = consumer.receive_invisible_for(1, invisible).await.unwrap().pop()
            {
                return message;
            }
        }
    };
    let held = in_time("a message", receive("held", seconds(10))).await;
    consumer.change_invisible_duration(&held, seconds(600)).await.unwrap();
    let hastened = in_time("a message", receive("hastened", seconds(600))).await;
    let changed_at = Instant::now();
    consumer.change_invisible_duration(&hastened, seconds(12)).await.unwrap();

    // By now the first would be back too, had it not been held.
    let again = take(&consumer, 1).await;
    assert_eq!(sorted_bodies(&again), ["hastened"]);
    assert_eq!((again[0].message_id(), again[0].delivery_attempt()), (hastened.message_id(), 2));
    assert!(changed_at.elapsed() >= seconds(11));
    consumer.ack(&held).await.unwrap();
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn subscriptions_change_while_the_consumer_runs() {
    let first = Place::new("rust-subscribe");
    let later = Place::of("rust-subscribe-later", &first.group);
    let consumer = first.consumer().await;
    tokio::join!(first.send(["first 1"]), later.send(["later 1"]));
    assert_eq!(sorted_bodies(&take(&consumer, 1).await), ["first 1"]);

    let (topic, filter) = (later.topic.clone(), Filter::tag(&later.tag));
    consumer.dynamic().update([Update::subscribe(topic, filter)]).await.unwrap();
    assert_eq!(sorted_bodies(&take(&consumer, 1).await), ["later 1"]);

    consumer.dynamic().update([Update::unsubscribe(first.topic.clone())]).await.unwrap();
    first.send(["first 2"]).await;
    later.send(["later 2"]).await;
    assert_eq!(sorted_bodies(&take(&consumer, 1).await), ["later 2"]);
    assert_nothing_comes(&consumer).await;
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn a_close_releases_what_the_application_never_saw() {
    let one = Place::new("rust-unseen");
    let other = Place { topic: "rust-unseen-too".into(), ..one.clone() };
    let mut config = one.config(ClientType::SimpleConsumer);
    config.subscribe(&other.topic, Filter::tag(&other.tag)).set("invisible-duration", "1h");
    let first = consumer(config.set("await-duration", "20s")).await;
    let producer = one.producer().await;
    // A receive that is given up leaves its polls open, and what they bring is a surplus. A busy
    // server may end a poll early, and then this takes another round.
    eventually("a surplus of two", async || {
        assert!(tokio::time::timeout(seconds(2), first.receive(1)).await.is_err());
        let both = first.statistics().received + 2;
        for (place, body) in [(&one, "1"), (&other, "2")] {
            producer.send(place.message(body)).await.unwrap();
        }
        let arrival = eventually("both arrive", async || first.statistics().received == both);
        let have_arrived = tokio::time::timeout(seconds(10), arrival).await.is_ok();
        if !have_arrived {
            take(&first, 2).await;
        }
        have_arrived
    })
    .await;
    let mut got = first.receive(1).await.unwrap();
    first.close().await.unwrap();

    let second = consumer(&config).await;
    got.extend(take(&second, 1).await);
    assert_eq!(sorted_bodies(&got), ["1", "2"]);
    assert_eq!(got[1].delivery_attempt(), 1);
    second.close().await.unwrap();
}
