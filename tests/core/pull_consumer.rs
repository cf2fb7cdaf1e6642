//! The pull consumer against what a real server cannot be made to do on demand.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use futures_util::FutureExt;
use rmqcore::ErrorKind::*;
use rmqcore::wire::v2;
use rmqcore::{ClientType, Filter, Position, PullConsumer, ReceivedMessage, TopicQueue, Update};

use crate::harness::remoting::{COMMIT, PULL, RemotingPort, record, reply};
use crate::harness::{ClosedPort, Proxy, Topic, Wait, eventually, message, wait_for};
use crate::support::*;

const A: &str = "broker-a";
const B: &str = "broker-b";

fn queue(broker: &str) -> TopicQueue {
    TopicQueue::new("orders", broker, 0)
}

fn compressed(body: Vec<u8>) -> v2::Message {
    let mut message = message("orders", "id", body);
    message.system_properties.as_mut().unwrap().set_body_encoding(v2::Encoding::Gzip);
    message
}

fn route(proxy: &Proxy, brokers: &[&str]) {
    let brokers = brokers.iter().map(|name| (name.to_string(), None)).collect();
    let topic = Topic { message_type: v2::MessageType::Normal, brokers };
    proxy.script(|script| script.add_topic("orders", topic));
}

fn new(proxy: &Proxy, port: &str, options: Options) -> PullConsumer {
    let options =
        [&[("pull.endpoints", port), ("route-refresh-interval", "20ms")], options].concat();
    PullConsumer::new(config(ClientType::PullConsumer, proxy, &options)).unwrap()
}

/// A consumer of `count` messages on each of `brokers`.
fn start(brokers: &[&str], count: usize, options: Options) -> (Proxy, RemotingPort, PullConsumer) {
    let (proxy, port) = (Proxy::start(), RemotingPort::start());
    route(&proxy, brokers);
    brokers.iter().for_each(|broker| port.put(broker, count));
    let consumer = new(&proxy, &port.address, options);
    consumer.start().wait().unwrap();
    (proxy, port, consumer)
}

/// Polls through outages.
#[track_caller]
fn take(consumer: &PullConsumer, count: usize) -> Vec<ReceivedMessage> {
    let mut taken = Vec::new();
    eventually("messages", || {
        match consumer.poll((count - taken.len()) as u32).wait() {
            Ok(messages) => taken.extend(messages),
            Err(error) => assert!(error.is_retriable(), "{error}"),
        }
        taken.len() == count
    });
    taken
}

/// Each broker's offsets, in the order that they came.
fn offsets(messages: &[ReceivedMessage]) -> BTreeMap<&str, Vec<i64>> {
    let mut offsets = BTreeMap::<_, Vec<_>>::new();
    for message in messages {
        offsets.entry(message.broker()).or_default().push(message.queue_offset());
    }
    offsets
}

fn runs<const N: usize>(runs: [(&str, std::ops::Range<i64>); N]) -> BTreeMap<&str, Vec<i64>> {
    runs.map(|(broker, run)| (broker, run.collect())).into()
}

#[test]
fn more_queues_than_connections_are_all_read_with_one_request_on_each_connection() {
    let names = Vec::from_iter((0..100).map(|n| format!("broker-{n}")));
    let (_proxy, port, consumer) =
        start(&Vec::from_iter(names.iter().map(String::as_str)), 40, &[]);
    let messages = take(&consumer, 4000);
    assert!(offsets(&messages).values().all(|offsets| offsets.iter().copied().eq(0..40)));
    let connections = BTreeSet::from_iter(port.seen(PULL).iter().map(|it| it.connection));
    assert!((2..=64 + 8).contains(&connections.len()), "{}", connections.len());
    assert_eq!(port.state().pipelined, 0);
    // One that waited would keep its connection from the other queues.
    assert!(port.seen(PULL).iter().all(|pull| pull.fields["sysFlag"] == "4"));
    consumer.close().wait().unwrap();
    eventually("the connections close", || port.state().open == 0);
}

#[test]
fn a_reply_with_another_id_is_never_taken_for_messages_and_ends_its_connection() {
    let (_proxy, port, consumer) = start(&[A], 3, &[]);
    let fields = [("nextBeginOffset", 3), ("minOffset", 0), ("maxOffset", 3)];
    let mut strays = vec![
        reply(7, 0, "", &fields, &record(2, 0, b"stray", "")),
        reply(8, 1, "could not forward", &[], &[]),
    ];
    port.state().rule = Some(Box::new(move |request, proper| match request.code {
        PULL => strays.pop().unwrap_or(proper),
        _ => proper,
    }));
    assert_eq!(
        Vec::from_iter(take(&consumer, 3).iter().map(|it| text(it.body()))),
        ["0", "1", "2"]
    );
    let pulls = port.seen(PULL);
    assert_eq!(BTreeSet::from_iter(pulls[..3].iter().map(|it| it.connection)).len(), 3);
    assert!(pulls.iter().all(|pull| pull.id < 0));
}

