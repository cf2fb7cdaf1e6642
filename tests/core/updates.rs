//! Changes to a running client reach the server, or fail whole.

use rmqcore::ClientType::{Producer, SimpleConsumer};
use rmqcore::ErrorKind::*;
use rmqcore::wire::v2::{self, Code, telemetry_command::Command};
use rmqcore::{Event, Filter, Message, Session, Update};

use crate::harness::{Fault, Proxy, Topic, Wait, eventually};
use crate::support::*;

fn subscribe(session: &Session, topic: &str, filter: Filter) -> rmqcore::Result<()> {
    session.dynamic().update([Update::subscribe(topic, filter)]).wait()
}

fn version(settings: &v2::Settings) -> Option<&str> {
    settings.client_properties.get("version").map(String::as_str)
}

#[test]
fn the_server_has_new_topics_and_properties_when_the_call_returns() {
    let proxy = Proxy::start();
    let session = session(Producer, &proxy, &[]);
    set(&session, "topics", "refunds");
    assert_eq!(topics(&held(&proxy, &session)), ["refunds"]);
    set(&session, "properties.version", "2");
    assert_eq!(version(&held(&proxy, &session)), Some("2"));
    session.dynamic().delete("properties.version").wait().unwrap();
    assert_eq!(version(&held(&proxy, &session)), None);
    assert_eq!(proxy.connections(), 1);
}

#[test]
fn every_proxy_hears_of_a_change_once_and_never_of_the_old_value_again() {
    let proxies = [Proxy::start(), Proxy::start()];
    let topic = Topic::on(&[("b", &proxies[1].address())]);
    proxies[0].script(|script| script.add_topic("orders", topic));
    let session = session(Producer, &proxies[0], &[QUICK_HEARTBEAT]);
    for round in 1..=5 {
        // A reply with news makes the links look at the configuration in mid-change.
        proxies[0].script(|script| script.max_attempts = 10 + round);
        set(&session, "properties.version", &round.to_string());
    }
    for proxy in &proxies {
        pass_heartbeats(proxy, 2);
        let seen = proxy.seen::<v2::Settings>();
        let versions: Vec<_> = seen.iter().map(|seen| version(seen).unwrap_or("0")).collect();
        assert_eq!(versions, ["0", "1", "2", "3", "4", "5"]);
    }
}

#[test]
fn a_refused_change_fails_that_call_and_the_session_goes_on() {
    let proxy = Proxy::start();
    let session = session(SimpleConsumer, &proxy, &[]);
    let (before, events) = (session.settings().unwrap(), events(&session));

    proxy.fail_next::<v2::Settings>(Fault::Grpc(tonic::Code::InvalidArgument, "bad filter"));
    assert_fails(subscribe(&session, "orders", Filter::sql92("a ==")), Rejected, &["bad filter"]);
    proxy.fail_if(|settings: &v2::Settings| {
        topics(settings).contains(&"refunds".into()).then_some(Fault::Status(Code::Forbidden))
    });
    assert_fails(subscribe(&session, "refunds", Filter::tag("*")), Unauthorized, &["ACL"]);
    assert_fails(subscribe(&session, "nowhere", Filter::tag("*")), TopicNotFound, &["nowhere"]);
    assert_eq!(session.settings().unwrap(), before);

    eventually("an answer on the new stream", || {
        proxy.command(Command::PrintThreadStackTraceCommand(Default::default()));
        !proxy.seen::<v2::TelemetryCommand>().is_empty()
    });
    set(&session, "properties.version", "2");
    assert_eq!(topics(&held(&proxy, &session)), ["orders"]);
    assert!(!events.all().iter().any(|event| matches!(event, Event::Disconnected { .. })));
}

#[test]
fn a_change_that_one_proxy_refuses_is_taken_back_from_the_other() {
    let (first, second) = (Proxy::start(), Proxy::start());
    first.script(|script| script.add_topic("orders", Topic::on(&[("b", &second.address())])));
    let session = session(Producer, &first, &[]);
    second.fail_next::<v2::Settings>(Fault::Status(Code::InvalidClientProperties));
    assert_fails(session.dynamic().set("properties.version", "2").wait(), InvalidProperties, &[]);
    first.wait_for::<v2::Settings>(|seen| version(seen).is_some());
    eventually("the old Settings", || version(&held(&first, &session)).is_none());
}

