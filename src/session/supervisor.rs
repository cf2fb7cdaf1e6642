//! The task that keeps a link open: dialling, failover and heartbeats.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::link::{MIN_REPAIR_INTERVAL, Proposal};
use super::telemetry::Telemetry;
use super::{Link, RetryDelay, Run};
use crate::config::LogLevel;
use crate::error::{Error, ErrorKind, Result};
use crate::settings;
use crate::transport::{Connection, Connector, STAGGER, race, random};
use crate::wire::v2::{self, Code};

/// A connection that lasted this long resets the reconnect delay.
const STABLE_AFTER: Duration = Duration::from_secs(3);
/// How long a replaced connection may stay open. One that nobody reads would never close by itself.
const DRAIN_TIME: Duration = Duration::from_secs(60);
const MISSED_HEARTBEATS_BEFORE_RECONNECT: u32 = 2;

/// Keeps `link` open until it is retired or the run stops.
pub(super) fn start(run: &Arc<Run>, link: &Arc<Link>) {
    let (link, ended) = (link.clone(), link.ended.clone().drop_guard());
    run.spawn_lasting(move |run| {
        let (link, _until_the_task_ends) = (link.clone(), &ended);
        async move { Supervisor { link: &link, run: &run, connector: None }.supervise().await }
    });
}

struct Supervisor<'a> {
    link: &'a Arc<Link>,
    run: &'a Arc<Run>,
    connector: Option<Connector>,
}

impl Supervisor<'_> {
    async fn supervise(&mut self) {
        let link = self.link;
        // Start anywhere, so that a fleet spreads over the addresses.
        let mut last = random() as usize % link.endpoints.addresses().len();
        let mut delay = RetryDelay::default();
        // An outage is a warning once for each kind of cause in turn.
        let mut reported = None;
        while let Some(opened) = link.retired.run_until_cancelled(self.open_any(&mut last)).await {
            match opened {
                Ok(telemetry) => {
                    reported = None;
                    let since = Instant::now();
                    self.serve(telemetry).await;
                    if since.elapsed() >= STABLE_AFTER {
                        delay = RetryDelay::default();
                    }
                }
                Err(error) => {
                    let is_news = reported.replace(error.kind()) != Some(error.kind());
                    let level = if is_news { LogLevel::Warn } else { LogLevel::Debug };
                    self.run.client.reporter.log(level, link.peer.explain_outage(error));
                }
            }
            link.retired.run_until_cancelled(delay.wait()).await;
        }
    }

    /// Tries each address once, beginning after the one used last. Connections are raced, but only
    /// the winner is sent Settings. The failure is final only if every address's was.
    async fn open_any(&mut self, last: &mut usize) -> Result<Telemetry> {
        let (link, addresses) = (self.link, self.link.endpoints.addresses());
        let connector = self.connector().await.inspect_err(|error| link.set_down(error.clone()))?;
        let in_turn = (1..=addresses.len()).map(|step| (*last + step) % addresses.len());
        let (mut untried, mut failures) = (Vec::from_iter(in_turn), Vec::new());
        while !untried.is_empty() {
            let (connector, limit) = (&connector, self.run.link_timeout());
            let dial = |at: usize| async move {
                let connection = connector.connect(&addresses[at], limit).await;
                connection.map(|connection| (at, connection)).map_err(|error| (at, error))
            };
            let dials = untried.iter().copied().map(dial).collect();
            let mut failed = |(at, error)| {
                untried.retain(|other| *other != at);
                failures.push(error);
                link.set_down(summarize(&failures, untried.is_empty()));
            };
            let Some((at, connection)) = race(dials, STAGGER, &mut failed).await else { break };
            *last = at;
            link.set_first_obstacle(format!("sending Settings to {}: no reply", addresses[at]));
            match Telemetry::open(self.run.clone(), link.clone(), connection).await {
                Ok(telemetry) => return Ok(telemetry),
                Err(refusal) if speaks_for_the_cluster(&refusal) => {
                    link.set_down(refusal.clone());
                    return Err(refusal);
                }
                Err(error) => failed((at, error)),
            }
        }
        // After a TLS failure the files are read again: they may have been renewed.
        self.connector.take_if(|_| failures.iter().any(|error| error.kind() == ErrorKind::Tls));
        Err(summarize(&failures, true))
    }

    async fn connector(&mut self) -> Result<Connector> {
        let (config, peer) = (self.run.client.config(), self.link.peer);
        let connector = match self.connector.take() {
            Some(connector) => connector,
            None => {
                Connector::load(peer.tls(&config), peer.http_proxy(&config), peer.names()).await?
            }
        };
        Ok(self.connector.insert(connector).clone())
    }

    async fn serve(&self, mut telemetry: Telemetry) {
        let connection = telemetry.connection().clone();
        let (proposals, mut proposed) = mpsc::channel(1);
        let mut online = Online::new(self.run, self.link, connection.clone(), proposals);
        let cut_off = connection.cut_off_on_drop();
        let reason = tokio::select! {
            reason = telemetry.hold(&mut proposed) => reason,
            () = connection.spent() => Some(Error::new(ErrorKind::Unavailable, "the connection was closed")),
            reason = self.heartbeats(&connection) => Some(reason),
        };
        // Calls under way may finish, unless the peer is frozen.
        if reason.as_ref().is_none_or(|reason| reason.kind() != ErrorKind::Timeout) {
            let closed = timeout(DRAIN_TIME, connection.closed());
            self.run.spawn(closed.map(|_| drop(cut_off)));
        }
        online.end = reason;
    }

    /// Returns when the connection is no good. HTTP/2 pings cannot tell: the proxy hangs up on a
    /// client that sends them more often than every five minutes.
    async fn heartbeats(&self, connection: &Connection) -> Error {
        let client = &self.run.client;
        let mut missed = 0;
        loop {
            let interval = client.config().options().heartbeat_interval;
            if missed == 0 {
                let asked = async {
                    sleep(MIN_REPAIR_INTERVAL).await;
                    self.link.heartbeat_wanted.notified().await;
                };
                let _ = timeout(interval, asked).await;
            }
            let Err(error) = self.heartbeat(connection).await else {
                missed = 0;
                continue;
            };
            match error.kind() {
                _ if error.rocketmq_code() == Some(Code::UnrecognizedClientType.into()) => {
                    self.link.resend_settings()
                }
                ErrorKind::Timeout if error.rocketmq_code().is_none() => {
                    missed += 1;
                    if missed < MISSED_HEARTBEATS_BEFORE_RECONNECT {
                        continue;
                    }
                    return error.context("heartbeat");
                }
                ErrorKind::Unavailable => return error.context("heartbeat"),
                _ => {
                    self.link.peer.call_failed(client, &error);
                    client
                        .reporter
                        .warn(format_args!("heartbeat to {}: {error}", connection.address()));
                }
            }
            missed = 0;
        }
    }

    async fn heartbeat(&self, connection: &Connection) -> Result<v2::HeartbeatResponse> {
        let config = self.run.client.config();
        let request = v2::HeartbeatRequest {
            group: settings::group(config.options()),
            client_type: settings::client_type(config.client_type()).into(),
        };
        let headers =
            self.run.client.headers_with(&self.link.peer.proof(&self.run.client, &config))?;
        connection.call(headers, &request, self.run.link_timeout()).await
    }
}

