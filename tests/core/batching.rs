//! Many messages or acks in one RPC, each with its own result.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use rmqcore::ErrorKind::*;
use rmqcore::wire::v2::{self, AckMessageRequest, Code, SendMessageRequest};
use rmqcore::{ClientType, ConsumeResult, Message, Producer, PushConsumer, Result, SendReceipt};

use crate::harness::{Fault, Proxy, Topic, Wait, eventually, message};
use crate::support::*;

/// Makes the messages of one test meet, however the threads are scheduled.
const LINGER: (&str, &str) = ("batch.linger", "1s");

fn producer(proxy: &Proxy, options: Options) -> Producer {
    crate::support::producer(proxy, &[&[("batch.sends", "true")], options].concat())
}

fn orders(bodies: impl IntoIterator<Item = impl ToString>) -> Vec<Message> {
    bodies.into_iter().map(|body| Message::new("orders", body.to_string())).collect()
}

fn send_together(producer: &Producer, messages: Vec<Message>) -> Vec<Result<SendReceipt>> {
    let pending: Vec<_> =
        messages.into_iter().map(|it| producer.try_enqueue(it).unwrap()).collect();
    producer.flush().wait().unwrap();
    join_all(pending).wait()
}

fn call_sizes(proxy: &Proxy) -> Vec<usize> {
    proxy.seen::<SendMessageRequest>().iter().map(|call| call.messages.len()).collect()
}

fn stored_bodies(proxy: &Proxy) -> Vec<String> {
    let mut bodies: Vec<_> = proxy.stored().iter().map(|message| text(&message.body)).collect();
    bodies.sort();
    bodies
}

fn refuse_bad(proxy: &Proxy, code: Code) {
    proxy.fail_if::<SendMessageRequest>(move |call| {
        call.messages.iter().any(|message| message.body == "bad").then_some(Fault::Status(code))
    });
}

#[test]
fn each_message_of_a_call_gets_its_own_id_and_offset_in_both_forms_of_reply() {
    for entry_for_each in [false, true] {
        let proxy = Proxy::start();
        proxy.script(|script| script.batch.entry_for_each = entry_for_each);
        let producer = producer(&proxy, &[LINGER]);
        let receipts = send_together(&producer, orders(0..5));
        assert_eq!(call_sizes(&proxy), [5]);
        for ((receipt, stored), offset) in receipts.into_iter().zip(proxy.stored()).zip(0..) {
            let receipt = receipt.unwrap();
            assert_eq!(
                (&receipt.message_id, receipt.offset),
                (&system(&stored).message_id, offset)
            );
        }
        assert_eq!((producer.statistics().sent, producer.statistics().send_calls), (5, 1));
    }
}

#[test]
fn by_default_each_message_has_its_own_rpc_and_a_batch_limit_alone_gets_a_warning() {
    let proxy = Proxy::start();
    let producer = crate::support::producer(&proxy, &[LINGER]);
    assert!(producer.send_many(orders(0..200)).wait().iter().all(Result::is_ok));
    assert_eq!(call_sizes(&proxy), [1; 200]);
    let warnings = |producer: Producer| producer.config().warnings().to_vec();
    assert!(warnings(producer)[0].to_string().contains("unless `batch.sends` is true"));
    assert!(warnings(self::producer(&proxy, &[LINGER])).is_empty());
}

#[test]
fn a_batch_that_was_stored_as_one_record_fails_and_batching_stops() {
    let proxy = Proxy::start();
    proxy.script(|script| script.batch.new_id = true);
    let producer = producer(&proxy, &[LINGER]);
    for result in send_together(&producer, orders(0..3)) {
        assert!(!assert_fails(result, Server, &["one record", "`batch.sends`"]).is_retriable());
    }
    assert!(send_together(&producer, orders(0..3)).iter().all(Result::is_ok));
    assert_eq!(call_sizes(&proxy), [3, 1, 1, 1]);
}

#[test]
fn a_local_mode_proxys_new_id_for_a_batch_is_no_fault() {
    let proxy = Proxy::start();
    proxy.script(|script| {
        script.batch.new_id = true;
        script.add_topic("orders", Topic::on(&[("a", &proxy.address())]));
    });
    assert!(send_together(&producer(&proxy, &[LINGER]), orders(0..3)).iter().all(Result::is_ok));
    assert_eq!(call_sizes(&proxy), [3]);
}

