//! The Telemetry stream on one connection: it carries our Settings, and the server's commands.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_stream::wrappers::ReceiverStream;

use super::{
    ControlOffer, Link, LinkContext, LinkEvent, MIN_REPAIR_INTERVAL, Proposal, ServerCommand,
};
use crate::error::{Error, ErrorKind, Result};
use crate::session::client::Auth;
use crate::session::events::Event;
use crate::session::settings_sync::{SettingsRequest, SettingsStream};
use crate::transport::{Connection, Replies, WithSize, grpc_error, no_reply};
use crate::wire::v1::CONTROL_OFFER_HEADER;
use crate::wire::v2::{self, TelemetryCommand, telemetry_command::Command};

/// Commands waiting to be written; twice the answers that can be under way.
const OUTBOUND_CAPACITY: usize = 128;
/// How long a retired stream waits for the server to end its side.
const HALF_CLOSE_WAIT: Duration = Duration::from_millis(250);

/// Its headers were signed when it opened, so new credentials need a new stream.
struct Stream {
    outbound: mpsc::Sender<TelemetryCommand>,
    inbound: Replies<TelemetryCommand>,
    auth: Auth,
    /// Until the stream is accepted.
    offer: Option<ControlOffer>,
}

impl Stream {
    async fn next(&mut self) -> Result<WithSize<TelemetryCommand>> {
        let command = self.inbound.message().await.map_err(grpc_error)?;
        command.ok_or_else(|| {
            Error::new(ErrorKind::Unavailable, "the server ended the Telemetry stream")
        })
    }
}

pub(super) struct Telemetry<'a> {
    context: &'a LinkContext,
    link: &'a Link,
    pub(super) connection: Connection,
    stream: Option<Stream>,
    /// The Settings that need not be sent again; `None` if the peer's copy is in doubt.
    sent: Option<SettingsRequest>,
    sent_at: Instant,
    must_reconnect: bool,
}

impl<'a> Telemetry<'a> {
    /// Returns once the server has accepted our Settings.
    pub(super) async fn open(
        context: &'a LinkContext,
        link: &'a Link,
        connection: Connection,
    ) -> Result<Self> {
        let (stream, sent, sent_at) = (None, None, Instant::now());
        let mut telemetry =
            Self { context, link, connection, stream, sent, sent_at, must_reconnect: false };
        telemetry.reconcile().await?;
        Ok(telemetry)
    }

    /// Serves the stream until it fails, which gives the reason, or until the link is retired.
    pub(super) async fn hold(&mut self, proposed: &mut mpsc::Receiver<Proposal>) -> Option<Error> {
        let retired = &self.link.retired;
        let failure = retired.run_until_cancelled(self.serve(proposed)).await.and_then(Result::err);
        if let (None, Some(Stream { outbound, mut inbound, .. })) = (&failure, self.stream.take()) {
            drop(outbound);
            let ended = async { while let Ok(Some(_)) = inbound.message().await {} };
            let _ = timeout(HALF_CLOSE_WAIT, ended).await;
        }
        failure
    }

    async fn serve(&mut self, proposed: &mut mpsc::Receiver<Proposal>) -> Result<()> {
        let (link, LinkContext { client, settings, .. }) = (self.link, self.context);
        let mut changes = client.changes();
        changes.mark_changed();
        let mut reconnect_wanted = pin!(link.reconnect_wanted.notified());
        let sync_interval = client.config().options().settings_sync_interval;
        while !self.must_reconnect {
            // A refusal ends the stream.
            let Some(stream) = self.stream.as_mut().filter(|_| self.sent.is_some()) else {
                self.sent = None;
                self.reconcile().await?;
                continue;
            };
            let forgotten = async {
                sleep_until(self.sent_at + MIN_REPAIR_INTERVAL).await;
                self.link.settings_wanted.notified().await;
            };
            tokio::select! {
                command = stream.next() => {
                    let outbound = stream.outbound.downgrade();
                    if let Some(Err(error)) = self.handle(command?, outbound) {
                        return Err(self.report(error));
                    }
                }
                Some((request, reply)) = proposed.recv() => {
                    let _ = reply.send(settings.send(self, request).await);
                }
                _ = changes.changed() => if !settings.is_proposing() {
                    self.reconcile().await?;
                },
                () = &mut reconnect_wanted => break,
                () = forgotten => self.sent = None,
                () = sleep_until(self.sent_at + sync_interval) => self.sent = None,
            }
        }
        Err(Error::new(ErrorKind::Unavailable, "the server asked for a new connection"))
    }

