//! The Telemetry stream on one connection: keeping the server's copy of our Settings right.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::client::{Announcement, Auth};
use super::control::Offer;
use super::link::{MIN_REPAIR_INTERVAL, Proposal};
use super::{Event, Link, Run, commands};
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::lock;
use crate::transport::{Connection, WithSize, grpc_error, no_reply};
use crate::wire::v2::{self, TelemetryCommand, telemetry_command::Command};

/// Commands waiting to be written; twice the answers that can be under way.
const OUTBOUND_CAPACITY: usize = 128;
/// How long a retired stream waits for the server to end its side.
const HALF_CLOSE_WAIT: Duration = Duration::from_millis(250);

/// Its headers were signed when it opened, so new credentials need a new stream.
struct Stream {
    outbound: mpsc::Sender<TelemetryCommand>,
    inbound: Streaming<WithSize<TelemetryCommand>>,
    proof: Auth,
    /// Until the stream is accepted.
    offer: Option<Offer>,
}

impl Stream {
    async fn next(&mut self) -> Result<WithSize<TelemetryCommand>> {
        let command = self.inbound.message().await.map_err(grpc_error)?;
        command.ok_or_else(|| {
            Error::new(ErrorKind::Unavailable, "the server ended the Telemetry stream")
        })
    }
}

pub(super) struct Telemetry {
    run: Arc<Run>,
    link: Arc<Link>,
    connection: Connection,
    stream: Option<Stream>,
    /// What the server was last asked to hold; `None` if that is in doubt.
    announced: Option<Announcement>,
    announced_at: Instant,
    reconnect_requested: bool,
}

impl Telemetry {
    /// Returns once the server has accepted our Settings.
    pub(super) async fn open(
        run: Arc<Run>,
        link: Arc<Link>,
        connection: Connection,
    ) -> Result<Self> {
        let mut telemetry = Self {
            run,
            link,
            connection,
            stream: None,
            announced: None,
            announced_at: Instant::now(),
            reconnect_requested: false,
        };
        telemetry.reconcile().await?;
        Ok(telemetry)
    }

    pub(super) fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Serves the stream until it fails, which gives the reason, or until the link is retired.
    pub(super) async fn hold(&mut self, proposed: &mut mpsc::Receiver<Proposal>) -> Option<Error> {
        let retired = self.link.retired.clone();
        let failure = retired.run_until_cancelled(self.serve(proposed)).await.and_then(Result::err);
        if let (None, Some(Stream { outbound, mut inbound, .. })) = (&failure, self.stream.take()) {
            drop(outbound);
            let _ = timeout(HALF_CLOSE_WAIT, async {
                while let Ok(Some(_)) = inbound.message().await {}
            })
            .await;
        }
        failure
    }

    async fn serve(&mut self, proposed: &mut mpsc::Receiver<Proposal>) -> Result<()> {
        let mut changes = self.run.client.changes();
        changes.mark_changed();
        let link = self.link.clone();
        let mut reconnect_wanted = pin!(link.reconnect_wanted.notified());
        let sync_interval = self.run.client.config().options().settings_sync_interval;
        while !self.reconnect_requested {
            // A refusal ends the stream.
            let Some(stream) = self.stream.as_mut().filter(|_| self.announced.is_some()) else {
                self.announced = None;
                self.reconcile().await?;
                continue;
            };
            let forgotten = async {
                sleep_until(self.announced_at + MIN_REPAIR_INTERVAL).await;
                self.link.settings_wanted.notified().await;
            };
            tokio::select! {
                command = stream.next() => {
                    let outbound = stream.outbound.downgrade();
                    if let Some(Err(error)) = self.handle(command?, outbound) {
                        return Err(self.explain(error));
                    }
                }
                Some((announcement, verdict)) = proposed.recv() => {
                    let _ = verdict.send(self.exchange(announcement).await);
                }
                _ = changes.changed() => if !self.run.is_proposing.load(Ordering::Relaxed) {
                    self.reconcile().await?;
                },
                () = &mut reconnect_wanted => break,
                () = forgotten => self.announced = None,
                () = sleep_until(self.announced_at + sync_interval) => self.announced = None,
            }
        }
        Err(Error::new(ErrorKind::Unavailable, "the server asked for a new connection"))
    }

    /// Sends the current Settings unless the server has them. If it refuses them, it gets the last
    /// ones that were accepted, so that a change made during an outage cannot lock the client out.
    async fn reconcile(&mut self) -> Result<()> {
        let client = self.run.client.clone();
        let config = client.config();
        let wanted = Announcement {
            proof: self.link.peer.proof(&client, &config),
            ..client.announcement(&config)
        };
        if self.announced.as_ref() == Some(&wanted) {
            return Ok(());
        }
        let Err(refusal) = self.exchange(wanted.clone()).await else { return Ok(()) };
        // No call removes a topic that was merely sent to, so one whose permission has been taken
        // away would be refused for good. The next send to each announces it again.
        if !refusal.is_retriable()
            && self.link.peer.checks_topics()
            && !client.used_topics.load().is_empty()
        {
            let settings = client.announcement_with(&config, &Default::default()).settings;
            match self.exchange(Announcement { settings, proof: wanted.proof.clone() }).await {
                Ok(()) => {
                    client.used_topics.store(Default::default());
                    return Ok(());
                }
                Err(fault) if fault.is_retriable() => return Err(fault),
                Err(_) => {}
            }
        }
        let last_accepted = lock(&self.run.last_accepted).clone();
        match last_accepted
            .filter(|settings| !refusal.is_retriable() && *settings != wanted.settings)
        {
            None => Err(refusal),
            Some(settings) => {
                self.exchange(Announcement { settings, proof: wanted.proof.clone() }).await?;
                client.reporter.warn(format_args!(
                    "{refusal}. The server keeps the last Settings that it accepted"
                ));
                self.announced = Some(wanted);
                Ok(())
            }
        }
    }

