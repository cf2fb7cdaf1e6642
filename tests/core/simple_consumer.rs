//! Receive, acknowledge, and change subscriptions.

use std::time::Duration;

use rmqcore::ErrorKind::*;
use rmqcore::wire::v2::{self, Code, ReceiveMessageRequest};
use rmqcore::{Event, Filter, LogLevel, ReceivedMessage, SimpleConsumer, Update};

use crate::scripted::{Fault, Proxy, Topic, Wait, eventually, message, spawn};
use crate::support::*;

/// Longer than the tests' patience, so a receive that waits it out fails.
const LONG_WAIT: (&str, &str) = ("await-duration", "1h");

fn receive(consumer: &SimpleConsumer, max: u32) -> Vec<ReceivedMessage> {
    consumer.receive(max).wait().unwrap()
}

fn ids(messages: &[ReceivedMessage]) -> Vec<&str> {
    messages.iter().map(ReceivedMessage::message_id).collect()
}

fn with_two_brokers() -> Proxy {
    let proxy = Proxy::start();
    let topic = Topic::on(&[("a", &proxy.address()), ("b", &proxy.address())]);
    proxy.script(|script| script.add_topic("orders", topic));
    proxy
}

#[test]
fn an_empty_poll_is_neither_an_error_nor_a_warning() {
    let proxy = Proxy::start();
    let consumer = simple_consumer(&proxy, &[("await-duration", "50ms"), ("tag", "paid")]);
    let logs = logs(&consumer);
    eventually("a second poll", || {
        assert!(receive(&consumer, 7).is_empty());
        proxy.seen::<ReceiveMessageRequest>().len() > 1
    });
    assert!(logs.all().iter().all(|log| log.level > LogLevel::Warn));
    let poll = &proxy.seen::<ReceiveMessageRequest>()[0];
    assert_eq!((poll.batch_size, poll.auto_renew), (7, false));
    assert_eq!(poll.invisible_duration.unwrap().seconds, 30);
    assert_eq!(poll.filter_expression.as_ref().unwrap().expression, "paid");
    // The proxy's shortest poll, and `request-timeout`.
    assert_eq!(poll.header("grpc-timeout"), "15000000u");
    assert_fails(consumer.receive(0).wait(), InvalidArgument, &[]);
}

#[test]
fn a_quiet_broker_or_topic_does_not_delay_a_busy_one() {
    let proxy = with_two_brokers();
    let consumer = simple_consumer(&proxy, &[LONG_WAIT]);
    let refunds = Update::subscribe("refunds", Filter::tag("*"));
    consumer.dynamic().update([refunds]).wait().unwrap();
    for (broker, topic) in
        [("b", "orders"), ("b", "orders"), ("broker-a", "refunds"), ("a", "orders")]
    {
        proxy.put_on(broker, message(topic, broker, "x"));
        assert_eq!(ids(&receive(&consumer, 8)), [broker]);
    }
}

