//! This gateway's own clients, as pages, counts and changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::{StreamExt, future, stream};
use prost::Message;
use tokio_stream::wrappers::BroadcastStream;
use tonic::codegen::BoxStream;
use tonic::{Result, Status};

use super::context::{AdminContext, invalid};
use crate::gateway::clients::ClientChange;
use crate::gateway::common::{Selector, selector};
use crate::wire::v1::count_clients_response::Count;
use crate::wire::v1::watch_clients_response::Kind;
use crate::wire::v1::{self, Client, ListClientsResponse, WatchClientsResponse};

const MAX_PAGE_CLIENTS: usize = 1000;
/// With the largest client on top, a page stays under gRPC's usual limit of 4 MiB.
const MAX_PAGE_BYTES: usize = 2 << 20;

pub(crate) fn page(
    context: &AdminContext,
    request: &v1::ListClientsRequest,
) -> Result<ListClientsResponse> {
    let selector = Selector::new(request.selector.clone()).map_err(invalid)?;
    let found = context.registry.select(&selector, &request.page_token, page_size(request) + 1);
    let mut page = fill(request, found.into_iter().map(Arc::unwrap_or_clone));
    if page.clients.is_empty() {
        page.suggested_selector = context.registry.suggest(&selector);
    }
    Ok(page)
}

/// One page out of the same page of every replica.
pub(crate) fn join_pages(
    request: &v1::ListClientsRequest,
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
    let mut page = fill(request, clients.into_iter());
    if page.next_page_token.is_empty() {
        page.next_page_token = stop.unwrap_or_default();
    }
    page.suggested_selector = suggestion.filter(|_| page.clients.is_empty()).unwrap_or_default();
    page
}

fn page_size(request: &v1::ListClientsRequest) -> usize {
    match request.page_size {
        0 => MAX_PAGE_CLIENTS,
        size => MAX_PAGE_CLIENTS.min(size as usize),
    }
}

fn fill(
    request: &v1::ListClientsRequest,
    clients: impl Iterator<Item = Client>,
) -> ListClientsResponse {
    let (mut page, mut bytes) = (ListClientsResponse::default(), 0);
    for client in clients {
        if let Some(last) = page.clients.last()
            && (page.clients.len() == page_size(request) || bytes > MAX_PAGE_BYTES)
        {
            page.next_page_token = last.client_id.clone();
            break;
        }
        bytes += client.encoded_len();
        page.clients.push(client);
    }
    page
}

pub(crate) fn count(
    context: &AdminContext,
    request: &v1::CountClientsRequest,
) -> Result<v1::CountClientsResponse> {
    selector::check_key(&request.group_by).map_err(invalid)?;
    let selector = Selector::new(request.selector.clone()).map_err(invalid)?;
    let mut counts = match selector.terms() {
        [] => context.registry.count(&request.group_by),
        _ => tally(&context.registry.select(&selector, "", usize::MAX), &request.group_by),
    };
    counts.sort_unstable();
    let counts =
        counts.into_iter().map(|(value, clients)| Count { value, clients: clients as u64 });
    Ok(v1::CountClientsResponse { counts: counts.collect(), missing_replicas: Vec::new() })
}

fn tally(clients: &[Arc<Client>], key: &str) -> Vec<(Option<String>, usize)> {
    let mut counts = BTreeMap::<Option<&String>, usize>::new();
    for client in clients {
        match selector::values(client, key) {
            [] => *counts.entry(None).or_default() += 1,
            values => values.iter().for_each(|v| *counts.entry(Some(v)).or_default() += 1),
        }
    }
    counts.into_iter().map(|(value, count)| (value.cloned(), count)).collect()
}

pub(crate) fn watch(
    context: &AdminContext,
    request: &v1::WatchClientsRequest,
) -> Result<BoxStream<WatchClientsResponse>> {
    let selector = Selector::new(request.selector.clone()).map_err(invalid)?;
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

/// The watches of all replicas as one, which is synced when the last of them is. It ends with
/// `outdated`.
pub(crate) fn join_watches(
    watches: Vec<BoxStream<WatchClientsResponse>>,
    outdated: impl Future<Output = ()> + Send + 'static,
) -> BoxStream<WatchClientsResponse> {
    let mut unsynced = watches.len();
    let events = stream::select_all(watches).filter(move |event| {
        let is_synced = event.as_ref().is_ok_and(|event| event.kind() == Kind::Synced);
        unsynced = unsynced.saturating_sub(is_synced.into());
        future::ready(!is_synced || unsynced == 0)
    });
    let changed = Status::aborted("a replica has joined or left; start the watch again");
    Box::pin(events.take_until(outdated).chain(stream::iter([Err(changed)])))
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
