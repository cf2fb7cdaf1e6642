//! Any one replica acts for all.

use futures_util::future::join_all;
use rmqcore::wire::v1::ListClientsRequest;
use serde_json::json;

use crate::etcd::{Etcd, until};
use crate::support::app::{App, RATE, done, dynamic, states};
use crate::support::raw::{RawClient, producer};
use crate::support::rmqctl::{GatewayProcess, Running, ask, ask_json, command, finish};
use crate::support::{admin, eventually, http_get, listed, listed_ids};

#[tokio::test]
async fn a_change_at_one_replica_is_checked_with_and_reaches_the_clients_of_both() {
    let etcd = Etcd::start().await;
    let [a, b] = etcd.replicas(&[]).await;
    let strict = App::strict(b.listen, &[]).await;
    let only_there = done(a.admin, "set custom.rate 20").await;
    assert_eq!(states(&only_there), [(strict.id(), "applied")].into());
    let easy = App::start(a.listen, &[]).await;
    dynamic(&[a.admin], "set custom.rate 500").await.assert_failed("500 would flood the database");

    let both = [(easy.id(), "applied"), (strict.id(), "applied")].into();
    assert_eq!(states(&done(a.admin, "set custom.rate 50").await), both);
    assert_eq!(states(&done(b.admin, "status").await[0]), both);
    assert_eq!(done(b.admin, "set custom.rate 50").await["unchanged"], true);
    let status = ask_json(a.admin, &["status"]).await;
    for (status, replica) in status.as_array().unwrap().iter().zip([&a, &b]) {
        assert_eq!([&status["admin"], &status["replicas"]], [&json!(replica.admin), &json!(2)]);
    }
    assert_eq!(status[1]["storage"]["up"], true);
    let keys = done(b.admin, "list").await;
    assert!(keys.as_array().unwrap().contains(&json!({"key": RATE, "clients": 2})), "{keys}");
    let deleted = dynamic(&[a.admin, b.admin], "delete custom.rate --json").await.json(0);
    assert_eq!(states(&deleted), both);
    assert_eq!([easy.heard(), strict.heard()], [["20", "50", "10"], ["20", "50", "10"]]);
}

#[tokio::test]
async fn one_replica_lists_counts_watches_and_commands_the_clients_of_both() {
    let etcd = Etcd::start().await;
    let [a, b] = etcd.replicas(&[]).await;
    let at_a = a.admin.to_string();
    let mut watch = Running::start(command(&["clients", "--watch", "--json", "--admin", &at_a]));
    assert_eq!(watch.json_line().await, json!({"event": "synced"}));
    let far = App::start(b.listen, &[("app", "orders")]).await;
    assert_eq!(watch.json_line().await["client_id"], far.id());
    let _near = App::start(a.listen, &[("app", "orders")]).await;

    assert_eq!(ask_json(a.admin, &["clients"]).await.as_array().unwrap().len(), 2);
    for admins in [vec![], vec!["--admin", &at_a]] {
        let counts =
            ask_json(b.admin, &[&["clients", "--group-by", "app"], &admins[..]].concat()).await;
        assert_eq!(counts, json!([{"value": "orders", "clients": 2}]));
    }
    assert_eq!(ask_json(a.admin, &["client", "show", far.id()]).await["custom"]["rate"], "10");
    assert!(ask(a.admin, &["client", "stack", far.id()]).await.contains(far.id()));
    let address = async || {
        let found = listed(a.admin).await.into_iter().find(|client| client.client_id == far.id());
        found.map(|client| client.address)
    };
    let before = address().await;
    ask(a.admin, &["client", "reconnect", far.id()]).await;
    eventually("a new connection", async || address().await != before).await;
    finish(command(&["client", "show", "nobody", "--admin", &at_a]))
        .await
        .assert_failed("no client");
}

#[tokio::test]
async fn pages_run_across_replicas_with_each_client_once() {
    let etcd = Etcd::start().await;
    let [a, b] = etcd.replicas(&[]).await;
    let mut sessions = Vec::new();
    for (replica, ids) in [(&a, "1 2 3 4 8"), (&b, "0 4 5 6 7 9")] {
        for id in ids.split(' ') {
            let client = RawClient::connect(replica.listen, id).await;
            sessions.push(client.session(producer("orders", &[])).await);
        }
    }
    for page_size in 1..6 {
        let (mut request, mut ids) =
            (ListClientsRequest { page_size, ..Default::default() }, String::new());
        loop {
            let page =
                admin(a.admin).await.list_clients(request.clone()).await.unwrap().into_inner();
            assert!(page.clients.len() <= page_size as usize);
            ids.extend(page.clients.into_iter().map(|client| client.client_id));
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                break;
            }
        }
        assert_eq!(ids, "0123456789");
    }
}

