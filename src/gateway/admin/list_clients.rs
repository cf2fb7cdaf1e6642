//! This gateway's own clients, as pages, counts and changes.

use std::sync::Arc;

use futures_util::{StreamExt, future, stream};
use prost::Message;
use tokio_stream::wrappers::BroadcastStream;
use tonic::codegen::BoxStream;
use tonic::{Result, Status};

use super::context::{AdminContext, invalid};
use crate::gateway::clients::{ClientChange, Registry};
use crate::gateway::common::{Selector, selector};
use crate::wire::v1::count_clients_response::Count;
use crate::wire::v1::watch_clients_response::Kind;
use crate::wire::v1::*;

const MAX_PAGE_CLIENTS: usize = 1000;
/// With the largest client on top, a page stays under gRPC's usual limit of 4 MiB.
const MAX_PAGE_BYTES: usize = 2 << 20;

pub(crate) fn page(registry: &Registry, query: &ListClientsRequest) -> Result<ListClientsResponse> {
    let selector = Selector::new(query.selector.clone()).map_err(invalid)?;
    let found = registry.select(&selector, &query.page_token, page_size(query) + 1);
    let mut page = fill(query, found.into_iter().map(Arc::unwrap_or_clone));
    if page.clients.is_empty() {
        page.suggested_selector = registry.suggest(&selector);
    }
    Ok(page)
}

/// One page out of the same page of every replica.
pub(crate) fn join_pages(
    query: &ListClientsRequest,
    pages: Vec<ListClientsResponse>,
) -> ListClientsResponse {
    // Ids past the lowest page token are left for the next page: that replica has not listed them
    // yet.
    let tokens = pages.iter().map(|page| &page.next_page_token);
    let stop = tokens.filter(|token| !token.is_empty()).min().cloned();
    let suggestion =
        pages.iter().map(|page| &page.suggested_selector).find(|it| !it.is_empty()).cloned();
    let mut clients = Vec::from_iter(pages.into_iter().flat_map(|page| page.clients));
    clients.retain(|client| stop.as_ref().is_none_or(|stop| client.client_id <= *stop));
    clients.sort_by(|a, b| a.client_id.cmp(&b.client_id));
    clients.dedup_by(|a, b| a.client_id == b.client_id);
    let mut page = fill(query, clients.into_iter());
    if page.next_page_token.is_empty() {
        page.next_page_token = stop.unwrap_or_default();
    }
    page.suggested_selector = suggestion.filter(|_| page.clients.is_empty()).unwrap_or_default();
    page
}

fn page_size(query: &ListClientsRequest) -> usize {
    match query.page_size {
        0 => MAX_PAGE_CLIENTS,
        size => MAX_PAGE_CLIENTS.min(size as usize),
    }
}

fn fill(query: &ListClientsRequest, clients: impl Iterator<Item = Client>) -> ListClientsResponse {
    let (mut page, mut bytes) = (ListClientsResponse::default(), 0);
    for client in clients {
        if let Some(last) = page.clients.last()
            && (page.clients.len() == page_size(query) || bytes > MAX_PAGE_BYTES)
        {
            page.next_page_token = last.client_id.clone();
            break;
        }
        bytes += client.encoded_len();
        page.clients.push(client);
    }
    page
}

/// In no order: merging the replies sorts them.
pub(crate) fn count(registry: &Registry, query: &CountClientsRequest) -> Result<Vec<Count>> {
    let key = &query.group_by;
    selector::check_key(key).map_err(invalid)?;
    let selector = Selector::new(query.selector.clone()).map_err(invalid)?;
    let counts = registry.count(&selector, key).into_iter();
    Ok(counts.map(|(value, clients)| Count { value, clients }).collect())
}

pub(crate) fn watch(
    context: &AdminContext,
    query: &WatchClientsRequest,
) -> Result<BoxStream<WatchClientsResponse>> {
    let selector = Selector::new(query.selector.clone()).map_err(invalid)?;
    let (present, changes) = context.registry.watch(&selector);
    let present = present.into_iter().map(|client| event(Kind::Added, Some(client)));
    let changes = BroadcastStream::new(changes).filter_map(move |change| {
        let behind = |_| Status::aborted("the watch fell too far behind; start it again");
        future::ready(change.map(|c| seen_through(&selector, c)).map_err(behind).transpose())
    });
    let events = stream::iter(present.chain([event(Kind::Synced, None)]).map(Ok))
        .chain(changes)
        .take_until(context.draining.clone().cancelled_owned())
        .chain(stream::iter([Err(Status::unavailable("the gateway is shutting down"))]));
    Ok(Box::pin(events))
}

/// The watches of all replicas as one, which is synced when the last of them is. It fails with
/// `end`.
pub(crate) fn join_watches(
    watches: Vec<BoxStream<WatchClientsResponse>>,
    end: impl Future<Output = Status> + Send + 'static,
) -> BoxStream<WatchClientsResponse> {
    let mut unsynced = watches.len();
    let events = stream::select_all(watches).filter(move |event| {
        let is_synced = event.as_ref().is_ok_and(|event| event.kind() == Kind::Synced);
        unsynced = unsynced.saturating_sub(is_synced.into());
        future::ready(!is_synced || unsynced == 0)
    });
    Box::pin(stream::select(events, stream::once(end).map(Err)))
}

/// How `change` looks to someone who sees only the clients that `selector` matches.
fn seen_through(selector: &Selector, change: ClientChange) -> Option<WatchClientsResponse> {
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
