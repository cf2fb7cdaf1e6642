//! What goes on when etcd does not.

use rmqcore::ClientType;
use rmqcore::wire::v2::Code;

use crate::etcd::{Etcd, reserve_port, until};
use crate::support::app::{App, RATE, config, done, dynamic};
use crate::support::eventually;
use crate::support::raw::RawClient;
use crate::support::rmqctl::{GatewayProcess, ask_json, command};

#[tokio::test]
async fn with_etcd_stopped_calls_are_relayed_overrides_stay_and_a_change_fails_clearly() {
    let upstream = GatewayProcess::start(GatewayProcess::command(&[])).await;
    let mut etcd = Etcd::start().await;
    let [a, b] = etcd.replicas(&["--upstream", &upstream.listen.to_string()]).await;
    let early = App::start(a.listen, &[]).await;
    done(b.admin, "set custom.rate 50").await;
    etcd.kill();
    until(&a, |fleet| fleet.storage_fault.is_some()).await;

    let late = App::start(b.listen, &[]).await;
    assert_eq!(late.value(RATE), "50");
    let sent = RawClient::connect(a.listen, "sender").await.send("orders", b"hello").await;
    assert_eq!(sent.unwrap().code(), Code::NotImplemented, "only the upstream says this");
    assert_eq!(ask_json(a.admin, &["clients"]).await.as_array().unwrap().len(), 2);
    for line in ["set custom.rate 60", "delete custom.rate"] {
        let failed = dynamic(&[a.admin], line).await;
        failed.assert_failed("cannot use etcd");
        failed.assert_failed("nothing was changed");
    }
    let stale = dynamic(&[a.admin], "get-all --json").await;
    assert!(stale.json(0)[0]["value"] == "50" && stale.stderr.contains("out of date"), "{stale:?}");

    etcd.run().await;
    done(a.admin, "set custom.rate 70").await;
    assert_eq!([early.heard(), late.heard()], [["50", "70"], ["50", "70"]]);
}

#[tokio::test]
async fn a_gateway_that_starts_without_etcd_takes_no_override_away() {
    let mut etcd = Etcd::start().await;
    let (listen, _port) = reserve_port();
    let (listen_at, url) = (listen.to_string(), etcd.url.clone());
    let flags =
        ["gateway", "--json", "--listen", &listen_at, "--admin", "127.0.0.1:0", "--etcd", &url];
    let gateway = GatewayProcess::start(command(&flags)).await;
    let app = App::start(listen, &[]).await;
    done(gateway.admin, "set custom.rate 50").await;
    etcd.kill();
    drop(gateway);

    let gateway = GatewayProcess::start(command(&flags)).await;
    let has_control = async || dynamic(&[gateway.admin], "list").await.stdout.contains(RATE);
    eventually("the control stream is back", has_control).await;
    assert_eq!(
        ask_json(gateway.admin, &["client", "show", app.id()]).await["custom"]["rate"],
        "50"
    );
    dynamic(&[gateway.admin], "get-all").await.assert_failed("have not been read yet");
    let mut hasty = config(listen, ClientType::Producer, &[]);
    hasty.set("control.startup-wait", "100ms");
    let joiner = App::with(hasty, |_| Ok(())).await;

    etcd.run().await;
    joiner.comes_to("50").await;
    // The crashed replica is still listed, so the status is that of an incomplete answer.
    let applied = async || dynamic(&[gateway.admin], "status").await.stdout.contains(": 2 applied");
    eventually("it is confirmed", applied).await;
    assert_eq!(app.heard(), ["50"]);
}

#[tokio::test]
async fn a_frozen_etcd_fails_a_change_and_a_dead_member_is_passed_over() {
    let etcd = Etcd::start().await;
    let (dead, _port) = reserve_port();
    let members = format!("http://{dead},{}", etcd.url);
    let gateway = GatewayProcess::start(GatewayProcess::command(&["--etcd", &members])).await;
    let app = App::start(gateway.listen, &[]).await;
    done(gateway.admin, "set custom.rate 50").await;
    etcd.process.as_ref().unwrap().signal("STOP");
    dynamic(&[gateway.admin], "set custom.rate 60").await.assert_failed("cannot use etcd");
    until(&gateway, |fleet| fleet.storage_fault.is_some()).await;
    etcd.process.as_ref().unwrap().signal("CONT");
    until(&gateway, |fleet| fleet.storage_fault.is_none()).await;
    done(gateway.admin, "set custom.rate 70").await;
    assert_eq!(app.heard(), ["50", "70"]);
}

#[tokio::test]
async fn state_that_cannot_be_read_is_neither_served_nor_overwritten() {
    const KEY: &str = "/rmqcore/overrides";
    let etcd = Etcd::start().await;
    etcd.ctl(&["put", KEY, include_str!("../gateway/data/overrides-v1.json")]).await;
    let gateway = GatewayProcess::start(etcd.gateway(&[])).await;
    let app = App::start(gateway.listen, &[("app", "orders"), ("env", "canary")]).await;
    for (text, why) in [(r#"{"version": 3}"#, "format version 3"), ("{", "damaged")] {
        etcd.ctl(&["put", KEY, text]).await;
        until(&gateway, |fleet| fleet.storage_fault().contains(why)).await;
        dynamic(&[gateway.admin], "set custom.rate 60").await.assert_failed(why);
        assert_eq!(etcd.ctl(&["get", KEY, "--print-value-only"]).await.trim(), text);
    }
    assert_eq!(app.heard(), ["50"]);
    etcd.ctl(&["del", KEY]).await;
    app.comes_to("10").await;
}

#[tokio::test]
async fn a_gateway_that_starts_on_a_full_etcd_serves_its_overrides() {
    let mut etcd = Etcd::start().await;
    let first = GatewayProcess::start(etcd.gateway(&[])).await;
    done(first.admin, "set custom.rate 50 --force").await;
    drop(first);
    etcd.kill();
    etcd.flags = vec!["--quota-backend-bytes=1".into()];
    etcd.run().await;

    let gateway = GatewayProcess::start(etcd.gateway(&[])).await;
    until(&gateway, |fleet| fleet.storage_fault().contains("space exceeded")).await;
    App::start(gateway.listen, &[]).await.comes_to("50").await;
}
