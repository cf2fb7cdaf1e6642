//! Operators' overrides, from `rmqctl` to this project's own client.

use rmqcore::{ClientType, Session};
use serde_json::json;

use crate::fixtures::{inline, join, standalone};
use crate::support::app::{App, RATE, config, done, dynamic, states};
use crate::support::eventually;
use crate::support::raw::producer;
use crate::support::rmqctl::{Running, ask, ask_json, command, finish};

const CANARY: [(&str, &str); 2] = [("app", "orders"), ("env", "canary")];
const PROD: [(&str, &str); 2] = [("app", "orders"), ("env", "prod")];

#[tokio::test]
async fn only_matching_clients_change_each_hears_it_once_and_a_delete_reverts() {
    let upstream = standalone().await;
    let (alone, relaying) = (standalone().await, inline(upstream.listen_address()).await);
    for gateway in [alone, relaying] {
        let (listen, admin) = (gateway.listen_address(), gateway.admin_address());
        let (canary, prod) = (App::start(listen, &CANARY).await, App::start(listen, &PROD).await);
        for _ in 0..2 {
            let set = done(admin, "set custom.rate 50 --where env=canary --where app=orders").await;
            assert_eq!(set["result"], "stored");
            assert_eq!(states(&set), [(canary.id(), "applied")].into());
            assert_eq!(canary.value(RATE), "50");
        }
        let deleted = done(admin, "delete custom.rate --where app=orders --where env=canary").await;
        assert_eq!(states(&deleted), [(canary.id(), "applied")].into());
        assert_eq!(canary.heard(), ["50", "10"]);
        assert_eq!((prod.value(RATE), prod.heard()), ("10".into(), vec![]));
        assert_eq!(done(admin, "get-all").await, json!([]));
    }
}

#[tokio::test]
async fn a_gateway_beside_the_cluster_changes_its_clients() {
    let (cluster, gateway) = (standalone().await, standalone().await);
    let mut config = config(cluster.listen_address(), ClientType::Producer, &[]);
    config.set("control.endpoints", format!("http://{}", gateway.listen_address()));
    let app = App::with(config, |_| Ok(())).await;
    let set = done(gateway.admin_address(), "set requestTimeout 45s").await;
    assert_eq!((&set["key"], states(&set)[app.id()]), (&json!("request-timeout"), "applied"));
    assert_eq!(app.value("request-timeout"), "45s");
}

#[tokio::test]
async fn a_veto_fails_the_command_with_its_message_and_changes_nobody_unless_forced() {
    let gateway = standalone().await;
    let (listen, admin) = (gateway.listen_address(), gateway.admin_address());
    let (easy, strict) = (App::start(listen, &[]).await, App::strict(listen, &[]).await);
    for line in ["set custom.rate 500 --json", "set custom.rate 500 --json --dry-run"] {
        let vetoed = dynamic(&[admin], line).await;
        vetoed.assert_failed("500 would flood the database");
        let report = vetoed.json(1);
        assert_eq!(report["result"], "vetoed");
        assert_eq!(states(&report), [(easy.id(), "would-apply"), (strict.id(), "refused")].into());
    }
    assert_eq!(done(admin, "set custom.rate 50 --dry-run").await["result"], "would-store");
    assert_eq!(done(admin, "get-all").await, json!([]));

    let forced = done(admin, "set custom.rate 600 --force").await;
    assert_eq!(states(&forced), [(easy.id(), "applied"), (strict.id(), "refused")].into());
    assert_eq!(done(admin, "delete custom.rate --dry-run").await["result"], "would-delete");
    assert_eq!((easy.heard(), strict.heard()), (vec!["600".to_owned()], vec![]));
}

#[tokio::test]
async fn a_frozen_client_is_listed_blocks_nothing_and_catches_up() {
    let gateway = standalone().await;
    let (listen, admin) = (gateway.listen_address(), gateway.admin_address());
    let mut connect = command(&["connect", "--type", "producer"]);
    connect.args(["--set", &format!("endpoints=http://{listen}")]);
    connect.args(["--set", "control.startup-wait=30s", "--set", "request-timeout=30s"]);
    let mut frozen = Running::start(connect);
    let ready = frozen.json_line().await;
    let id = ready["client_id"].as_str().unwrap();
    let app = App::start(listen, &[]).await;
    frozen.signal("STOP");

    let set = done(admin, "set max-attempts 7 --wait 500ms").await;
    assert_eq!((&set["result"], states(&set)[id]), (&json!("stored"), "no-answer"));
    eventually("the other applies it", async || app.value("max-attempts") == "7").await;
    assert_eq!(states(&done(admin, "status").await[0])[id], "no-answer");
    frozen.signal("CONT");
    let caught_up = async || states(&done(admin, "status").await[0])[id] == "applied";
    eventually("it catches up", caught_up).await;
}

