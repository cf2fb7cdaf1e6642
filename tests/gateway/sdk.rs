//! The gateway with this project's own client.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rmqcore::{ClientType, Config, Session};

use crate::fixtures::{gateway_with, inline, standalone};
use crate::scripted::Scripted;
use crate::support::app::{App, config, done, states};
use crate::support::rmqctl::{GatewayProcess, ask, command};
use crate::support::{eventually, listed, listed_ids};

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
        let again =
            ["gateway", "--ephemeral", "--json", "--listen", &listen, "--admin", "127.0.0.1:0"];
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

#[tokio::test]
async fn one_gateway_relays_some_clients_and_lists_others_beside_the_cluster() {
    let cluster = standalone().await;
    let gateway = gateway_with(|options| {
        options.upstream = cluster.listen_address().to_string().parse().ok();
        options.client_token = "s3cret".parse().ok();
    })
    .await;
    let beside = async |token: &str| {
        let mut config = config(cluster.listen_address(), ClientType::Producer, &[]);
        config.set("control.endpoints", format!("http://{}", gateway.listen_address()));
        config.set("control.token", token).set("control.startup-wait", "1s");
        App::with(config, |_| Ok(())).await
    };
    let relayed = App::start(gateway.listen_address(), &[]).await;
    let (member, _stranger, _tokenless) =
        (beside("s3cret").await, beside("guess").await, beside("").await);
    let expected = [(relayed.id(), "applied"), (member.id(), "applied")].into();
    let set =
        async || states(&done(gateway.admin_address(), "set custom.rate 5").await) == expected;
    eventually("both take a change", set).await;

    cluster.shutdown().await;
    eventually("only the relayed one leaves", async || {
        listed_ids(gateway.admin_address()).await == [member.id()]
    })
    .await;
}

#[tokio::test]
async fn a_silent_upstream_keeps_no_client_from_starting() {
    let (live, frozen) = (standalone().await, Scripted::start().await);
    let list = format!("{},{}", frozen.address, live.listen_address());
    let gateway = gateway_with(|options| options.upstream = list.parse().ok()).await;
    frozen.frozen.cancel();
    let start = async |_| {
        let mut config = config(gateway.listen_address(), ClientType::Producer, &[]);
        App::with(config.set("request-timeout", "2s").set("startup-timeout", "50s").clone(), |_| {
            Ok(())
        })
        .await
    };
    let _apps = join_all((0..10).map(start)).await;
    assert_eq!(listed(live.admin_address()).await.len(), 10);
}
