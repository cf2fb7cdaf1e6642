//! Retries, order, the buffer, flush and close.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::join_all;
use rmqcore::ErrorKind::*;
use rmqcore::wire::v2::{self, Code, SendMessageRequest};
use rmqcore::{Event, Message, PendingSend, Producer};

use crate::scripted::{Fault, Proxy, Topic, Wait, eventually};
use crate::support::*;

fn order(body: impl ToString) -> Message {
    Message::new("orders", body.to_string())
}

fn enqueue(producer: &Producer, message: Message) -> PendingSend {
    producer.try_enqueue(message).unwrap()
}

fn bodies(proxy: &Proxy) -> Vec<String> {
    proxy.stored().iter().map(|message| text(&message.body)).collect()
}

/// Its messages stay in the buffer until the proxy resumes.
fn producer_in_outage(proxy: &Proxy, options: Options) -> Producer {
    let producer = producer(proxy, options);
    let events = events(&producer);
    proxy.stop();
    events.wait_for(|event| matches!(event, Event::Disconnected { .. }));
    producer
}

fn fifo_proxy() -> Proxy {
    let proxy = Proxy::start();
    proxy.script(|script| script.add_topic("orders", Topic::of(v2::MessageType::Fifo)));
    proxy
}

#[test]
fn retries_keep_the_id_and_follow_the_servers_backoff() {
    let (proxy, backoff) = (Proxy::start(), [40, 120].map(Duration::from_millis));
    proxy.script(|script| script.backoff = backoff.into());
    let producer = producer(&proxy, &[]);
    proxy.fail_next::<SendMessageRequest>(Fault::Status(Code::TooManyRequests));
    proxy.fail_next::<SendMessageRequest>(Fault::LoseReply);
    let receipt = producer.send(order("x")).wait().unwrap();

    let attempts = proxy.seen::<SendMessageRequest>();
    let ids: Vec<_> = attempts.iter().map(|sent| &system(&sent.messages[0]).message_id).collect();
    assert_eq!(ids, [&receipt.message_id; 3]);
    assert!(attempts.windows(2).zip(backoff).all(|(pair, wait)| pair[1].at - pair[0].at >= wait));
    let statistics = producer.statistics();
    assert_eq!((statistics.sent, statistics.send_retries, statistics.send_failures), (1, 2, 0));
}

#[test]
fn a_refusal_is_not_retried_and_the_last_fault_is_reported() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[]);
    proxy.fail_next::<SendMessageRequest>(Fault::Status(Code::IllegalDeliveryTime));
    assert_fails(producer.send(order("x")).wait(), Rejected, &["attempt 1", "40012"]);
    proxy.fail_all::<SendMessageRequest>(Fault::Status(Code::TooManyRequests));
    assert_fails(producer.send(order("x")).wait(), Throttled, &["attempt 3", &proxy.address()]);
    set(&producer, "max-attempts", "2");
    assert_fails(producer.send(order("x")).wait(), Throttled, &["attempt 2"]);
    assert_eq!(proxy.seen::<SendMessageRequest>().len(), 6);
}

#[test]
fn sends_spread_over_the_brokers_and_avoid_one_that_fails() {
    let (good, bad) = (Proxy::start(), Proxy::start());
    let topic = Topic::on(&[("a", &good.address()), ("b", &bad.address())]);
    good.script(|script| script.add_topic("orders", topic));
    let producer = producer(&good, &[("max-attempts", "2")]);
    let send = || producer.send(order("x")).wait().unwrap();
    eventually("both brokers to get messages", || {
        send();
        !good.stored().is_empty() && !bad.stored().is_empty()
    });
    bad.fail_all::<SendMessageRequest>(Fault::Status(Code::InternalServerError));
    let since = Instant::now();
    (0..10).for_each(|_| drop(send()));
    // A broker gets another chance every five seconds.
    let chances = 1 + since.elapsed().as_secs() / 5;
    assert!((1..=chances).contains(&producer.statistics().send_retries));
}

