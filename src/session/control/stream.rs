//! The control stream: a gateway sends operators' overrides and queries, and the client reports
//! what it has applied, and its traffic.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;

use super::overrides::{Wanted, keep_applying};
use crate::config::LogLevel;
use crate::error::{Error, ErrorKind, Result};
use crate::session::client::Client;
use crate::session::link::ControlOffer;
use crate::session::retry::RetryDelay;
use crate::transport::{Replies, grpc_error};
use crate::wire::v1::{self, control_request, control_response};

type Request = control_request::Content;
type Response = control_response::Content;
type Latest = watch::Sender<Option<Arc<Wanted>>>;

const REPORT_INTERVAL: Duration = Duration::from_secs(1);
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
    let (latest, wanted) = watch::channel(None);
    let mut applying = pin!(keep_applying(&client, wanted, &applied));
    loop {
        let offer = offers.borrow_and_update().clone();
        let hold = async {
            let mut delay = RetryDelay::default();
            while let Some(offer) = &offer {
                let Err(error) = serve(&client, offer, &latest).await;
                client.reporter.log(LogLevel::Debug, error.context("the control stream ended"));
                delay.wait().await;
            }
            std::future::pending().await
        };
        tokio::select! {
            changed = offers.changed() => if changed.is_err() { return },
            never = &mut applying => match never {},
            () = hold => {}
        }
    }
}

async fn serve(client: &Client, offer: &ControlOffer, latest: &Latest) -> Result<Infallible> {
    let (outbound, requests) = mpsc::channel(MAX_QUERIES);
    let outbound = Outbound(outbound);
    let registrations = client.dynamic.registrations();
    outbound.send_keys(client).await?;
    let inbound =
        offer.connection.control(offer.headers.clone(), ReceiverStream::new(requests)).await?;
    let (reports, made) = watch::channel(v1::OverridesReport::default());
    tokio::select! {
        ended = read(client, inbound, &outbound, latest, reports) => ended,
        ended = outbound.report_overrides(client, registrations, made) => ended,
        ended = outbound.report_traffic(client) => ended,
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

    async fn report_overrides(
        &self,
        client: &Client,
        mut registrations: watch::Receiver<()>,
        mut reports: watch::Receiver<v1::OverridesReport>,
    ) -> Result<Infallible> {
        loop {
            // A new key goes before the report that covers it.
            tokio::select! {
                biased;
                _ = registrations.changed() => self.send_keys(client).await?,
                _ = reports.changed() => {
                    let report = reports.borrow_and_update().clone();
                    self.send(Request::Report(report)).await?;
                }
            }
        }
    }

    async fn report_traffic(&self, client: &Client) -> Result<Infallible> {
        let (client_type, mut reported) = (client.config().client_type(), BTreeMap::new());
        let mut seconds = interval(REPORT_INTERVAL);
        seconds.set_missed_tick_behavior(MissedTickBehavior::Skip);
        // Even if it is empty, the first tells the gateway not to count for this client.
        let mut is_first = true;
        loop {
            seconds.tick().await;
            let report = client.metrics.report(client_type, &mut reported);
            if std::mem::take(&mut is_first) || report != v1::TrafficReport::default() {
                self.send(Request::Traffic(report)).await?;
            }
        }
    }

    async fn send_keys(&self, client: &Client) -> Result<()> {
        self.send(Request::Keys(v1::DynamicKeys { keys: client.dynamic.operator_keys() })).await
    }
}

fn ended() -> Error {
    Error::new(ErrorKind::Unavailable, "the gateway closed it")
}

async fn read(
    client: &Client,
    mut inbound: Replies<v1::ControlResponse>,
    outbound: &Outbound,
    latest: &Latest,
    reports: watch::Sender<v1::OverridesReport>,
) -> Result<Infallible> {
    let mut answering = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(sent) = answering.next() => sent?,
            response = inbound.message(), if answering.len() < MAX_QUERIES => {
                match response.map_err(grpc_error)?.ok_or_else(ended)?.message.content {
                    Some(Response::Overrides(overrides)) if overrides.values.len().max(overrides.candidates.len()) > MAX_OVERRIDES => {
                        return Err(Error::new(ErrorKind::Server, format!("it sent over {MAX_OVERRIDES} overrides")));
                    }
                    Some(Response::Overrides(overrides)) => {
                        let wanted = Wanted { overrides, arrived_at: Instant::now(), reports: reports.clone() };
                        latest.send_replace(Some(Arc::new(wanted)));
                    }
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
