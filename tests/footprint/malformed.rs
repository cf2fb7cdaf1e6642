//! Bytes that are not what the protocols allow: an error, and then service as before.

use std::iter::{empty, once};

use bytes::Bytes;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rmqcore::wire::v2;
use rmqcore::{ErrorKind, LogLevel, Message};

use crate::gauge::Gauge;
use crate::harness::{Harm, Proxy, Relay, Wait, eventually, frame, framed, message};
use crate::support::*;

fn broken_replies() -> Vec<Bytes> {
    vec![
        Bytes::new(),
        Bytes::from_static(&[0, 0]),
        // Cut short, far too long, and compressed though nobody asked.
        Bytes::from_static(&[0, 0, 0, 0, 9, 1]),
        Bytes::from_static(&[0, 0xff, 0xff, 0xff, 0xff, 1]),
        Bytes::from_static(&[1, 0, 0, 0, 1, 1]),
        framed(&[]),
        framed(&[0xff; 64]),
        // A field of an absurd length, and groups nested past any stack.
        framed(&[0x0a, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f]),
        framed(&[0x7b; 100_000]),
        // A status whose text is not UTF-8.
        framed(&[0x0a, 3, 0x12, 1, 0xff]),
    ]
}

#[test]
fn a_broken_reply_fails_its_call_and_nothing_more() {
    let Some(gauge) = Gauge::alone() else { return };
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[("max-attempts", "1")]);
    let consumer = simple_consumer(&proxy, &[("await-duration", "1h")]);
    proxy.put(message("orders", "m", "x"));
    let received = consumer.receive(1).wait().unwrap();
    for reply in broken_replies() {
        for method in ["SendMessage", "QueryRoute", "AckMessage"] {
            let reply = reply.clone();
            proxy.reply_raw(method, move || once(reply.clone()));
        }
        for outcome in [
            producer.send(Message::new("orders", "x")).wait().map(drop),
            producer.route("refunds").wait().map(drop),
            consumer.ack(&received[0]).wait(),
        ] {
            let error = outcome.unwrap_err();
            assert!(error.is_retriable(), "{:?}: {error:?}", reply.slice(..reply.len().min(20)));
        }
    }
    proxy.reply_properly();
    producer.send(Message::new("orders", "x")).wait().unwrap();
    consumer.ack(&received[0]).wait().unwrap();
    gauge.assert_never_grew_by(64);
}

#[test]
fn a_reply_that_confirms_nothing_is_not_a_confirmation() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[("max-attempts", "1")]);
    for code in [v2::Code::Ok, v2::Code::MultipleResults] {
        let reply =
            v2::SendMessageResponse { status: Some(v2::Status::new(code, "")), entries: vec![] };
        let reply = framed(&prost::Message::encode_to_vec(&reply));
        proxy.reply_raw("SendMessage", move || once(reply.clone()));
        let results = producer.send_many(vec![Message::new("orders", "x"); 100]).wait();
        for result in results {
            assert_fails(result, ErrorKind::Server, &["has 0 results for"]);
        }
    }
}

#[test]
fn a_broken_stream_is_opened_again() {
    let proxy = Proxy::start();
    for method in ["Telemetry", "ReceiveMessage"] {
        for reply in broken_replies() {
            let consumer = simple_consumer(&proxy, &[("await-duration", "100ms")]);
            let (logs, served) = (logs(&consumer), Record::new());
            let record = served.clone();
            proxy.reply_raw(method, move || {
                record.push(());
                once(reply.clone())
            });
            if method == "Telemetry" {
                proxy.end_streams();
            }
            eventually("the broken reply", || {
                assert!(
                    consumer.receive(1).wait().map_or_else(|e| e.is_retriable(), |m| m.is_empty())
                );
                !served.all().is_empty()
            });
            proxy.reply_properly();
            proxy.put(message("orders", "m", "x"));
            eventually("a message", || {
                let received = consumer.receive(1).wait().unwrap_or_default();
                received.first().is_some_and(|message| consumer.ack(message).wait().is_ok())
            });
            assert!(logs.all().iter().all(|log| log.level != LogLevel::Error));
            consumer.close().wait().unwrap();
            proxy.restart();
        }
    }
}

