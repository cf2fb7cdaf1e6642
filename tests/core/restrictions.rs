//! `send-rate`, `blocked-topics`, `paused-topics` and `retry-backoff`. `tests/cluster/governing.rs`
//! measures the rates.

use std::future::ready;

use rmqcore::ErrorKind::{BufferFull, Rejected};
use rmqcore::wire::v2;
use rmqcore::{ClientType, ConsumeResult, Message, PushConsumer};

use crate::harness::{Proxy, Wait, eventually, message, spawn};
use crate::support::*;

fn messages(count: usize) -> Vec<Message> {
    Vec::from_iter((0..count).map(|n| Message::new("orders", n.to_string())))
}

#[test]
fn a_send_waits_for_the_rate_longer_than_its_timeout_and_one_that_may_not_wait_is_told_why() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[("send-rate", "1"), ("send-timeout", "800ms")]);
    let sender = producer.clone();
    let sending = spawn(async move { sender.send_many(messages(4)).await });
    eventually("some wait", || producer.statistics().waiting_messages > 0);
    assert_fails(
        producer.try_enqueue(Message::new("orders", "x")),
        BufferFull,
        &["`send-rate` of 1"],
    );
    assert!(sending.wait().unwrap().iter().all(Result::is_ok));
}

#[test]
fn a_close_sends_what_waits_for_the_rate() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[("send-rate", "1"), ("close-timeout", "6s")]);
    let sender = producer.clone();
    let sending = spawn(async move { sender.send_many(messages(100)).await });
    eventually("they wait", || producer.statistics().waiting_messages > 90);
    producer.close().wait().unwrap();
    assert!(sending.wait().unwrap().iter().all(Result::is_ok));
    assert_eq!(proxy.stored().len(), 100);
}

#[test]
fn a_block_fails_new_sends_and_those_that_wait() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[("send-rate", "1")]);
    let sender = producer.clone();
    let sending = spawn(async move { sender.send_many(messages(1000)).await });
    eventually("they wait", || producer.statistics().waiting_messages > 900);
    set(&producer, "blocked-topics", "other,orders");
    let (results, words) =
        (sending.wait().unwrap(), ["topic orders is blocked by `blocked-topics`"]);
    assert_eq!(results.iter().flatten().count(), proxy.stored().len());
    assert_fails(results[999].clone(), Rejected, &words);
    assert_fails(producer.send(Message::new("orders", "x")).wait(), Rejected, &words);
    set(&producer, "blocked-topics", "other");
    producer.send(Message::new("orders", "x")).wait().unwrap();
}

#[test]
fn a_paused_topic_is_not_polled_and_a_receive_is_just_empty() {
    let proxy = Proxy::start();
    proxy.put(message("orders", "a", "x"));
    let consumer = simple_consumer(&proxy, &[("paused-topics", "*"), ("await-duration", "300ms")]);
    assert_eq!(consumer.receive(1).wait().unwrap().len(), 0);
    assert_eq!(proxy.seen::<v2::ReceiveMessageRequest>().len(), 0);
    set(&consumer, "paused-topics", "other");
    eventually("the message", || {
        consumer.receive(1).wait().unwrap().iter().any(|it| it.delivery_attempt() == 1)
    });
}

#[test]
fn retry_backoff_replaces_the_servers() {
    let proxy = Proxy::start();
    proxy.put(message("orders", "a", "x"));
    let config = config(ClientType::PushConsumer, &proxy, &[("retry-backoff", "20ms, 7m")]);
    let consumer = PushConsumer::new(config, |_| ready(ConsumeResult::Failure)).unwrap();
    consumer.start().wait().unwrap();
    let nacks = proxy.wait_for_count::<v2::ChangeInvisibleDurationRequest>(2);
    let waits =
        Vec::from_iter(nacks.iter().map(|it| it.request.invisible_duration.unwrap().to_string()));
    assert_eq!(waits, ["0.020s", "420s"]);
}
