//! Overrides in `--state`, through restarts, crashes and damage.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Instant;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rmqcore::gateway::{Etcd, Gateway, Options};
use rmqcore::wire::v1::{DeleteOverrideRequest, ListOverridesRequest, SetOverrideRequest};
use serde_json::json;
use tempfile::TempDir;

use crate::fixtures::{closed_port, gateway_with, standalone};
use crate::support::app::{App, RATE, done, dynamic, states};
use crate::support::rmqctl::{GatewayProcess, command};
use crate::support::{admin, eventually};

const VERSION_1: &str = include_str!("data/overrides-v1.json");

async fn open(state: &Path) -> rmqcore::Result<Gateway> {
    let mut options = Options::ephemeral();
    options.state = Some(state.into());
    Gateway::start(options).await
}

fn state_with(bytes: impl AsRef<[u8]>) -> TempDir {
    let state = TempDir::new().unwrap();
    fs::write(state.path().join("overrides.json"), bytes).unwrap();
    state
}

async fn stored(address: SocketAddr) -> BTreeMap<String, String> {
    let list = admin(address).await.list_overrides(ListOverridesRequest::default()).await;
    list.unwrap().into_inner().overrides.into_iter().map(|e| (e.key, e.value)).collect()
}

/// Sets the key, or deletes it, and returns once that is acknowledged.
async fn update(address: SocketAddr, key: String, value: Option<String>) -> tonic::Result<()> {
    let channel = tonic::transport::Endpoint::new(format!("http://{address}")).unwrap();
    let mut admin =
        rmqcore::wire::v1::admin_service_client::AdminServiceClient::new(channel.connect_lazy());
    let Some(value) = value else {
        let request = DeleteOverrideRequest { key, ..Default::default() };
        return admin.delete_override(request).await.map(drop);
    };
    admin
        .set_override(SetOverrideRequest { key, value, force: true, ..Default::default() })
        .await
        .map(drop)
}

#[tokio::test]
async fn version_1_opens_however_an_editor_saved_it() {
    for text in [VERSION_1.to_owned(), format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n"))] {
        let state = state_with(text);
        fs::write(state.path().join("overrides.json.new"), "{\"left by a cra").unwrap();
        let gateway = open(state.path()).await.unwrap();
        let app =
            App::start(gateway.listen_address(), &[("app", "orders"), ("env", "canary")]).await;
        assert_eq!([app.value(RATE), app.value("request-timeout")], ["50", "45s"]);
        assert_eq!(
            done(gateway.admin_address(), "get-all").await[1]["time"],
            "2026-03-01T17:05:12.250Z"
        );

        assert_eq!(
            done(gateway.admin_address(), "set max-attempts 5 --force").await["revision"],
            8
        );
        done(gateway.admin_address(), "delete max-attempts").await;
        let written = fs::read_to_string(state.path().join("overrides.json")).unwrap();
        let [written, old] =
            [&*written, VERSION_1].map(|it| serde_json::from_str::<serde_json::Value>(it).unwrap());
        assert_eq!((&written["overrides"], &written["revision"]), (&old["overrides"], &json!(9)));
    }
}

