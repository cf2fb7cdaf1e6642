//! A running session gets over whatever the proxy does, with no help.

use std::time::{Duration, Instant};

use rmqcore::ClientType::Producer;
use rmqcore::wire::v2::{self, Code};
use rmqcore::{Event, LogLevel, Message};

use crate::harness::{Fault, Harm, Proxy, Relay, Topic, Wait, eventually, message};
use crate::support::*;

fn send(producer: &rmqcore::Producer) {
    producer.send(Message::new("orders", "x")).wait().unwrap();
}

#[test]
fn a_send_waits_out_a_restart_and_settings_go_first_on_the_new_connection() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[QUICK_HEARTBEAT, ("max-attempts", "1")]);
    let events = events(&producer);
    proxy.stop();
    events.wait_for(|event| matches!(event, Event::Disconnected { .. }));
    let pending = producer.try_enqueue(Message::new("orders", "x")).unwrap();
    proxy.resume();
    pending.wait().unwrap();

    let settings = proxy.wait_for::<v2::Settings>(|seen| seen.connection == 2);
    assert!(settings.order < proxy.wait_for::<v2::SendMessageRequest>(|s| s.connection == 2).order);
    assert!(settings.order < proxy.wait_for::<v2::HeartbeatRequest>(|s| s.connection == 2).order);
    let statistics = producer.statistics();
    assert_eq!((statistics.connections, statistics.disconnects), (1, 1));
}

#[test]
fn a_heartbeat_reminds_a_forgetful_proxy() {
    let proxy = Proxy::start();
    let session = session(Producer, &proxy, &[QUICK_HEARTBEAT]);
    proxy.forget_settings();
    eventually("new Settings", || proxy.settings_of(session.client_id()).is_some());
    assert_eq!(proxy.connections(), 1);
}

#[test]
fn a_failed_receive_reminds_a_forgetful_proxy() {
    let proxy = Proxy::start();
    let options = [("heartbeat-interval", "1h"), ("await-duration", "1h")];
    let consumer = simple_consumer(&proxy, &options);
    proxy.forget_settings();
    proxy.put(message("orders", "m1", "x"));
    assert_eq!(consumer.receive(1).wait().unwrap()[0].message_id(), "m1");
}

#[test]
fn a_stream_ended_with_ok_is_reopened() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[]);
    let events = events(&producer);
    proxy.end_streams();
    wait_for_connections(&events, 1);
    send(&producer);
    assert_eq!(proxy.seen::<v2::Settings>().len(), 2);
    eventually("the old connection to close", || proxy.open_connections() == 1);
}

#[test]
fn missed_heartbeats_replace_a_frozen_connection() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[QUICK_HEARTBEAT]);
    let events = events(&producer);
    set(&producer, "request-timeout", "300ms");
    proxy.freeze();
    events.wait_for(
        |e| matches!(e, Event::Disconnected { reason, .. } if reason.contains("heartbeat")),
    );
    wait_for_connections(&events, 1);
    send(&producer);
}

#[test]
fn a_send_that_times_out_finds_a_frozen_connection_before_the_next_heartbeat() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[("heartbeat-interval", "1h"), ("max-attempts", "20")]);
    set(&producer, "request-timeout", "300ms");
    proxy.freeze();
    send(&producer);
    assert!(proxy.connections() > 1);
}

#[test]
fn a_call_that_comes_too_late_for_a_goaway_goes_on_the_new_connection() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[("heartbeat-interval", "1h"), ("max-attempts", "1")]);
    // The server's own answer, since there is no such message.
    let recall = |producer: &rmqcore::Producer| {
        assert_fails(
            producer.recall("orders", "h").wait(),
            rmqcore::ErrorKind::Server,
            &["no such message"],
        );
    };
    for (call, connections) in [send, recall].into_iter().zip(2..) {
        proxy.go_away();
        eventually("a call on a new connection", || {
            call(&producer);
            proxy.connections() == connections
        });
        eventually("the old connection to close", || proxy.open_connections() == 1);
    }
    assert_eq!(producer.statistics().send_retries, 0);
}

#[test]
fn a_call_that_crosses_a_goaway_is_stored_once_and_uses_no_attempt() {
    let proxy = Proxy::start();
    let relay = Relay::start(&proxy.address());
    let address = relay.address();
    let options = [("endpoints", &*address), ("heartbeat-interval", "1h"), ("max-attempts", "1")];
    let producer = producer(&proxy, &options);
    relay.harm(Harm::Stall(Duration::from_millis(300)));
    relay.harm(Harm::GoAway);
    let mut sent = 0;
    eventually("a send on a new connection", || {
        send(&producer);
        sent += 1;
        proxy.connections() == 2
    });
    assert_eq!(proxy.stored().len(), sent);
}

