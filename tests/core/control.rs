//! Beside mode and operators' overrides: what a gateway can and cannot do to a client.

use std::future::pending;
use std::net::TcpListener;

use rmqcore::wire::v1::{self, control_request::Content as Said, control_response::Content};
use rmqcore::wire::v2::{self, telemetry_command::Command};
use rmqcore::{
    Change, ErrorKind, Event, Message, Producer, Session, Source, TransactionResolution,
};

use crate::fake_gateway::{FakeGateway, OFFER, overrides};
use crate::harness::{ClosedPort, Proxy, Wait, eventually, message};
use crate::support::*;

const SECRET: &str = "marker-secret-4711";
const KEYS: [(&str, &str); 2] = [("access-key", "app"), ("secret-key", SECRET)];

fn beside(proxy: &Proxy, gateway: &str, options: Options) -> Session {
    let endpoints = format!("http://{gateway}");
    new_session(&proxy.address(), &[&[("control.endpoints", endpoints.as_str())], options].concat())
}

fn started(proxy: &Proxy, gateway: &FakeGateway, options: Options) -> Session {
    let session = beside(proxy, &gateway.address, options);
    session.start().wait().unwrap();
    session
}

fn changes_of(session: &Session, key: &str) -> Record<Change> {
    let record = Record::new();
    session.dynamic().listen(key, record.listener()).unwrap().detach();
    record
}

fn register_rate(session: &Session) {
    let validator = |value: String| async move {
        match value.as_str() {
            "silence" => pending().await,
            "7" => Err("must be below 1".to_owned()),
            _ => Ok(()),
        }
    };
    session.dynamic().register_validated("custom.rate", validator).wait().unwrap();
}

fn check(gateway: &FakeGateway, id: u64, key: &str, value: &str) {
    gateway.tell(Content::Check(v1::CheckValue { id, key: key.into(), value: value.into() }));
}

#[test]
fn an_override_wins_over_the_application_and_its_removal_restores_that_value() {
    let (proxy, gateway) = (Proxy::start(), FakeGateway::start(None));
    let session = started(&proxy, &gateway, &[]);
    let changes = changes_of(&session, "request-timeout");

    assert!(gateway.impose(1, &[("request-timeout", "15s")]).refusals.is_empty());
    assert_eq!(held(&proxy, &session).request_timeout.unwrap().seconds, 15);
    set(&session, "request-timeout", "12s");
    gateway.impose(2, &[("request-timeout", "15s"), ("max-attempts", "9")]);
    assert_eq!(session.dynamic().overrides()["request-timeout"], "15s");
    gateway.impose(3, &[]);

    let heard: Vec<_> = changes.all().into_iter().map(|c| (c.new.unwrap(), c.source)).collect();
    assert_eq!(heard, [("15s".into(), Source::Operator), ("12s".into(), Source::Runtime)]);
    assert_eq!(value(&session, "max-attempts"), None);
}

#[test]
fn a_client_has_its_overrides_when_start_returns_and_keeps_them_without_the_gateway() {
    let proxy = Proxy::start();
    let gateway =
        FakeGateway::start(Some(overrides(1, &[("max-attempts", "9"), ("custom.rate", "7")])));
    let session = beside(&proxy, &gateway.address, &[("control.startup-wait", "1m")]);
    let events = events(&session);
    register_rate(&session);
    session.start().wait().unwrap();
    assert_eq!(value(&session, "max-attempts").unwrap(), "9");
    assert!(gateway.report(|_| true).refusals["custom.rate"].contains("must be below 1"));

    let changes = changes_of(&session, "max-attempts");
    gateway.fail_streams();
    events.wait_for(|event| matches!(event, Event::GatewayDisconnected { .. }));
    let reports = || gateway.said.all().iter().filter(|s| matches!(s, Said::Report(_))).count();
    eventually("a second report", || reports() == 2);
    assert_eq!((changes.all(), session.statistics().disconnects), (vec![], 0));
}