    async fn exchange(&mut self, announcement: Announcement) -> Result<()> {
        let run = self.run.clone();
        let _one_at_a_time = match self.link.peer.exchange_lock(&run) {
            Some(exchange) => Some(exchange.lock().await),
            None => None,
        };
        let limit = run.link_timeout();
        self.announced = None;
        let outcome = timeout(limit, self.send_and_await(&announcement)).await;
        self.announced_at = Instant::now();
        match outcome.unwrap_or_else(|_| Err(no_reply(limit))) {
            Ok(()) => {
                self.link.peer.accepted(&run, &announcement.settings);
                self.announced = Some(announcement);
                Ok(())
            }
            Err(error) => Err(self
                .explain(error)
                .context(format_args!("sending Settings to {}", self.connection.address()))),
        }
    }

    async fn send_and_await(&mut self, announcement: &Announcement) -> Result<()> {
        let command = TelemetryCommand {
            status: None,
            command: Some(Command::Settings(announcement.settings.clone())),
        };
        let mut stream = match self.stream.take_if(|stream| stream.proof == announcement.proof) {
            Some(stream) => {
                // If the stream has ended, reading it tells why.
                let _ = stream.outbound.send(command).await;
                stream
            }
            // An old stream stays open until the new one is accepted.
            None => self.open_stream(command, announcement.proof.clone()).await?,
        };
        loop {
            if let Some(verdict) = self.handle(stream.next().await?, stream.outbound.downgrade()) {
                verdict?;
                if let Some(offer) = stream.offer.take() {
                    self.link.offer.send_replace(Some(offer));
                }
                self.stream = Some(stream);
                return Ok(());
            }
        }
    }

    async fn open_stream(&mut self, first: TelemetryCommand, proof: Auth) -> Result<Stream> {
        let (outbound, commands) = mpsc::channel(OUTBOUND_CAPACITY);
        let _ = outbound.try_send(first);
        let headers = self.run.client.headers_with(&proof)?;
        let (reply, inbound) =
            self.connection.telemetry(headers.clone(), ReceiverStream::new(commands)).await?;
        Ok(Stream {
            outbound,
            inbound,
            proof,
            offer: Offer::found_in(&reply, &self.connection, headers),
        })
    }

    /// Acts on a command, and returns its verdict on our Settings if it has one.
    fn handle(
        &mut self,
        WithSize { message: command, bytes }: WithSize<TelemetryCommand>,
        outbound: commands::Outbound,
    ) -> Option<Result<()>> {
        let status =
            command.status.as_ref().map_or(Ok(()), |status| v2::Status::check(Some(status)));
        match (command.command, status) {
            (None | Some(Command::Settings(_)), Err(refusal)) => return Some(Err(refusal)),
            (Some(Command::Settings(reply)), Ok(())) => {
                self.link.peer.replied(&self.run.client, &reply);
                return Some(Ok(()));
            }
            (Some(Command::ReconnectEndpointsCommand(_)), _) => {
                self.run.client.reporter.emit(Event::Command { command: "reconnect".to_owned() });
                self.reconnect_requested = true;
                self.link.peer.asked_to_reconnect(&self.run);
            }
            (Some(other), _) => commands::answer(&self.run, &self.link, other, bytes, outbound),
            (None, Ok(())) => {}
        }
        None
    }

    fn explain(&self, error: Error) -> Error {
        self.link.peer.explain(&self.run.client, error)
    }
}

/// Adds the option to change to a refusal.
pub(super) fn advise(error: Error, config: &Config) -> Error {
    let options = config.options();
    let topic_option =
        if options.group.is_some() { "`topic` and `subscriptions.*`" } else { "`topics`" };
    let create_group = "create the consumer group (mqadmin updateSubGroup), or correct `group`";
    match error.kind() {
        ErrorKind::Unauthorized => error.hint(
            "check that `access-key` and `secret-key` are set and right, and that the ACL allows this user the topics and the group",
        ),
        ErrorKind::InvalidProperties => error.hint("correct the `properties.*` keys"),
        ErrorKind::TopicNotFound => error.hint(format_args!("create the topic (mqadmin updateTopic), or correct {topic_option}")),
        ErrorKind::GroupNotFound => error.hint(create_group),
        // On Telemetry the stock proxy drops its own code, and only the text is left.
        ErrorKind::Rejected if error.message().contains("group not found") => {
            error.with_kind(ErrorKind::GroupNotFound).with_rocketmq_code(v2::Code::ConsumerGroupNotFound.into()).hint(create_group)
        }
        ErrorKind::Rejected if options.group.is_some() => error.hint(format_args!("check `group`, {topic_option}")),
        ErrorKind::Rejected => error.hint(format_args!("check {topic_option}")),
        ErrorKind::Unsupported => error.hint("`endpoints` must name a RocketMQ 5 proxy"),
        ErrorKind::Timeout => error.hint("check that `endpoints` names a healthy proxy, or raise `request-timeout`"),
        _ => error,
    }
}