#[tokio::test]
async fn a_late_joiner_has_its_overrides_when_start_returns_and_its_veto_shows_in_status() {
    let gateway = standalone().await;
    let (listen, admin) = (gateway.listen_address(), gateway.admin_address());
    done(admin, "set custom.rate 500 --force").await;
    done(admin, "set max-attempts 9 --force").await;
    let easy = App::start(listen, &CANARY).await;
    assert_eq!([easy.value(RATE), easy.value("max-attempts")], ["500", "9"]);
    let strict = App::strict(listen, &PROD).await;
    assert_eq!([strict.value(RATE), strict.value("max-attempts")], ["10", "9"]);

    let expected = [(easy.id(), "applied"), (strict.id(), "refused")].into();
    eventually("both report", async || states(&done(admin, "status").await[0]) == expected).await;
    let text = ask(admin, &["dynamic", "status", RATE, "--where", "env=prod"]).await;
    assert!(text.starts_with("custom.rate=500 for all clients: 1 refused\n"), "{text}");
    assert!(text.contains("500 would flood") && !text.contains("max-attempts"), "{text}");
}

#[tokio::test]
async fn the_client_id_wins_then_the_most_terms_then_the_newest() {
    let gateway = standalone().await;
    let (app, admin) =
        (App::start(gateway.listen_address(), &CANARY).await, gateway.admin_address());
    let by_id = format!("--where rocketmq.client-id={}", app.id());
    let both = "--where app=orders --where env=canary";
    for (line, state) in [
        ("set custom.rate 1 --where env=canary".to_owned(), "applied"),
        ("set custom.rate 2 --where app=orders".to_owned(), "applied"),
        (format!("set custom.rate 3 {both}"), "applied"),
        (format!("set custom.rate 4 {by_id}"), "applied"),
        (format!("set custom.rate 5 {both} --dry-run"), "outranked"),
        (format!("set custom.rate 5 {both}"), "outranked"),
        ("set custom.rate 6 --where env=canary".to_owned(), "outranked"),
        (format!("delete custom.rate {by_id}"), "applied"),
        (format!("delete custom.rate {both}"), "applied"),
    ] {
        assert_eq!(states(&done(admin, &line).await)[app.id()], state, "{line}");
    }
    assert_eq!(app.heard(), ["1", "2", "3", "4", "5", "6"]);
    let stored = done(admin, "get-all --where app=orders").await;
    let [stored] = &stored.as_array().unwrap()[..] else { panic!("{stored}") };
    assert_eq!((&stored["value"], &stored["where"]), (&json!("2"), &json!(["app=orders"])));
}

#[tokio::test]
async fn overrides_follow_a_client_whose_properties_change() {
    let gateway = standalone().await;
    let app = App::start(gateway.listen_address(), &PROD).await;
    done(gateway.admin_address(), "set custom.rate 50 --where env=canary --force").await;
    for (env, rate) in [("canary", "50"), ("prod", "10")] {
        app.session.dynamic().set("properties.env", env).await.unwrap();
        app.comes_to(rate).await;
    }
    assert_eq!(app.heard(), ["50", "10"]);
}

#[tokio::test]
async fn clients_that_match_but_lack_the_key_are_listed_and_are_no_veto() {
    let gateway = standalone().await;
    let (listen, admin) = (gateway.listen_address(), gateway.admin_address());
    let app = App::start(listen, &[]).await;
    let consumer = config(listen, ClientType::SimpleConsumer, &[]).build().unwrap();
    let consumer = Session::new(consumer).unwrap();
    consumer.start().await.unwrap();
    let mut guarded = config(listen, ClientType::Producer, &[]);
    guarded.set("control.allow-keys", "log-level");
    let guarded = App::with(guarded, |_| Ok(())).await;
    let _official = join(listen, "official", producer("orders", &[])).await;

    let expected = [
        (app.id(), "applied"),
        (consumer.client_id(), "no-key"),
        (guarded.id(), "no-key"),
        ("official", "no-control"),
    ];
    for line in ["set max-attempts 5", "set custom.rate 50"] {
        assert_eq!(states(&done(admin, line).await), expected.into(), "{line}");
    }
    let keys = done(admin, "list").await;
    for (key, clients) in [(RATE, 1), ("max-attempts", 1), ("log-level", 3)] {
        assert!(
            keys.as_array().unwrap().contains(&json!({"key": key, "clients": clients})),
            "{keys}"
        );
    }

    consumer.dynamic().register(RATE).await.unwrap();
    let applied =
        async || states(&done(admin, "status").await[0])[consumer.client_id()] == "applied";
    eventually("registering the key applies its override", applied).await;
}