#[test]
fn a_gateway_that_is_down_or_frozen_never_affects_messaging() {
    let (proxy, closed) = (Proxy::start(), ClosedPort::new());
    let frozen = TcpListener::bind("127.0.0.1:0").unwrap();
    for gateway in [closed.address(), frozen.local_addr().unwrap().to_string()] {
        // A step that waited for the gateway would take an hour, and the test's wait fails long before.
        let long = ["request-timeout", "startup-timeout", "close-timeout"].map(|key| (key, "1h"));
        let options = [&long[..], &[("control.startup-wait", "1ms")]].concat();
        let producer = Producer::from_session(beside(&proxy, &gateway, &options)).unwrap();
        producer.start().wait().unwrap();
        set(&producer, "properties.version", "2");
        assert_eq!(held(&proxy, &producer).client_properties["version"], "2");
        let receipt = producer.send(Message::new("refunds", "x")).wait().unwrap();
        assert_eq!(system(proxy.stored().last().unwrap()).message_id, receipt.message_id);
        producer.close().wait().unwrap();
        let notice = proxy.seen::<v2::NotifyClientTerminationRequest>().pop().unwrap();
        assert_eq!(notice.header("x-mq-client-id"), producer.client_id());
    }
}

#[test]
fn a_gateway_beside_gets_its_token_and_the_settings_but_no_signature_and_no_say() {
    let (proxy, gateway) = (Proxy::start(), FakeGateway::start(None));
    let options = [&KEYS[..], &[("control.token", "gateway-token"), QUICK_HEARTBEAT]].concat();
    let session = started(&proxy, &gateway, &options);
    session.set_transaction_checker(|_| async { TransactionResolution::Commit }).unwrap();
    let events = events(&session);

    let control =
        gateway.headers.wait_for(|headers| headers.contains_key(v1::CONTROL_OFFER_HEADER));
    assert_eq!(control.get(v1::CONTROL_OFFER_HEADER).unwrap(), OFFER);
    for headers in gateway.headers.wait_for_count(3) {
        assert_eq!(headers.get(v1::CLIENT_TOKEN_HEADER).unwrap(), "gateway-token");
        assert!(!headers.contains_key("authorization"));
    }
    assert_eq!(proxy.seen::<v2::Settings>()[0].header(v1::CLIENT_TOKEN_HEADER), "");
    assert_eq!(value(&session, "server.max-body-size").unwrap(), "4MB");
    set(&session, "properties.version", "2");
    gateway.commands.wait_for(|sent| matches!(&sent.command, Some(Command::Settings(s)) if s.client_properties.len() == 1));

    let message = Some(message("orders", "id", "x"));
    let orphan = v2::RecoverOrphanedTransactionCommand { message, transaction_id: "tx".into() };
    gateway.command(Command::RecoverOrphanedTransactionCommand(orphan));
    gateway.command(Command::PrintThreadStackTraceCommand(Default::default()));
    gateway.commands.wait_for(|sent| matches!(sent.command, Some(Command::ThreadStackTrace(_))));
    let commands = events.all().into_iter().filter(|event| matches!(event, Event::Command { .. }));
    assert_eq!((commands.count(), proxy.seen::<v2::EndTransactionRequest>().len()), (1, 0));

    gateway.command(Command::ReconnectEndpointsCommand(Default::default()));
    proxy.wait_for::<v2::Settings>(|seen| seen.connection == 2);
}

#[test]
fn a_hostile_gateway_gains_nothing() {
    let (proxy, gateway) = (Proxy::start(), FakeGateway::start(None));
    let session =
        started(&proxy, &gateway, &[&KEYS[..], &[("control.token", "marker-token")]].concat());
    session.dynamic().register("custom.note").wait().unwrap();
    let before = session.config().to_json();

    let forbidden = [
        ("secret-key", "mine"),
        ("rocketmq.producer.accessKey", "mine"),
        ("endpoints", "127.0.0.1:1"),
        ("tls.verify", "false"),
        ("control.allow-keys", "*"),
        ("topics", "refunds"),
        ("properties.app", "x"),
        ("server.max-body-size", "1"),
        ("custom.unregistered", "x"),
        ("log-level", "${secret-key}"),
        ("max-attempts", "0"),
    ];
    assert_eq!(gateway.impose(1, &forbidden).refusals.len(), forbidden.len());
    assert_eq!(session.config().to_json(), before);

    let placeholders = "${secret-key} ${file:secret.txt} ${HOME}";
    gateway.impose(2, &[("custom.note", placeholders)]);
    assert_eq!(value(&session, "custom.note").unwrap(), placeholders);
    gateway.tell(Content::Show(v1::ShowConfig { id: 1 }));
    let shown: serde_json::Value = serde_json::from_str(&gateway.answer(1).config_json).unwrap();
    assert_eq!(shown["sources"]["custom.note"]["source"], "operator");
    let everything = format!("{:?}{:?}", gateway.said.all(), gateway.commands.all());
    assert!(!everything.contains("marker-"), "{everything}");
}

