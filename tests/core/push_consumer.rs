//! The listener: bounds, retries, order and close.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rmqcore::ConsumeResult::{Failure, Success};
use rmqcore::ErrorKind::Timeout;
use rmqcore::wire::v2::{self, Code};
use rmqcore::{ClientType, ConsumeResult, Filter, PushConsumer, ReceivedMessage, Update};
use tokio::sync::Semaphore;

use crate::harness::{Fault, Proxy, Seen, Topic, Wait, eventually, message, spawn};
use crate::support::*;

type Nack = v2::ChangeInvisibleDurationRequest;
type DeadLetter = v2::ForwardMessageToDeadLetterQueueRequest;
type Poll = v2::ReceiveMessageRequest;

/// A consumer whose listener does what a message's body says.
struct Obedient {
    consumer: PushConsumer,
    /// Each call, as `id/attempt`.
    calls: Record<String>,
    /// A `wait` message needs one permit.
    gate: Arc<Semaphore>,
}

async fn obey(message: ReceivedMessage, gate: Arc<Semaphore>) -> ConsumeResult {
    match (&message.body()[..], message.delivery_attempt()) {
        (b"fail", _) | (b"fail once", 1) => return Failure,
        (b"panic once", 1) => panic!("as the test asks"),
        (b"3 s", _) => tokio::time::sleep(Duration::from_secs(3)).await,
        (b"wait", _) => gate.acquire().await.unwrap().forget(),
        _ => {}
    }
    Success
}

fn start(proxy: &Proxy, options: Options) -> Obedient {
    let (calls, gate) = (Record::new(), Arc::new(Semaphore::new(0)));
    let (record, shared) = (calls.clone(), gate.clone());
    let listener = move |message: ReceivedMessage| {
        record.push(format!("{}/{}", message.message_id(), message.delivery_attempt()));
        obey(message, shared.clone())
    };
    let config = config(ClientType::PushConsumer, proxy, &[&[QUICK_HEARTBEAT], options].concat());
    let consumer = PushConsumer::new(config, listener).unwrap();
    consumer.start().wait().unwrap();
    Obedient { consumer, calls, gate }
}

fn put_many(proxy: &Proxy, count: usize, body: &'static str) {
    (0..count).for_each(|n| proxy.put(message("orders", &format!("m{n}"), body)));
}

