//! Five idle minutes behind an HTTP load balancer that has its default timeouts.

use std::net::SocketAddr;
use std::time::Duration;

use crate::balancer::Balancer;
use crate::clients::{Java, Ours};
use crate::peers::variable;
use crate::support::app::{done, states};
use crate::support::listed_ids;
use crate::support::rmqctl::GatewayProcess;

const IDLE: Duration = Duration::from_secs(5 * 60 + 10);

async fn nginx(to: SocketAddr) -> Balancer {
    Balancer::nginx(&format!("server {{ listen 8081 http2; location / {{ grpc_pass {to}; }} }}"))
        .await
}

/// The timeouts are those of Debian's configuration file.
async fn haproxy(to: SocketAddr) -> Balancer {
    let defaults =
        "defaults\n mode http\n timeout connect 5000\n timeout client 50000\n timeout server 50000";
    Balancer::haproxy(&format!(
        "{defaults}\nlisten all\n bind :8081 proto h2\n server one {to} proto h2\n"
    ))
    .await
}

/// With one balancer in front of a gateway, and another straight in front of the proxy.
async fn sessions_hold(name: &str, balancer: impl AsyncFn(SocketAddr) -> Balancer) {
    let (proxy, audit) = (variable("RMQ_TEST_ENDPOINT"), tempfile::NamedTempFile::new().unwrap());
    let flags = ["--upstream", &proxy, "--audit-log", audit.path().to_str().unwrap()];
    let gateway = GatewayProcess::start(GatewayProcess::command(&flags)).await;
    let balancers = [balancer(gateway.listen).await, balancer(proxy.parse().unwrap()).await];
    let mut clients = Vec::new();
    for (way, balancer) in ["gateway", "proxy"].into_iter().zip(&balancers) {
        let java = Java::start(balancer.address, &format!("{name}-{way}-java")).await;
        clients.push((Ours::start(balancer.address, &format!("{name}-{way}")).await, java));
    }
    let before = listed_ids(gateway.admin).await;
    assert_eq!(before.len(), 4);

    tokio::time::sleep(IDLE).await;

    for (ours, java) in &mut clients {
        ours.receives(&[ours.send("after the pause").await]).await;
        assert_eq!(*ours.disconnects.lock().unwrap(), [""; 0]);
        java.sends_and_receives().await;
    }
    assert_eq!(listed_ids(gateway.admin).await, before);
    let audit = std::fs::read_to_string(audit).unwrap();
    assert!(!audit.contains(r#""event":"leave""#), "{audit}");
    let set = done(gateway.admin, "set send-timeout 40s").await;
    assert_eq!(states(&set)[clients[0].0.producer.client_id()], "applied");
}

#[tokio::test]
async fn sessions_hold_behind_nginx() {
    sessions_hold("idle-nginx", nginx).await;
}

#[tokio::test]
async fn sessions_hold_behind_haproxy() {
    sessions_hold("idle-haproxy", haproxy).await;
}
