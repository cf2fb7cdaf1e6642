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
use crate::endpoint::Address;
use crate::error::{Error, ErrorKind, Result};
use crate::settings;
use crate::transport::{Connection, Dialer, random};
use crate::wire::v2::{self, Code};

/// A connection that lasted this long resets the redial delay.
const STABLE_AFTER: Duration = Duration::from_secs(3);
/// How long a replaced connection may stay open. One that nobody reads would never close by itself.
const DRAIN_TIME: Duration = Duration::from_secs(60);
const MISSED_HEARTBEATS_BEFORE_REDIAL: u32 = 2;

/// Keeps `link` open until it is retired or the run stops.
pub(super) fn start(run: &Arc<Run>, link: &Arc<Link>) {
    let (link, ended) = (link.clone(), link.ended.clone().drop_guard());
    run.spawn_lasting(move |run| {
        let (link, _until_the_task_ends) = (link.clone(), &ended);
        async move { Supervisor { link: &link, run: &run, dialer: None }.supervise().await }
    });
}

struct Supervisor<'a> {
    link: &'a Arc<Link>,
    run: &'a Arc<Run>,
    dialer: Option<Dialer>,
}

impl Supervisor<'_> {
    async fn supervise(&mut self) {
        let link = self.link;
        // Start anywhere, so that a fleet spreads over the addresses.
        let mut next = random() as usize % link.endpoints.addresses().len();
        let mut delay = RetryDelay::default();
        // An outage is a warning once for each kind of cause in turn.
        let mut reported = None;
        while let Some(opened) = link.retired.run_until_cancelled(self.open_any(&mut next)).await {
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

    /// Tries each address once. The failure is final only if every address's was.
    async fn open_any(&mut self, next: &mut usize) -> Result<Telemetry> {
        let addresses = self.link.endpoints.addresses();
        let mut failures: Vec<Error> = Vec::new();
        loop {
            *next = (*next + 1) % addresses.len();
            match self.open(&addresses[*next]).await {
                Ok(telemetry) => return Ok(telemetry),
                Err(error) => failures.push(error),
            }
            // A proxy's own refusal speaks for the cluster.
            let refused = failures.last().filter(|error| {
                !error.is_retriable()
                    && !matches!(
                        error.kind(),
                        ErrorKind::Tls | ErrorKind::Unavailable | ErrorKind::Unsupported
                    )
            });
            let is_final = refused.is_some() || failures.len() == addresses.len();
            let summary = refused.cloned().unwrap_or_else(|| summarize(&failures, is_final));
            self.link.set_down(summary.clone());
            if is_final {
                return Err(summary);
            }
        }
    }

    async fn open(&mut self, address: &Address) -> Result<Telemetry> {
        let config = self.run.client.config();
        let dialer = match self.dialer.take() {
            Some(dialer) => dialer,
            None => Dialer::load(self.link.peer.tls(&config), self.link.peer.names()).await?,
        };
        let connection = dialer.dial(address, self.run.link_timeout()).await;
        // After a TLS failure the files are read again: they may have been renewed.
        if !matches!(&connection, Err(error) if error.kind() == ErrorKind::Tls) {
            self.dialer = Some(dialer);
        }
        let connection = connection?;
        self.link.set_first_obstacle(format!("sending Settings to {address}: no reply"));
        Telemetry::open(self.run.clone(), self.link.clone(), connection).await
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
                    if missed < MISSED_HEARTBEATS_BEFORE_REDIAL {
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

fn summarize(failures: &[Error], is_final: bool) -> Error {
    let message = failures.iter().map(Error::message).collect::<Vec<_>>().join(". ");
    match failures.iter().find(|error| error.is_retriable()) {
        Some(passing) => passing.clone().with_message(message),
        None if is_final => failures[0].clone().with_message(message),
        None => Error::new(ErrorKind::Unavailable, message),
    }
}