#[test]
fn a_waiting_receive_follows_subscribe_and_unsubscribe() {
    let proxy = Proxy::start();
    let consumer = simple_consumer(&proxy, &[LONG_WAIT]);
    let clone = consumer.clone();
    let receiving = spawn(async move { clone.receive(8).await });
    proxy.wait_for_count::<ReceiveMessageRequest>(1);
    let subscribe = Update::subscribe("refunds", Filter::sql92("a > 1"));
    let updates = [subscribe, Update::unsubscribe("orders")];
    consumer.dynamic().update(updates).wait().unwrap();
    assert_eq!(topics(&held(&proxy, &consumer)), ["refunds"]);

    proxy.put(message("orders", "old", "x"));
    proxy.put(message("refunds", "new", "x"));
    assert_eq!(ids(&receiving.wait().unwrap().unwrap()), ["new"]);
    let filter = proxy.seen::<ReceiveMessageRequest>()[1].filter_expression.clone().unwrap();
    assert_eq!((filter.r#type(), filter.expression.as_str()), (v2::FilterType::Sql, "a > 1"));
    consumer.dynamic().update([Update::unsubscribe("refunds")]).wait().unwrap();
    assert_fails(consumer.receive(1).wait(), InvalidState, &["no subscription"]);
}

#[test]
fn an_unacknowledged_message_comes_again_and_ack_many_gives_each_result() {
    let proxy = Proxy::start();
    let consumer = simple_consumer(&proxy, &[LONG_WAIT]);
    proxy.put(message("orders", "m1", "x"));
    let expired = receive(&consumer, 1);
    consumer.change_invisible_duration(&expired[0], Duration::from_millis(10)).wait().unwrap();
    let again = receive(&consumer, 1);
    assert_eq!((again[0].message_id(), again[0].delivery_attempt()), ("m1", 2));
    proxy.put(message("orders", "m2", "x"));
    let fresh = receive(&consumer, 1);

    let results = consumer.ack_many([&expired[0], &fresh[0], &again[0]]).wait();
    let codes: Vec<_> = results.iter().map(|r| r.as_ref().err()?.rocketmq_code()).collect();
    assert_eq!(codes, [Some(Code::InvalidReceiptHandle.into()), None, None]);
    assert!(consumer.ack_many([]).wait().is_empty());
    assert_eq!((proxy.seen::<v2::AckMessageRequest>().len(), proxy.stored().len()), (1, 0));
    assert_eq!((consumer.statistics().received, consumer.statistics().acked), (3, 2));
}

#[test]
fn every_clone_uses_the_newest_receipt_handle_and_a_failed_call_keeps_it() {
    let proxy = Proxy::start();
    let consumer = simple_consumer(&proxy, &[LONG_WAIT]);
    proxy.put(message("orders", "m1", "x"));
    let message = receive(&consumer, 1).remove(0);
    let clone = message.clone();
    let extend = || consumer.change_invisible_duration(&message, Duration::from_secs(60)).wait();
    extend().and(extend()).unwrap();
    proxy.fail_next::<v2::ChangeInvisibleDurationRequest>(Fault::Status(Code::TooManyRequests));
    assert_fails(extend(), Throttled, &[]);
    proxy.fail_next::<v2::AckMessageRequest>(Fault::Status(Code::InternalServerError));
    assert_fails(consumer.ack(&clone).wait(), Server, &[]);
    consumer.ack(&clone).wait().unwrap();
    assert!(proxy.stored().is_empty());
}

#[test]
fn the_attempt_id_is_kept_until_messages_arrive() {
    let proxy = Proxy::start();
    proxy.script(|script| script.fifo = true);
    let consumer = simple_consumer(&proxy, &[LONG_WAIT]);
    proxy.fail_next::<ReceiveMessageRequest>(Fault::Status(Code::MessageNotFound));
    proxy.fail_next::<ReceiveMessageRequest>(Fault::Status(Code::TooManyRequests));
    proxy.fail_next::<ReceiveMessageRequest>(Fault::LoseReply);
    for id in ["m1", "m2"] {
        proxy.put(message("orders", id, "x"));
        assert_eq!(ids(&receive(&consumer, 8)), [id]);
    }
    let polls = proxy.seen::<ReceiveMessageRequest>();
    let is_first: Vec<_> =
        polls.iter().map(|poll| poll.attempt_id == polls[0].attempt_id).collect();
    assert_eq!(is_first, [true, true, true, true, false]);
    assert!((polls[1].at - polls[0].at).as_millis() >= 10, "an early empty reply must not spin");
}

#[test]
fn a_refusal_or_an_outage_is_an_error_rather_than_an_empty_result() {
    let proxy = Proxy::start();
    let consumer = simple_consumer(&proxy, &[LONG_WAIT]);
    let events = events(&consumer);
    proxy.fail_next::<ReceiveMessageRequest>(Fault::Status(Code::Forbidden));
    assert_fails(consumer.receive(1).wait(), Unauthorized, &["topic orders"]);

    set(&consumer, "await-duration", "50ms");
    proxy.fail_all::<ReceiveMessageRequest>(Fault::Status(Code::InternalServerError));
    eventually("the fault", || {
        consumer.receive(1).wait().is_err_and(|error| error.kind() == Server)
    });
    proxy.stop();
    events.wait_for(|event| matches!(event, Event::Disconnected { .. }));
    assert_fails(consumer.receive(1).wait(), Unavailable, &[&proxy.address()]);
}

#[test]
fn a_fault_that_is_over_is_not_reported() {
    let proxy = Proxy::start();
    let consumer = simple_consumer(&proxy, &[("await-duration", "20ms")]);
    proxy.fail_next::<ReceiveMessageRequest>(Fault::Status(Code::InternalServerError));
    proxy.fail_next::<ReceiveMessageRequest>(Fault::Silence);
    eventually("the long poll after the fault", || {
        let _ = consumer.receive(1).wait();
        proxy.seen::<ReceiveMessageRequest>().len() == 2
    });
    assert!(receive(&consumer, 1).is_empty());
}

#[test]
fn a_message_that_waited_is_renewed_and_close_hands_back_the_unseen() {
    let proxy = with_two_brokers();
    let consumer = simple_consumer(&proxy, &[LONG_WAIT]);
    proxy.put_on("a", message("orders", "m1", "x"));
    proxy.put_on("a", message("orders", "m2", "x"));
    assert_eq!(ids(&receive(&consumer, 1)), ["m1"]);
    proxy.put_on("b", message("orders", "waited", "x"));
    eventually("the other poll to return", || consumer.statistics().received == 2);
    let waited = consumer.receive_invisible_for(1, Duration::from_secs(99)).wait().unwrap();
    consumer.ack(&waited[0]).wait().unwrap();
    assert_eq!(ids(&receive(&consumer, 1)), ["m2"]);
    proxy.put_on("b", message("orders", "unseen", "x"));
    eventually("the other poll to return", || consumer.statistics().received == 4);
    consumer.close().wait().unwrap();

    let changes: Vec<_> = (proxy.seen::<v2::ChangeInvisibleDurationRequest>().iter())
        .map(|change| {
            format!("{} {}", change.message_id, change.invisible_duration.unwrap().seconds)
        })
        .collect();
    assert_eq!(changes, ["waited 99", "unseen 0"]);
}

#[test]
fn close_ends_a_waiting_receive() {
    let proxy = Proxy::start();
    let consumer = simple_consumer(&proxy, &[LONG_WAIT]);
    let clone = consumer.clone();
    let receiving = spawn(async move { clone.receive(1).await });
    proxy.wait_for_count::<ReceiveMessageRequest>(1);
    consumer.close().wait().unwrap();
    assert_fails(receiving.wait().unwrap(), Closed, &[]);
}

#[test]
fn a_message_that_the_application_does_not_come_for_is_handed_back_uncounted() {
    let proxy = with_two_brokers();
    let consumer = simple_consumer(&proxy, &[LONG_WAIT]);
    proxy.put_on("a", message("orders", "m1", "x"));
    assert_eq!(ids(&receive(&consumer, 1)), ["m1"]);
    proxy.put_on("b", message("orders", "unseen", "x"));
    let change = proxy.wait_for_count::<v2::ChangeInvisibleDurationRequest>(1).remove(0).request;
    assert_eq!((change.message_id.as_str(), change.suspend), ("unseen", Some(true)));
    assert_eq!(change.invisible_duration.unwrap().seconds, 0);
}

#[test]
fn a_poll_that_is_never_answered_ends_at_the_deadline_that_the_server_was_told() {
    let proxy = Proxy::start();
    proxy.fail_next::<v2::ReceiveMessageRequest>(Fault::Silence);
    proxy.put(message("orders", "m1", "x"));
    let consumer = simple_consumer(&proxy, &[("await-duration", "100ms")]);
    set(&consumer, "request-timeout", "1s");
    eventually("the message", || consumer.receive(1).wait().is_ok_and(|got| !got.is_empty()));
    // The stock proxy stretches a poll to five seconds.
    let polls = proxy.seen::<v2::ReceiveMessageRequest>();
    assert_eq!(polls[0].header("grpc-timeout"), "6000000u");
}