#[test]
fn asynchronous_sends_of_a_group_keep_their_order_through_retries() {
    let proxy = fifo_proxy();
    let mut refused = BTreeSet::new();
    proxy.fail_if(move |request: &SendMessageRequest| {
        let body = &request.messages[0].body;
        let is_refused = body.last().unwrap().is_multiple_of(3) && refused.insert(body.clone());
        is_refused.then_some(Fault::Status(Code::TooManyRequests))
    });
    let producer = producer(&proxy, &[]);
    let message = |n, group| order(format!("{group}{n}")).with_message_group(group);
    let messages = (0..20).flat_map(|n| [message(n, "a"), message(n, "b")]);
    assert!(producer.send_many(messages).wait().iter().all(Result::is_ok));
    for group in ["a", "b"] {
        let stored: Vec<_> = bodies(&proxy).into_iter().filter(|b| b.starts_with(group)).collect();
        assert_eq!(stored, (0..20).map(|n| format!("{group}{n}")).collect::<Vec<_>>());
    }
    assert_eq!(producer.statistics().send_retries, 16);
}

#[test]
fn messages_behind_a_failed_one_of_their_group_are_not_sent() {
    let proxy = fifo_proxy();
    proxy.fail_if(|request: &SendMessageRequest| {
        (request.messages[0].body == "a1").then_some(Fault::Status(Code::BadRequest))
    });
    let producer = producer_in_outage(&proxy, &[]);
    let [a1, a2, b1] = ["a1", "a2", "b1"]
        .map(|body| enqueue(&producer, order(body).with_message_group(&body[..1])));
    proxy.resume();
    assert_fails(a1.wait(), Rejected, &[]);
    assert_fails(a2.wait(), Rejected, &["an earlier message of its group failed"]);
    b1.wait().unwrap();
    producer.send(order("a3").with_message_group("a")).wait().unwrap();
    assert_eq!(bodies(&proxy), ["b1", "a3"]);
}

#[test]
fn a_full_buffer_refuses_or_holds_back_the_sender_until_there_is_room() {
    for limit in [("buffer.max-messages", "2"), ("buffer.max-bytes", "8")] {
        let proxy = Proxy::start();
        let producer = producer_in_outage(&proxy, &[limit]);
        drop([enqueue(&producer, order("1111")), enqueue(&producer, order("2222"))]);
        assert_fails(producer.try_enqueue(order("no")), BufferFull, &[limit.0]);
        let mut waiting = producer.enqueue(order("3333")).boxed();
        assert!((&mut waiting).now_or_never().is_none());
        let statistics = producer.statistics();
        assert_eq!((statistics.buffered_messages, statistics.buffered_bytes), (2, 8));

        proxy.resume();
        waiting.wait().unwrap();
        producer.flush().wait().unwrap();
        assert_eq!(proxy.stored().len(), 3);
        let statistics = producer.statistics();
        assert_eq!((statistics.buffered_messages, statistics.buffered_bytes), (0, 0));
    }
}

#[test]
fn senders_that_wait_for_room_keep_their_order_even_if_one_is_no_longer_polled() {
    let proxy = fifo_proxy();
    let producer = producer_in_outage(&proxy, &[("buffer.max-messages", "1")]);
    let grouped = |body| order(body).with_message_group("g");
    drop(enqueue(&producer, grouped("1")));
    let mut waiting = Vec::from(["2", "dropped", "3"].map(|n| producer.send(grouped(n)).boxed()));
    assert!(waiting.iter_mut().all(|send| send.now_or_never().is_none()));
    drop(waiting.remove(1));
    proxy.resume();
    producer.send(grouped("4")).wait().unwrap();
    assert_eq!(bodies(&proxy), ["1", "2", "3", "4"]);
}

#[test]
fn a_message_fails_at_its_deadline_with_what_stood_in_the_way() {
    let proxy = Proxy::start();
    let producer = producer_in_outage(&proxy, &[("send-timeout", "100ms")]);
    for topic in ["orders", "refunds"] {
        let sent = producer.send(Message::new(topic, "x")).wait();
        assert_fails(sent, Timeout, &["`send-timeout`", &proxy.address()]);
    }
}

#[test]
fn a_send_that_is_dropped_before_it_leaves_is_withdrawn() {
    let proxy = Proxy::start();
    let producer = producer_in_outage(&proxy, &[]);
    assert!(producer.send(order("withdrawn")).now_or_never().is_none());
    drop(enqueue(&producer, order("kept")));
    proxy.resume();
    producer.flush().wait().unwrap();
    assert_eq!(bodies(&proxy), ["kept"]);
}