#[test]
fn a_backlog_shares_rpcs_and_a_lone_message_goes_at_once() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[]);
    // The second would never come back if it waited for the first call to end.
    proxy.fail_next::<SendMessageRequest>(Fault::Silence);
    set(&producer, "request-timeout", "1h");
    let _stuck = producer.try_enqueue(Message::new("orders", "stuck")).unwrap();
    proxy.wait_for_count::<SendMessageRequest>(1);
    producer.send(Message::new("orders", "lone")).wait().unwrap();
    assert!(producer.send_many(orders(0..2000)).wait().iter().all(Result::is_ok));
    let sizes = call_sizes(&proxy);
    assert!(sizes[..2] == [1, 1] && sizes.len() < 1000, "{sizes:?}");
}

#[test]
fn calls_that_hang_hold_no_later_message_back() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[("request-timeout", "1h"), ("send-timeout", "1h")]);
    for count in 1..=4 {
        proxy.fail_next::<SendMessageRequest>(Fault::Silence);
        drop(producer.try_enqueue(Message::new("orders", "stuck")).unwrap());
        proxy.wait_for_count::<SendMessageRequest>(count);
    }
    producer.send(Message::new("orders", "later")).wait().unwrap();
}

#[test]
fn a_call_keeps_to_its_limits_and_to_one_topic() {
    let sizes = |option, messages| {
        let proxy = Proxy::start();
        let results = send_together(&producer(&proxy, &[LINGER, option]), messages);
        assert!(results.iter().all(Result::is_ok));
        let mut sizes = call_sizes(&proxy);
        sizes.sort();
        sizes
    };
    assert_eq!(sizes(("batch.max-messages", "4"), orders(0..10)), [2, 4, 4]);
    assert_eq!(sizes(("batch.max-messages", "1"), orders(0..3)), [1, 1, 1]);
    let lengths = [400, 400, 400, 9000].map(|length| "x".repeat(length));
    assert_eq!(sizes(("batch.max-bytes", "2KB"), orders(lengths)), [1, 1, 2]);
    let mixed = ["orders", "refunds", "orders"].map(|topic| Message::new(topic, "x"));
    assert_eq!(sizes(("topics", "orders,refunds"), mixed.into()), [1, 2]);
}

#[test]
fn one_bad_message_fails_alone() {
    for (code, attempts, kind) in
        [(Code::IllegalMessagePropertyKey, "1", Rejected), (Code::InternalServerError, "2", Server)]
    {
        let proxy = Proxy::start();
        refuse_bad(&proxy, code);
        let producer = producer(&proxy, &[LINGER, ("max-attempts", attempts)]);
        let results = send_together(&producer, orders(["a", "bad", "c"]));
        let kinds: Vec<_> = results.iter().map(|it| it.as_ref().err().map(|e| e.kind())).collect();
        assert_eq!((kinds, call_sizes(&proxy)), (vec![None, Some(kind), None], vec![3, 1, 1, 1]));
        assert_eq!(stored_bodies(&proxy), ["a", "c"]);
    }
}

#[test]
fn only_the_entries_that_met_a_retriable_error_are_sent_again() {
    let proxy = Proxy::start();
    proxy.script(|script| {
        script.batch.entry_for_each = true;
        script.batch.entry_codes =
            [Code::Ok, Code::TooManyRequests, Code::IllegalMessageTag].into();
    });
    let results = send_together(&producer(&proxy, &[LINGER]), orders(["a", "b", "c"]));
    assert!(results[0].is_ok() && results[1].is_ok());
    assert_fails(results[2].clone(), Rejected, &["ILLEGAL_MESSAGE_TAG", "orders"]);
    assert_eq!(
        (call_sizes(&proxy), stored_bodies(&proxy)),
        (vec![3, 1], vec!["a".into(), "b".into()])
    );
}

#[test]
fn a_lost_reply_repeats_the_call_with_the_same_ids_but_never_past_max_attempts() {
    let proxy = Proxy::start();
    proxy.fail_all::<SendMessageRequest>(Fault::LoseReply);
    let results = send_together(&producer(&proxy, &[LINGER, ("max-attempts", "2")]), orders(0..3));
    results.into_iter().for_each(|result| drop(assert_fails(result, Unavailable, &["attempt 2"])));
    let calls = proxy.seen::<SendMessageRequest>();
    assert_eq!((calls.len(), &calls[0].messages), (2, &calls[1].messages));
}