#[test]
fn the_client_fails_over_between_two_endpoints_and_back() {
    let proxies = [Proxy::start(), Proxy::start()];
    let both = format!("{};{}", proxies[0].address(), proxies[1].address());
    let producer = producer(&proxies[0], &[("endpoints", &both)]);
    let first = proxies.iter().position(|proxy| proxy.connections() == 1).unwrap();
    for (dying, living) in [(first, 1 - first), (1 - first, first)] {
        proxies[living].resume();
        proxies[dying].stop();
        send(&producer);
        assert_eq!(proxies[living].stored().len(), 1);
        assert_eq!(topics(&held(&proxies[living], &producer)), ["orders"]);
    }
}

#[test]
fn routes_are_refreshed_and_the_last_good_one_outlives_failures() {
    let (proxy, other) = (Proxy::start(), Proxy::start());
    let producer = producer(&proxy, &[("route-refresh-interval", "20ms")]);
    let (events, logs) = (events(&producer), logs(&producer));
    proxy.script(|script| script.add_topic("orders", Topic::on(&[("b", &other.address())])));
    events
        .wait_for(|event| matches!(event, Event::RouteChanged { topic, .. } if topic == "orders"));

    proxy.script(|script| script.add_topic("orders", Topic::on(&[])));
    logs.wait_for(|log| log.message.contains("0 queues"));
    proxy.fail_all::<v2::QueryRouteRequest>(Fault::Status(Code::TopicNotFound));
    logs.wait_for(|log| log.message.contains("TOPIC_NOT_FOUND"));
    let route = producer.route("orders").wait().unwrap();
    assert_eq!(route.queues()[0].endpoints.to_string(), other.address());
    send(&producer);
    assert_eq!(other.stored().len(), 1);
}

#[test]
fn unchanged_settings_are_resent_at_their_interval_and_not_otherwise() {
    let (often, seldom) = (Proxy::start(), Proxy::start());
    let _often = session(Producer, &often, &[("settings-sync-interval", "20ms")]);
    let _seldom =
        session(Producer, &seldom, &[QUICK_HEARTBEAT, ("route-refresh-interval", "10ms")]);
    let resent = often.wait_for_count::<v2::Settings>(3);
    assert!(resent.iter().all(|seen| seen.request == resent[0].request && seen.connection == 1));
    pass_heartbeats(&seldom, 3);
    assert_eq!(seldom.seen::<v2::Settings>().len(), 1);
}

#[test]
fn a_refused_heartbeat_is_logged_and_keeps_the_connection() {
    let proxy = Proxy::start();
    let session = session(Producer, &proxy, &[QUICK_HEARTBEAT]);
    let logs = logs(&session);
    proxy.fail_next::<v2::HeartbeatRequest>(Fault::Status(Code::InternalServerError));
    logs.wait_for(|log| log.level == LogLevel::Warn && log.message.contains("heartbeat"));
    pass_heartbeats(&proxy, 2);
    assert_eq!(proxy.connections(), 1);
}

/// The shortest pauses that the doubling allows are 25, 50, 100, 200 and 400 ms.
#[test]
fn reconnects_back_off_and_the_outage_is_logged_as_a_warning_once() {
    let proxy = Proxy::start();
    let session = session(Producer, &proxy, &[]);
    let logs = logs(&session);
    proxy.fail_all::<v2::Settings>(Fault::Status(Code::TooManyRequests));
    let since = Instant::now();
    proxy.end_streams();
    let fifth = &proxy.wait_for_count::<v2::Settings>(6)[5];
    assert!((fifth.at - since).as_millis() >= 775);
    let causes = logs.all().into_iter().filter(|log| log.message.contains("TOO_MANY_REQUESTS"));
    assert_eq!(causes.map(|log| log.level).collect::<Vec<_>>(), [LogLevel::Warn]);
}

#[test]
fn a_proxy_that_hangs_up_is_not_reconnected_to_in_a_busy_loop() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[]);
    proxy.script(|script| script.hang_up = true);
    let since = Instant::now();
    proxy.restart();
    let _waiting: Vec<_> =
        (0..50).map(|_| producer.try_enqueue(Message::new("orders", "x"))).collect();
    // Each attempt is followed by one that tries the other TLS mode.
    eventually("four reconnects", || proxy.connections() > 8);
    assert!(since.elapsed().as_millis() >= 375);
}
