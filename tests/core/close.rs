//! Close is legal in any state, and bounded.

use std::sync::Arc;

use futures_util::FutureExt;
use rmqcore::ClientType::{Producer, PushConsumer, SimpleConsumer};
use rmqcore::ErrorKind::Closed;
use rmqcore::wire::v2::{self, Code};
use rmqcore::{ConsumeResult, Event};

use crate::harness::{Fault, Proxy, Topic, Wait, eventually, spawn};
use crate::support::*;

type Notice = v2::NotifyClientTerminationRequest;

#[test]
fn close_tells_every_proxy_once_and_disconnects() {
    let proxies = [Proxy::start(), Proxy::start()];
    let topic = Topic::on(&[("b", &proxies[1].address())]);
    proxies[0].script(|script| script.add_topic("orders", topic));
    let session = session(SimpleConsumer, &proxies[0], &[]);
    let events = events(&session);
    let (first, second) = async { tokio::join!(session.close(), session.close()) }.wait();
    first.and(second).and(session.close().wait()).unwrap();

    for proxy in &proxies {
        let groups: Vec<_> =
            proxy.seen::<Notice>().into_iter().flat_map(|n| n.request.group).collect();
        assert_eq!(groups, [v2::Resource { name: "billing".into(), ..Default::default() }]);
        eventually("the connection to close", || proxy.open_connections() == 0);
        assert_eq!(proxy.settings_of(session.client_id()), None);
    }
    assert!(matches!(events.all()[..], [Event::Closed { .. }]));
    assert_fails(session.start().wait(), Closed, &[]);
    assert_fails(session.route("orders").wait(), Closed, &[]);
    assert_fails(session.dynamic().set("log-level", "off").wait(), Closed, &[]);
}

#[test]
fn close_works_before_a_start_and_after_a_failed_one() {
    let proxy = Proxy::start();
    let unstarted = new_session(&proxy.address(), &[]);
    unstarted.close().wait().unwrap();
    assert_fails(unstarted.start().wait(), Closed, &[]);
    assert_eq!(proxy.connections(), 0);

    proxy.fail_all::<v2::Settings>(Fault::Status(Code::Forbidden));
    let failed = new_session(&proxy.address(), &[]);
    failed.start().wait().unwrap_err();
    failed.close().wait().unwrap();
    assert_fails(failed.start().wait(), Closed, &[]);
}

#[test]
fn close_ends_a_start_that_is_under_way() {
    let proxy = Proxy::start();
    proxy.fail_all::<v2::QueryRouteRequest>(Fault::Silence);
    let options = [("startup-timeout", "1h"), ("request-timeout", "1h")];
    let session = new_session(&proxy.address(), &options);
    let clone = session.clone();
    let starting = spawn(async move { clone.start().await });
    proxy.wait_for_count::<v2::QueryRouteRequest>(1);
    session.close().wait().unwrap();
    assert_fails(starting.wait().unwrap(), Closed, &[]);
    assert_eq!(proxy.seen::<Notice>().len(), 1);
    eventually("the connection to close", || proxy.open_connections() == 0);
}

#[test]
fn close_keeps_its_deadline_with_a_frozen_proxy_and_does_not_wait_for_a_dead_one() {
    for (fail, close_timeout) in [(Proxy::freeze as fn(&Proxy), "100ms"), (Proxy::stop, "1h")] {
        let proxy = Proxy::start();
        let options = [("request-timeout", "1h"), ("close-timeout", close_timeout)];
        let session = session(Producer, &proxy, &options);
        fail(&proxy);
        session.close().wait().unwrap();
        eventually("the link to end", || session.statistics().connections == 0);
    }
}

#[test]
fn dropping_a_client_disconnects_without_a_notice_and_frees_its_listener() {
    for is_started in [false, true] {
        let (proxy, captured) = (Proxy::start(), Arc::new(ConsumeResult::Success));
        let watched = Arc::downgrade(&captured);
        let listener = move |_| std::future::ready(*captured);
        let config = config(PushConsumer, &proxy, &[]);
        let consumer = rmqcore::PushConsumer::new(config, listener).unwrap();
        if is_started {
            consumer.start().wait().unwrap();
            proxy.wait_for_count::<v2::ReceiveMessageRequest>(1);
        }
        drop(consumer);
        eventually("the connection to close", || proxy.open_connections() == 0);
        eventually("the listener to be freed", || watched.strong_count() == 0);
        assert!(proxy.seen::<Notice>().is_empty());
    }
}

#[test]
fn a_wait_for_a_close_ends_only_when_the_sends_that_it_gave_up_have_their_results() {
    let proxy = Proxy::start();
    proxy.fail_all::<v2::SendMessageRequest>(Fault::Silence);
    let producer = producer(&proxy, &[("close-timeout", "100ms"), ("request-timeout", "1h")]);
    let (events, pending) =
        (events(&producer), producer.try_enqueue(rmqcore::Message::new("orders", "x")));
    assert!(producer.wait_closed().now_or_never().is_none());
    std::thread::scope(|scope| {
        scope.spawn(|| producer.close().wait().unwrap_err());
        producer.wait_closed().wait().unwrap();
        assert_fails(pending.unwrap().now_or_never().unwrap(), Closed, &[]);
        assert!(matches!(events.all().last(), Some(Event::Closed { .. })));
    });
}
