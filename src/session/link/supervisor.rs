//! The task that keeps a link open: connecting, failover and heartbeats.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::telemetry_stream::Telemetry;
use super::{Link, LinkConfig, LinkContext, LinkEvent, MIN_REPAIR_INTERVAL};
use crate::config::LogLevel;
use crate::error::{Error, ErrorKind, Result};
use crate::session::retry::RetryDelay;
use crate::settings;
use crate::transport::{Connection, Connector, STAGGER, race, random};
use crate::wire::v2::{self, Code};

/// A connection that lasted this long resets the reconnect delay.
const STABLE_AFTER: Duration = Duration::from_secs(3);
/// How long a replaced connection may stay open. One that nobody reads would never close by itself.
const DRAIN_TIME: Duration = Duration::from_secs(60);
const MISSED_HEARTBEATS_BEFORE_RECONNECT: u32 = 2;

/// Keeps `link` open until it is retired or the client's tasks stop.
pub(crate) fn supervise(link: &Arc<Link>, context: LinkContext) {
    let (link, ended) = (link.clone(), link.ended.clone().drop_guard());
    let (tasks, context) = (context.tasks.clone(), Arc::new(context));
    tasks.spawn_restarting(move || {
        let (link, context, _until_the_task_ends) = (link.clone(), context.clone(), &ended);
        async move { Supervisor { link: &link, context: &context, connector: None }.run().await }
    });
}

struct Supervisor<'a> {
    link: &'a Link,
    context: &'a LinkContext,
    connector: Option<Connector>,
}

impl<'a> Supervisor<'a> {
    async fn run(&mut self) {
        let link = self.link;
        // Start anywhere, so that clients spread over the addresses.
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
                    let is_new_cause = reported.replace(error.kind()) != Some(error.kind());
                    let level = if is_new_cause { LogLevel::Warn } else { LogLevel::Debug };
                    (self.context.on_event)(LinkEvent::Outage(level, error));
                }
            }
            link.retired.run_until_cancelled(delay.wait()).await;
        }
    }

    /// Tries each address once, beginning after the one used last. Connections are raced, but only
    /// the winner is sent Settings. The failure is permanent only if every address's was.
    async fn open_any(&mut self, last: &mut usize) -> Result<Telemetry<'a>> {
        let (link, addresses) = (self.link, self.link.endpoints.addresses());
        let connector = self.connector().await.inspect_err(|error| link.set_down(error.clone()))?;
        let in_turn = (1..=addresses.len()).map(|step| (*last + step) % addresses.len());
        let (mut untried, mut failures) = (Vec::from_iter(in_turn), Vec::new());
        while !untried.is_empty() {
            let (connector, limit) = (&connector, self.context.client.link_timeout());
            let attempt = |at: usize| async move {
                let connection = connector.connect(&addresses[at], limit).await;
                connection.map(|connection| (at, connection)).map_err(|error| (at, error))
            };
            let attempts = untried.iter().copied().map(attempt).collect();
            let mut failed = |(at, error)| {
                untried.retain(|other| *other != at);
                failures.push(error);
                link.set_down(summarize(&failures, untried.is_empty()));
            };
            let Some((at, connection)) = race(attempts, STAGGER, &mut failed).await else { break };
            *last = at;
            link.set_first_error(format!("sending Settings to {}: no reply", addresses[at]));
            match Telemetry::open(self.context, link, connection).await {
                Ok(telemetry) => return Ok(telemetry),
                Err(refusal) if is_cluster_wide(&refusal) => {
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
        let LinkConfig { tls, http_proxy, option_names, .. } = &self.context.config;
        let connector = match self.connector.take() {
            Some(connector) => connector,
            None => Connector::load(tls.clone(), http_proxy.clone(), option_names).await?,
        };
        Ok(self.connector.insert(connector).clone())
    }

    async fn serve(&self, mut telemetry: Telemetry<'_>) {
        let connection = telemetry.connection.clone();
        let (proposals, mut proposed) = mpsc::channel(1);
        let (link, context, address) = (self.link, self.context, connection.address().to_string());
        link.set_ready(connection.clone(), proposals);
        (context.on_event)(LinkEvent::Up(address.clone()));
        let mut down = DownOnDrop { link, context, address, reason: None };
        let cut_off = connection.cut_off_on_drop();
        let reason = tokio::select! {
            reason = telemetry.hold(&mut proposed) => reason,
            () = connection.spent() => Some(Error::new(ErrorKind::Unavailable, "the connection was closed")),
            reason = self.heartbeats(&connection) => Some(reason),
        };
        // RPCs under way may finish, unless the peer is frozen.
        if reason.as_ref().is_none_or(|reason| reason.kind() != ErrorKind::Timeout) {
            let closed = timeout(DRAIN_TIME, connection.closed());
            context.tasks.spawn(closed.map(|_| drop(cut_off)));
        }
        down.reason = reason;
    }

    /// Returns when the connection is no good. HTTP/2 pings cannot tell: the proxy hangs up on a
    /// client that sends them more often than every five minutes.
    async fn heartbeats(&self, connection: &Connection) -> Error {
        let client = &self.context.client;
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
                    (self.context.on_event)(LinkEvent::Failed(&error));
                    let address = connection.address();
                    client.reporter.warn(format_args!("heartbeat to {address}: {error}"));
                }
            }
            missed = 0;
        }
    }

    async fn heartbeat(&self, connection: &Connection) -> Result<v2::HeartbeatResponse> {
        let (client, config) = (&self.context.client, self.context.client.config());
        let request = v2::HeartbeatRequest {
            group: settings::group(&config),
            client_type: settings::client_type(&config).into(),
        };
        let headers = client.headers_with(&(self.context.config.auth)(client, &config))?;
        connection.call(headers, &request, client.link_timeout()).await
    }
}

/// Takes a link down when its connection ends, also if its task is cancelled.
struct DownOnDrop<'a> {
    link: &'a Link,
    context: &'a LinkContext,
    address: String,
    reason: Option<Error>,
}

impl Drop for DownOnDrop<'_> {
    fn drop(&mut self) {
        self.link.set_down(self.link.lost());
        let reason = self.reason.as_ref().map(Error::to_string);
        (self.context.on_event)(LinkEvent::Down(self.address.clone(), reason));
    }
}

/// Whether every other proxy would refuse the client too.
fn is_cluster_wide(error: &Error) -> bool {
    use ErrorKind::{Tls, Unavailable, Unsupported};
    !error.is_retriable() && !matches!(error.kind(), Tls | Unavailable | Unsupported)
}

fn summarize(failures: &[Error], is_last: bool) -> Error {
    match Error::of_all(failures) {
        error if is_last || error.is_retriable() => error,
        error => Error::new(ErrorKind::Unavailable, error.message()),
    }
}
