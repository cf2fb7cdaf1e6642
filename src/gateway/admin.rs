//! `rmqcore.v1.AdminService`, answered from the registry.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::{StreamExt, future, stream};
use prost::Message;
use tokio_stream::wrappers::BroadcastStream;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Result, Status};

use super::Shared;
use super::registry::Change;
use super::selector::{self, Selector};
use crate::error::{Error, printable};
use crate::wire::v1::admin_service_server::AdminService;
use crate::wire::v1::count_clients_response::Count;
use crate::wire::v1::watch_clients_response::Kind;
use crate::wire::v1::{self, Client, WatchClientsResponse};

const MAX_PAGE_CLIENTS: usize = 1000;
/// With the largest client on top, a page stays under gRPC's usual limit of 4 MiB.
const MAX_PAGE_BYTES: usize = 2 << 20;

pub(super) struct Admin(pub(super) Arc<Shared>);

#[tonic::async_trait]
impl AdminService for Admin {
    async fn list_clients(
        &self,
        request: Request<v1::ListClientsRequest>,
    ) -> Result<Response<v1::ListClientsResponse>> {
        let v1::ListClientsRequest { selector, page_size, page_token } = request.into_inner();
        let size = match page_size {
            0 => MAX_PAGE_CLIENTS,
            size => MAX_PAGE_CLIENTS.min(size as usize),
        };
        let selector = Selector::new(selector).map_err(invalid)?;
        let found = self.0.registry.select(&selector, &page_token, size + 1);
        let mut page = v1::ListClientsResponse::default();
        let mut bytes = 0;
        for client in &found {
            if let Some(last) = page.clients.last()
                && (page.clients.len() == size || bytes > MAX_PAGE_BYTES)
            {
                page.next_page_token = last.client_id.clone();
                break;
            }
            bytes += client.encoded_len();
            page.clients.push(Client::clone(client));
        }
        Ok(page.into())
    }

    async fn get_client(
        &self,
        request: Request<v1::GetClientRequest>,
    ) -> Result<Response<v1::GetClientResponse>> {
        let id = &request.get_ref().client_id;
        let client = self.0.registry.get(id).ok_or_else(|| unknown(id))?;
        Ok(v1::GetClientResponse { client: Some(Arc::unwrap_or_clone(client)) }.into())
    }

    async fn watch_clients(
        &self,
        request: Request<v1::WatchClientsRequest>,
    ) -> Result<Response<BoxStream<WatchClientsResponse>>> {
        let selector = Selector::new(request.into_inner().selector).map_err(invalid)?;
        let (present, changes) = self.0.registry.watch(&selector);
        let present = present.into_iter().map(|client| event(Kind::Added, Some(client)));
        let changes = BroadcastStream::new(changes).filter_map(move |change| {
            let behind = |_| Status::aborted("the watch fell too far behind; start it again");
            future::ready(change.map(|c| seen_through(&selector, c)).map_err(behind).transpose())
        });
        let events = stream::iter(present.chain([event(Kind::Synced, None)]).map(Ok))
            .chain(changes)
            .take_until(self.0.draining.clone().cancelled_owned())
            .chain(stream::iter([Err(Status::unavailable("the gateway is shutting down"))]));
        Ok(Response::new(Box::pin(events)))
    }

    async fn count_clients(
        &self,
        request: Request<v1::CountClientsRequest>,
    ) -> Result<Response<v1::CountClientsResponse>> {
        let v1::CountClientsRequest { selector, group_by } = request.into_inner();
        selector::check_key(&group_by).map_err(invalid)?;
        let selector = Selector::new(selector).map_err(invalid)?;
        let clients = self.0.registry.select(&selector, "", usize::MAX);
        let mut counts = BTreeMap::<Option<&String>, u64>::new();
        for client in &clients {
            match selector::values(client, &group_by) {
                [] => *counts.entry(None).or_default() += 1,
                values => values.iter().for_each(|v| *counts.entry(Some(v)).or_default() += 1),
            }
        }
        let counts =
            counts.into_iter().map(|(value, clients)| Count { value: value.cloned(), clients });
        Ok(v1::CountClientsResponse { counts: counts.collect() }.into())
    }

    async fn get_stack_trace(
        &self,
        request: Request<v1::GetStackTraceRequest>,
    ) -> Result<Response<v1::GetStackTraceResponse>> {
        let id = &request.get_ref().client_id;
        let link = self.0.registry.link(id).ok_or_else(|| unknown(id))?;
        Ok(v1::GetStackTraceResponse { stack_trace: link.ask_for_stack_trace().await? }.into())
    }

    async fn reconnect_client(
        &self,
        request: Request<v1::ReconnectClientRequest>,
    ) -> Result<Response<v1::ReconnectClientResponse>> {
        let id = &request.get_ref().client_id;
        self.0.registry.link(id).ok_or_else(|| unknown(id))?.ask_to_reconnect()?;
        Ok(v1::ReconnectClientResponse {}.into())
    }
}

/// How `change` looks to someone who sees only the clients that `selector` matches.
fn seen_through(selector: &Selector, change: Change) -> Option<WatchClientsResponse> {
    let visible = |client: Option<Arc<Client>>| client.filter(|client| selector.matches(client));
    match (visible(change.old), visible(change.new)) {
        (None, None) => None,
        (old, None) => Some(event(Kind::Removed, old)),
        (None, new) => Some(event(Kind::Added, new)),
        (Some(_), new) => Some(event(Kind::Changed, new)),
    }
}

fn event(kind: Kind, client: Option<Arc<Client>>) -> WatchClientsResponse {
    WatchClientsResponse { kind: kind.into(), client: client.map(Arc::unwrap_or_clone) }
}

fn invalid(error: Error) -> Status {
    Status::invalid_argument(error.message())
}

fn unknown(id: &str) -> Status {
    Status::not_found(format!("no client \"{}\" is connected", printable(id)))
}