#[test]
fn a_timeout_that_no_call_can_meet_does_not_cut_the_client_off_from_its_operator() {
    let (proxy, gateway) = (Proxy::start(), FakeGateway::start(None));
    let session = started(&proxy, &gateway, &[QUICK_HEARTBEAT]);
    gateway.impose(1, &[("request-timeout", "1ms")]);
    pass_heartbeats(&proxy, 2);
    let last = proxy.seen::<v2::HeartbeatRequest>().pop().unwrap();
    assert_eq!(last.header("grpc-timeout"), "1000m");
    assert_eq!(value(&session, "request-timeout").unwrap(), "1ms");
}

#[test]
fn a_check_asks_the_validator_and_changes_nothing_and_a_silent_one_blocks_no_other() {
    let (proxy, gateway) = (Proxy::start(), FakeGateway::start(None));
    let session = started(&proxy, &gateway, &[("callback-timeout", "1h")]);
    register_rate(&session);
    check(&gateway, 1, "custom.rate", "silence");
    check(&gateway, 2, "custom.rate", "7");
    check(&gateway, 3, "custom.rate", "0.5");
    check(&gateway, 4, "max-attempts", "many");
    assert!(gateway.answer(2).refusal().contains("must be below 1"));
    assert_eq!(gateway.answer(3).refusal, None);
    assert!(gateway.answer(4).refusal().contains("a whole number"));
    assert_eq!(value(&session, "custom.rate"), None);

    gateway.impose(1, &[("custom.rate", "0.5")]);
    assert_eq!(gateway.impose(2, &[("custom.rate", "7")]).refusals.len(), 1);
    assert_eq!(value(&session, "custom.rate"), None, "a replaced override must not linger");
}

#[test]
fn a_key_registered_later_is_announced_and_gets_its_override() {
    let (proxy, gateway) = (Proxy::start(), FakeGateway::start(None));
    let session = started(&proxy, &gateway, &[]);
    assert_eq!(gateway.impose(1, &[("custom.rate", "0.5")]).refusals.len(), 1);
    register_rate(&session);
    gateway.report(|report| report.refusals.is_empty());
    assert_eq!(value(&session, "custom.rate").unwrap(), "0.5");
    gateway.said.wait_for(
        |said| matches!(said, Said::Keys(all) if all.keys.contains(&"custom.rate".into())),
    );
}

#[test]
fn allow_keys_narrows_what_may_be_set_and_empty_turns_control_off() {
    let (proxy, gateway) = (Proxy::start(), FakeGateway::start(None));
    let session =
        beside(&proxy, &gateway.address, &[("control.allow-keys", "logLevel, custom.r*")]);
    register_rate(&session);
    session.start().wait().unwrap();
    let report =
        gateway.impose(1, &[("log-level", "warn"), ("custom.rate", "0"), ("max-attempts", "9")]);
    assert_eq!(report.refusals.keys().collect::<Vec<_>>(), ["max-attempts"]);
    let keys = ["custom.rate", "log-level"].map(String::from).into();
    assert_eq!(gateway.said.all()[0], Said::Keys(v1::DynamicKeys { keys }));

    let gateway = FakeGateway::start(Some(overrides(1, &[("max-attempts", "9")])));
    let _session = started(&proxy, &gateway, &[("control.allow-keys", ""), QUICK_HEARTBEAT]);
    let calls = gateway.headers.wait_for_count(4);
    assert!(calls.iter().all(|headers| !headers.contains_key(v1::CONTROL_OFFER_HEADER)));

    let wrong =
        builder(rmqcore::ClientType::Producer, "a:1", &[("control.allow-keys", "secret-key")]);
    assert_fails(wrong.build(), ErrorKind::Config, &["not a key that an operator may set"]);
}
