//! Restarts of gateways behind the example balancers, and of the proxy behind a gateway.

use std::cell::Cell;
use std::process::Command;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::balancer::Balancer;
use crate::clients::{Java, Ours, server};
use crate::peers::{python, variable};
use crate::support::rmqctl::{GatewayProcess, Running, command};
use crate::support::{eventually, listed};

/// Long enough for a health check to pass and the clients to settle.
const BETWEEN_RESTARTS: Duration = Duration::from_secs(4);

/// Gives the gateways the loopback addresses `NETWORK.1` and `NETWORK.2`, with the default ports.
async fn rolling_restart(
    name: &str,
    network: &str,
    flags: &[&str],
    balancer: impl AsyncFn(&str) -> Balancer,
    config: &str,
) {
    let hosts = [1, 2].map(|host| format!("{network}.{host}"));
    let start = async |host: &String| {
        let mut start = command(&[
            "gateway",
            "--json",
            "--ephemeral",
            "--upstream",
            &variable("RMQ_TEST_ENDPOINT"),
        ]);
        start.args([format!("--listen={host}:8091"), format!("--admin={host}:8092")]).args(flags);
        GatewayProcess::start(start).await
    };
    let mut gateways = [start(&hosts[0]).await, start(&hosts[1]).await];
    let config =
        config.replace("gateway-0.internal", &hosts[0]).replace("gateway-1.internal", &hosts[1]);
    let balancer = balancer(&config).await;
    let mut java = Java::start(balancer.address, &format!("{name}-java")).await;
    let (ours, is_over) = (Ours::start(balancer.address, name).await, Cell::new(false));
    java.sends_and_receives().await;

    java.tell("send");
    let traffic = async {
        let mut ids = Vec::new();
        while !is_over.get() {
            ids.push(ours.send("under way").await);
            sleep(Duration::from_millis(5)).await;
        }
        ids
    };
    let restarts = async {
        let mut slowest = Duration::ZERO;
        for at in [0, 1, 0, 1, 0, 1] {
            sleep(BETWEEN_RESTARTS).await;
            let stopping = Instant::now();
            gateways[at].process.signal("TERM");
            assert!(gateways[at].process.exit().await.success());
            slowest = slowest.max(stopping.elapsed());
            gateways[at] = start(&hosts[at]).await;
        }
        is_over.set(true);
        slowest
    };
    let (ids, slowest) = tokio::join!(traffic, restarts);
    java.tell("stop");
    let counts = java.process.line().await;
    println!(
        "{name}: ours sent {}; Java sent, failed: {counts}; slowest stop {slowest:.2?}",
        ids.len()
    );
    let (sent, failed) = counts.split_once(' ').unwrap();
    assert!(sent != "0" && failed == "0", "Java sent {sent} and failed {failed}");
    ours.receives(&ids).await;
    java.sends_and_receives().await;
}

#[tokio::test]
async fn a_rolling_restart_behind_nginx_fails_no_send() {
    let config = include_str!("../../examples/gateway/nginx.conf");
    rolling_restart("rolling-nginx", "127.0.1", &[], Balancer::nginx, config).await;
}

#[tokio::test]
async fn a_rolling_restart_behind_haproxy_fails_no_send() {
    let config = include_str!("../../examples/gateway/haproxy.cfg");
    rolling_restart("rolling-haproxy", "127.0.2", &["--proxy-protocol"], Balancer::haproxy, config)
        .await;
}

/// The client repairs its session on a timer of five minutes, and needs two rounds of it.
#[tokio::test]
async fn the_official_python_consumer_recovers_no_later_through_the_gateway() {
    const NAME: &str = "python-restart";
    /// One poll, the consumer's pause after an error, and the time between the two starts.
    const SLACK: Duration = Duration::from_secs(15);
    let ours = Ours::start(variable("RMQ_TEST_ENDPOINT").parse().unwrap(), NAME).await;
    server(&["create", "--group", "python-restart-1..2"]).await;
    let endpoints = variable("RMQ_TEST_ENDPOINTS");
    let (_, proxy_b) = endpoints.split_once(';').unwrap();
    let gateway = GatewayProcess::start(GatewayProcess::command(&["--upstream", proxy_b])).await;
    let home = tempfile::TempDir::new().unwrap();
    let consumer = |endpoint: &str, group: &str| -> Command {
        let mut command = python("consumer.py");
        command.args([endpoint, NAME, group]).env("HOME", home.path());
        command
    };
    let mut direct = Running::start(consumer(proxy_b, "python-restart-1"));
    let mut relayed = Running::start(consumer(&gateway.listen.to_string(), "python-restart-2"));
    ours.send("before").await;
    assert_eq!([direct.line().await, relayed.line().await], ["before"; 2]);
    // Past the Settings that the client repeats a second after its start.
    sleep(Duration::from_secs(3)).await;

    server(&["restart", "proxy-b"]).await;
    let restarted = Instant::now();
    ours.send("after").await;
    let recovery = async |consumer: &mut Running| {
        while consumer.line_within(Duration::from_secs(12 * 60)).await != "after" {}
        restarted.elapsed()
    };
    let (without, with) = tokio::join!(recovery(&mut direct), recovery(&mut relayed));
    println!(
        "official Python recovers in {without:.0?} directly, and in {with:.0?} through the gateway"
    );
    assert!(with <= without + SLACK);
    eventually("it is listed again", async || listed(gateway.admin).await.len() == 1).await;
}
