//! What the gateway's test targets and its benchmark share.

pub mod app;
pub mod certificate;
pub mod raw;
pub mod rmqctl;

use std::net::SocketAddr;
use std::time::Duration;

use rmqcore::wire::v1::admin_service_client::AdminServiceClient;
use rmqcore::wire::v1::{Client, ListClientsRequest};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tonic::transport::{Channel, Endpoint};

/// Long enough for a machine that is very busy. A passing test never waits this out.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A new connection.
pub async fn channel(address: SocketAddr) -> Channel {
    Endpoint::new(format!("http://{address}")).unwrap().connect().await.unwrap()
}

pub async fn admin(address: SocketAddr) -> AdminServiceClient<Channel> {
    AdminServiceClient::new(channel(address).await)
}

/// The first page of all clients.
pub async fn listed(admin_address: SocketAddr) -> Vec<Client> {
    let page = admin(admin_address).await.list_clients(ListClientsRequest::default()).await;
    page.unwrap().into_inner().clients
}

pub async fn listed_ids(admin_address: SocketAddr) -> Vec<String> {
    listed(admin_address).await.into_iter().map(|client| client.client_id).collect()
}

/// The whole answer, status line first, to a plain HTTP/1.1 request.
pub async fn http_get(address: SocketAddr, path: &str, headers: &str) -> String {
    let mut socket = tokio::net::TcpStream::connect(address).await.unwrap();
    let request =
        format!("GET {path} HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\n{headers}\r\n");
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).await.unwrap();
    answer
}

pub async fn http_status(address: SocketAddr, path: &str) -> u16 {
    http_get(address, path, "").await.split(' ').nth(1).unwrap().parse().unwrap()
}

/// The value of one series, given with its labels; zero if there is none.
pub async fn metric(admin_address: SocketAddr, series: &str) -> u64 {
    let page = http_get(admin_address, "/metrics", "").await;
    let prefix = format!("rmq_gateway_{series} ");
    page.lines()
        .find_map(|line| line.strip_prefix(&prefix))
        .map_or(0, |value| value.parse().unwrap())
}

/// Fails the test, where `work` would hang it.
pub async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("an answer in time")
}

/// Waits until `holds` does.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.unwrap_or_else(|_| panic!("never true: {what}"));
}