/// The group is the id's first letter.
fn fifo_proxy(messages: &[(&str, &'static str)]) -> Proxy {
    let proxy = Proxy::start();
    proxy.script(|script| script.fifo = true);
    for (id, body) in messages {
        let mut message = message("orders", id, *body);
        message.system_properties.as_mut().unwrap().message_group = Some(id[..1].to_owned());
        proxy.put(message);
    }
    proxy
}

#[track_caller]
fn wait_until_settled(proxy: &Proxy) {
    eventually("every message to be settled", || proxy.stored().is_empty());
}

/// Checks that the listener gets to `count` calls, and stays there.
#[track_caller]
fn assert_calls_stop_at(proxy: &Proxy, push: &Obedient, count: usize) {
    push.calls.wait_for_count(count);
    pass_heartbeats(proxy, 3);
    assert_eq!(push.calls.all().len(), count);
}

#[test]
fn a_failure_comes_again_by_the_servers_policy_and_ends_as_a_dead_letter() {
    let proxy = Proxy::start();
    proxy.script(|script| script.backoff = [10, 30].map(Duration::from_millis).into());
    put_many(&proxy, 1, "fail");
    let push = start(&proxy, &[]);
    eventually("the dead letter", || push.consumer.statistics().dead_lettered == 1);
    assert_eq!(push.calls.all(), ["m0/1", "m0/2", "m0/3"]);
    let delays = proxy.seen::<Nack>().into_iter().map(|n| n.invisible_duration.unwrap().nanos);
    assert_eq!(delays.collect::<Vec<_>>(), [10_000_000, 30_000_000]);
    assert!(proxy.stored().is_empty() && proxy.seen::<v2::AckMessageRequest>().is_empty());
}

#[test]
fn a_panic_fails_that_message_and_nothing_more() {
    let proxy = Proxy::start();
    proxy.put(message("orders", "bad", "panic once"));
    proxy.put(message("orders", "good", "ok"));
    let push = start(&proxy, &[("consumption-thread-count", "1")]);
    wait_until_settled(&proxy);
    let statistics = push.consumer.statistics();
    assert_eq!((statistics.consumed, statistics.consume_failures), (2, 1));
}

#[test]
fn when_each_call_fails_once_nothing_is_lost_and_no_finished_work_is_repeated() {
    let proxy = Proxy::start();
    let fault = Fault::Status(Code::InternalServerError);
    proxy.fail_next::<Poll>(fault.clone());
    proxy.fail_next::<v2::AckMessageRequest>(fault.clone());
    proxy.fail_next::<v2::AckMessageRequest>(Fault::LoseReply);
    proxy.fail_next::<Nack>(fault.clone());
    proxy.fail_next::<DeadLetter>(fault);
    proxy.put(message("orders", "a", "ok"));
    proxy.put(message("orders", "b", "fail"));
    let push = start(&proxy, &[]);
    wait_until_settled(&proxy);
    push.consumer.close().wait().unwrap();
    let mut calls = push.calls.all();
    calls.sort();
    assert_eq!(calls, ["a/1", "b/1", "b/2", "b/3"]);
}

#[test]
fn consumption_and_acknowledgement_resume_after_a_restart() {
    let proxy = Proxy::start();
    put_many(&proxy, 1, "wait");
    let push = start(&proxy, &[]);
    push.calls.wait_for_count(1);
    proxy.stop();
    push.gate.add_permits(1);
    proxy.put(message("orders", "later", "ok"));
    proxy.resume();
    wait_until_settled(&proxy);
    assert_eq!(push.calls.all(), ["m0/1", "later/1"]);
}

#[test]
fn concurrency_is_bounded_and_follows_its_option_up_and_down() {
    let proxy = Proxy::start();
    put_many(&proxy, 20, "wait");
    let push = start(&proxy, &[("consumption-thread-count", "2")]);
    assert_calls_stop_at(&proxy, &push, 2);
    set(&push.consumer, "consumption-thread-count", "5");
    assert_calls_stop_at(&proxy, &push, 5);
    set(&push.consumer, "consumption-thread-count", "1");
    pass_heartbeats(&proxy, 1);
    push.gate.add_permits(5);
    assert_calls_stop_at(&proxy, &push, 6);
    push.gate.add_permits(15);
    wait_until_settled(&proxy);
}

#[test]
fn the_cache_is_bounded_by_count_and_follows_its_option() {
    let proxy = Proxy::start();
    put_many(&proxy, 20, "wait");
    let push = start(&proxy, &[("max-cache-message-count", "3")]);
    assert_calls_stop_at(&proxy, &push, 3);
    set(&push.consumer, "max-cache-message-count", "7");
    assert_calls_stop_at(&proxy, &push, 7);
    let statistics = push.consumer.statistics();
    assert_eq!((statistics.cached_messages, statistics.cached_bytes), (7, 28));
    push.gate.add_permits(20);
    eventually("an empty cache", || {
        proxy.stored().is_empty() && push.consumer.statistics().cached_bytes == 0
    });
}

#[test]
fn fetching_stops_while_the_cache_is_over_its_size() {
    let proxy = Proxy::start();
    put_many(&proxy, 2, "wait");
    let push = start(&proxy, &[("max-cache-message-size-in-bytes", "8")]);
    push.calls.wait_for_count(2);
    proxy.put(message("orders", "held back", "ok"));
    assert_calls_stop_at(&proxy, &push, 2);
    set(&push.consumer, "max-cache-message-size-in-bytes", "9");
    push.calls.wait_for(|call| call == "held back/1");
}

#[test]
fn a_fifo_group_keeps_its_order_through_failures_while_others_go_on() {
    let proxy = fifo_proxy(&[("b1", "fail once"), ("b2", "fail"), ("b3", "ok")]);
    // A broker hands out one batch of a queue at a time, so this group has a queue of its own.
    for (id, body) in [("a1", "wait"), ("a2", "ok")] {
        let mut message = message("orders", id, body);
        let system = message.system_properties.as_mut().unwrap();
        (system.message_group, system.queue_id) = (Some("a".into()), 1);
        proxy.put(message);
    }
    let push = start(&proxy, &[]);
    push.calls.wait_for(|call| call == "b3/1");
    push.gate.add_permits(1);
    wait_until_settled(&proxy);
    let mut calls = push.calls.all();
    calls.retain(|call| call != "a1/1");
    assert_eq!(calls, ["b1/1", "b1/2", "b2/1", "b2/2", "b2/3", "b3/1", "a2/1"]);
    assert_eq!(proxy.seen::<DeadLetter>()[0].message_id, "b2");
    assert!(proxy.seen::<Nack>().is_empty());
}

#[test]
fn close_does_not_wait_out_a_fifo_backoff_or_skip_the_failed_message() {
    let proxy = fifo_proxy(&[("a1", "fail"), ("a2", "ok")]);
    proxy.script(|script| script.backoff = vec![Duration::from_secs(3600)]);
    let push = start(&proxy, &[("close-timeout", "1h")]);
    push.calls.wait_for_count(1);
    push.consumer.close().wait().unwrap();
    assert_eq!((push.calls.all().len(), proxy.stored().len()), (1, 2));
    eventually("an empty cache", || push.consumer.statistics().cached_messages == 0);
}

#[test]
fn subscriptions_can_change_while_it_runs() {
    let proxy = Proxy::start();
    let push = start(&proxy, &[]);
    let subscribe = Update::subscribe("refunds", Filter::tag("*"));
    let updates = [subscribe, Update::unsubscribe("orders")];
    push.consumer.dynamic().update(updates).wait().unwrap();
    proxy.put(message("refunds", "new", "ok"));
    wait_until_settled(&proxy);
    proxy.put(message("orders", "old", "ok"));
    assert_calls_stop_at(&proxy, &push, 1);
}

#[test]
fn close_stops_fetching_drains_acknowledges_and_then_says_farewell() {
    let proxy = Proxy::start();
    put_many(&proxy, 2, "wait");
    let push = start(&proxy, &[]);
    push.calls.wait_for_count(2);
    let consumer = push.consumer.clone();
    let closing = spawn(async move { consumer.close().await });
    eventually("the close to begin", || push.consumer.route("orders").wait().is_err());
    pass_heartbeats(&proxy, 1);
    proxy.put(message("orders", "late", "ok"));
    assert_calls_stop_at(&proxy, &push, 2);
    push.gate.add_permits(2);
    closing.wait().unwrap().unwrap();
    assert_eq!(proxy.stored().len(), 1);
    let farewell = proxy.seen::<v2::NotifyClientTerminationRequest>()[0].order;
    assert!(proxy.seen::<v2::AckMessageRequest>().iter().all(|ack| ack.order < farewell));
}

#[test]
fn close_gives_up_on_a_stuck_listener_and_acknowledges_nothing() {
    let proxy = Proxy::start();
    put_many(&proxy, 2, "wait");
    let push = start(&proxy, &[("close-timeout", "100ms")]);
    push.calls.wait_for_count(2);
    assert_fails(push.consumer.close().wait(), Timeout, &["2 messages", "`close-timeout`"]);
    assert_eq!(proxy.stored().len(), 2);
}

#[test]
fn a_stuck_consumer_releases_its_surplus_after_the_invisible_duration_and_polls_no_more() {
    let proxy = Proxy::start();
    let topic = Topic::on(&[("a", &proxy.address()), ("b", &proxy.address())]);
    proxy.script(|script| script.add_topic("orders", topic));
    let stuck = start(&proxy, &[("consumption-thread-count", "1"), ("invisible-duration", "10s")]);
    proxy.wait_for_count::<Poll>(2);
    proxy.put_on("a", message("orders", "first", "wait"));
    stuck.calls.wait_for_count(1);
    proxy.put_on("b", message("orders", "second", "ok"));
    eventually("the second to arrive", || stuck.consumer.statistics().received == 2);

    let is_release = |nack: &Seen<Nack>| nack.suspend();
    let (polls, released) = (proxy.seen::<Poll>(), proxy.wait_for(is_release));
    assert!(polls.len() == 2 && released.at - polls[1].at >= Duration::from_secs(10));
    let healthy = start(&proxy, &[]);
    assert_eq!(healthy.calls.wait_for_count(1), ["second/1"]);
    assert_eq!(stuck.calls.all(), ["first/1"]);
}

#[test]
fn the_messages_of_a_lost_reply_come_again_while_the_consumer_lives() {
    let proxy = Proxy::start();
    proxy.fail_next::<Poll>(Fault::LoseReply);
    put_many(&proxy, 1, "ok");
    let push = start(&proxy, &[]);
    proxy.wait_for_count::<Poll>(2);
    proxy.mock().advance(Duration::from_secs(60)).unwrap();
    assert_eq!(push.calls.wait_for_count(1), ["m0/2"]);
}

#[test]
fn what_it_holds_is_kept_invisible_and_settled_with_the_newest_handle() {
    let proxy = fifo_proxy(&[("a1", "wait"), ("a2", "fail once")]);
    proxy.fail_next::<Nack>(Fault::Status(Code::InternalServerError));
    let push = start(&proxy, &[("invisible-duration", "1s")]);
    let renewals = proxy.wait_for_count::<Nack>(3);
    let shortest = Duration::from_secs(10).try_into().ok();
    assert!(renewals.iter().all(|renewal| renewal.invisible_duration == shortest));
    push.gate.add_permits(1);
    wait_until_settled(&proxy);
    assert_eq!(push.calls.all(), ["a1/1", "a2/1", "a2/2"]);
}

#[test]
fn a_refused_reconnect_costs_neither_a_lease_nor_an_acknowledgement() {
    let proxy = Proxy::start();
    put_many(&proxy, 2, "wait");
    let push = start(&proxy, &[("invisible-duration", "10s")]);
    push.calls.wait_for_count(2);
    proxy.stop();
    proxy.fail_all::<Poll>(Fault::Silence);
    let accepts = Arc::new(AtomicBool::new(false));
    let shared = accepts.clone();
    proxy.fail_if(move |_: &v2::Settings| {
        (!shared.load(Ordering::Relaxed)).then_some(Fault::Status(Code::BadRequest))
    });
    proxy.resume();
    push.gate.add_permits(1);
    // Past the first renewal.
    std::thread::sleep(Duration::from_secs(5));
    accepts.store(true, Ordering::Relaxed);
    proxy.wait_for::<v2::AckMessageRequest>(|_| true);
    proxy.wait_for::<Nack>(|_| true);
}

#[test]
fn a_broker_that_hangs_does_not_hold_up_the_renewals_of_another() {
    let proxy = Proxy::start();
    let topic = Topic::on(&[("hung", &proxy.address()), ("well", &proxy.address())]);
    proxy.script(|script| script.add_topic("orders", topic));
    proxy.fail_if(|renewal: &Nack| (renewal.message_id != "well").then_some(Fault::Silence));
    (0..50).for_each(|n| proxy.put_on("hung", message("orders", &format!("m{n}"), "wait")));
    let options = [
        ("invisible-duration", "10s"),
        ("request-timeout", "1h"),
        ("consumption-thread-count", "100"),
    ];
    let push = start(&proxy, &options);
    push.calls.wait_for_count(50);
    proxy.put_on("well", message("orders", "well", "wait"));
    proxy.wait_for::<Nack>(|renewal| renewal.message_id == "well");
    let hung =
        proxy.wait_for_count::<Nack>(32 + 1).into_iter().filter(|it| it.message_id != "well");
    assert_eq!(hung.count(), 32);
}

#[test]
fn close_releases_a_blocked_fifo_group_for_the_next_consumer() {
    let proxy = fifo_proxy(&[("a1", "fail"), ("a2", "ok")]);
    proxy.script(|script| script.backoff = vec![Duration::from_secs(3600)]);
    let options = [("invisible-duration", "1h")];
    let first = start(&proxy, &options);
    first.calls.wait_for_count(1);
    first.consumer.close().wait().unwrap();
    proxy.script(|script| script.max_attempts = 2);
    assert_eq!(start(&proxy, &options).calls.wait_for_count(2), ["a1/2", "a2/1"]);
}

#[test]
fn a_listener_may_close_its_own_consumer() {
    let (proxy, closed) = (Proxy::start(), Record::new());
    let session = session(ClientType::PushConsumer, &proxy, &[("close-timeout", "200ms")]);
    let (own, record) = (session.clone(), closed.clone());
    let listener = move |_| {
        let (own, record) = (own.clone(), record.clone());
        async move {
            record.push(());
            let _ = own.close().await;
            Success
        }
    };
    let events = events(&session);
    let _consumer = PushConsumer::from_session(session, listener).unwrap();
    put_many(&proxy, 1, "ok");
    closed.wait_for_count(1);
    events.wait_for(|event| matches!(event, rmqcore::Event::Closed { .. }));
    assert_eq!(proxy.stored().len(), 1);
}

#[test]
fn one_slot_is_one_credit_however_many_brokers_have_a_backlog() {
    let proxy = Proxy::start();
    let (brokers, address) = (["a", "b", "c"], proxy.address());
    proxy
        .script(|script| script.add_topic("orders", Topic::on(&brokers.map(|it| (it, &*address)))));
    for (n, broker) in brokers.iter().cycle().take(90).enumerate() {
        proxy.put_on(broker, message("orders", &format!("m{n}"), "wait"));
    }
    let push = start(&proxy, &[("consumption-thread-count", "12")]);
    assert_calls_stop_at(&proxy, &push, 12);
    // Only a poll for one message, or one that a busy machine made late, can bring more.
    assert!(push.consumer.statistics().received < 24);
    push.gate.add_permits(90);
    wait_until_settled(&proxy);
    assert!(push.calls.all().iter().all(|call| call.ends_with("/1")));
    assert!(!proxy.seen::<Nack>().iter().any(|nack| nack.suspend()));
}

#[test]
fn quiet_topics_hold_up_neither_a_busy_one_nor_its_acks_where_streams_are_few() {
    let proxy = Proxy::start();
    let keys = Vec::from_iter((0..300).map(|n| format!("subscriptions.quiet-{n}.expression")));
    for key in &keys {
        let name = key.split('.').nth(1).unwrap();
        proxy.script(|script| script.add_topic(name, Topic::of(v2::MessageType::Normal)));
    }
    put_many(&proxy, 500, "ok");
    // The mock cluster allows 200 streams on a connection.
    let push = start(&proxy, &Vec::from_iter(keys.iter().map(|key| (&**key, "*"))));
    wait_until_settled(&proxy);
    assert_eq!((push.calls.all().len(), push.consumer.statistics().disconnects), (500, 0));
}

#[test]
fn a_close_starts_no_call_that_it_cannot_finish_and_releases_the_rest_at_once() {
    let proxy = Proxy::start();
    let topic = Topic::on(&[("a", &proxy.address()), ("b", &proxy.address())]);
    proxy.script(|script| script.add_topic("orders", topic));
    let push = start(&proxy, &[("consumption-thread-count", "1")]);
    proxy.wait_for_count::<Poll>(2);
    proxy.put_on("a", message("orders", "running", "wait"));
    push.calls.wait_for_count(1);
    proxy.put_on("b", message("orders", "surplus", "ok"));
    eventually("the surplus", || push.consumer.statistics().received == 2);
    let consumer = push.consumer.clone();
    let closing = spawn(async move { consumer.close().await });
    assert_eq!(start(&proxy, &[]).calls.wait_for_count(1), ["surplus/1"]);
    push.gate.add_permits(1);
    closing.wait().unwrap().unwrap();
    assert_eq!(push.calls.all(), ["running/1"]);
}

#[test]
fn orderly_restarts_of_a_slow_fifo_consumer_cost_no_attempt() {
    let proxy = fifo_proxy(&[("a1", "3 s"), ("a2", "3 s"), ("a3", "3 s"), ("a4", "ok")]);
    let mut calls = Vec::new();
    while !proxy.stored().is_empty() {
        let push = start(&proxy, &[("close-timeout", "10s")]);
        push.calls.wait_for_count(1);
        push.consumer.close().wait().unwrap();
        calls.extend(push.calls.all());
    }
    assert_eq!(calls, ["a1/1", "a2/1", "a3/1", "a4/1"]);
}

#[test]
fn a_fifo_group_stays_fifo_when_the_proxy_loses_sight_of_it() {
    let proxy = fifo_proxy(&[]);
    let push = start(&proxy, &[("settings-sync-interval", "20ms")]);
    let logs = logs(&push.consumer);
    proxy.script(|script| (script.fifo, script.max_attempts) = (false, 17));
    logs.wait_for(|log| log.message.contains("keeps FIFO order"));
    let values = ["server.fifo", "server.max-attempts"].map(|key| value(&push.consumer, key));
    assert_eq!(values.map(Option::unwrap), ["true", "3"]);
}

#[test]
fn listeners_that_block_run_side_by_side_and_stop_no_other_client() {
    let (proxy, all_in) = (Proxy::start(), Arc::new(std::sync::Barrier::new(9)));
    let (barrier, entered) = (all_in.clone(), Record::new());
    let record = entered.clone();
    let listener = move |_| {
        record.push(());
        barrier.wait();
        async { Success }
    };
    let consumer =
        PushConsumer::new(config(ClientType::PushConsumer, &proxy, &[]), listener).unwrap();
    consumer.start().wait().unwrap();
    put_many(&proxy, 8, "x");
    entered.wait_for_count(8);
    producer(&proxy, &[]).send(rmqcore::Message::new("refunds", "x")).wait().unwrap();
    all_in.wait();
    eventually("the acks", || consumer.statistics().acked == 8);
}