#[test]
fn a_late_reply_cannot_answer_the_next_request() {
    let (_proxy, port, consumer) = start(&[A], 5, &[("request-timeout", "1s")]);
    port.state().rule =
        Some(Box::new(|request, proper| if request.code == 14 { Vec::new() } else { proper }));
    assert_fails(
        consumer.committed(&queue(A)).wait(),
        Timeout,
        &["queue 0 of topic orders on broker-a"],
    );
    let unanswered = port.seen(14).pop().unwrap();
    assert_eq!(consumer.bounds(&queue(A)).wait().unwrap(), 0..5);
    assert_ne!(port.seen(30).pop().unwrap().connection, unanswered.connection);
}

#[test]
fn an_expired_position_is_reported_once_in_its_place() {
    let (_proxy, port, consumer) = start(&[A], 100, &[("max-cache-message-count", "1")]);
    assert_eq!(offsets(&take(&consumer, 1)), runs([(A, 0..1)]));
    port.mock.proxy().expire(90);
    assert_eq!(offsets(&take(&consumer, 31)), runs([(A, 1..32)]));
    let words =
        ["queue 0 of topic orders on broker-a", "from 32 to 90", "58 messages have expired"];
    let error = assert_fails(consumer.poll_for(10, Duration::MAX).wait(), OffsetOutOfRange, &words);
    assert!(!error.is_retriable());
    assert_eq!(offsets(&take(&consumer, 10)), runs([(A, 90..100)]));
}

#[test]
fn an_expired_committed_offset_is_reported_too() {
    let (proxy, port) = (Proxy::start(), RemotingPort::start());
    port.put(A, 10);
    port.commit(A, 3);
    port.mock.proxy().expire(8);
    let consumer = new(&proxy, &port.address, &[]);
    consumer.start().wait().unwrap();
    assert_fails(consumer.poll_for(10, Duration::MAX).wait(), OffsetOutOfRange, &["from 3 to 8"]);
    assert_eq!(offsets(&take(&consumer, 2)), runs([(A, 8..10)]));
}

#[test]
fn a_corrupt_message_is_reported_in_its_place_and_the_rest_arrive() {
    let (_proxy, port, consumer) = start(&[A], 0, &[]);
    port.state().rule = Some(Box::new(|_, mut bytes| {
        let body = bytes.windows(7).position(|it| it == b"damaged");
        body.into_iter().for_each(|at| bytes[at] ^= 1);
        bytes
    }));
    let plain = |body| message("orders", "id", body);
    let messages =
        [plain("0"), plain("damaged"), compressed("not zlib".into()), plain("3"), plain("4")];
    port.put_all(A, messages.into_iter());
    assert_eq!(offsets(&take(&consumer, 1)), runs([(A, 0..1)]));
    for cause in ["CRC32", "not valid gzip"] {
        assert_fails(
            consumer.poll_for(9, Duration::MAX).wait(),
            InvalidMessage,
            &["is corrupt", cause],
        );
    }
    assert_eq!(offsets(&take(&consumer, 2)), runs([(A, 3..5)]));
    assert_eq!(consumer.statistics().corrupt, 2);
}

#[test]
fn a_backlog_is_fetched_only_as_far_as_the_cache_allows() {
    for limit in [("max-cache-message-count", "100"), ("max-cache-message-size-in-bytes", "200")] {
        let (proxy, port, consumer) = start(&[A], 2000, &[limit, QUICK_HEARTBEAT]);
        let first = take(&consumer, 1);
        eventually("a full cache", || consumer.statistics().cached_messages >= 100);
        pass_heartbeats(&proxy, 10);
        assert_eq!(port.seen(PULL).len(), 4, "{limit:?}");
        assert_eq!(offsets(&[first, take(&consumer, 1999)].concat()), runs([(A, 0..2000)]));
        assert_eq!(consumer.statistics().cached_bytes, 0);
    }
}

#[test]
fn compressed_bodies_pass_the_caches_bound_by_one_at_most() {
    let (proxy, port, consumer) =
        start(&[A, B], 0, &[("max-cache-message-size-in-bytes", "1MB"), QUICK_HEARTBEAT]);
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    zlib.write_all(&[0; 600 << 10]).unwrap();
    let body = zlib.finish().unwrap();
    [A, B].into_iter().for_each(|it| port.put_all(it, (0..8).map(|_| compressed(body.clone()))));
    let first = take(&consumer, 1);
    eventually("a full cache", || consumer.statistics().cached_messages >= 2);
    pass_heartbeats(&proxy, 10);
    assert_eq!(consumer.statistics().cached_messages, 2);
    assert_eq!(offsets(&[first, take(&consumer, 15)].concat()), runs([(A, 0..8), (B, 0..8)]));
}

