//! Reaching the admin service of one or more gateways.

use std::collections::BTreeMap;
use std::time::Duration;

use rmqcore::wire::v1::admin_service_client::AdminServiceClient;
use rmqcore::wire::v1::{Client, ListClientsRequest};

use crate::failure::{Failure, Outcome};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A gateway's admin port; repeat it to merge the answers of several
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8092")]
    admin: Vec<String>,
}

impl Args {
    pub async fn clients(&self) -> Outcome<Vec<Client>> {
        let mut clients = BTreeMap::new();
        for address in &self.admin {
            let failed = |cause: &dyn std::fmt::Display| {
                Failure::Failed(format!("cannot ask the gateway at {address}: {cause}"))
            };
            let endpoint = tonic::transport::Endpoint::new(format!("http://{address}"));
            let endpoint = endpoint.map_err(|e| failed(&e))?.timeout(Duration::from_secs(10));
            let mut admin =
                AdminServiceClient::new(endpoint.connect().await.map_err(|e| failed(&e))?);
            let mut request = ListClientsRequest::default();
            loop {
                let page =
                    admin.list_clients(request.clone()).await.map_err(|e| failed(&e))?.into_inner();
                clients.extend(page.clients.into_iter().map(|c| (c.client_id.clone(), c)));
                request.page_token = page.next_page_token;
                if request.page_token.is_empty() {
                    break;
                }
            }
        }
        Ok(clients.into_values().collect())
    }
}
