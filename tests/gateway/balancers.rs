//! What a load balancer in front of the gateway changes. The real ones are in `operations`.

use std::fs::File;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hyper_util::rt::TokioIo;
use rmqcore::wire::v2::Code;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tonic::transport::Endpoint;

use crate::fixtures::{gateway_with, standalone};
use crate::support::raw::{RawClient, producer};
use crate::support::rmqctl::GatewayProcess;
use crate::support::{eventually, in_time, listed, listed_ids};

const V1: &[u8] = b"PROXY TCP4 192.0.2.7 192.0.2.1 4711 8091\r\n";
const V2_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

/// A version 2 header for a connection from 192.0.2.8, port 4712, with an extension.
fn v2() -> Vec<u8> {
    let addresses = [192, 0, 2, 8, 192, 0, 2, 1, 0x12, 0x68, 0x1f, 0x9b];
    [V2_SIGNATURE, &[0x21, 0x11, 0, 16], &addresses, &[0x04, 0, 1, 0]].concat()
}

#[derive(Clone)]
struct WithHeader(SocketAddr, Vec<u8>);

impl tonic::codegen::Service<http::Uri> for WithHeader {
    type Response = TokioIo<TcpStream>;
    type Error = std::io::Error;
    type Future = tonic::codegen::BoxFuture<Self::Response, Self::Error>;

    fn poll_ready(&mut self, _: &mut std::task::Context) -> std::task::Poll<std::io::Result<()>> {
        Ok(()).into()
    }

    fn call(&mut self, _: http::Uri) -> Self::Future {
        let Self(address, header) = self.clone();
        Box::pin(async move {
            let mut socket = TcpStream::connect(address).await?;
            socket.write_all(&header).await?;
            Ok(TokioIo::new(socket))
        })
    }
}

#[tokio::test]
async fn with_the_proxy_protocol_a_client_has_its_own_address() {
    let gateway = gateway_with(|options| options.proxy_protocol = true).await;
    let listen = gateway.listen_address();
    let health_check = [V2_SIGNATURE, &[0x20, 0, 0, 0]].concat();
    let v6 = b"PROXY TCP6 2001:db8::7 2001:db8::1 4713 8091\r\n".to_vec();
    let mut sessions = Vec::new();
    for (id, header) in [("a", V1.to_vec()), ("b", v2()), ("c", v6), ("d", health_check)] {
        let channel = Endpoint::from_static("http://gateway");
        let channel = channel.connect_with_connector(WithHeader(listen, header)).await.unwrap();
        sessions.push(RawClient::over(channel, listen, id).session(producer("t", &[])).await);
    }
    let addresses = listed(gateway.admin_address()).await.into_iter().map(|client| client.address);
    let addresses = Vec::from_iter(addresses);
    assert_eq!(addresses[..3], ["192.0.2.7:4711", "192.0.2.8:4712", "[2001:db8::7]:4713"]);
    assert!(addresses[3].starts_with("127.0.0.1:"), "{addresses:?}");
}

#[tokio::test]
async fn behind_a_balancer_an_inline_gateway_lists_no_anonymous_client_beside_the_cluster() {
    let proxy = standalone().await;
    for (allow_anonymous, expected) in [(false, Code::Unauthorized), (true, Code::Ok)] {
        let gateway = gateway_with(|options| {
            options.upstream = proxy.listen_address().to_string().parse().ok();
            (options.proxy_protocol, options.allow_anonymous) = (true, allow_anonymous);
        });
        let gateway = gateway.await;
        let (listen, channel) = (gateway.listen_address(), Endpoint::from_static("http://gateway"));
        let channel = channel.connect_with_connector(WithHeader(listen, v2())).await.unwrap();
        let reply =
            RawClient::over(channel, listen, "a").with("x-rmq-beside", "1").route("t").await;
        assert_eq!(reply.unwrap().status.unwrap().code(), expected);
    }
}

