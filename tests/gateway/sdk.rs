//! The gateway with this project's own client.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rmqcore::{ClientType, Config, Session};

use crate::fixtures::{inline, standalone};
use crate::support::rmqctl::{GatewayProcess, ask, command};
use crate::support::{eventually, listed};

async fn session(gateway: SocketAddr, pod: usize) -> Session {
    let mut builder = Config::builder(ClientType::Producer);
    builder
        .set("endpoints", gateway.to_string())
        .set("ssl-enabled", "false")
        .set("topics", "orders");
    builder.set_property("pod", pod.to_string()).unwrap();
    let session = Session::new(builder.build().unwrap()).unwrap();
    session.start().await.unwrap();
    session
}

#[tokio::test]
async fn every_client_is_back_within_five_seconds_of_a_restart() {
    const CLIENTS: usize = 10;
    let upstream = standalone().await;
    let flags = ["--upstream", &upstream.listen_address().to_string()];
    let mut gateway = GatewayProcess::start(GatewayProcess::command(&flags)).await;
    let listen = gateway.listen.to_string();
    let mut sessions = Vec::new();
    for pod in 0..CLIENTS {
        sessions.push(session(gateway.listen, pod).await);
    }
    for signal in ["KILL", "TERM"] {
        gateway.process.signal(signal);
        gateway.process.exit().await;
        let again = ["gateway", "--json", "--listen", &listen, "--admin", "127.0.0.1:0"];
        gateway = GatewayProcess::start(command(&[&again[..], &flags].concat())).await;
        let opened = Instant::now();
        eventually("all are back", async || listed(gateway.admin).await.len() == CLIENTS).await;
        assert!(opened.elapsed() < Duration::from_secs(5), "{signal}: {:?}", opened.elapsed());
    }
}

#[tokio::test]
async fn an_operator_gets_a_stack_trace_and_a_new_connection() {
    let upstream = standalone().await;
    let gateway = inline(upstream.listen_address()).await;
    let (session, admin) = (session(gateway.listen_address(), 7).await, gateway.admin_address());
    let [before] = listed(admin).await.try_into().unwrap();
    assert_eq!((&*before.client_id, &*before.language), (session.client_id(), "rust"));
    assert_eq!(before.properties["pod"], "7");

    let trace = ask(admin, &["client", "stack", session.client_id()]).await;
    assert!(trace.contains(session.client_id()), "{trace}");
    ask(admin, &["client", "reconnect", session.client_id()]).await;
    let moved = async || listed(admin).await.iter().any(|client| client.address != before.address);
    eventually("a new connection", moved).await;

    session.close().await.unwrap();
    assert_eq!(listed(admin).await, []);
}
