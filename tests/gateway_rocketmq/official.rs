//! The official Java and Python clients, unmodified, through the gateway.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use prost::Message;
use serde_json::json;
use tempfile::TempDir;

use crate::peers::{java, python};
use crate::scripted::Scripted;
use crate::server::{credentials, gateway};
use crate::support::certificate::TestCertificate;
use crate::support::rmqctl::{GatewayProcess, Running, ask, ask_json};
use crate::support::{eventually, listed, metric};

const PEERS: &str = "gateway_rocketmq/peers";

/// Gives a peer its arguments, a home for its logs, and a stdin that stays open.
fn start(mut peer: Command, gateway: &GatewayProcess, home: &Path, args: &[&str]) -> Running {
    let (access_key, secret_key) = credentials().unwrap_or_default();
    peer.args([gateway.listen.to_string(), access_key, secret_key]).args(args);
    peer.env("HOME", home).stdin(Stdio::piped());
    Running::start(peer)
}

/// The ports to which a process has TCP connections.
fn remote_ports(pid: u32) -> BTreeSet<u16> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
    let open =
        BTreeSet::from_iter(descriptors.filter_map(|fd| fs::read_link(fd.ok()?.path()).ok()));
    let tables = ["tcp", "tcp6"]
        .map(|name| fs::read_to_string(format!("/proc/{pid}/net/{name}")).unwrap_or_default());
    let rows = tables.iter().flat_map(|table| table.lines().skip(1));
    let ports = rows.filter_map(|row| {
        let columns = Vec::from_iter(row.split_whitespace());
        let (remote, inode) = (columns[2], columns[9]);
        let port = u16::from_str_radix(remote.rsplit(':').next()?, 16).ok()?;
        open.contains(Path::new(&format!("socket:[{inode}]"))).then_some(port)
    });
    ports.collect()
}

/// Waits for the peer to receive what it sent, and checks that all of it crossed the gateway.
async fn assert_relayed(peer: &mut Running, gateway: &GatewayProcess, app: &str, calls: &[&str]) {
    while peer.line().await != "received" {}
    for call in calls {
        let series = format!("requests_total{{method=\"{call}\",client_app=\"{app}\"}}");
        eventually(call, async || metric(gateway.admin, &series).await > 0).await;
    }
    assert_eq!(remote_ports(peer.child.id()), [gateway.listen.port()].into());
}

async fn assert_leaves_when_killed(peer: Running, gateway: &GatewayProcess) {
    assert_eq!(listed(gateway.admin).await.len(), 2);
    peer.signal("KILL");
    eventually("it is gone", async || listed(gateway.admin).await.is_empty()).await;
}

#[tokio::test]
async fn java_sends_and_receives_over_tls_and_shows_its_properties_threads_and_metrics() {
    let (home, certificate) = (TempDir::new().unwrap(), TestCertificate::generate());
    let mut collector = Scripted::start().await;
    let tls = ["--cert-file", &certificate.cert_file, "--key-file", &certificate.key_file];
    let gateway = gateway(&[&tls[..], &["--otlp", &collector.address.to_string()]].concat()).await;
    let (topic, group) = ("java-normal-6", "java-group-12");
    let mut peer =
        start(java(PEERS, "Peer", home.path()).await, &gateway, home.path(), &[topic, group]);
    let calls = ["SendMessage", "QueryAssignment", "ReceiveMessage", "AckMessage"];
    assert_relayed(&mut peer, &gateway, "orders", &calls).await;

    let producers = ask_json(gateway.admin, &["producer-connection", "-t", topic]).await;
    let consumers = ask_json(gateway.admin, &["consumer-connection", "-g", group]).await;
    for (client, kind) in [(&producers[0], "producer"), (&consumers[0], "push-consumer")] {
        assert_eq!((&client["type"], &client["language"]), (&json!(kind), &json!("java")));
        assert_eq!(client["properties"], json!({"app": "orders", "owner": "支付", "zone": ""}));
        let threads =
            ask(gateway.admin, &["client", "stack", client["client_id"].as_str().unwrap()]).await;
        assert!(threads.contains("Peer.main(Peer.java"), "{threads}");
    }

    // Java exports each minute, and when it is told to stop.
    let switch_on_and_off = async {
        loop {
            for change in [&["set", "metrics.export", "on"][..], &["delete", "metrics.export"]] {
                ask(gateway.admin, &[&["dynamic"], change, &["--all"]].concat()).await;
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            }
        }
    };
    let mut call =
        tokio::select! { call = collector.next() => call, never = switch_on_and_off => never };
    let export = ExportMetricsServiceRequest::decode(&call.read().await[..]).unwrap();
    let labels = format!("{:?}", export.resource_metrics[0].resource);
    assert!(labels.contains("支付") && format!("{export:?}").contains("rocketmq_"), "{export:?}");
    assert!(!call.headers.contains_key("authorization"), "{:?}", call.headers);
    drop((call, collector));

    let id = producers[0]["client_id"].as_str().unwrap();
    ask(gateway.admin, &["client", "reconnect", id]).await;
    eventually("a new connection", async || {
        let moved = |address: &str| producers[0]["address"] != address;
        listed(gateway.admin)
            .await
            .iter()
            .any(|client| client.client_id == id && moved(&client.address))
    })
    .await;
    assert_leaves_when_killed(peer, &gateway).await;
}

#[tokio::test]
async fn java_with_bad_properties_fails_without_waiting_for_its_timeout() {
    let (home, certificate) = (TempDir::new().unwrap(), TestCertificate::generate());
    let gateway =
        gateway(&["--cert-file", &certificate.cert_file, "--key-file", &certificate.key_file])
            .await;
    let mut peer =
        start(java(PEERS, "Peer", home.path()).await, &gateway, home.path(), &["java-normal-6"]);
    while peer.line().await != "refused" {}
    let refusals = "errors_total{method=\"Telemetry\",client_app=\"\"}";
    eventually("a counted refusal", async || metric(gateway.admin, refusals).await > 0).await;
    assert_eq!(listed(gateway.admin).await, []);
}

#[tokio::test]
async fn python_sends_and_receives_and_is_listed_without_properties() {
    let (home, gateway) = (TempDir::new().unwrap(), gateway(&[]).await);
    let mut peer =
        start(python("peer.py"), &gateway, home.path(), &["python-normal-6", "python-group-12"]);
    assert_relayed(&mut peer, &gateway, "", &["SendMessage", "ReceiveMessage", "AckMessage"]).await;

    let clients = listed(gateway.admin).await;
    let seen =
        BTreeSet::from_iter(clients.iter().map(|c| (&*c.r#type, &*c.language, c.properties.len())));
    assert_eq!(seen, [("producer", "python", 0), ("simple-consumer", "python", 0)].into());
    assert_leaves_when_killed(peer, &gateway).await;
}
