//! An operator's everyday slips, which must change no client and say what was meant.

use rmqcore::{ClientType, Session};
use serde_json::json;

use crate::fixtures::{gateway_with, join, standalone};
use crate::support::app::{App, RATE, config, done, dynamic, states};
use crate::support::raw::producer;
use crate::support::rmqctl::{ask, ask_json, command, finish};

const BILLING: [(&str, &str); 4] =
    [("app", "billing"), ("env", "prod"), ("version", "1.2"), ("instance", "pod-7")];

#[tokio::test]
async fn a_change_names_its_clients_and_one_that_none_would_take_is_refused_with_a_suggestion() {
    let gateway = standalone().await;
    let (app, admin) =
        (App::start(gateway.listen_address(), &BILLING).await, gateway.admin_address());
    let _official = join(gateway.listen_address(), "o", producer("t", &[("app", "legacy")])).await;
    let forgotten = ["dynamic", "set", "send-timeout", "1ms", "--admin", &admin.to_string()];
    let forgotten = finish(command(&forgotten)).await;
    assert_eq!(forgotten.status, Some(2));
    assert!(forgotten.stderr.contains("--where") && forgotten.stderr.contains("--all"));

    for (line, why) in [
        ("send-timeout 9s --where ap=billing", "did you mean `--where app=billing`?"),
        ("send-timeout 9s --where app=biling", "did you mean `--where app=billing`?"),
        ("send-timeout 9s --where app=Billing --dry-run", "did you mean `--where app=billing`?"),
        ("send-timeout 9s --where app=billing,env=prod", "`--where app=billing --where env=prod`?"),
        ("send-timeout 9s --where topic=orders", "did you mean `--where rocketmq.topic=orders`?"),
        (
            "send-timeout 9s --where app=shipping",
            "no matching client is online; nothing was stored",
        ),
        ("send-timeout 9s --where app=legacy", "lets an operator set send-timeout"),
        ("await-duration 9s --where app=billing", "lets an operator set await-duration"),
        ("custom.rte 5 --where app=billing", "did you mean `custom.rate`?"),
        ("send-timout 9s --all", "unknown key; did you mean `send-timeout`?"),
        ("retries 9 --all", "unknown key; `rmqctl dynamic list` shows the keys"),
    ] {
        dynamic(&[admin], &format!("set {line}")).await.assert_failed(why);
    }
    let refused = dynamic(&[admin], "set send-timeout 9s --where app=x --json").await.json(1);
    assert_eq!(refused["result"], "unmatched");
    assert_eq!(
        (done(admin, "get-all").await, app.value("send-timeout")),
        (json!([]), "30s".into())
    );

    done(admin, "set send-timeout 9s --where app=shipping --force").await;
    assert_eq!(done(admin, "delete send-timeout --where app=shipping").await["result"], "deleted");
}

#[tokio::test]
async fn setting_the_value_that_an_override_has_keeps_its_revision_and_its_rank() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let gateway = gateway_with(|options| options.audit_log = Some(log.path().into())).await;
    let (app, admin) =
        (App::start(gateway.listen_address(), &BILLING).await, gateway.admin_address());
    let first = done(admin, "set send-timeout 5s --where app=billing").await;
    done(admin, "set send-timeout 6s --where env=prod").await;
    for same in ["5s", "5000ms", "5s --force"] {
        let again = done(admin, &format!("set send-timeout {same} --where app=billing")).await;
        assert_eq!([&again["revision"], &again["time"]], [&first["revision"], &first["time"]]);
        assert_eq!((&again["unchanged"], states(&again)[app.id()]), (&json!(true), "outranked"));
    }
    assert_eq!((&first["unchanged"], app.value("send-timeout")), (&json!(false), "6s".into()));
    assert_eq!(std::fs::read_to_string(&log).unwrap().matches("override-set").count(), 2);
}