#[tokio::test]
async fn a_change_that_cannot_be_meant_is_refused_with_no_client_online() {
    let gateway = standalone().await;
    let admin = gateway.admin_address();
    let _other = App::start(gateway.listen_address(), &PROD).await;
    let huge = format!("set custom.rate {} --force", "9".repeat((64 << 10) + 1));
    for (line, why) in [
        ("set request-timeout soon", "request-timeout: "),
        ("set request-timeuot 5s", "request-timeout"),
        ("set custom.rate 5 --where env=canary", "no matching client"),
        ("set secret-key x --force", "not a key that an operator may set"),
        ("set endpoints 127.0.0.1:1 --force", "not a key that an operator may set"),
        ("set max-attempts 5 --where env=a --where env=b", "two values of env"),
        ("set max-attempts 5 --where rocketmq.gruop=a", "rocketmq.group"),
        ("set max-attempts 5 --wait 61s", "0s to 60s"),
        ("delete max-attempts", "no override of max-attempts for all clients"),
        (&huge, "64 KiB"),
    ] {
        dynamic(&[admin], line).await.assert_failed(why);
    }
    assert_eq!(done(admin, "get-all").await, json!([]));

    for line in ["set request-timeout soon", "set from-the-future 1", "set custom.rate 5"] {
        done(admin, &format!("{line} --where env=canary --force")).await;
    }
    dynamic(&[admin], "delete from-the-future").await.assert_failed("only for: env=canary");
    done(admin, "delete from-the-future --where env=canary").await;
    assert_eq!(done(admin, "get-all").await.as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn client_show_gives_values_and_origins_but_no_secret() {
    let gateway = standalone().await;
    let (listen, admin) = (gateway.listen_address(), gateway.admin_address());
    let mut config = config(listen, ClientType::Producer, &CANARY);
    config.set("access-key", "app").set("secret-key", "hunter2hunter2");
    let app = App::with(config, |_| Ok(())).await;
    done(admin, "set custom.rate 50").await;

    let shown = ask_json(admin, &["client", "show", app.id()]).await;
    assert_eq!(shown, app.session.config().to_json().parse::<serde_json::Value>().unwrap());
    let table = ask(admin, &["client", "show", app.id()]).await;
    let row = table.lines().find(|row| row.starts_with(RATE)).unwrap();
    assert_eq!(Vec::from_iter(row.split_whitespace().take(4)), [RATE, "50", "operator", "10"]);
    assert!(table.contains("secret-key") && !format!("{table}{shown}").contains("hunter2"));

    let _official = join(listen, "official", producer("orders", &[])).await;
    for (id, why) in [("official", "no control stream"), ("nobody", "no client \"nobody\"")] {
        finish(command(&["client", "show", id, "--admin", &admin.to_string()]))
            .await
            .assert_failed(why);
    }
}

#[tokio::test]
async fn separate_gateways_are_all_asked_before_any_is_changed() {
    let gateways = [standalone().await, standalone().await, standalone().await];
    let admins = gateways.each_ref().map(|gateway| gateway.admin_address());
    let easy = App::start(gateways[0].listen_address(), &[]).await;
    let strict = App::strict(gateways[1].listen_address(), &[]).await;
    dynamic(&admins, "set custom.rate 500").await.assert_failed("would flood");
    let (down, _port) = crate::fixtures::closed_port();
    dynamic(&[admins[0], down], "set custom.rate 20").await.assert_failed("nothing was stored");
    assert_eq!(dynamic(&admins, "get-all --json").await.json(0), json!([]));

    let both = [(easy.id(), "applied"), (strict.id(), "applied")].into();
    assert_eq!(states(&dynamic(&admins, "set custom.rate 50 --json").await.json(0)), both);
    assert_eq!(states(&dynamic(&admins, "status --json").await.json(0)[0]), both);
    let twice = [admins[0], admins[1], admins[2], admins[0]];
    assert_eq!(dynamic(&twice, "get-all --json").await.json(0).as_array().unwrap().len(), 3);

    dynamic(&[admins[0], down], "delete custom.rate").await.assert_failed(&down.to_string());
    assert_eq!(dynamic(&admins, "delete custom.rate --json").await.json(0)["result"], "deleted");
    assert_eq!([easy.heard(), strict.heard()], [["50", "10"], ["50", "10"]]);
}
