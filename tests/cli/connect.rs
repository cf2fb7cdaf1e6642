//! `rmqctl connect`.

use serde_json::{Value, json};

use crate::shared::{eventually, listed_ids};
use crate::support::*;

/// Skips to the next event of this name.
async fn event(running: &mut Running, name: &str) -> Value {
    loop {
        let event = running.json_line().await;
        if event["event"] == name {
            return event;
        }
    }
}

#[tokio::test]
async fn ready_comes_first_and_a_signal_closes_cleanly() {
    let gateway = gateway().await;
    for (signal, flags) in [
        ("INT", "--type producer --set topics=t"),
        ("TERM", "--type push-consumer --set topic=t --set group=g"),
    ] {
        let mut running = Running::start(client(&gateway, &format!("connect {flags}")));
        let ready = running.json_line().await;
        let ids = listed_ids(gateway.admin_address()).await;
        assert_eq!(
            [ready],
            *Vec::from_iter(ids.iter().map(|id| json!({"event": "ready", "client_id": id})))
        );
        let connected = event(&mut running, "connected").await;
        assert_eq!(connected["address"], gateway.listen_address().to_string());

        running.signal(signal);
        event(&mut running, "closed").await;
        assert_eq!(running.exit().await.code(), Some(0));
        let is_gone = async || listed_ids(gateway.admin_address()).await.is_empty();
        eventually("the gateway forgets it", is_gone).await;
    }
}

#[tokio::test]
async fn editing_a_property_in_a_file_changes_what_clients_shows() {
    let gateway = gateway().await;
    let text =
        |version| format!("access-key=app\nsecret-key={MARKER}\nproperties.version={version}\n");
    let files = folder(&[("client.properties", &text("1"))]);
    let line = "connect --type producer --config-dir . --set reload-interval=20ms";
    let mut command = within(&files, client(&gateway, line));
    let log = files.path().join("log");
    command.stderr(std::fs::File::create(&log).unwrap());
    let mut running = Running::start(command);
    let id = running.json_line().await["client_id"].clone();

    for (old, new) in [("1", "2"), ("2", "3")] {
        let assert_listed = async |version| {
            let clients = ask_json(gateway.admin_address(), &["clients"]).await;
            assert_eq!(
                (&clients[0]["client_id"], &clients[0]["properties"]),
                (&id, &json!({"version": version}))
            );
        };
        assert_listed(old).await;
        std::fs::write(files.path().join("client.properties"), text(new)).unwrap();
        assert_eq!(event(&mut running, "reloaded").await["changed"], json!(["properties.version"]));
        assert_listed(new).await;
    }
    let log = std::fs::read_to_string(log).unwrap();
    assert!(log.contains("reloaded") && !log.contains(MARKER), "{log}");
}

#[tokio::test]
async fn a_failed_start_exits_1_with_the_fix_and_no_event() {
    let gateway = gateway().await;
    let command = client(&gateway, "connect --type producer --set ssl-enabled=true");
    let words = ["error: start-up failed", "ssl-enabled=false"];
    assert_eq!(expect(command, 1, &words).await.stdout, "");
}

#[tokio::test]
async fn a_closed_stdout_closes_the_session() {
    let gateway = gateway().await;
    expect(unread(client(&gateway, "connect --type producer")), 0, &["closed"]).await;
}

#[tokio::test]
async fn log_level_decides_what_goes_to_stderr() {
    let gateway = gateway().await;
    let connect = |level| {
        unread(client(&gateway, &format!("connect --type producer --set log-level={level}")))
    };
    assert_eq!(expect(connect("warn"), 0, &[]).await.stderr, "");
    let debug = expect(connect("debug"), 0, &["DEBUG the server's settings"]).await.stderr;
    assert!(debug.lines().all(|line| line.contains("client_id=")), "{debug}");
}

#[tokio::test]
async fn a_failure_to_connect_names_the_option_when_https_proxy_is_set() {
    let closed = crate::harness::ClosedPort::new();
    let line = format!(
        "connect --type producer --set startup-timeout=1s --set endpoints=http://{}",
        closed.address()
    );
    assert!(!expect(rmqctl(&line), 1, &["refused"]).await.stderr.contains("http-proxy"));
    let mut command = rmqctl(&line);
    command.env("https_proxy", format!("http://me:{MARKER}@127.0.0.1:1"));
    let failed = expect(command, 1, &["https_proxy is set but not used", "`http-proxy`"]).await;
    assert!(!failed.stderr.contains(MARKER));
}