#[tokio::test]
async fn a_consumer_refuses_an_invisible_duration_that_its_proxy_would() {
    let gateway = standalone().await;
    let admin = gateway.admin_address();
    let start = async |app: &str, own: &str| {
        let mut config =
            config(gateway.listen_address(), ClientType::SimpleConsumer, &[("app", app)]);
        let session = Session::new(config.set("invisible-duration", own).build().unwrap()).unwrap();
        session.start().await.unwrap();
        session
    };
    let (stock, lowered) = (start("stock", "30s").await, start("lowered", "2s").await);
    dynamic(&[admin], "set invisible-duration 5s --all").await.assert_failed("its minimum is 10s");
    let forced = done(admin, "set invisible-duration 5s --all --force").await;
    let expected = [(stock.client_id(), "refused"), (lowered.client_id(), "applied")];
    assert_eq!(states(&forced), expected.into());
    assert_eq!(
        states(&done(admin, "set invisible-duration 10s").await)[stock.client_id()],
        "applied"
    );
}

#[tokio::test]
async fn a_listing_takes_rocketmqs_spellings_and_suggests_when_it_is_empty() {
    let gateway = standalone().await;
    let (_app, admin) =
        (App::start(gateway.listen_address(), &BILLING).await, gateway.admin_address());
    let spelt =
        ["clients", "--where", "rocketmq.language=RUST", "--where", "rocketmq.type=PRODUCER"];
    assert_eq!(ask_json(admin, &spelt).await.as_array().unwrap().len(), 1);
    let empty = ["clients", "--json", "--where", "app=biling", "--admin", &admin.to_string()];
    let empty = finish(command(&empty)).await;
    assert_eq!(empty.json(0), json!([]));
    assert!(empty.stderr.contains("did you mean `--where app=billing`?"), "{empty:?}");
}

#[tokio::test]
async fn an_override_stored_with_rocketmqs_spelling_stays_idle_and_can_be_deleted() {
    let state = tempfile::TempDir::new().unwrap();
    let entry = json!({"key": RATE, "value": "5", "where": ["rocketmq.language=RUST"], "revision": 1, "time": ""});
    let document = json!({"version": 1, "revision": 1, "overrides": [entry]});
    std::fs::write(state.path().join("overrides.json"), document.to_string()).unwrap();
    let gateway = gateway_with(|options| options.state = Some(state.path().into())).await;
    assert_eq!(App::start(gateway.listen_address(), &[]).await.value(RATE), "10");
    done(gateway.admin_address(), "delete custom.rate --where rocketmq.language=RUST").await;
    assert_eq!(done(gateway.admin_address(), "get-all").await, json!([]));
}

#[tokio::test]
async fn tables_of_clients_show_their_app_version_and_instance() {
    let gateway = standalone().await;
    let (app, admin) =
        (App::start(gateway.listen_address(), &BILLING).await, gateway.admin_address());
    for line in [
        "dynamic set custom.rate 5 --all --wait 60s",
        "dynamic status",
        "producer-connection -t orders",
        "clients",
        "dynamic delete custom.rate --all --wait 60s",
    ] {
        let table = ask(admin, &Vec::from_iter(line.split(' '))).await;
        let row = table.lines().find(|row| row.starts_with(app.id())).unwrap();
        assert!(["billing", "1.2", "pod-7"].iter().all(|label| row.contains(label)), "{table}");
    }
}

#[tokio::test]
async fn a_pause_of_a_blank_topic_is_refused() {
    let gateway = standalone().await;
    let admin = gateway.admin_address();
    let pause = command(&["pause", "--all", "--topic", " ", "--admin", &admin.to_string()]);
    finish(pause).await.assert_failed("name a valid topic");
    assert_eq!(done(admin, "get-all").await, json!([]));
}

#[tokio::test]
async fn a_percentage_that_leaves_out_every_matching_client_is_named() {
    let gateway = standalone().await;
    // The hash of this id and the key puts it at 25.
    let _outside = join(gateway.listen_address(), "pod-0", producer("t", &[])).await;
    let refused = dynamic(&[gateway.admin_address()], "set log-level warn --percent 20").await;
    refused.assert_failed("falls within the 20%");
    assert!(refused.stdout.contains("falls within the 20%"), "{refused:?}");
}
