//! The control stream: a gateway sends operators' overrides and queries, and the client reports
//! what it has applied.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::Streaming;

use crate::config::LogLevel;
use crate::error::{Error, ErrorKind, Result, printable};
use crate::session::client::Client;
use crate::session::link::ControlOffer;
use crate::session::retry::RetryDelay;
use crate::transport::{WithSize, grpc_error};
use crate::wire::v1::{self, control_request, control_response};

type Request = control_request::Content;
type Response = control_response::Content;

const MAX_OVERRIDES: usize = 2048;
/// Queries being answered at once. The stream is not read while there are this many.
const MAX_QUERIES: usize = 16;
const MAX_CONFIG_BYTES: usize = 3 << 20;

/// Ends with the link. Overrides stay in force between streams, so an outage of the gateway
/// changes nothing.
pub(super) async fn follow_offers(
    client: Arc<Client>,
    mut offers: watch::Receiver<Option<ControlOffer>>,
    applied: CancellationToken,
) {
    loop {
        let offer = offers.borrow_and_update().clone();
        let hold = async {
            let mut delay = RetryDelay::default();
            while let Some(offer) = &offer {
                let Err(error) = serve(&client, offer, &applied).await;
                client.reporter.log(LogLevel::Debug, error.context("the control stream ended"));
                delay.wait().await;
            }
            std::future::pending().await
        };
        tokio::select! {
            changed = offers.changed() => if changed.is_err() { return },
            () = hold => {}
        }
    }
}

async fn serve(
    client: &Client,
    offer: &ControlOffer,
    applied: &CancellationToken,
) -> Result<Infallible> {
    let (outbound, requests) = mpsc::channel(MAX_QUERIES);
    let outbound = Outbound(outbound);
    let registrations = client.dynamic.registrations();
    outbound.send_keys(client).await?;
    let inbound =
        offer.connection.control(offer.headers.clone(), ReceiverStream::new(requests)).await?;
    let (latest, overrides) = watch::channel(None);
    tokio::select! {
        ended = read(client, inbound, &outbound, latest) => ended,
        ended = keep_applying(client, overrides, registrations, &outbound, applied) => ended,
        ended = outbound.keep_alive(client) => ended,
    }
}

struct Outbound(mpsc::Sender<v1::ControlRequest>);

impl Outbound {
    async fn send(&self, content: Request) -> Result<()> {
        self.0.send(v1::ControlRequest { content: Some(content) }).await.map_err(|_| ended())
    }

    /// A load balancer ends a stream on which the client sends nothing for a minute.
    async fn keep_alive(&self, client: &Client) -> Result<Infallible> {
        loop {
            sleep(client.config().options().settings_sync_interval).await;
            self.0.send(v1::ControlRequest { content: None }).await.map_err(|_| ended())?;
        }
    }

    async fn send_keys(&self, client: &Client) -> Result<()> {
        self.send(Request::Keys(v1::DynamicKeys { keys: client.dynamic.operator_keys() })).await
    }
}

fn ended() -> Error {
    Error::new(ErrorKind::Unavailable, "the gateway closed it")
}

/// Only the newest overrides matter, so a slow validator builds up no backlog of them.
async fn read(
    client: &Client,
    mut inbound: Streaming<WithSize<v1::ControlResponse>>,
    outbound: &Outbound,
    latest: watch::Sender<Option<Arc<v1::Overrides>>>,
) -> Result<Infallible> {
    let mut answering = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(sent) = answering.next() => sent?,
            response = inbound.message(), if answering.len() < MAX_QUERIES => {
                match response.map_err(grpc_error)?.ok_or_else(ended)?.message.content {
                    Some(Response::Overrides(overrides)) if overrides.values.len() > MAX_OVERRIDES => {
                        return Err(Error::new(ErrorKind::Server, format!("it sent over {MAX_OVERRIDES} overrides")));
                    }
                    Some(Response::Overrides(overrides)) => drop(latest.send_replace(Some(Arc::new(overrides)))),
                    Some(query) => answering.push(answer(client, query, outbound)),
                    None => {}
                }
            }
        }
    }
}

async fn answer(client: &Client, query: Response, outbound: &Outbound) -> Result<()> {
    let (id, outcome) = match query {
        Response::Check(check) => {
            let checked = client.dynamic.check_operator_override(&check.key, &check.value).await;
            (check.id, checked.map(|()| String::new()).map_err(|error| error.to_string()))
        }
        Response::Show(show) => {
            let json =
                Some(client.config().to_json()).filter(|json| json.len() <= MAX_CONFIG_BYTES);
            (show.id, json.ok_or_else(|| "the configuration is over 3 MiB".to_owned()))
        }
        Response::Overrides(_) => return Ok(()),
    };
    let refusal = outcome.as_ref().err().cloned();
    let config_json = outcome.unwrap_or_default();
    outbound.send(Request::Answer(v1::ControlAnswer { id, refusal, config_json })).await
}

/// Applies each new set, and the same one again when the application registers a key.
async fn keep_applying(
    client: &Client,
    mut overrides: watch::Receiver<Option<Arc<v1::Overrides>>>,
    mut registrations: watch::Receiver<()>,
    outbound: &Outbound,
    applied: &CancellationToken,
) -> Result<Infallible> {
    let mut logged = BTreeMap::new();
    loop {
        tokio::select! {
            _ = overrides.changed() => {}
            _ = registrations.changed() => outbound.send_keys(client).await?,
        }
        let Some(wanted) = overrides.borrow_and_update().clone() else { continue };
        let errors = apply(client, &wanted.values).await?;
        for (key, error) in errors.iter().filter(|(key, error)| logged.get(*key) != Some(*error)) {
            // A selector often matches clients that have no use for the key.
            let is_expected = error.kind() == ErrorKind::NotDynamic;
            let level = if is_expected { LogLevel::Debug } else { LogLevel::Warn };
            let what = format!("an operator's override of {} was not applied", printable(key));
            client.reporter.log(level, error.clone().context(what));
        }
        applied.cancel();
        let refusals = errors.iter().map(|(key, error)| (key.clone(), error.to_string())).collect();
        let report = v1::OverridesReport { revision: wanted.revision, refusals };
        outbound.send(Request::Report(report)).await?;
        logged = errors;
    }
}

/// Each key stands alone, so one veto or one slow validator holds up no other.
async fn apply(
    client: &Client,
    values: &BTreeMap<String, String>,
) -> Result<BTreeMap<String, Error>> {
    client.dynamic.retain_operator_overrides(values.keys()).await?;
    let mut attempts = Vec::new();
    for (key, value) in values {
        attempts.push(async move {
            Some((key.clone(), client.dynamic.set_operator_override(key, value).await.err()?))
        });
    }
    let errors: BTreeMap<_, _> = join_all(attempts).await.into_iter().flatten().collect();
    // The override that a refused one replaces may have been deleted, which nothing can veto.
    client
        .dynamic
        .retain_operator_overrides(values.keys().filter(|key| !errors.contains_key(*key)))
        .await?;
    Ok(errors)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::config::ClientType;
    use crate::session::offline_cluster;

    #[tokio::test]
    async fn following_offers_ends_when_the_link_has_gone() {
        let client = offline_cluster(ClientType::Producer, &[]).client.clone();
        let (_, offers) = watch::channel(None);
        assert!(follow_offers(client, offers, CancellationToken::new()).now_or_never().is_some());
    }
}
