//! Retries, order, the buffer, flush and close.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::join_all;
use rmqcore::ErrorKind::*;
use rmqcore::wire::v2::{self, Code, SendMessageRequest};
use rmqcore::{ClientType, Event, Message, PendingSend, Producer, TransactionResolution};

use crate::harness::{Fault, Proxy, Topic, Wait, eventually, spawn};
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
    set(&producer, "max-attempts", "3");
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
    assert_fails(producer.close().wait(), Timeout, &["3 messages not sent"]);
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

#[test]
fn a_send_is_retried_until_its_deadline_and_then_names_the_last_error() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[]);
    for fault in [Fault::Status(Code::TooManyRequests), Fault::Status(Code::InternalServerError)] {
        (0..10).for_each(|_| proxy.fail_next::<SendMessageRequest>(fault.clone()));
    }
    producer.send(order("x")).wait().unwrap();
    assert_eq!((proxy.stored().len(), producer.statistics().send_retries), (1, 20));

    proxy.fail_all::<SendMessageRequest>(Fault::Status(Code::TooManyRequests));
    set(&producer, "send-timeout", "1s");
    let sent = producer.send(order("x")).wait();
    assert_fails(sent, Timeout, &["`send-timeout`", "TOO_MANY_REQUESTS"]);
}

#[test]
fn unknown_outcomes_store_three_copies_of_a_fifo_message_at_most_and_one_of_a_half_message() {
    let proxy = fifo_proxy();
    proxy.script(|script| script.add_topic("paid", Topic::of(v2::MessageType::Transaction)));
    let producer = producer(&proxy, &[]);
    producer.set_transaction_checker(|_| async { TransactionResolution::Unknown }).unwrap();
    proxy.fail_all::<SendMessageRequest>(Fault::LoseReply);
    // These store nothing, so they do not count.
    let throttle = || {
        let busy = Fault::Status(Code::TooManyRequests);
        (0..4).for_each(|_| proxy.fail_next::<SendMessageRequest>(busy.clone()));
    };
    throttle();
    let sent = producer.send(order("fifo").with_message_group("g")).wait();
    assert_fails(sent, Unavailable, &["attempt 7", "may have been stored"]);
    throttle();
    let sent = producer.send_in_transaction(Message::new("paid", "half")).wait();
    assert_fails(sent, Unavailable, &["attempt 5"]);
    // Each half message that was stored is checked, and now committed.
    producer.set_transaction_checker(|_| async { TransactionResolution::Commit }).unwrap();
    proxy.mock().advance(Duration::from_secs(60)).unwrap();
    eventually("the check", || bodies(&proxy).len() > 3);
    assert_eq!(bodies(&proxy), ["fifo", "fifo", "fifo", "half"]);
}

#[test]
fn a_message_that_the_master_has_but_cannot_replicate_is_not_stored_over_and_over() {
    let proxy = Proxy::start();
    proxy.fail_all::<SendMessageRequest>(Fault::Status(Code::HaNotAvailable));
    assert_fails(producer(&proxy, &[]).send(order("x")).wait(), Server, &["attempt 3"]);
}

#[test]
fn a_transaction_without_a_checker_is_refused() {
    let proxy = Proxy::start();
    proxy.script(|script| script.add_topic("orders", Topic::of(v2::MessageType::Transaction)));
    let sent = producer(&proxy, &[]).send_in_transaction(order("x")).wait();
    assert_fails(sent, InvalidState, &["transaction checker"]);
    assert!(proxy.stored().is_empty());
}

#[test]
fn after_a_timeout_the_retry_uses_another_proxy_and_the_link_stays() {
    let proxies = [Proxy::start(), Proxy::start()];
    let endpoints = format!("{};{}", proxies[0].address(), proxies[1].address());
    let options = [("request-timeout", "2s"), ("max-attempts", "2")];
    let config = builder(ClientType::Producer, &endpoints, &options).build().unwrap();
    let producer = Producer::new(config).unwrap();
    producer.start().wait().unwrap();
    let in_use = usize::from(proxies[0].connections() == 0);
    proxies[in_use].fail_next::<SendMessageRequest>(Fault::Silence);
    ["retried", "next"].into_iter().for_each(|it| drop(producer.send(order(it)).wait().unwrap()));
    assert_eq!([bodies(&proxies[1 - in_use]), bodies(&proxies[in_use])], [["retried"], ["next"]]);
    assert_eq!(producer.statistics().disconnects, 0);
}

#[test]
fn a_topic_that_hangs_takes_neither_all_rpcs_nor_the_whole_buffer() {
    let proxy = Proxy::start();
    let options =
        [("request-timeout", "1h"), ("send-timeout", "1h"), ("buffer.max-messages", "500")];
    let producer = producer(&proxy, &[&options[..], &[("topics", "orders,refunds")]].concat());
    proxy.fail_if(|request: &SendMessageRequest| {
        (request.messages[0].body == "hangs").then_some(Fault::Silence)
    });
    let accepted = (0..500).map_while(|_| producer.try_enqueue(order("hangs")).ok()).count();
    assert_eq!(accepted, 400);
    let healthy = (0..300).map(|_| Message::new("refunds", "x"));
    assert!(producer.send_many(healthy).wait().iter().all(Result::is_ok));
}