/// Shows a link as ready for as long as it lives, also when its task is cancelled.
struct Online<'a> {
    run: &'a Run,
    link: &'a Link,
    address: String,
    /// The fault that ended it, if one did.
    end: Option<Error>,
}

impl<'a> Online<'a> {
    fn new(
        run: &'a Run,
        link: &'a Link,
        connection: Connection,
        proposals: mpsc::Sender<Proposal>,
    ) -> Self {
        let address = connection.address().to_string();
        link.set_ready(connection, proposals);
        link.peer.connected(&run.client, address.clone());
        Self { run, link, address, end: None }
    }
}

impl Drop for Online<'_> {
    fn drop(&mut self) {
        self.link.set_down(self.link.lost());
        let reason = self.end.as_ref().map(Error::to_string);
        self.link.peer.disconnected(self.run, self.link, self.address.clone(), reason);
    }
}

/// Whether every other proxy would refuse the client too.
fn speaks_for_the_cluster(error: &Error) -> bool {
    use ErrorKind::{Tls, Unavailable, Unsupported};
    !error.is_retriable() && !matches!(error.kind(), Tls | Unavailable | Unsupported)
}

fn summarize(failures: &[Error], is_final: bool) -> Error {
    let message = failures.iter().map(Error::message).collect::<Vec<_>>().join(". ");
    match failures.iter().find(|error| error.is_retriable()) {
        Some(passing) => passing.clone().with_message(message),
        None if is_final => failures[0].clone().with_message(message),
        None => Error::new(ErrorKind::Unavailable, message),
    }
}