#[test]
fn a_queue_that_leaves_the_route_keeps_its_position_and_a_new_one_is_read_whole() {
    let (proxy, port, consumer) = start(&[A, B], 5, &[("pull.start", "end")]);
    [A, B].into_iter().for_each(|broker| port.put(broker, 1));
    assert_eq!(offsets(&take(&consumer, 2)), runs([(A, 5..6), (B, 5..6)]));
    port.state().down.insert(B);
    route(&proxy, &[A]);
    eventually("the route shrinks", || consumer.assignment().unwrap() == [queue(A)]);
    consumer.commit().wait().unwrap();
    [A, B, "broker-c"].into_iter().for_each(|broker| port.put(broker, 2));
    assert_eq!(offsets(&take(&consumer, 2)), runs([(A, 6..8)]));

    port.state().down.remove(B);
    route(&proxy, &[A, B, "broker-c"]);
    assert_eq!(offsets(&take(&consumer, 4)), runs([(B, 6..8), ("broker-c", 0..2)]));
}

#[test]
fn one_broker_that_is_down_fails_neither_the_start_nor_a_poll_but_all_of_them_do() {
    let (proxy, port) = (Proxy::start(), RemotingPort::start());
    route(&proxy, &[A, B]);
    [A, B].into_iter().for_each(|broker| port.put(broker, 2));
    port.state().down.insert(B);
    let consumer = new(&proxy, &port.address, &[("await-duration", "50ms")]);
    consumer.start().wait().unwrap();
    assert_eq!(offsets(&take(&consumer, 2)), runs([(A, 0..2)]));
    assert_eq!(consumer.poll(1).wait().unwrap().len(), 0);
    // A seek is all or nothing.
    assert_fails(consumer.seek_all(Position::Beginning).wait(), Unavailable, &[B]);
    assert_eq!(consumer.position(&queue(A)).wait().unwrap(), 2);
    port.state().down.insert(A);
    assert!(wait_for("an error", || consumer.poll(1).wait().err()).is_retriable());
    port.state().down.remove(B);
    assert_eq!(offsets(&take(&consumer, 2)), runs([(B, 0..2)]));
}

#[test]
fn a_refusal_on_one_queue_reaches_a_poll_though_another_has_messages() {
    let (_proxy, port, consumer) = start(&[A, B], 2000, &[("max-cache-message-count", "64")]);
    port.state().rule = Some(Box::new(|request, proper| match request.fields.get("bname") {
        Some(broker) if broker == B => reply(request.id, 1, "User:app has no permission", &[], &[]),
        _ => proper,
    }));
    let error = wait_for("an error", || consumer.poll(32).wait().err());
    assert_fails(Err::<(), _>(error), Unauthorized, &[B, "the group billing"]);
    assert!(consumer.position(&queue(A)).wait().unwrap() < 2000);
}

#[test]
fn a_dropped_poll_a_pause_and_a_seek_leave_no_gap_and_no_stale_message() {
    let (_proxy, port, consumer) = start(&[A], 0, &[]);
    assert!(consumer.poll(10).now_or_never().is_none());
    port.put(A, 100);
    eventually("all is fetched", || consumer.statistics().cached_messages == 100);
    assert_eq!(offsets(&take(&consumer, 10)), runs([(A, 0..10)]));
    consumer.pause_all().unwrap();
    assert_eq!(consumer.poll_for(10, Duration::from_millis(50)).wait().unwrap().len(), 0);
    consumer.resume(&[queue(A)]).unwrap();
    assert_eq!(offsets(&take(&consumer, 10)), runs([(A, 10..20)]));
    consumer.seek(&[queue(A)], Position::Offset(95)).wait().unwrap();
    assert_eq!(offsets(&take(&consumer, 5)), runs([(A, 95..100)]));
    // A close commits nothing.
    consumer.close().wait().unwrap();
    assert_eq!((port.seen(COMMIT).len(), consumer.statistics().cached_messages), (0, 0));
}

#[test]
fn a_pull_consumer_joins_no_group() {
    let (proxy, _port, consumer) = start(&[A], 0, &[QUICK_HEARTBEAT]);
    assert_eq!(held(&proxy, &consumer).client_type(), v2::ClientType::Producer);
    assert_eq!(topics(&held(&proxy, &consumer)), [""; 0]);
    assert_eq!(
        proxy.wait_for(|_: &crate::harness::Seen<v2::HeartbeatRequest>| true).request.group,
        None
    );
}