#[tokio::test]
async fn a_damaged_or_newer_file_is_refused_and_left_alone() {
    let twice =
        VERSION_1.replace("request-timeout", RATE).replace("[]", r#"["env=canary", "app=orders"]"#);
    for (text, why) in [
        (String::new(), "damaged"),
        (VERSION_1[..200].to_owned(), "line "),
        ("\0".repeat(300), "damaged"),
        (VERSION_1.replace("\"where\": []", "\"wehre\": []"), "missing field `where`"),
        (VERSION_1.replace("\"where\": []", "\"where\": [], \"ttl\": 1"), "unknown field `ttl`"),
        (VERSION_1.replace("env=canary", "canary"), "KEY=VALUE"),
        (VERSION_1.replace("\"revision\": 4", "\"revision\": 8"), "revision"),
        (twice, "twice"),
        (r#"{"version": 3, "rules": {}}"#.to_owned(), "format version 3"),
    ] {
        let state = state_with(&text);
        let error = open(state.path()).await.expect_err(&text).to_string();
        assert!(error.contains("overrides.json") && error.contains(why), "{error}");
        assert_eq!(fs::read_to_string(state.path().join("overrides.json")).unwrap(), text);
    }
    let mut latin = VERSION_1.as_bytes().to_vec();
    latin[VERSION_1.find("45s").unwrap()] = 0xe9;
    let error = open(state_with(latin).path()).await.unwrap_err().to_string();
    assert!(error.contains("damaged"), "{error}");
}

#[tokio::test]
async fn one_gateway_at_a_time_holds_a_directory() {
    let folder = TempDir::new().unwrap();
    let state = folder.path().join("made/on/demand");
    let first = open(&state).await.unwrap();
    let error = open(&state).await.unwrap_err().to_string();
    assert!(error.contains("another gateway is using it"), "{error}");
    let set = dynamic(&[first.admin_address()], "set max-attempts 5 --force").await;
    assert_eq!((set.status, set.stderr.as_str()), (Some(0), ""));
    first.shutdown().await;
    let second = open(&state).await.unwrap();
    assert_eq!(stored(second.admin_address()).await["max-attempts"], "5");
}

#[tokio::test]
async fn without_a_directory_a_change_says_that_it_will_not_last() {
    let gateway = standalone().await;
    let set = dynamic(&[gateway.admin_address()], "set max-attempts 5 --force").await;
    assert!(set.status == Some(0) && set.stderr.contains("in memory only"), "{set:?}");
}

#[tokio::test]
async fn a_change_that_cannot_be_written_reaches_no_client() {
    let state = TempDir::new().unwrap();
    let gateway = gateway_with(|options| options.state = Some(state.path().into())).await;
    let (app, admin) = (App::start(gateway.listen_address(), &[]).await, gateway.admin_address());
    let obstacle = state.path().join("overrides.json.new");
    fs::create_dir(&obstacle).unwrap();
    dynamic(&[admin], "set custom.rate 20").await.assert_failed("cannot write to");
    assert_eq!(done(admin, "get-all").await, json!([]));
    fs::remove_dir(&obstacle).unwrap();
    done(admin, "set custom.rate 30").await;
    assert_eq!(app.heard(), ["30"]);
}

#[tokio::test]
async fn a_full_store_refuses_more_and_still_opens() {
    let state = TempDir::new().unwrap();
    let gateway = open(state.path()).await.unwrap();
    let add = |n: usize| {
        update(gateway.admin_address(), format!("custom.k{n}"), Some("v".repeat(64 << 10)))
    };
    for n in 0..15 {
        add(n).await.unwrap();
    }
    assert_eq!(add(15).await.unwrap_err().code(), tonic::Code::ResourceExhausted);
    gateway.shutdown().await;
    let gateway = open(state.path()).await.unwrap();
    assert_eq!(stored(gateway.admin_address()).await.len(), 15);
}

#[tokio::test]
async fn clients_keep_their_overrides_while_the_gateway_is_down_and_after() {
    let state = TempDir::new().unwrap();
    let flags = ["--state", state.path().to_str().unwrap()];
    let mut gateway = GatewayProcess::start(GatewayProcess::command(&flags)).await;
    let app = App::start(gateway.listen, &[]).await;
    let (events, mut heard) = tokio::sync::mpsc::unbounded_channel();
    let _listener = app.session.on_event(move |event| {
        if matches!(event, rmqcore::Event::Disconnected { .. }) {
            let _ = events.send(());
        }
    });
    done(gateway.admin, "set custom.rate 50").await;
    gateway.process.signal("KILL");
    gateway.process.exit().await;
    crate::support::in_time(heard.recv()).await.unwrap();
    assert_eq!(app.value(RATE), "50");

    let listen = gateway.listen.to_string();
    let again = ["gateway", "--json", "--listen", &listen, "--admin", "127.0.0.1:0"];
    let gateway = GatewayProcess::start(command(&[&again[..], &flags].concat())).await;
    let applied = [(app.id(), "applied")].into();
    eventually("it is back", async || states(&done(gateway.admin, "status").await[0]) == applied)
        .await;
    assert_eq!(app.heard(), ["50"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn kills_at_random_points_in_200_updates_lose_none_that_was_acknowledged() {
    let folder = TempDir::new().unwrap();
    let start = async || {
        let mut command = GatewayProcess::command(&["--state", "state", "--audit-log", "audit"]);
        command.current_dir(&folder);
        GatewayProcess::start(command).await
    };
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[8; 32]);
    let (mut gateway, mut expected) = (start().await, BTreeMap::new());
    let (mut acknowledged, mut usual_time, mut cut_short) = (BTreeSet::new(), None, 0);
    for n in 0..200 {
        let key = format!("custom.k{}", random.next_u32() % 7);
        let is_delete = random.next_u32().is_multiple_of(4) && expected.contains_key(&key);
        let value = (!is_delete).then(|| format!("{n}:{}", "v".repeat(n * 20)));
        let mut after = expected.clone();
        match &value {
            Some(value) => after.insert(key.clone(), value.clone()),
            None => after.remove(&key),
        };
        let began = Instant::now();
        let call = tokio::spawn(update(gateway.admin, key, value.clone()));
        let Some(span) = usual_time.filter(|_| random.next_u32().is_multiple_of(4)) else {
            call.await.unwrap().unwrap();
            (expected, usual_time) = (after, Some(began.elapsed()));
            acknowledged.extend(value);
            continue;
        };
        // Anywhere from before the request to a little after the answer.
        std::thread::sleep(span * (random.next_u32() % 120) / 100);
        gateway.process.child.kill().unwrap();
        gateway.process.child.wait().unwrap();
        let was_acknowledged = call.await.unwrap().is_ok();
        gateway = start().await;
        let found = stored(gateway.admin).await;
        assert!(found == after || (found == expected && !was_acknowledged), "update {n}");
        acknowledged.extend(value.filter(|_| was_acknowledged));
        (expected, cut_short) = (found, cut_short + usize::from(!was_acknowledged));
    }
    assert!(cut_short > 0, "no kill came during an update");
    assert_eq!(stored(gateway.admin).await, expected);
    let text = fs::read_to_string(folder.path().join("audit")).unwrap();
    let audit: Vec<serde_json::Value> = text.lines().flat_map(serde_json::from_str).collect();
    // Only the record of an update that was cut short may be cut short too.
    assert!(text.lines().count() - audit.len() <= cut_short);
    let audited = audit.iter().filter_map(|record| record["value"].as_str().map(str::to_owned));
    assert!(acknowledged.is_subset(&audited.collect()));
}

#[tokio::test]
async fn replica_options_that_cannot_work_are_refused_before_a_port_opens() {
    type Mistake = fn(&mut Options);
    let mistakes: [(Mistake, &str); 3] = [
        (|options| options.state = Some("state".into()), "--state and --etcd"),
        (|options| options.etcd.as_mut().unwrap().user = Some("root".into()), "need each other"),
        (|options| options.admin.set_ip([0, 0, 0, 0].into()), "--admin-advertise"),
    ];
    let (etcd, _port) = closed_port();
    for (mistake, why) in mistakes {
        let mut options = Options::ephemeral();
        (options.admin_token, options.allow_plaintext) = ("s3cret".parse().ok(), true);
        options.etcd = Some(Etcd::new(etcd.to_string().parse().unwrap()));
        mistake(&mut options);
        let error = Gateway::start(options).await.unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
}

#[tokio::test]
async fn by_default_each_listen_address_has_a_store_and_the_log_tells_of_it_and_of_each_change() {
    let home = tempfile::TempDir::new().unwrap();
    let log = home.path().join("log");
    let [first, second] = [(); 2].map(|()| crate::fixtures::closed_port().0.to_string());
    // Gives the log of a gateway that ran `line`, and the overrides that it had then.
    let run = async |listen: &str, flags: &[&str], line: &str| {
        let mut start =
            command(&["gateway", "--json", "--listen", listen, "--admin", "127.0.0.1:0"]);
        start.args(flags).env("HOME", home.path()).stderr(std::fs::File::create(&log).unwrap());
        let gateway = GatewayProcess::start(start).await;
        done(gateway.admin, line).await;
        let count = done(gateway.admin, "get-all").await.as_array().unwrap().len();
        (std::fs::read_to_string(&log).unwrap(), count)
    };
    let (said, _) = run(&first, &[], "set max-attempts 5 --where app=a --force").await;
    let folder = home.path().join(".local/state/rmqcore/gateway").join(first.replace(':', "_"));
    assert!(
        said.contains(&format!("new, empty store of overrides in {}", folder.display())),
        "{said}"
    );
    assert!(said.contains("set max-attempts=5 for app=a (was unset; revision 1)"), "{said}");

    assert_eq!(run(&second, &[], "list").await.1, 0);
    assert_eq!(run(&first, &["--ephemeral"], "list").await.1, 0);
    let (said, _) = run(&first, &[], "delete max-attempts --where app=a").await;
    assert!(
        said.contains("deleted max-attempts=5 for app=a") && !said.contains("new, empty"),
        "{said}"
    );
}

#[tokio::test]
async fn version_1_becomes_version_2_with_its_first_change_and_means_the_same() {
    let old = VERSION_1.replace("env=canary", "env=a,b");
    let state = state_with(&old);
    let text = || fs::read_to_string(state.path().join("overrides.json")).unwrap();
    let gateway = open(state.path()).await.unwrap();
    let before = done(gateway.admin_address(), "get-all").await;
    assert_eq!(text(), old);
    done(
        gateway.admin_address(),
        "set log-level warn --where a!=b,c --percent 5 --ttl 1h --reason why --force",
    )
    .await;
    let (all, history) = (
        done(gateway.admin_address(), "get-all").await,
        done(gateway.admin_address(), "history").await,
    );
    assert_eq!([&all[0], &all[2]], [&before[0], &before[1]]);
    gateway.shutdown().await;

    assert!(text().contains("\"version\": 2"));
    let gateway = open(state.path()).await.unwrap();
    assert_eq!(done(gateway.admin_address(), "history").await, history);
    assert_eq!(done(gateway.admin_address(), "get-all").await[1]["expires"], all[1]["expires"]);
    // Its comma is still part of one value.
    for (env, rate) in [("a", "10"), ("a,b", "50")] {
        assert_eq!(
            App::start(gateway.listen_address(), &[("app", "orders"), ("env", env)])
                .await
                .value(RATE),
            rate
        );
    }
    done(gateway.admin_address(), "delete custom.rate --where app=orders --where env=a,b").await;
}
