//! Clients with nothing to do, or nobody to talk to, leave the processor alone, and closed ones
//! leave nothing.

use std::thread::sleep;
use std::time::Duration;

use futures_util::future::try_join_all;
use rmqcore::wire::v2;
use rmqcore::{ClientType, ConsumeResult, Message, Producer, PushConsumer, SimpleConsumer};

use crate::gauge::{Gauge, MIB};
use crate::harness::{Fault, Harm, Proxy, Relay, Wait, eventually, frame, spawn};
use crate::support::*;

/// Nothing is waited for here: this is the time over which wake-ups are counted.
fn watch() {
    sleep(Duration::from_secs(2));
}

/// One of each kind, with the consumers polling.
fn clients(proxy: &Proxy) -> (Producer, SimpleConsumer, PushConsumer) {
    let simple = simple_consumer(proxy, &[("await-duration", "1h")]);
    let waiting = simple.clone();
    spawn(async move { waiting.receive(1).await });
    let push = session(ClientType::PushConsumer, proxy, &[]);
    let push = PushConsumer::from_session(push, |_| async { ConsumeResult::Success }).unwrap();
    proxy.wait_for_count::<v2::ReceiveMessageRequest>(2);
    (producer(proxy, &[("send-timeout", "1h")]), simple, push)
}

#[test]
fn idle_clients_do_not_wake() {
    let Some(gauge) = Gauge::alone() else { return };
    let proxy = Proxy::start();
    let (producer, simple, _push) = clients(&proxy);
    producer.send(Message::new("refunds", "x")).wait().unwrap();
    let wake_ups = gauge.wake_ups(watch);
    println!("{wake_ups} wake-ups");
    assert!(wake_ups < 20);
    simple.close().wait().unwrap();
}

#[test]
fn disconnected_clients_wake_only_to_reconnect_however_much_is_waiting() {
    let Some(gauge) = Gauge::alone() else { return };
    let proxy = Proxy::start();
    let (producer, simple, _push) = clients(&proxy);
    proxy.stop();
    eventually("the loss to be noticed", || producer.statistics().connections == 0);
    for n in 0..2000 {
        let topic = ["orders", "refunds"][n % 2];
        producer.try_enqueue(Message::new(topic, "x")).unwrap();
    }
    // The first reconnects come sooner than the later ones.
    watch();
    let wake_ups = gauge.wake_ups(watch);
    println!("{wake_ups} wake-ups");
    assert!(wake_ups < 60);
    simple.close().wait().unwrap();
}

/// Each pause is at least 100 ms once an error has come a few times.
#[test]
fn a_server_that_answers_at_once_with_nothing_or_an_error_is_not_asked_in_a_busy_loop() {
    let codes = [v2::Code::MessageNotFound, v2::Code::Ok, v2::Code::InternalServerError];
    let all = codes.map(|code| {
        let proxy = Proxy::start();
        proxy.fail_all::<v2::ReceiveMessageRequest>(Fault::Status(code));
        (clients(&proxy), proxy)
    });
    for ((_, simple, _), proxy) in &all {
        let polls = proxy.wait_for_count::<v2::ReceiveMessageRequest>(12);
        assert!(polls[11].at - polls[0].at >= Duration::from_millis(300));
        simple.close().wait().unwrap();
    }
}

#[test]
fn a_thousand_clients_leave_nothing_behind() {
    let Some(gauge) = Gauge::alone() else { return };
    // A new proxy each time, since its ledger grows. Half are closed and half are dropped.
    // Six at once, since a consumer's close takes half a second.
    let cycle = |_| {
        let proxies = [(); 6].map(|()| Proxy::start());
        let all = proxies.each_ref().map(clients);
        let closed = all.iter().step_by(2).flat_map(|(producer, _, push)| [&**producer, &**push]);
        let closed = closed.chain(all.iter().map(|(_, simple, _)| &**simple));
        try_join_all(closed.map(|it| it.close())).wait().unwrap();
    };
    (0..6).for_each(cycle);
    let (threads, descriptors, resident) = (gauge.threads(), gauge.descriptors(), gauge.resident());
    (0..50).for_each(cycle);
    eventually("the sockets to close", || gauge.descriptors() <= descriptors);
    assert!(gauge.threads() <= threads);
    let growth = gauge.resident().saturating_sub(resident);
    assert!(growth < 2 * MIB, "{growth} bytes");
}

#[test]
fn a_connection_that_can_be_neither_written_nor_closed_in_order_does_not_outlive_its_client() {
    let Some(gauge) = Gauge::alone() else { return };
    let proxy = Proxy::start();
    producer(&proxy, &[]).close().wait().unwrap();
    eventually("the first client to be gone", || proxy.open_connections() == 0);
    let relay = Relay::start(&proxy.address());
    let before = gauge.descriptors();
    let address = relay.address();
    let producer = producer(&proxy, &[("endpoints", &address), ("close-timeout", "2s")]);
    // Windows wide enough that only TCP holds the client back.
    let wide = [[0, 4].as_slice(), &(1u32 << 30).to_be_bytes()].concat();
    let frames = [frame(4, 0, &wide), frame(8, 0, &wide[2..])];
    relay.harm(Harm::Inject(frames.concat()));
    relay.harm(Harm::LoseRequests);
    for _ in 0..8 {
        producer.try_enqueue(Message::new("orders", vec![0; 4 * MIB])).unwrap();
    }
    let events = events(&producer);
    eventually("the socket to fill", || gauge.wake_ups(|| sleep(Duration::from_millis(100))) == 0);
    proxy.end_streams();
    wait_for_connections(&events, 1);
    let _ = producer.close().wait();
    // The relay keeps both ends of what it has stopped reading, and so the proxy keeps one.
    eventually("the client's sockets to close", || gauge.descriptors() <= before + 3);
}