    /// Sends the wanted Settings, unless the peer has them.
    async fn reconcile(&mut self) -> Result<()> {
        let (LinkContext { client, settings, .. }, config) =
            (self.context, self.context.client.config());
        let auth = (self.context.config.auth)(client, &config);
        let wanted = SettingsRequest { settings: settings.wanted(&config), auth };
        if self.sent.as_ref() != Some(&wanted) {
            self.sent = Some(settings.send_wanted(self, wanted).await?);
        }
        Ok(())
    }

    async fn send_and_await(&mut self, request: &SettingsRequest) -> Result<()> {
        let command = TelemetryCommand {
            status: None,
            command: Some(Command::Settings(request.settings.clone())),
        };
        let open = self.stream.take_if(|stream| stream.auth == request.auth);
        let is_new = open.is_none();
        let mut stream = match open {
            Some(stream) => {
                // If the stream has ended, reading it tells why.
                let _ = stream.outbound.send(command).await;
                stream
            }
            // An old stream stays open until the new one is accepted.
            None => self.open_stream(command, request.auth.clone()).await?,
        };
        loop {
            if let Some(outcome) = self.handle(stream.next().await?, stream.outbound.downgrade()) {
                outcome?;
                if let Some(offer) = stream.offer.take() {
                    self.link.offer.send_replace(Some(offer));
                }
                self.stream = Some(stream);
                if is_new {
                    (self.context.on_event)(LinkEvent::NewStream);
                }
                return Ok(());
            }
        }
    }

    async fn open_stream(&mut self, first: TelemetryCommand, auth: Auth) -> Result<Stream> {
        let (outbound, commands) = mpsc::channel(OUTBOUND_CAPACITY);
        let _ = outbound.try_send(first);
        let mut headers = self.context.client.headers_with(&auth)?;
        let (reply, inbound) =
            self.connection.telemetry(headers.clone(), ReceiverStream::new(commands)).await?;
        let offer = reply.get(CONTROL_OFFER_HEADER).map(|token| {
            headers.insert(CONTROL_OFFER_HEADER, token.clone());
            ControlOffer { connection: self.connection.clone(), headers }
        });
        Ok(Stream { outbound, inbound, auth, offer })
    }

    /// Acts on a command, and gives its outcome if it is the reply to our Settings.
    fn handle(
        &mut self,
        WithSize { message: command, bytes }: WithSize<TelemetryCommand>,
        replies: mpsc::WeakSender<TelemetryCommand>,
    ) -> Option<Result<()>> {
        let status =
            command.status.as_ref().map_or(Ok(()), |status| v2::Status::check(Some(status)));
        match (command.command, status) {
            (None | Some(Command::Settings(_)), Err(refusal)) => return Some(Err(refusal)),
            (Some(Command::Settings(reply)), Ok(())) => {
                (self.context.on_event)(LinkEvent::SettingsReply(&reply));
                return Some(Ok(()));
            }
            (Some(message), _) => {
                if matches!(message, Command::ReconnectEndpointsCommand(_)) {
                    let command = "reconnect".to_owned();
                    self.context.client.reporter.emit(Event::Command { command });
                    self.must_reconnect = true;
                }
                let command = ServerCommand { command: message, bytes, replies };
                (self.context.on_event)(LinkEvent::Command(command));
            }
            (None, Ok(())) => {}
        }
        None
    }

    fn report(&self, error: Error) -> Error {
        (self.context.on_event)(LinkEvent::Failed(&error));
        (self.context.config.add_hint)(error, &self.context.client.config())
    }
}

impl SettingsStream for Telemetry<'_> {
    async fn exchange(&mut self, request: SettingsRequest) -> Result<()> {
        let limit = self.context.client.link_timeout();
        self.sent = None;
        let outcome = timeout(limit, self.send_and_await(&request)).await;
        self.sent_at = Instant::now();
        outcome.unwrap_or_else(|_| Err(no_reply(limit))).map_err(|error| {
            let address = self.connection.address();
            self.report(error).context(format_args!("sending Settings to {address}"))
        })?;
        self.sent = Some(request);
        Ok(())
    }
}