#[test]
fn in_an_outage_properties_can_change_but_filters_cannot() {
    let proxy = Proxy::start();
    let session = session(SimpleConsumer, &proxy, &[]);
    let events = events(&session);
    proxy.stop();
    events.wait_for(|event| matches!(event, Event::Disconnected { .. }));
    assert_fails(session.dynamic().set("tag", "paid").wait(), Unavailable, &[&proxy.address()]);
    set(&session, "properties.version", "2");
    proxy.resume();
    wait_for_connections(&events, 1);
    assert_eq!(version(&held(&proxy, &session)), Some("2"));
}

#[test]
fn a_change_made_in_an_outage_and_then_refused_does_not_lock_the_client_out() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[]);
    let logs = logs(&producer);
    proxy.stop();
    set(&producer, "properties.version", "2");
    proxy.fail_if(|settings: &v2::Settings| {
        version(settings).map(|_| Fault::Status(Code::InvalidClientProperties))
    });
    proxy.resume();
    producer.send(Message::new("orders", "x")).wait().unwrap();
    logs.wait_for(|log| log.message.contains("40021"));
}

#[test]
fn a_new_request_timeout_bounds_the_next_call() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[("request-timeout", "1h"), ("max-attempts", "1")]);
    set(&producer, "request-timeout", "200ms");
    assert_eq!(held(&proxy, &producer).request_timeout.unwrap().nanos, 200_000_000);
    proxy.fail_all::<v2::SendMessageRequest>(Fault::Silence);
    assert_fails(producer.send(Message::new("orders", "x")).wait(), Timeout, &["200ms"]);
    let sent = proxy.wait_for::<v2::SendMessageRequest>(|_| true);
    assert_eq!(sent.header("grpc-timeout"), "200m");
}

#[test]
fn a_new_log_level_applies_to_the_next_record() {
    let proxy = Proxy::start();
    let session = session(Producer, &proxy, &[]);
    let logs = logs(&session);
    let records_of_a_command = |answers| {
        proxy.command(Command::PrintThreadStackTraceCommand(Default::default()));
        proxy.wait_for_count::<v2::TelemetryCommand>(answers);
        logs.all().len()
    };
    assert_eq!(records_of_a_command(1), 0);
    set(&session, "log-level", "debug");
    assert_eq!(records_of_a_command(2), 1);
    set(&session, "log-level", "off");
    session.close().wait().unwrap();
    assert_eq!(logs.all().len(), 1);
}

#[test]
fn an_edited_file_reaches_the_server_and_a_refused_edit_is_reported() {
    let (proxy, directory) = (Proxy::start(), tempfile::tempdir().unwrap());
    let (file, draft) = (directory.path().join("client.properties"), directory.path().join("new"));
    let save = |text: &str| {
        std::fs::write(&draft, text).unwrap();
        std::fs::rename(&draft, &file).unwrap();
    };
    save("properties.version=1\n");
    let mut builder = builder(Producer, &proxy.address(), &[("reload-interval", "10ms")]);
    let session = Session::new(builder.load_file(&file).build().unwrap()).unwrap();
    let events = events(&session);
    session.start().wait().unwrap();

    proxy.script(|script| script.add_user("ak", "sk"));
    save("properties.version=2\naccess-key=ak\nsecret-key=sk\n");
    events.wait_for(|event| matches!(event, Event::Reloaded { .. }));
    assert_eq!(version(&held(&proxy, &session)), Some("2"));

    save("properties.version=3\naccess-key=ak\nsecret-key=typo\n");
    events.wait_for(
        |e| matches!(e, Event::ReloadFailed { reason, .. } if reason.contains("UNAUTHORIZED")),
    );
    assert_eq!(value(&session, "properties.version").unwrap(), "2");
}