#[test]
fn status_details_that_are_not_base64_are_ignored() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[("max-attempts", "1")]);
    let logs = logs(&producer);
    proxy.script(|script| {
        script.raw_trailers = vec![("grpc-status", "13"), ("grpc-status-details-bin", "!")];
    });
    ["SendMessage", "Telemetry"].into_iter().for_each(|method| proxy.reply_raw(method, empty));
    let sent = producer.send(Message::new("orders", "x")).wait();
    assert_fails(sent, ErrorKind::Server, &["gRPC Internal"]);
    proxy.end_streams();
    logs.wait_for(|log| log.message.contains("gRPC Internal"));
}

fn setting(id: u8, value: u32) -> Vec<u8> {
    frame(4, 0, &[[0, id].as_slice(), &value.to_be_bytes()].concat())
}

/// Sends until one is confirmed, after each of `frames` has come from the server.
fn assert_survives(frames: impl IntoIterator<Item = Vec<u8>>) {
    let Some(gauge) = Gauge::alone() else { return };
    let proxy = Proxy::start();
    // In parallel, since some are noticed only when heartbeats go missing.
    let mut harmed = Vec::new();
    for frame in frames {
        let own = Relay::start(&proxy.address());
        let address = own.address();
        let options =
            [("endpoints", &*address), ("request-timeout", "1s"), ("heartbeat-interval", "300ms")];
        let producer = producer(&proxy, &options);
        let logs = logs(&producer);
        own.harm(Harm::Inject(frame));
        harmed.push((producer, logs, own));
    }
    for (producer, logs, _) in &harmed {
        for _ in 0..3 {
            eventually("a send", || producer.send(Message::new("orders", "x")).wait().is_ok());
        }
        assert!(logs.all().iter().all(|log| log.level != LogLevel::Error), "{:?}", logs.all());
    }
    gauge.assert_never_grew_by(64);
}

#[test]
fn absurd_http_2_frames_cost_at_most_a_connection() {
    assert_survives([
        // No calls, no window, and a frame size, a window and a header table out of all measure.
        setting(3, 0),
        setting(4, 0),
        setting(5, 0),
        setting(4, u32::MAX),
        setting(1, u32::MAX),
        frame(8, 0, &[0x7f, 0xff, 0xff, 0xff]),
        // A frame of 16 MiB, one that never ends, data for no call, and a promise of a push.
        vec![0xff, 0xff, 0xff, 0, 0, 0, 0, 0, 1],
        vec![0, 0x3f, 0xff, 0, 0, 0, 0, 0, 1],
        frame(0, 9_999_999, b"x"),
        frame(5, 1, &[0, 0, 0, 2]),
        // Headers without end, pings, and empty data.
        [frame(1, 1, &[]), frame(9, 1, &[0x88; 1000]).repeat(1000)].concat(),
        frame(6, 0, &[0; 8]).repeat(2000),
        frame(0, 1, &[]).repeat(20_000),
        frame(3, 1, &[0, 0, 0, 2]),
        frame(7, 0, &[[0, 0, 0, 0, 0, 0, 0, 11].as_slice(), b"too_many_pings\x1b[2J"].concat()),
        b"HTTP/1.1 502 Bad Gateway\r\n\r\n".to_vec(),
    ]);
}

#[test]
fn random_http_2_frames_cost_at_most_a_connection() {
    let frames = (0..10u8, 0..8u32, prop::collection::vec(any::<u8>(), 0..12), any::<u8>());
    let frames = frames.prop_map(|(kind, stream, payload, flags)| {
        let mut frame = frame(kind, stream, &payload);
        frame[4] = flags;
        frame
    });
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() });
    assert_survives((0..24).map(|_| frames.new_tree(&mut runner).unwrap().current()));
}