const KEYS: [(&str, &str); 3] =
    [("access-key", "me"), ("secret-key", "hush"), ("startup-timeout", "2s")];

#[test]
fn a_port_that_is_closed_or_is_something_else_names_the_option_and_gets_no_signature() {
    let (proxy, closed) = (Proxy::start(), ClosedPort::new());
    assert_fails(
        new(&proxy, &closed.address(), &KEYS).start().wait(),
        Unavailable,
        &["`pull.endpoints`"],
    );

    let (web, heard) = (TcpListener::bind("127.0.0.1:0").unwrap(), Record::new());
    let (address, record) = (web.local_addr().unwrap().to_string(), heard.clone());
    std::thread::spawn(move || {
        for mut stream in web.incoming().map_while(Result::ok) {
            let mut bytes = vec![0; 4096];
            let size = stream.read(&mut bytes).unwrap_or(0);
            record.push(String::from_utf8_lossy(&bytes[..size]).into_owned());
            let _ = stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
        }
    });
    let words = ["does not speak RocketMQ's remoting protocol", "`pull.endpoints`"];
    assert!(
        !assert_fails(new(&proxy, &address, &KEYS).start().wait(), Unavailable, &words)
            .is_retriable()
    );
    assert!(heard.all()[0].contains(r#""extFields":{}"#), "{:?}", heard.all());
    assert!(!heard.all().concat().contains("Signature"));
}

#[test]
fn a_subscription_with_invalid_sql_is_refused_and_changes_nothing() {
    let (_proxy, _port, consumer) = start(&[A], 1, &[]);
    let update = consumer.dynamic().update([Update::subscribe("orders", Filter::sql92("a == 1"))]);
    assert_fails(update.wait(), PreconditionFailed, &["not a valid SQL92 filter", "character 4"]);
    assert_eq!(offsets(&take(&consumer, 1)), runs([(A, 0..1)]));
}

#[test]
fn a_commit_stores_a_position_that_has_not_moved() {
    let (_proxy, port, consumer) = start(&[A], 9, &[]);
    consumer.commit().wait().unwrap();
    port.commit(A, 5);
    consumer.commit().wait().unwrap();
    assert_eq!(consumer.committed(&queue(A)).wait().unwrap(), Some(0));
}

#[test]
fn an_operators_reset_outlives_a_pause_but_not_a_seek() {
    let (_proxy, port, consumer) = start(&[A], 5, &[]);
    let reset = || {
        let fields = [("nextBeginOffset", 1), ("minOffset", 0), ("maxOffset", 5)];
        let (mut once, pulls) = (Some(()), port.seen(PULL).len());
        port.state().rule =
            Some(Box::new(move |request, proper| match once.take_if(|()| request.code == PULL) {
                Some(()) => reply(request.id, 21, "", &fields, &[]),
                None => proper,
            }));
        eventually("the reset", || {
            port.seen(PULL)[pulls..].iter().any(|it| it.fields["queueOffset"] == "1")
        });
    };
    take(&consumer, 5);
    reset();
    consumer.pause_all().unwrap();
    consumer.resume_all().unwrap();
    assert_fails(consumer.poll(9).wait(), OffsetOutOfRange, &["from 5 to 1"]);
    assert_eq!(offsets(&take(&consumer, 4)), runs([(A, 1..5)]));
    reset();
    consumer.seek(&[queue(A)], Position::Offset(3)).wait().unwrap();
    assert_eq!(offsets(&take(&consumer, 2)), runs([(A, 3..5)]));
}

#[test]
fn only_the_open_pulls_pass_the_caches_bound_however_many_queues_there_are() {
    let names = Vec::from_iter((0..150).map(|n| format!("broker-{n}")));
    let options = [("max-cache-message-count", "1"), QUICK_HEARTBEAT];
    let (proxy, _port, consumer) =
        start(&Vec::from_iter(names.iter().map(String::as_str)), 2, &options);
    take(&consumer, 1);
    pass_heartbeats(&proxy, 20);
    let cached = consumer.statistics().cached_messages;
    assert!((1..=2 * 65).contains(&cached), "{cached}");
    assert_eq!(offsets(&take(&consumer, 299)).len(), 150);
}

#[test]
fn a_broker_that_has_left_the_route_is_an_outage_also_to_a_poll_that_does_not_wait() {
    let (proxy, port, consumer) = start(&[A, B], 0, &[]);
    port.state().down.extend([A, B]);
    route(&proxy, &[A]);
    eventually("the route shrinks", || consumer.assignment().unwrap() == [queue(A)]);
    assert_fails(consumer.commit_offsets(&[(queue(B), 0)]).wait(), Unavailable, &[B]);
    let error = wait_for("an error", || consumer.poll_for(1, Duration::ZERO).wait().err());
    assert!(error.is_retriable(), "{error}");
}
