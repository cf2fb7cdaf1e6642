//! Batch listeners and the close signal. `tests/cluster/consumers` has what each result leads to.

use std::future::ready;
use std::time::Duration;

use rmqcore::ConsumeResult::{DeadLetter, Failure, Success, Suspend};
use rmqcore::{ClientType, ConsumeResult, PushConsumer, ReceivedMessage, Session};

use crate::harness::{Proxy, Wait, eventually, message, spawn};
use crate::support::*;

/// Records each call as `id/attempt id/attempt ...`. `judge` also gets the call's number.
fn batched(
    proxy: &Proxy,
    options: Options,
    judge: fn(usize, &[ReceivedMessage]) -> Vec<ConsumeResult>,
) -> (PushConsumer, Record<String>) {
    let calls = Record::new();
    let record = calls.clone();
    let listener = move |batch: Vec<ReceivedMessage>| {
        let names = batch.iter().map(|it| format!("{}/{}", it.message_id(), it.delivery_attempt()));
        record.push(Vec::from_iter(names).join(" "));
        ready(judge(record.all().len(), &batch))
    };
    let options = [&[("consumption-thread-count", "1")], options].concat();
    let consumer =
        PushConsumer::batched(config(ClientType::PushConsumer, proxy, &options), listener).unwrap();
    consumer.start().wait().unwrap();
    (consumer, calls)
}

fn put(proxy: &Proxy, ids: &str) {
    proxy.put_together(ids.split(' ').map(|id| message("orders", id, "x")));
}

#[test]
fn a_full_batch_goes_at_once_and_the_rest_after_the_wait() {
    let proxy = Proxy::start();
    put(&proxy, "a b c d e f g");
    let options = [("listener.batch-size", "3"), ("listener.batch-wait", "10s"), QUICK_HEARTBEAT];
    let (consumer, calls) = batched(&proxy, &options, |_, batch| vec![Success; batch.len()]);
    calls.wait_for_count(2);
    pass_heartbeats(&proxy, 10);
    assert_eq!(calls.all(), ["a/1 b/1 c/1", "d/1 e/1 f/1"]);
    set(&consumer, "listener.batch-wait", "10ms");
    assert_eq!(calls.wait_for_count(3)[2], "g/1");
    eventually("all are acked", || proxy.stored().is_empty());
}

#[test]
fn a_close_does_not_wait_for_a_batch_to_fill() {
    let proxy = Proxy::start();
    put(&proxy, "a");
    let (consumer, calls) =
        batched(&proxy, &[("listener.batch-wait", "10s")], |_, _| vec![Success]);
    eventually("it is held", || consumer.statistics().cached_messages == 1);
    consumer.close().wait().unwrap();
    assert_eq!((calls.all(), proxy.stored().len()), (vec!["a/1".to_owned()], 0));
}

#[test]
fn a_panic_or_a_wrong_number_of_results_fails_the_whole_batch() {
    let proxy = Proxy::start();
    put(&proxy, "a b");
    let options = [("listener.batch-size", "2"), ("listener.batch-wait", "10s")];
    let (consumer, calls) = batched(&proxy, &options, |call, _| match call {
        1 => panic!("as the test asks"),
        2 => vec![Success],
        _ => vec![Success; 2],
    });
    eventually("all are acked", || proxy.stored().is_empty());
    let attempts = calls.all().into_iter().map(|call| call.replace(['a', 'b', '/'], ""));
    assert_eq!(Vec::from_iter(attempts), ["1 1", "2 2", "3 3"]);
    assert_eq!((consumer.statistics().consumed, consumer.statistics().consume_failures), (2, 4));
}

#[test]
fn a_poll_that_waited_for_the_consumers_own_fifo_batch_does_not_keep_the_next_one_small() {
    let proxy = Proxy::start();
    proxy.script(|script| script.fifo = true);
    let options = [("listener.batch-size", "4"), ("listener.batch-wait", "300ms"), QUICK_HEARTBEAT];
    let (_consumer, calls) = batched(&proxy, &options, |_, batch| vec![Success; batch.len()]);
    pass_heartbeats(&proxy, 10);
    put(&proxy, "a b c d e f");
    eventually("all are settled", || proxy.stored().is_empty());
    assert_eq!(calls.all(), ["a/1", "b/1", "c/1 d/1 e/1 f/1"]);
}

#[test]
fn in_a_fifo_batch_what_follows_a_retry_comes_again_behind_it() {
    let proxy = Proxy::start();
    proxy.script(|script| script.fifo = true);
    let options = [
        ("listener.batch-size", "4"),
        ("listener.batch-wait", "300ms"),
        ("consumption-thread-count", "2"),
    ];
    // The first poll asks for one message.
    put(&proxy, "first a b c d");
    let (_consumer, calls) = batched(&proxy, &options, |call, batch| {
        let judge = |it: &ReceivedMessage| match it.message_id() {
            "b" => DeadLetter,
            "c" if call == 2 => Failure,
            "d" if call == 3 => Suspend(Duration::ZERO),
            _ => Success,
        };
        batch.iter().map(judge).collect()
    });
    eventually("all are settled", || proxy.stored().is_empty());
    assert_eq!(calls.all(), ["first/1", "a/1 b/1 c/1 d/1", "c/2 d/1", "d/1"]);
}

#[test]
fn a_listener_learns_of_a_close_and_its_result_still_counts() {
    let proxy = Proxy::start();
    put(&proxy, "a");
    let session = Session::new(config(ClientType::PushConsumer, &proxy, &[])).unwrap();
    let (signal, calls) = (session.close_signal(), Record::new());
    let record = calls.clone();
    let consumer = PushConsumer::from_session(session, move |_| {
        let signal = signal.clone();
        record.push(signal.has_begun());
        async move {
            signal.begun().await;
            Success
        }
    });
    let consumer = consumer.unwrap();
    consumer.start().wait().unwrap();
    assert_eq!(calls.wait_for_count(1), [false]);
    spawn(async move { consumer.close().await }).wait().unwrap().unwrap();
    assert_eq!(proxy.stored().len(), 0);
}