#[tokio::test]
async fn changes_made_at_once_on_both_replicas_are_all_kept() {
    let etcd = Etcd::start().await;
    let replicas = etcd.replicas(&[]).await;
    let set = async |n: usize| {
        let set =
            done(replicas[n % 2].admin, &format!("set max-attempts 5 --where pod={n} --force"))
                .await;
        set["revision"].as_u64().unwrap()
    };
    let mut revisions = join_all((0..12).map(set)).await;
    revisions.sort();
    assert_eq!(revisions, Vec::from_iter(1..=12));
    for replica in &replicas {
        assert_eq!(done(replica.admin, "get-all").await.as_array().unwrap().len(), 12);
    }
}

#[tokio::test]
async fn a_silent_replica_is_named_blocks_no_change_and_catches_up_after_a_compaction() {
    let etcd = Etcd::start().await;
    let [a, b] = etcd.replicas(&[]).await;
    let (near, far) = (App::start(a.listen, &[]).await, App::start(b.listen, &[]).await);
    assert!(http_get(a.admin, "/clients", "").await.contains(far.id()));
    let summary = http_get(a.admin, &format!("/client?id={}", far.id()), "").await;
    assert!(summary.starts_with("HTTP/1.1 200"), "{summary}");
    b.process.signal("STOP");
    let at_a =
        |args: &[&str]| finish(command(&[args, &["--admin", &a.admin.to_string()]].concat()));
    let (page, clients, shown, set) = tokio::join!(
        http_get(a.admin, "/clients", ""),
        at_a(&["clients"]),
        at_a(&["client", "show", far.id()]),
        at_a(&["dynamic", "set", RATE, "50", "--all", "--force", "--wait", "1s", "--json"]),
    );
    let absence = format!("no answer from http://{}", b.admin);
    assert!(page.contains(&absence) && page.contains(near.id()), "{page}");
    clients.assert_failed(&absence);
    assert!(clients.stdout.contains(near.id()) && !clients.stdout.contains(far.id()));
    shown.assert_failed(&absence);
    assert!(set.status == Some(0) && set.stderr.contains(&absence), "{set:?}");
    assert_eq!(set.json(0)["missing_replicas"][0]["address"], format!("http://{}", b.admin));
    near.comes_to("50").await;

    let written: serde_json::Value =
        etcd.ctl(&["put", "x", "y", "-w", "json"]).await.parse().unwrap();
    etcd.ctl(&["compact", "--physical", &written["header"]["revision"].to_string()]).await;
    b.process.signal("CONT");
    far.comes_to("50").await;
}

#[tokio::test]
async fn a_replica_leaves_at_once_on_sigterm_and_with_its_lease_after_a_crash() {
    let etcd = Etcd::start().await;
    let [a, mut b] = etcd.replicas(&[]).await;
    b.process.signal("TERM");
    assert!(b.process.exit().await.success());
    assert!(
        !etcd.ctl(&["get", "--prefix", "/rmqcore/replicas/"]).await.contains(&b.admin.to_string())
    );
    until(&a, |fleet| fleet.other_replicas.is_empty()).await;

    let crashing = GatewayProcess::start(etcd.gateway(&[])).await;
    until(&a, |fleet| fleet.other_replicas.len() == 1).await;
    drop(crashing);
    until(&a, |fleet| fleet.other_replicas.is_empty()).await;
}

#[tokio::test]
async fn fleets_with_different_prefixes_share_nothing() {
    let etcd = Etcd::start().await;
    let a = GatewayProcess::start(etcd.gateway(&["--etcd-prefix", "/prod/"])).await;
    let b = GatewayProcess::start(etcd.gateway(&["--etcd-prefix", "/prod2"])).await;
    let app = App::start(b.listen, &[]).await;
    done(a.admin, "set custom.rate 50 --force").await;
    assert_eq!((listed_ids(a.admin).await, done(b.admin, "get-all").await), (vec![], json!([])));
    assert_eq!(
        states(&dynamic(&[a.admin, b.admin], "set custom.rate 60 --json").await.json(0)).len(),
        1
    );
    assert_eq!(app.heard(), ["60"]);
}