#[test]
fn large_bodies_go_one_at_a_time() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[QUICK_HEARTBEAT, ("request-timeout", "1h")]);
    proxy.fail_all::<SendMessageRequest>(Fault::Silence);
    (0..3).for_each(|_| drop(enqueue(&producer, Message::new("orders", vec![b'x'; 4 << 20]))));
    proxy.wait_for_count::<SendMessageRequest>(1);
    pass_heartbeats(&proxy, 3);
    assert_eq!(producer.statistics().send_calls, 1);
}

#[test]
fn flush_and_close_cover_a_fifo_send_many_that_waits_for_room() {
    for is_close in [false, true] {
        let proxy = fifo_proxy();
        let producer = producer_in_outage(&proxy, &[("buffer.max-messages", "2")]);
        let grouped = |n: usize| order(n).with_message_group("g");
        let sender = producer.clone();
        let many = spawn(async move { sender.send_many((0..20).map(grouped)).await });
        eventually("the send-many to wait", || producer.statistics().waiting_messages == 18);
        let mut behind = producer.send(grouped(20)).boxed();
        assert!((&mut behind).now_or_never().is_none());
        proxy.resume();
        if is_close { producer.close().wait() } else { producer.flush().wait() }.unwrap();
        assert_eq!(bodies(&proxy), Vec::from_iter((0..=20).map(|n| n.to_string())));
        assert!(many.wait().unwrap().iter().all(Result::is_ok));
    }
}

#[test]
fn a_close_counts_the_messages_that_still_wait_for_room() {
    let proxy = Proxy::start();
    let options = [("buffer.max-messages", "2"), ("close-timeout", "100ms")];
    let producer = producer_in_outage(&proxy, &options);
    let mut many = producer.send_many((0..20).map(order)).boxed();
    assert!((&mut many).now_or_never().is_none());
    assert_fails(producer.close().wait(), Timeout, &["20 messages not sent"]);
    many.wait().into_iter().for_each(|result| drop(assert_fails(result, Closed, &[])));
}

#[test]
fn a_long_fifo_send_many_may_outlast_send_timeout_while_it_makes_progress() {
    let proxy = fifo_proxy();
    proxy.script(|script| script.backoff = vec![Duration::from_millis(100)]);
    let mut throttled = BTreeSet::new();
    proxy.fail_if(move |request: &SendMessageRequest| {
        let is_first = throttled.insert(request.messages[0].body.clone());
        is_first.then_some(Fault::Status(Code::TooManyRequests))
    });
    let producer = producer(&proxy, &[("send-timeout", "3s"), ("buffer.max-messages", "35")]);
    let results = producer.send_many((0..70).map(|n| order(n).with_message_group("g"))).wait();
    assert!(results.iter().all(Result::is_ok), "{results:?}");
}

#[test]
fn a_wait_for_room_fails_when_nothing_is_confirmed_and_takes_the_rest_of_its_group() {
    let proxy = fifo_proxy();
    let producer = producer_in_outage(&proxy, &[("buffer.max-messages", "1")]);
    let grouped = |body| order(body).with_message_group("g");
    let first = enqueue(&producer, grouped("1"));
    set(&producer, "send-timeout", "1s");
    let mut second = producer.enqueue(grouped("2")).boxed();
    assert!((&mut second).now_or_never().is_none());
    set(&producer, "send-timeout", "1h");
    let mut third = producer.send(grouped("3")).boxed();
    assert!((&mut third).now_or_never().is_none());
    assert_fails(second.wait(), BufferFull, &["`buffer.max-messages`"]);
    proxy.resume();
    first.wait().unwrap();
    assert_fails(third.wait(), BufferFull, &["an earlier message of its group"]);
    assert_eq!(bodies(&proxy), ["1"]);
}

#[test]
fn a_route_change_that_moves_fifo_groups_gets_one_warning() {
    let proxy = fifo_proxy();
    let producer = producer(&proxy, &[("route-refresh-interval", "20ms")]);
    let (logs, events) = (logs(&producer), events(&producer));
    for changes in 1..=2 {
        let broker = (format!("broker-{changes}"), None);
        proxy.script(|script| script.topics.get_mut("orders").unwrap().brokers.push(broker));
        events.wait_for_count(changes);
    }
    let warnings = logs.all().into_iter().filter(|log| log.message.contains("FIFO topic orders"));
    assert_eq!(warnings.count(), 1);
}

#[test]
fn a_send_waits_for_a_topic_to_have_a_writable_queue_again() {
    let proxy = Proxy::start();
    proxy.script(|script| script.permission = v2::Permission::Read);
    let producer = producer(&proxy, &[("route-refresh-interval", "1h")]);
    let pending = enqueue(&producer, order("x"));
    proxy.wait_for_count::<v2::QueryRouteRequest>(2);
    proxy.script(|script| script.permission = v2::Permission::ReadWrite);
    pending.wait().unwrap();
}
