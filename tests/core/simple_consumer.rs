//! Receive, acknowledge, and change subscriptions.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use rmqcore::ErrorKind::*;
use rmqcore::wire::v2::{self, Code, ReceiveMessageRequest};
use rmqcore::{Event, Filter, LogLevel, ReceivedMessage, SimpleConsumer, Update};

use crate::harness::{Fault, Proxy, Topic, Wait, eventually, message, spawn};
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

fn of_one_group(id: &str) -> v2::Message {
    let mut message = message("orders", id, "x");
    message.system_properties.as_mut().unwrap().message_group = Some("g".to_owned());
    message
}

fn fifo_proxy(ids: &[&str]) -> Proxy {
    let proxy = Proxy::start();
    proxy.script(|script| script.fifo = true);
    proxy.put_together(ids.iter().map(|id| of_one_group(id)));
    proxy
}

/// Gives up a receive once it has opened `polls`. What those bring is a surplus.
fn leave_a_poll_open(proxy: &Proxy, consumer: &SimpleConsumer, max: u32, polls: usize) {
    let clone = consumer.clone();
    let receiving = spawn(async move { clone.receive(max).await });
    proxy.wait_for_count::<ReceiveMessageRequest>(polls);
    receiving.abort();
    assert!(receiving.wait().unwrap_err().is_cancelled());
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
    assert_eq!(poll.header("grpc-timeout"), "15000m");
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
    let user_properties = [("a".into(), "2".into())].into();
    proxy.put(v2::Message { user_properties, ..message("refunds", "new", "x") });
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
fn a_poll_has_no_attempt_id_and_an_early_empty_reply_does_not_spin() {
    let proxy = fifo_proxy(&["m1"]);
    let consumer = simple_consumer(&proxy, &[LONG_WAIT]);
    proxy.fail_next::<ReceiveMessageRequest>(Fault::Status(Code::MessageNotFound));
    assert_eq!(ids(&receive(&consumer, 8)), ["m1"]);
    let polls = proxy.seen::<ReceiveMessageRequest>();
    assert!(polls.iter().all(|poll| poll.attempt_id.is_none()));
    assert!((polls[1].at - polls[0].at).as_millis() >= 10);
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
fn a_surplus_is_renewed_and_goes_out_first_and_a_close_releases_it() {
    let proxy = with_two_brokers();
    let consumer = simple_consumer(&proxy, &[LONG_WAIT]);
    leave_a_poll_open(&proxy, &consumer, 1, 2);
    proxy.put_on("a", message("orders", "waited", "x"));
    eventually("the surplus", || consumer.statistics().cached_messages == 1);
    let waited = consumer.receive_invisible_for(1, Duration::from_secs(99)).wait().unwrap();
    consumer.ack(&waited[0]).wait().unwrap();
    proxy.put_on("b", message("orders", "unseen", "x"));
    eventually("the surplus", || consumer.statistics().cached_messages == 1);
    consumer.close().wait().unwrap();

    let changes: Vec<_> = (proxy.seen::<v2::ChangeInvisibleDurationRequest>().iter())
        .map(|change| {
            format!("{} {}", change.message_id, change.invisible_duration.unwrap().seconds)
        })
        .collect();
    assert_eq!(changes, ["waited 99", "unseen 0"]);
    let next = receive(&simple_consumer(&proxy, &[LONG_WAIT]), 1);
    assert_eq!((next[0].message_id(), next[0].delivery_attempt()), ("unseen", 1));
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
fn a_surplus_is_kept_for_the_invisible_duration_and_then_goes_to_another_consumer() {
    let proxy = Proxy::start();
    let stuck = simple_consumer(&proxy, &[LONG_WAIT, ("invisible-duration", "10s")]);
    leave_a_poll_open(&proxy, &stuck, 1, 1);
    let since = Instant::now();
    proxy.put(message("orders", "unseen", "x"));
    eventually("the surplus", || stuck.statistics().cached_messages == 1);
    let got = receive(&simple_consumer(&proxy, &[LONG_WAIT]), 1);
    assert!(got[0].delivery_attempt() == 1 && since.elapsed() >= Duration::from_secs(10));
    assert_eq!(stuck.statistics().received, 1);
}

/// Gives a consumer that holds a FIFO batch of three, of which it has handed out the first.
fn with_a_split_batch(proxy: &Proxy) -> (SimpleConsumer, ReceivedMessage) {
    let consumer = simple_consumer(proxy, &[LONG_WAIT]);
    leave_a_poll_open(proxy, &consumer, 3, 1);
    proxy.put_together(["m1", "m2", "m3"].map(of_one_group));
    eventually("the batch", || consumer.statistics().cached_messages == 3);
    let first = receive(&consumer, 1).remove(0);
    set(&consumer, "await-duration", "300ms");
    assert!(receive(&consumer, 3).is_empty());
    set(&consumer, LONG_WAIT.0, LONG_WAIT.1);
    (consumer, first)
}

fn attempts(messages: &[ReceivedMessage]) -> Vec<String> {
    messages.iter().map(|it| format!("{}/{}", it.message_id(), it.delivery_attempt())).collect()
}

#[test]
fn the_rest_of_a_split_fifo_batch_waits_until_the_first_part_is_acked() {
    let proxy = fifo_proxy(&[]);
    let (consumer, first) = with_a_split_batch(&proxy);
    consumer.change_invisible_duration(&first, Duration::from_secs(60)).wait().unwrap();
    consumer.ack(&first).wait().unwrap();
    assert_eq!(attempts(&receive(&consumer, 3)), ["m2/1", "m3/1"]);
}

#[test]
fn an_ack_that_its_caller_gives_up_on_still_frees_the_rest_of_a_split_fifo_batch() {
    let proxy = fifo_proxy(&[]);
    let (consumer, first) = with_a_split_batch(&proxy);
    let _ = consumer.ack(&first).now_or_never();
    assert_eq!(attempts(&receive(&consumer, 3)), ["m2/1", "m3/1"]);
}

#[test]
fn a_nack_drops_the_rest_of_a_split_fifo_batch_so_that_nothing_overtakes() {
    for delay in [Duration::ZERO, Duration::from_millis(200)] {
        let proxy = fifo_proxy(&[]);
        let (consumer, first) = with_a_split_batch(&proxy);
        consumer.change_invisible_duration(&first, delay).wait().unwrap();
        let mut seen = Vec::new();
        while seen.len() < 3 {
            let messages = receive(&consumer, 3);
            consumer.ack_many(&messages).wait();
            seen.extend(ids(&messages).into_iter().map(str::to_owned));
        }
        assert_eq!(seen, ["m1", "m2", "m3"]);
    }
}

#[test]
fn a_refused_renewal_drops_a_fifo_message_with_all_behind_it() {
    let proxy = fifo_proxy(&[]);
    let (consumer, first) = with_a_split_batch(&proxy);
    consumer.ack(&first).wait().unwrap();
    proxy.fail_if(|change: &v2::ChangeInvisibleDurationRequest| {
        (change.message_id == "m2" && !change.suspend())
            .then_some(Fault::Status(Code::InvalidReceiptHandle))
    });
    let messages = consumer.receive_invisible_for(3, Duration::from_secs(99)).wait();
    assert_eq!(messages.unwrap()[0].message_id(), "m2");
}

#[test]
fn a_broker_that_hangs_fails_only_its_own_acks() {
    let proxy = with_two_brokers();
    let consumer = simple_consumer(&proxy, &[LONG_WAIT]);
    ["a", "b"].into_iter().for_each(|broker| proxy.put_on(broker, message("orders", broker, "x")));
    let mut messages = [receive(&consumer, 1), receive(&consumer, 1)].concat();
    messages.sort_by_key(|message| message.message_id().to_owned());
    proxy.fail_if(|acks: &v2::AckMessageRequest| {
        acks.entries
            .iter()
            .any(|it| it.message_id == "b")
            .then_some(Fault::Status(Code::ProxyTimeout))
    });
    let results = consumer.ack_many(&messages).wait();
    assert_eq!(Vec::from_iter(results.iter().map(Result::is_ok)), [true, false]);
}

#[test]
fn a_topic_with_no_readable_queue_is_an_error_rather_than_idle() {
    let proxy = Proxy::start();
    proxy.script(|script| script.permission = v2::Permission::Write);
    let consumer = simple_consumer(&proxy, &[("await-duration", "20ms")]);
    assert_fails(consumer.receive(1).wait(), Unavailable, &["orders has no readable queue"]);
}

#[test]
fn what_the_server_does_wrong_gets_one_warning_each() {
    let proxy = Proxy::start();
    let consumer = simple_consumer(&proxy, &[LONG_WAIT, ("namespace", "team-a")]);
    let logs = logs(&consumer);
    for id in ["m1", "m2"] {
        proxy.put(v2::Message { body: vec![0; 4 << 20].into(), ..of_one_group(id) });
        receive(&consumer, 32);
    }
    for part in ["group is not FIFO", "ignores `namespace`", "polls ask for few"] {
        assert_eq!(logs.all().iter().filter(|log| log.message.contains(part)).count(), 1, "{part}");
    }
    assert_eq!(proxy.seen::<ReceiveMessageRequest>()[1].batch_size, 2);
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
    assert_eq!(polls[0].header("grpc-timeout"), "6000m");
}

#[test]
fn a_surplus_whose_renewals_time_out_is_passed_over_but_kept() {
    let proxy = Proxy::start();
    let consumer = simple_consumer(&proxy, &[LONG_WAIT]);
    leave_a_poll_open(&proxy, &consumer, 8, 1);
    proxy.put_together((0..8).map(|n| message("orders", &n.to_string(), "x")));
    eventually("the surplus", || consumer.statistics().cached_messages == 8);
    proxy.fail_all::<v2::ChangeInvisibleDurationRequest>(Fault::Status(Code::ProxyTimeout));
    proxy.put(message("orders", "later", "x"));
    let messages = consumer.receive_invisible_for(1, Duration::from_secs(99)).wait().unwrap();
    assert_eq!(ids(&messages), ["later"]);
    proxy.heal::<v2::ChangeInvisibleDurationRequest>();
    let mut kept = Vec::new();
    while kept.len() < 8 {
        kept.extend(attempts(&receive(&consumer, 8)));
    }
    kept.sort();
    assert_eq!(kept, Vec::from_iter((0..8).map(|n| format!("{n}/1"))));
    assert!(!proxy.seen::<v2::ChangeInvisibleDurationRequest>().iter().any(|it| it.suspend()));
}

#[test]
fn a_late_refusal_of_one_invisible_duration_does_not_fail_a_receive_with_another() {
    let proxy = with_two_brokers();
    proxy.fail_if(|poll: &ReceiveMessageRequest| {
        let is_short = poll.invisible_duration.unwrap().seconds < 10;
        is_short.then_some(Fault::Status(Code::IllegalInvisibleTime))
    });
    let consumer = simple_consumer(&proxy, &[LONG_WAIT, QUICK_HEARTBEAT]);
    assert_fails(consumer.receive_invisible_for(1, Duration::from_secs(1)).wait(), Rejected, &[]);
    pass_heartbeats(&proxy, 2);
    proxy.put_on("a", message("orders", "m1", "x"));
    assert_eq!(ids(&receive(&consumer, 1)), ["m1"]);
}