#[tokio::test]
async fn a_header_that_is_unexpected_missing_or_malformed_is_logged_with_the_fix() {
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    let endless = [&b"PROXY "[..], &[b'x'; 200]].concat();
    for (flags, start, expected) in [
        (&[][..], V1, "start the gateway with --proxy-protocol"),
        (&[], &v2(), "start the gateway with --proxy-protocol"),
        (&["--proxy-protocol"], preface, "no PROXY protocol header"),
        (&["--proxy-protocol"], &endless, "header is malformed"),
    ] {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut command = GatewayProcess::command(flags);
        command.stderr(File::create(&log).unwrap());
        let gateway = GatewayProcess::start(command).await;
        let mut socket = TcpStream::connect(gateway.listen).await.unwrap();
        socket.write_all(start).await.unwrap();
        assert_eq!(in_time(socket.read(&mut [0])).await.unwrap_or(0), 0);
        eventually(expected, async || std::fs::read_to_string(&log).unwrap().contains(expected))
            .await;
    }
}

/// Forwards to `target`, and counts the connections.
async fn counted(target: SocketAddr, count: Arc<AtomicUsize>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            count.fetch_add(1, Relaxed);
            let mut far = TcpStream::connect(target).await.unwrap();
            [&near, &far].iter().for_each(|socket| socket.set_nodelay(true).unwrap());
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    address
}

#[tokio::test]
async fn clients_that_share_a_connection_each_reach_the_proxy_that_has_their_session() {
    let proxies = [standalone().await, standalone().await];
    let connections = Arc::new(AtomicUsize::new(0));
    let [a, b] = [0, 1].map(|at| counted(proxies[at].listen_address(), connections.clone()));
    let list = format!("{},{}", a.await, b.await);
    let gateway = gateway_with(|options| options.upstream = list.parse().ok()).await;
    let shared = RawClient::connect(gateway.listen_address(), "first").await;
    let mut sessions = Vec::new();
    for id in (0..24).map(|n| format!("c{n}")) {
        let own = RawClient::connect(gateway.listen_address(), &id).await;
        sessions.push(own.session(producer("t", &[])).await);
        // A proxy without the client's Settings refuses its heartbeat.
        for _ in 0..20 {
            assert_eq!(shared.clone().with("x-mq-client-id", &id).heartbeat().await, Code::Ok);
        }
    }
    // One for each client connection, and the probes: not one for each call.
    assert!(connections.load(Relaxed) < 60, "{connections:?}");
    for proxy in proxies {
        assert_ne!(listed_ids(proxy.admin_address()).await, [""; 0]);
    }
}

#[tokio::test]
async fn a_shared_connection_follows_a_client_from_one_proxy_to_another() {
    let proxies = [standalone().await, standalone().await];
    let list = format!("{},{}", proxies[0].listen_address(), proxies[1].listen_address());
    let gateway = gateway_with(|options| options.upstream = list.parse().ok()).await;
    let shared = RawClient::connect(gateway.listen_address(), "mover").await;
    let listed_on = async |at: usize| !listed_ids(proxies[at].admin_address()).await.is_empty();
    let (mut session, mut visited) = (shared.session(producer("t", &[])).await, [false; 2]);
    for id in (0..24).map(|n| format!("c{n}")) {
        // The first RPC's id picks the connection's proxy, and Telemetry then goes there too.
        let other = RawClient::connect(gateway.listen_address(), &id).await;
        other.route("t").await.unwrap();
        let next = other.with("x-mq-client-id", "mover").session(producer("t", &[])).await;
        std::mem::replace(&mut session, next).close().await;
        eventually("one proxy", async || listed_on(0).await != listed_on(1).await).await;
        visited[usize::from(listed_on(1).await)] = true;
        assert_eq!(shared.heartbeat().await, Code::Ok);
    }
    assert_eq!(visited, [true; 2]);
}
