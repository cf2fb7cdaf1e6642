//! Too much of something: messages, commands, endpoints.

use std::iter::{once, repeat};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use rmqcore::wire::v2::{self, receive_message_response::Content, telemetry_command::Command};
use rmqcore::{ClientType, ConsumeResult, ErrorKind, Message, PushConsumer};

use crate::gauge::{Gauge, MIB};
use crate::harness::{ClosedPort, Proxy, Wait, endpoints, eventually, framed, message};
use crate::support::*;

fn encoded(message: impl prost::Message) -> Bytes {
    framed(&message.encode_to_vec())
}

fn response(content: Content) -> Bytes {
    encoded(v2::ReceiveMessageResponse { content: Some(content) })
}

fn command(command: Command) -> Bytes {
    encoded(v2::TelemetryCommand { status: None, command: Some(command) })
}

#[test]
fn an_endless_stream_of_large_messages_is_cut_off() {
    let Some(gauge) = Gauge::alone() else { return };
    let proxy = Proxy::start();
    let bytes = response(Content::Message(message("orders", "m", vec![0; MIB])));
    proxy.reply_raw("ReceiveMessage", move || repeat(bytes.clone()));
    let consumer = simple_consumer(&proxy, &[("await-duration", "1h")]);
    assert!(consumer.receive(u32::MAX).wait().unwrap().len() <= 130);
    gauge.assert_never_grew_by(400);
}

#[test]
fn an_endless_stream_of_nothing_ends_the_poll() {
    let proxy = Proxy::start();
    let time = prost_types::Timestamp { seconds: i64::MIN, nanos: i32::MIN };
    let filler = [framed(&[]), response(Content::DeliveryTimestamp(time))].concat().repeat(100);
    let first = response(Content::Message(message("orders", "m", "x")));
    proxy.reply_raw("ReceiveMessage", move || {
        once(first.clone()).chain(repeat(Bytes::from(filler.clone())))
    });
    let consumer = simple_consumer(&proxy, &[("await-duration", "1h")]);
    assert_eq!(consumer.receive(1).wait().unwrap()[0].message_id(), "m");
}

#[test]
fn an_endless_unary_reply_is_not_gathered() {
    let Some(gauge) = Gauge::alone() else { return };
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[("max-attempts", "1")]);
    let bytes = framed(&vec![0; MIB]);
    proxy.reply_raw("SendMessage", move || repeat(bytes.clone()));
    assert_fails(
        producer.send(Message::new("orders", "x")).wait(),
        ErrorKind::Server,
        &["not one message"],
    );
    gauge.assert_never_grew_by(64);
}

#[test]
fn an_endless_flood_of_commands_whose_answers_are_not_read_harms_no_other_client() {
    let Some(gauge) = Gauge::alone() else { return };
    let (hostile, sound) = (Proxy::start(), Proxy::start());
    let (victim, bystander) = (session(ClientType::Producer, &hostile, &[]), producer(&sound, &[]));
    let stack_trace = |nonce| {
        command(Command::PrintThreadStackTraceCommand(v2::PrintThreadStackTraceCommand { nonce }))
    };
    let settings = |max_attempts| {
        let backoff_policy = Some(v2::RetryPolicy { max_attempts, strategy: None });
        command(Command::Settings(v2::Settings { backoff_policy, ..Default::default() }))
    };
    let small = [settings(4), stack_trace("1".into()), settings(5)].concat().repeat(10);
    let flood = [small.into(), stack_trace("n".repeat(2 * MIB))];
    let sent = Arc::new(AtomicUsize::new(0));
    let count = sent.clone();
    hostile.reply_raw("Telemetry", move || {
        let count = count.clone();
        flood
            .clone()
            .into_iter()
            .cycle()
            .inspect(move |_| _ = count.fetch_add(1, Ordering::Relaxed))
    });
    hostile.end_streams();
    eventually("the flood", || {
        bystander.send(Message::new("orders", "x")).wait().unwrap();
        sent.load(Ordering::Relaxed) > 200
    });
    victim.close().wait().unwrap();
    gauge.assert_never_grew_by(64);
}

#[test]
fn large_commands_count_by_their_size() {
    let proxy = Proxy::start();
    let session = session(ClientType::PushConsumer, &proxy, &[("callback-timeout", "1h")]);
    session.set_message_verifier(|_| std::future::pending()).unwrap();
    let message = Some(message("orders", "m", vec![0; 44 * MIB]));
    let verify = v2::VerifyMessageCommand { nonce: "1".into(), message };
    (0..3).for_each(|_| proxy.command(Command::VerifyMessageCommand(verify.clone())));
    let answer = proxy.wait_for::<v2::TelemetryCommand>(|_| true);
    assert_eq!(answer.status.as_ref().unwrap().code(), v2::Code::TooManyRequests);
}

#[test]
fn a_route_with_endless_queues_brokers_or_endpoints_is_refused_and_leaves_nothing_behind() {
    let Some(gauge) = Gauge::alone() else { return };
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[("route-refresh-interval", "200ms"), ("log-level", "off")]);
    let ports = Vec::from_iter((0..257).map(|_| ClosedPort::new()));
    let before = gauge.descriptors();
    let here = endpoints(&proxy.address());
    let crowd = v2::Endpoints { addresses: vec![here.addresses[0].clone(); 65], ..here.clone() };
    let queue = |name: usize, endpoints: &v2::Endpoints| v2::MessageQueue {
        permission: v2::Permission::ReadWrite.into(),
        broker: Some(v2::Broker {
            name: name.to_string(),
            id: 0,
            endpoints: Some(endpoints.clone()),
        }),
        ..Default::default()
    };
    for (message_queues, cause) in [
        (vec![queue(0, &here); 16_385], "16385 queues"),
        ((0..1025).map(|name| queue(name, &here)).collect(), "1024 brokers"),
        (vec![queue(0, &crowd)], "65 addresses"),
        (ports.iter().map(|port| queue(0, &endpoints(&port.address()))).collect(), "256 sets"),
    ] {
        let route =
            encoded(v2::QueryRouteResponse { status: Some(v2::Status::ok()), message_queues });
        proxy.reply_raw("QueryRoute", move || once(route.clone()));
        assert_fails(producer.route("refunds").wait(), ErrorKind::Server, &[cause]);
        proxy.reply_properly();
        producer.send(Message::new("orders", "x")).wait().unwrap();
    }
    let reconnects = || gauge.wake_ups(|| std::thread::sleep(Duration::from_secs(1)));
    eventually("the reconnecting to stop", || reconnects() < 40 && gauge.descriptors() <= before);
}

#[test]
fn a_backoff_of_a_nanosecond_does_not_make_a_failing_listener_a_busy_loop() {
    let (proxy, calls) = (Proxy::start(), Record::new());
    proxy.script(|script| {
        (script.fifo, script.max_attempts) = (true, i32::MAX);
        script.backoff = vec![Duration::from_nanos(1)];
    });
    proxy.put(message("orders", "m", "x"));
    let record = calls.clone();
    let listener = move |_| {
        record.push(std::time::Instant::now());
        async { ConsumeResult::Failure }
    };
    let session = session(ClientType::PushConsumer, &proxy, &[]);
    let _consumer = PushConsumer::from_session(session, listener).unwrap();
    let calls = calls.wait_for_count(21);
    assert!(calls[20] - calls[0] >= Duration::from_millis(200));
}