#[test]
fn close_flushes_before_it_says_farewell() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[]);
    proxy.fail_next::<SendMessageRequest>(Fault::Status(Code::TooManyRequests));
    (0..50).for_each(|n| drop(enqueue(&producer, Message::new("refunds", n.to_string()))));
    producer.close().wait().unwrap();
    assert_eq!(proxy.stored().len(), 50);
    assert_eq!(proxy.settings_of(producer.client_id()), None);
    assert_fails(producer.try_enqueue(order("late")), Closed, &[]);
}

#[test]
fn close_reports_what_it_could_not_send() {
    let proxy = fifo_proxy();
    let producer = producer(&proxy, &[("close-timeout", "100ms")]);
    let logs = logs(&producer);
    proxy.fail_all::<SendMessageRequest>(Fault::Silence);
    let pending = ["a", "a", "b"].map(|g| enqueue(&producer, order("x").with_message_group(g)));
    assert_fails(producer.close().wait(), Timeout, &["3 messages not sent", "`close-timeout`"]);
    pending.into_iter().for_each(|pending| drop(assert_fails(pending.wait(), Closed, &[])));
    assert!(!logs.all().iter().any(|log| log.message.contains("close it")));
}

#[test]
fn dropping_a_producer_fails_its_messages_and_warns() {
    let proxy = Proxy::start();
    let producer = producer_in_outage(&proxy, &[]);
    let (logs, pending) = (logs(&producer), enqueue(&producer, order("x")));
    drop(producer);
    assert_fails(pending.wait(), Closed, &[]);
    logs.wait_for(|log| log.message.contains("1 unsent"));
}

#[test]
fn across_restarts_each_send_completes_once_and_no_confirmed_one_is_lost() {
    const COUNT: usize = 200;
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[]);
    let mut pending = Vec::new();
    for round in 0..2 {
        pending.extend((0..COUNT / 2).map(|n| enqueue(&producer, order(n))));
        eventually("some to be sent", || producer.statistics().sent as usize > round * COUNT / 2);
        proxy.restart();
    }
    let receipts = join_all(pending).wait().into_iter();
    let confirmed: BTreeSet<_> = receipts.map(|receipt| receipt.unwrap().message_id).collect();
    let stored = proxy.stored().iter().map(|message| system(message).message_id.clone()).collect();
    assert_eq!((confirmed.len(), &confirmed), (COUNT, &stored));
    let statistics = producer.statistics();
    assert_eq!((statistics.sent as usize, statistics.send_failures), (COUNT, 0));
}

#[test]
fn send_many_sends_nothing_of_a_group_past_a_failure_even_beyond_the_buffer() {
    let proxy = fifo_proxy();
    let producer = producer(&proxy, &[("buffer.max-messages", "2")]);
    let grouped = |(group, body): (&str, &str)| order(body).with_message_group(group);
    let batch = [("a", "a1"), ("a", ""), ("b", "b1"), ("a", "a3"), ("a", "a4"), ("b", "b2")];
    let results = producer.send_many(batch.map(grouped)).wait();
    let sent: Vec<_> = results.iter().map(Result::is_ok).collect();
    assert_eq!(sent, [true, false, true, false, false, true]);
    assert_fails(results[4].clone(), InvalidMessage, &["an earlier message of its group"]);
    assert_eq!(BTreeSet::from_iter(bodies(&proxy)), ["a1", "b1", "b2"].map(String::from).into());
}

#[test]
fn losing_the_permission_for_a_topic_once_sent_to_does_not_stop_the_others() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[]);
    producer.send(Message::new("refunds", "x")).wait().unwrap();
    proxy.fail_if(|settings: &v2::Settings| {
        topics(settings).contains(&"refunds".into()).then_some(Fault::Status(Code::Unauthorized))
    });
    let events = events(&producer);
    proxy.end_streams();
    wait_for_connections(&events, 1);
    producer.send(order("x")).wait().unwrap();
    assert_fails(producer.send(Message::new("refunds", "x")).wait(), Unauthorized, &[]);
}

#[test]
fn sends_that_wait_together_for_an_unknown_topic_share_one_refusal() {
    let proxy = Proxy::start();
    let producer = producer_in_outage(&proxy, &[]);
    let sends: Vec<_> = (0..200).map(|_| enqueue(&producer, Message::new("typo", "x"))).collect();
    proxy.resume();
    for result in join_all(sends).wait() {
        assert_fails(result, TopicNotFound, &["typo"]);
    }
    assert!(proxy.seen::<v2::QueryRouteRequest>().len() < 20);
}