#[tokio::test]
async fn replicas_that_claim_one_address_say_that_their_answers_lack_the_others() {
    let etcd = Etcd::start().await;
    let start = || GatewayProcess::start(etcd.gateway(&["--admin-advertise", "127.0.0.1:1"]));
    let mut replicas = vec![start().await, start().await, start().await];
    let clients = async |at: &GatewayProcess| {
        finish(command(&["clients", "--admin", &at.admin.to_string()])).await
    };
    for leaving in [1, 0] {
        for replica in &replicas {
            let is_noticed = async || clients(replica).await.status != Some(0);
            eventually("the clash is noticed", is_noticed).await;
            clients(replica).await.assert_failed("several replicas claim this address");
        }
        let mut leaving = replicas.remove(leaving);
        leaving.process.signal("TERM");
        leaving.process.exit().await;
    }
    eventually("the clash is over", async || clients(&replicas[0]).await.status == Some(0)).await;
}

#[tokio::test]
async fn the_state_stays_in_format_1_while_a_replica_that_reads_only_that_is_registered() {
    let etcd = Etcd::start().await;
    let version_1 = include_str!("../gateway/data/overrides-v1.json");
    etcd.ctl(&["put", "/rmqcore/overrides", version_1]).await;
    let [a, b] = etcd.replicas(&[]).await;
    let stored = async || {
        let text = etcd.ctl(&["get", "/rmqcore/overrides", "--print-value-only"]).await;
        serde_json::from_str::<serde_json::Value>(&text).unwrap()
    };
    let old = stored().await;
    // This is all that such a replica writes.
    etcd.ctl(&["del", &format!("/rmqcore/format-2/http://{}", b.admin)]).await;
    let refusal = format!("leave them out, or upgrade http://{}", b.admin);
    dynamic(&[a.admin], "set log-level warn --force --ttl 1h").await.assert_failed(&refusal);
    done(a.admin, "set log-level warn --force").await;
    let held_back = stored().await;
    let fields = |it: &serde_json::Value| Vec::from_iter(it.as_object().unwrap().keys().cloned());
    assert_eq!((&held_back["version"], fields(&held_back)), (&json!(1), fields(&old)));
    assert_eq!(fields(&held_back["overrides"][1]), fields(&old["overrides"][0]));

    b.process.signal("TERM");
    until(&a, |fleet| fleet.other_replicas.is_empty()).await;
    done(a.admin, "set log-level warn --force --ttl 1h").await;
    let upgraded = stored().await;
    assert_eq!((&upgraded["version"], &upgraded["history"][0]["revision"]), (&json!(2), &json!(9)));
    assert_eq!([0, 2].map(|at| &upgraded["overrides"][at]), [0, 1].map(|at| &old["overrides"][at]));
}

#[tokio::test]
async fn top_and_refusals_cover_the_clients_of_both() {
    let etcd = Etcd::start().await;
    let [a, b] = etcd.replicas(&[]).await;
    let _apps =
        [App::start(a.listen, &[("app", "x")]).await, App::strict(b.listen, &[("app", "x")]).await];
    assert_eq!(
        ask_json(a.admin, &["top", "--once", "--by", "app"]).await,
        json!([{"by": {"app": "x"}, "clients": 2}])
    );
    dynamic(&[b.admin], "set custom.rate 500").await.assert_failed("vetoed");
    assert_eq!(ask_json(a.admin, &["refusals"]).await[0]["vetoed"]["value"], "500");
}

#[tokio::test]
async fn a_gateway_that_fails_to_start_is_not_left_registered() {
    let (etcd, folder) = (Etcd::start().await, tempfile::TempDir::new().unwrap());
    let absent = folder.path().join("absent.properties").display().to_string();
    let collector = ["--otlp", etcd.url.trim_start_matches("http://"), "--otlp-ca-file", &absent];
    for flags in [&collector[..], &["--lag-config-file", &absent]] {
        finish(etcd.gateway(flags)).await.assert_failed("absent.properties");
        assert_eq!(etcd.ctl(&["get", "--prefix", "/rmqcore/replicas/"]).await, "", "{flags:?}");
    }
}
