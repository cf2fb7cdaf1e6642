//! Messages that share an RPC stay themselves.

use std::collections::BTreeMap;
use std::time::SystemTime;

use futures_util::future::join_all;
use rmqcore::{ClientType, ErrorKind, Filter, Message, Producer, TransactionResolution};

use crate::support::*;

/// Its messages wait a second for each other, so all that may share an RPC do.
async fn lingering(place: &Place) -> Producer {
    let mut config = place.config(ClientType::Producer);
    producer(config.set("batch.sends", "true").set("batch.linger", "1s")).await
}

#[tokio::test]
async fn ids_tags_keys_properties_and_offsets_survive_a_shared_rpc() {
    let place = Place::new("rust-batched");
    let (producer, tags) = (lingering(&place).await, [0, 1].map(|n| format!("{}-{n}", place.tag)));
    let filter = Filter::tag(tags.join("||"));
    let mut config = place.config(ClientType::SimpleConsumer);
    let consumer = consumer(config.subscribe(&place.topic, filter)).await;
    // Only the first has the trace context, so one that leaks to the others shows.
    let message = |n: usize| {
        let message = Message::new(&place.topic, n.to_string()).with_tag(&tags[n % 2]);
        let message = message.with_key(format!("key-{n}")).with_property(format!("p{n}"), "订单");
        if n == 0 { message.with_trace_context("00-ab-cd-01") } else { message }
    };
    let receipts = producer.send_many((0..100).map(message)).await;
    let statistics = producer.statistics();
    assert_eq!(statistics.send_calls, 1 + statistics.send_retries / 100, "{statistics:?}");

    for got in take(&consumer, 100).await {
        let n: usize = text(&got).parse().unwrap();
        let receipt = receipts[n].as_ref().unwrap();
        assert_eq!(
            (got.message_id(), got.tag()),
            (receipt.message_id.as_str(), Some(tags[n % 2].as_str()))
        );
        assert_eq!(got.keys(), [format!("key-{n}")]);
        let own = got.properties().iter().filter(|(key, _)| key.starts_with('p'));
        let own: BTreeMap<_, _> = own.map(|(key, value)| (key.clone(), value.as_str())).collect();
        assert_eq!(own, [(format!("p{n}"), "订单")].into());
        assert_eq!(got.trace_context().is_some(), n == 0);
        assert!(statistics.send_retries > 0 || got.queue_offset() == receipt.offset);
    }
}

#[tokio::test]
async fn a_message_that_the_proxy_refuses_fails_alone() {
    let place = Place::new("rust-batched-bad");
    let (producer, consumer) = (lingering(&place).await, place.consumer().await);
    let reserved = place.message("bad").with_property("KEYS", "x");
    let results = producer.send_many([place.message("a"), reserved, place.message("c")]).await;
    assert_error(results[1].as_ref().unwrap_err(), ErrorKind::Rejected, &["KEYS"]);
    assert!(results[0].is_ok() && results[2].is_ok() && producer.statistics().send_calls >= 4);
    assert_eq!(sorted_bodies(&take(&consumer, 2).await), ["a", "c"]);
}

#[tokio::test]
async fn fifo_delayed_and_transactional_messages_never_share_an_rpc() {
    let [fifo, delay, transaction] = ["fifo", "delay", "transaction"]
        .map(|kind| Place::of(&format!("rust-alone-{kind}"), "rust-batched"));
    let producer = lingering(&fifo).await;
    producer.set_transaction_checker(|_| async { TransactionResolution::Rollback }).unwrap();
    let grouped = (0..5).map(|n| fifo.message("x").with_message_group(format!("group-{n}")));
    let delayed =
        (0..5).map(|_| delay.message("x").with_deliver_at(SystemTime::now() + seconds(5)));
    assert!(producer.send_many(grouped.chain(delayed)).await.iter().all(Result::is_ok));
    for open in
        join_all((0..5).map(|_| producer.send_in_transaction(transaction.message("x")))).await
    {
        open.unwrap().rollback().await.unwrap();
    }
    let statistics = producer.statistics();
    assert_eq!((statistics.sent, statistics.send_calls), (15, 15 + statistics.send_retries));
}
