//! Overrides as used in an incident: expiry, percentages, selectors, pauses, history and undo.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use rmqcore::ClientType::{Producer, SimpleConsumer};
use serde_json::{Value, json};

use crate::fixtures::{HOSTILE, assert_harmless, join, standalone};
use crate::support::app::{App, RATE, config, done, dynamic, states};
use crate::support::eventually;
use crate::support::raw::{RawClient, producer};
use crate::support::rmqctl::{Finished, ask, ask_json, command, finish, operate};

async fn paused_consumer(gateway: SocketAddr, own: &str) -> App {
    let mut config = config(gateway, SimpleConsumer, &[("app", "billing"), ("version", "1.2")]);
    config.set("paused-topics", own).set("consume-rate", "50");
    App::with(config, |_| Ok(())).await
}

/// Runs the words of `line` with a stdout whose reader has gone.
async fn unread(admin: SocketAddr, line: &str) -> Finished {
    let mut run = command(&Vec::from_iter(line.split(' ')));
    run.args(["--wait", "60s", "--admin", &admin.to_string()]).stdout(std::io::pipe().unwrap().1);
    finish(run).await
}

fn column(list: &Value, name: &str) -> Value {
    list.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

#[tokio::test]
async fn an_override_expires_at_the_gateway_and_in_a_client_that_has_lost_it() {
    let gateway = standalone().await;
    let (app, admin) =
        (App::start(gateway.listen_address(), &[("app", "a")]).await, gateway.admin_address());
    done(admin, "set custom.rate 20").await;
    assert!(done(admin, "set custom.rate 30 --where app=a --ttl 2s").await["expires"].is_string());
    app.comes_to("20").await;
    eventually("it is gone", async || {
        column(&done(admin, "get-all").await, "value") == json!(["20"])
    })
    .await;

    done(admin, "set custom.rate 40 --where app=a --ttl 5s").await;
    operate(admin, "block --all --ttl 5s").await.json(0);
    drop(gateway);
    assert_eq!((&*app.value(RATE), &*app.value("blocked-topics")), ("40", "*"));
    app.comes_to("20").await;
    eventually("the block ends", async || {
        app.session.config().get("blocked-topics").unwrap().is_none()
    })
    .await;
    assert_eq!(app.heard(), ["20", "30", "20", "40", "20"]);
}

#[tokio::test]
async fn a_larger_percentage_only_adds_clients() {
    let gateway = standalone().await;
    let (mut sessions, admin) = (Vec::new(), gateway.admin_address());
    for n in 0..200 {
        sessions
            .push(join(gateway.listen_address(), &format!("pod-{n}"), producer("t", &[])).await);
    }
    let mut before = BTreeSet::new();
    for percent in [10, 50, 90, 100] {
        let report = done(admin, &format!("set log-level warn --force --percent {percent}")).await;
        let now = BTreeSet::from_iter(states(&report).into_keys().map(String::from));
        assert!(
            now.is_superset(&before) && now.len().abs_diff(2 * percent) <= 15,
            "{percent}: {}",
            now.len()
        );
        assert_eq!(states(&done(admin, "status").await[0]).len(), now.len());
        before = now;
    }
    assert_eq!(before.len(), 200);
    let app = App::start(gateway.listen_address(), &[]).await;
    for percent in [1, 99] {
        let report =
            done(admin, &format!("set custom.rate {percent} --force --percent {percent}")).await;
        let is_among = states(&report).contains_key(app.id());
        assert_eq!(app.value(RATE), if is_among { percent } else { 10 }.to_string());
    }
}

#[tokio::test]
async fn a_selector_can_exclude_a_value_and_list_several() {
    let gateway = standalone().await;
    let (mut sessions, admin) = (Vec::new(), gateway.admin_address());
    for version in ["1", "2", "3", "1,2"] {
        sessions.push(
            join(gateway.listen_address(), version, producer("t", &[("version", version)])).await,
        );
    }
    sessions.push(join(gateway.listen_address(), "none", producer("t", &[])).await);
    for (terms, expected) in [
        ("version!=1", json!(["1,2", "2", "3", "none"])),
        ("version=1,2", json!(["1", "1,2", "2"])),
        ("version!=1,3", json!(["1,2", "2", "none"])),
        ("version=2,3 --where version!=2", json!(["3"])),
        ("rocketmq.language=JAVA,GOLANG --where version=3", json!(["3"])),
    ] {
        assert_eq!(
            column(&operate(admin, &format!("clients --where {terms}")).await.json(0), "client_id"),
            expected
        );
        let set = done(admin, &format!("set log-level warn --force --where {terms}")).await;
        assert_eq!(column(&set["clients"], "client_id"), expected, "{terms}");
        done(admin, &format!("delete log-level --where {terms}")).await;
    }
}

#[tokio::test]
async fn pauses_and_limits_add_up_also_with_the_clients_own() {
    let gateway = standalone().await;
    let (app, admin) =
        (paused_consumer(gateway.listen_address(), "own").await, gateway.admin_address());
    let run = async |line: &str| operate(admin, line).await.json(0);
    run("pause --where app=billing --topic a").await;
    run("pause --where app=billing --topic b").await;
    let narrow = run("pause --where app=billing --where version=1.2 --topic c").await;
    assert_eq!(states(&narrow)[app.id()], "applied");
    assert_eq!(app.value("paused-topics"), "a,b,c,own");
    let resumed = run("resume --where app=billing --topic a").await;
    assert!(
        resumed["clients"][0]["reason"]
            .as_str()
            .unwrap()
            .contains("c for app=billing version=1.2 holds too")
    );
    assert_eq!(app.value("paused-topics"), "b,c,own");
    operate(admin, "resume --where app=billing --topic c")
        .await
        .assert_failed("is b, which lacks c");

    // One more topic changes nothing for the others.
    operate(admin, "pause --where app=billing --ttl 1h")
        .await
        .assert_failed("has b with another --ttl");
    run("pause --where app=billing --topic b --ttl 1h").await;
    let short = operate(admin, "pause --where app=billing --ttl 1s").await;
    assert!(short.stderr.contains("keeps their later expiry"), "{short:?}");
    operate(admin, "resume --where app=billing --topic b").await.assert_failed("has every topic");
    run("resume --where app=billing").await;
    run("resume --where version=1.2 --where app=billing").await;
    assert_eq!(app.value("paused-topics"), "own");

    for (line, rate) in [
        ("--all --consume-rate 100", "50"),
        ("--all --consume-rate 5", "5"),
        ("--where app=billing --consume-rate 20", "5"),
    ] {
        run(&format!("limit {line}")).await;
        assert_eq!(app.value("consume-rate"), rate, "{line}");
    }
}

#[tokio::test]
async fn a_pause_or_a_block_waits_for_a_client_that_is_not_online_and_a_limit_does_not() {
    let gateway = standalone().await;
    let (listen, admin) = (gateway.listen_address(), gateway.admin_address());
    operate(admin, "limit --send-rate 5 --where app=billing")
        .await
        .assert_failed("no matching client is online");
    for command in ["pause", "block"] {
        let stored =
            operate(admin, &format!("{command} --where app=billing --reason INC-42")).await;
        assert!(
            stored.json(0)["result"] == "stored" && stored.stderr.contains("warning: no matching"),
            "{stored:?}"
        );
        assert_eq!(operate(admin, command).await.status, Some(2));
    }
    assert_eq!(paused_consumer(listen, "").await.value("paused-topics"), "*");
    let producer =
        rmqcore::Producer::new(config(listen, Producer, &[("app", "billing")]).build().unwrap())
            .unwrap();
    producer.start().await.unwrap();
    let refusal = producer.send(rmqcore::Message::new("orders", "x")).await.unwrap_err();
    assert_eq!(refusal.message(), "topic orders is blocked by 127.0.0.1: INC-42");
    assert_eq!((refusal.rocketmq_code(), refusal.is_retriable()), (Some(40300), false));
    eventually("top has it", async || {
        ask(admin, &["top", "--once"]).await.contains("is blocked by")
    })
    .await;
}

#[tokio::test]
async fn the_history_tells_who_when_why_old_and_new_and_changes_are_undone_newest_first() {
    let gateway = standalone().await;
    let (app, admin) = (App::start(gateway.listen_address(), &[]).await, gateway.admin_address());
    for line in [
        "set custom.rate 20",
        "set custom.rate 20",
        "set custom.rate 30 --reason why",
        "delete custom.rate",
    ] {
        done(admin, line).await;
    }
    let history = done(admin, "history").await;
    assert_eq!(column(&history, "revision"), json!([1, 2, 3]));
    let second = &history[1];
    assert_eq!(
        [&second["old"]["value"], &second["new"]["value"], &second["reason"], &second["by"]],
        ["20", "30", "why", "127.0.0.1"]
    );
    second["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();

    dynamic(&[admin], "undo 2").await.assert_failed("has been deleted since");
    assert_eq!(done(admin, "undo 3 --dry-run").await["result"], "would-restore");
    assert_eq!(states(&done(admin, "undo 3 --wait 60s").await)[app.id()], "applied");
    dynamic(&[admin], "undo 1").await.assert_failed("change 4 came after it");
    done(admin, "undo 2 --wait 60s").await;
    assert_eq!(done(admin, "undo 1 --wait 60s").await["result"], "deleted");
    dynamic(&[admin], "undo 1").await.assert_failed("nothing left to undo");
    dynamic(&[admin], "undo 99").await.assert_failed("no change 99");
    assert_eq!(app.heard(), ["20", "30", "10", "30", "20", "10"]);

    ask(admin, &["block", "--all", "--reason", HOSTILE]).await;
    for command in ["history", "get-all", "export"] {
        assert_harmless(&ask(admin, &["dynamic", command]).await);
    }
}

#[tokio::test]
async fn an_export_applies_elsewhere_once_and_a_bad_file_changes_nothing() {
    let (from, to) = (standalone().await, standalone().await);
    let (file, admin) = (tempfile::NamedTempFile::new().unwrap(), to.admin_address());
    for line in [
        "log-level warn --where env=a,b --percent 30",
        "custom.rate 20 --where app!=x --reason why",
        "send-rate 1 --ttl 1h",
    ] {
        done(from.admin_address(), &format!("set {line} --force")).await;
    }
    let exported = ask(from.admin_address(), &["dynamic", "export"]).await;
    let apply = async |text: &str, flags: &str| {
        std::fs::write(&file, text).unwrap();
        dynamic(&[admin], format!("apply -f {} {flags}", file.path().display()).trim()).await
    };
    for line in ["set batch.linger 1ms --force", "set max-attempts 3 --force --ttl 1h"] {
        done(admin, line).await;
    }
    let revisions = async || done(admin, "history").await.as_array().unwrap().len();
    assert_eq!(
        (apply(&exported, "--prune --dry-run").await.status, revisions().await),
        (Some(0), 2)
    );
    for _ in 0..2 {
        let applied =
            apply(&format!("\u{feff}{}", exported.replace('\n', "\r\n")), "--prune").await;
        assert_eq!((applied.status, revisions().await), (Some(0), 5), "{applied:?}");
    }
    assert_eq!(ask(admin, &["dynamic", "export"]).await, exported);
    assert_eq!(
        column(&done(admin, "get-all").await, "key"),
        json!([RATE, "log-level", "max-attempts"])
    );

    done(admin, "set log-level error --where env=a,b --ttl 1h --force").await;
    assert!(apply(&exported, "").await.stderr.contains("log-level=error for env=a,b until"));

    let _strict = App::strict(to.listen_address(), &[]).await;
    let changed = exported.replace("warn", "debug");
    for (text, why) in [
        (changed.replace("\"20\"", "\"500\""), "override 2: custom.rate=500 for app!=x is vetoed"),
        (changed.replace(RATE, "log-levl"), "did you mean `log-level`"),
        (changed.replace("\"where\"", "\"when\""), "unknown field `when`"),
        (String::new(), "line 1"),
    ] {
        apply(&text, "--prune").await.assert_failed(why);
    }
    assert_eq!(revisions().await, 6);
}

#[tokio::test]
async fn refusals_lists_refused_clients_and_vetoes() {
    let gateway = standalone().await;
    let (listen, admin) = (gateway.listen_address(), gateway.admin_address());
    let settings = producer("t", &[("app", HOSTILE), ("rocketmq.reserved", "x")]);
    RawClient::connect(listen, "bad").await.open(settings).await.unwrap().refusal().await;
    let strict = App::strict(listen, &[]).await;
    dynamic(&[admin], "set custom.rate 500").await.assert_failed("vetoed");
    let refusals = ask_json(admin, &["refusals"]).await;
    assert_eq!(column(&refusals, "client_id"), json!(["bad", strict.id()]));
    assert!(refusals[0]["reason"].as_str().unwrap().contains("rocketmq.reserved"));
    assert_eq!(refusals[1]["vetoed"]["value"], "500");
    assert_harmless(&ask(admin, &["refusals"]).await);
}

#[tokio::test]
async fn a_closed_stdout_neither_stops_a_change_halfway_nor_hides_its_failure() {
    let gateway = standalone().await;
    let (file, admin) = (tempfile::NamedTempFile::new().unwrap(), gateway.admin_address());
    for line in ["set custom.a 1 --force", "set custom.b 1 --force"] {
        done(admin, line).await;
    }
    let wanted = ["custom.c", "custom.d"].map(|key| json!({"key": key, "value": "1", "where": []}));
    std::fs::write(&file, json!({"overrides": wanted}).to_string()).unwrap();
    let apply = format!("dynamic apply --prune -f {}", file.path().display());
    assert_eq!(unread(admin, &apply).await.status, Some(0));
    assert_eq!(column(&done(admin, "get-all").await, "key"), json!(["custom.c", "custom.d"]));

    let _producer = App::start(gateway.listen_address(), &[]).await;
    unread(admin, "limit --all --send-rate 5 --consume-rate 5")
        .await
        .assert_failed("lets an operator set consume-rate");
}

#[tokio::test]
async fn an_undo_restores_an_overrides_rank() {
    let gateway = standalone().await;
    let app = App::start(gateway.listen_address(), &[("app", "x"), ("env", "y")]).await;
    let admin = gateway.admin_address();
    for line in ["4 --where app=x", "9 --where env=y", "1 --where app=x"] {
        done(admin, &format!("set custom.rate {line}")).await;
    }
    let undone = done(admin, "undo 3 --wait 60s").await;
    assert_eq!((&undone["revision"], states(&undone)[app.id()]), (&json!(1), "outranked"));
    app.comes_to("9").await;
    dynamic(&[admin], "undo 3").await.assert_failed("change 4 came after it");
}

#[tokio::test]
async fn an_export_is_json_whatever_its_reasons_hold() {
    let gateway = standalone().await;
    let (admin, reason) = (gateway.admin_address(), format!("\u{200e}{HOSTILE}"));
    ask(admin, &["block", "--all", "--reason", &reason]).await;
    assert_eq!(done(admin, "export").await["overrides"][0]["reason"], reason);
}

#[tokio::test]
async fn an_export_with_forced_overrides_applies_where_it_came_from() {
    let gateway = standalone().await;
    let (file, admin) = (tempfile::NamedTempFile::new().unwrap(), gateway.admin_address());
    for line in ["set future-key 1 --force", "set request-timeout soon --force"] {
        done(admin, line).await;
    }
    std::fs::write(&file, ask(admin, &["dynamic", "export"]).await).unwrap();
    ask(admin, &["dynamic", "apply", "-f", file.path().to_str().unwrap()]).await;
    assert_eq!(column(&done(admin, "history").await, "revision"), json!([1, 2]));
    dynamic(&[admin], "set future-key 2").await.assert_failed("unknown key");
}

#[tokio::test]
async fn a_list_in_another_order_names_the_same_override() {
    let gateway = standalone().await;
    let admin = gateway.admin_address();
    let _spelt = join(gateway.listen_address(), "spelt", producer("t", &[("app", "b,a")])).await;
    let first = operate(admin, "pause --where app=b,a --topic x").await.json(0);
    assert_eq!(column(&first["clients"], "client_id"), json!(["spelt"]));
    operate(admin, "pause --where app=a,b --topic y").await.json(0);
    assert_eq!(column(&done(admin, "get-all --where app=a,b").await, "value"), json!(["x,y"]));
    operate(admin, "resume --where app=a,b").await.json(0);
    assert_eq!(done(admin, "get-all").await, json!([]));
}
