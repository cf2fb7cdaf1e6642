//! What the gateway's test targets and its benchmark share.

pub mod raw;
pub mod rmqctl;

use std::net::SocketAddr;
use std::time::Duration;

use rmqcore::wire::v1::admin_service_client::AdminServiceClient;
use rmqcore::wire::v1::{Client, ListClientsRequest};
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

/// Waits until `holds` does.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.unwrap_or_else(|_| panic!("never true: {what}"));
}