#[test]
fn a_message_that_runs_out_of_time_does_not_take_the_rest_of_its_call_with_it() {
    let proxy = Proxy::start();
    proxy.fail_next::<SendMessageRequest>(Fault::Silence);
    let options = [LINGER, ("send-timeout", "1500ms"), ("request-timeout", "2s")];
    let producer = producer(&proxy, &options);
    let hasty = producer.try_enqueue(Message::new("orders", "hasty")).unwrap();
    set(&producer, "send-timeout", "1m");
    send_together(&producer, orders(["patient"])).remove(0).unwrap();
    assert_fails(hasty.wait(), Timeout, &["send-timeout"]);
    assert_eq!(stored_bodies(&proxy), ["patient"]);
}

#[test]
fn only_normal_messages_share_a_call() {
    type Shape = fn(Message, usize) -> Message;
    let shapes: [(_, Shape); 3] = [
        (v2::MessageType::Fifo, |message, n| message.with_message_group(format!("group-{n}"))),
        (v2::MessageType::Priority, |message, _| message.with_priority(1)),
        (v2::MessageType::Delay, |message, _| {
            message.with_deliver_at(SystemTime::now() + Duration::from_secs(60))
        }),
    ];
    for (message_type, shape) in shapes {
        let proxy = Proxy::start();
        proxy.script(|script| script.add_topic("orders", Topic::of(message_type)));
        let messages = orders(0..4).into_iter().zip(0..).map(|(it, n)| shape(it, n)).collect();
        assert!(send_together(&producer(&proxy, &[LINGER]), messages).iter().all(Result::is_ok));
        assert_eq!(call_sizes(&proxy), [1; 4], "{message_type:?}");
    }
}

#[test]
fn a_proxy_too_old_for_batches_gets_none_until_it_is_upgraded() {
    let proxy = Proxy::start();
    proxy.script(|script| script.batch.is_old = true);
    let producer = producer(&proxy, &[LINGER]);
    let events = events(&producer);
    for _ in 0..2 {
        assert!(send_together(&producer, orders(0..3)).iter().all(Result::is_ok));
    }
    assert_eq!(call_sizes(&proxy), [1; 6]);

    proxy.script(|script| script.batch.is_old = false);
    proxy.restart();
    wait_for_connections(&events, 1);
    send_together(&producer, orders(["first on the new connection"]));
    send_together(&producer, orders(0..3));
    assert_eq!(call_sizes(&proxy).last(), Some(&3));
}

#[test]
fn dropping_the_producer_fails_the_messages_that_linger() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[LINGER]);
    proxy.fail_all::<SendMessageRequest>(Fault::Silence);
    let pending = orders(0..3).into_iter().map(|it| producer.try_enqueue(it).unwrap());
    let pending: Vec<_> = pending.collect();
    drop(producer);
    join_all(pending).wait().into_iter().for_each(|result| drop(assert_fails(result, Closed, &[])));
}

fn ack_call_sizes(options: Options) -> Vec<usize> {
    let proxy = Proxy::start();
    (0..200).for_each(|n| proxy.put(message("orders", &format!("m{n}"), "x")));
    let config = config(ClientType::PushConsumer, &proxy, options);
    let consumer = PushConsumer::new(config, |_| async { ConsumeResult::Success }).unwrap();
    consumer.start().wait().unwrap();
    eventually("every message is acknowledged", || consumer.statistics().acked == 200);
    let calls = proxy.seen::<AckMessageRequest>();
    let ids: BTreeSet<_> =
        calls.iter().flat_map(|it| &it.entries).map(|it| &it.message_id).collect();
    assert_eq!((ids.len(), proxy.stored().len()), (200, 0));
    calls.iter().map(|call| call.entries.len()).collect()
}

#[test]
fn a_push_consumers_acknowledgements_share_calls_unless_that_is_off() {
    let sizes = ack_call_sizes(&[]);
    assert!(sizes.len() <= 40, "{sizes:?}");
    assert_eq!(ack_call_sizes(&[("batch.max-messages", "1")]), [1; 200]);
}

#[test]
fn acknowledgements_that_share_a_call_keep_their_own_results() {
    let proxy = Proxy::start();
    (0..20).for_each(|n| proxy.put(message("orders", &format!("m{n}"), "x")));
    let consumer = simple_consumer(&proxy, &[]);
    let messages = consumer.receive(20).wait().unwrap();
    let renewed = messages.iter().enumerate().filter(|(index, _)| *index != 7);
    for (_, message) in renewed {
        consumer.change_invisible_duration(message, Duration::from_secs(3600)).wait().unwrap();
    }
    proxy.mock().advance(Duration::from_secs(60)).unwrap();
    let results = join_all(messages.iter().map(|message| consumer.ack(message))).wait();
    let failed: Vec<_> = (0..20).filter(|index| results[*index].is_err()).collect();
    assert_eq!((failed, proxy.stored().len()), (vec![7], 1));
}
