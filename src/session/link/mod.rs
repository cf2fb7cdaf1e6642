//! A link: one supervised HTTP/2 connection to any of a set of interchangeable addresses.
//!
//! A link is *down* until its supervisor has connected and the peer has accepted the Settings on
//! the Telemetry stream. It is then *ready*, until the connection or the stream ends, two
//! heartbeats or one Settings exchange time out, or the server asks for a new connection; the
//! supervisor then reconnects, with backoff. *Retiring* it ends the stream in good order and stops
//! the supervisor. Invariant: no RPC goes on a connection before Settings have been accepted on it,
//! because a proxy keeps a client's state in its own memory.
//!
//! The link's owner (`Cluster`, or `control` for a gateway's link) gets a [`LinkEvent`] for all
//! that happens.

mod supervisor;
mod telemetry_stream;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{FutureExt, select_ok};
use http::HeaderMap;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

pub(super) use self::supervisor::supervise;
use super::client::{Auth, Client};
use super::settings_sync::{SettingsRequest, SettingsSync};
use super::tasks::TaskScope;
use crate::config::{Config, HttpProxy, LogLevel, TlsOptions};
use crate::endpoint::Endpoints;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::lock;
use crate::transport::{Connection, OptionNames};
use crate::wire::v2::{self, TelemetryCommand, telemetry_command::Command};

/// Failed RPCs cannot ask for heartbeats or Settings more often than this.
const MIN_REPAIR_INTERVAL: Duration = Duration::from_millis(200);

/// All that a link's supervisor works with.
pub(super) struct LinkContext {
    pub(super) client: Arc<Client>,
    pub(super) tasks: TaskScope,
    pub(super) settings: Arc<SettingsSync>,
    pub(super) config: LinkConfig,
    pub(super) on_event: Box<dyn Fn(LinkEvent) + Send + Sync>,
}

/// How to reach a link's peer.
pub(super) struct LinkConfig {
    pub(super) tls: Option<TlsOptions>,
    pub(super) http_proxy: Option<HttpProxy>,
    pub(super) option_names: &'static OptionNames,
    pub(super) auth: fn(&Client, &Config) -> Auth,
    /// Adds the likely fix to an error of the Telemetry stream.
    pub(super) add_hint: fn(Error, &Config) -> Error,
}

#[allow(clippy::large_enum_variant, reason = "an event is never stored")]
pub(super) enum LinkEvent<'a> {
    /// The link is ready, on this address.
    Up(String),
    /// Its connection to this address has ended, for this reason unless the client let go itself.
    Down(String, Option<String>),
    /// A round of attempts to connect has failed. The level is a warning only for a new cause.
    Outage(LogLevel, Error),
    /// A heartbeat or the Settings have failed.
    Failed(&'a Error),
    SettingsReply(&'a v2::Settings),
    /// A new Telemetry stream has been accepted, on a new connection or for new credentials.
    NewStream,
    Command(ServerCommand),
}

pub(super) struct ServerCommand {
    pub(super) command: Command,
    /// Its size on the wire.
    pub(super) bytes: usize,
    /// Weak, so that an answer under way does not hold a finished stream open.
    pub(super) replies: mpsc::WeakSender<TelemetryCommand>,
}

/// A gateway's invitation to open a control stream, good for one accepted Telemetry stream.
#[derive(Clone)]
pub(super) struct ControlOffer {
    pub(super) connection: Connection,
    /// Those of the Telemetry stream, and the offer's token.
    pub(super) headers: HeaderMap,
}

/// New Settings to try, and where the reply goes.
type Proposal = (SettingsRequest, oneshot::Sender<Result<()>>);

#[derive(Clone)]
enum State {
    Ready(Connection),
    /// Why, unless the first attempt is still under way. A permanent error fails those who wait,
    /// though the supervisor goes on trying.
    Down(Option<Error>),
}

impl State {
    /// A spent connection (closed, or after GOAWAY) fails every RPC at once, which would use up a
    /// send's attempts.
    fn connection(&self) -> Option<&Connection> {
        match self {
            Self::Ready(connection) if !connection.is_spent() => Some(connection),
            _ => None,
        }
    }
}

pub(crate) struct Link {
    pub(super) endpoints: Endpoints,
    key: String,
    /// The current Telemetry stream's offer of a control stream.
    pub(super) offer: watch::Sender<Option<ControlOffer>>,
    state: watch::Sender<State>,
    /// The way to the current Telemetry stream.
    proposals: Mutex<Option<mpsc::Sender<Proposal>>>,
    settings_wanted: Notify,
    heartbeat_wanted: Notify,
    reconnect_wanted: Notify,
    retired: CancellationToken,
    pub(super) ended: CancellationToken,
}

impl Link {
    pub(super) fn new(endpoints: &Endpoints, retire_with: &CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            endpoints: endpoints.clone(),
            key: Self::key_of(endpoints),
            offer: watch::Sender::new(None),
            state: watch::Sender::new(State::Down(None)),
            proposals: Mutex::default(),
            settings_wanted: Notify::new(),
            heartbeat_wanted: Notify::new(),
            reconnect_wanted: Notify::new(),
            retired: retire_with.child_token(),
            ended: CancellationToken::new(),
        })
    }

    pub(super) fn key_of(endpoints: &Endpoints) -> String {
        endpoints.sorted().to_string()
    }

    pub(crate) fn key(&self) -> &str {
        &self.key
    }

    pub(super) fn set_ready(&self, connection: Connection, proposals: mpsc::Sender<Proposal>) {
        *lock(&self.proposals) = Some(proposals);
        self.state.send_replace(State::Ready(connection));
    }

    fn set_down(&self, reason: Error) {
        self.offer.send_replace(None);
        self.state.send_replace(State::Down(Some(reason)));
    }

    /// What to report if a deadline passes before the first attempt has an outcome.
    fn set_first_error(&self, message: String) {
        self.state.send_modify(|state| {
            if let State::Down(reason @ None) = state {
                *reason = Some(timed_out(message));
            }
        });
    }

    /// The connection, if its proxy holds our Settings.
    pub(crate) fn connection(&self) -> Option<Connection> {
        self.state.borrow().connection().cloned()
    }

    /// How many RPCs its proxy allows at once, as far as is known.
    pub(crate) fn max_streams(&self) -> usize {
        self.state.borrow().connection().map_or(usize::MAX, Connection::max_streams)
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.state.borrow().connection().is_some()
    }

    /// Waits through retriable errors, and fails on a permanent one.
    pub(crate) async fn ready(&self) -> Result<Connection> {
        let mut state = self.state.subscribe();
        loop {
            match &*state.borrow_and_update() {
                State::Ready(connection) if !connection.is_spent() => return Ok(connection.clone()),
                State::Down(Some(error)) if !error.is_retriable() => return Err(error.clone()),
                _ => {}
            }
            state.changed().await.map_err(|_| Error::closed())?;
        }
    }

    /// Waits until it is ready, or has failed to connect for a reason other than a timeout.
    pub(crate) async fn attempted(&self) {
        let has_outcome = |state: &State| match state {
            State::Ready(_) => true,
            State::Down(error) => error.as_ref().is_some_and(|it| it.kind() != ErrorKind::Timeout),
        };
        let _ = self.state.subscribe().wait_for(has_outcome).await;
    }

    /// Only a gateway offers a control stream.
    pub(crate) fn leads_to_gateway(&self) -> bool {
        self.offer.borrow().is_some()
    }

    pub(crate) fn last_error(&self) -> Error {
        match &*self.state.borrow() {
            State::Down(Some(error)) => error.clone(),
            State::Down(None) => timed_out(format!("connecting to {}: no answer", self.endpoints)),
            State::Ready(_) => self.lost(),
        }
    }

    /// Waits for one of `links`, of which there must be some. Fails if all refuse this client.
    pub(crate) async fn any_ready(links: impl Iterator<Item = &Arc<Self>>) -> Result<()> {
        let distinct = BTreeMap::from_iter(links.map(|link| (link.key(), link)));
        select_ok(distinct.values().map(|link| link.ready().boxed())).await.map(drop)
    }

    /// For when the proxy seems to have forgotten this client.
    pub(crate) fn resend_settings(&self) {
        self.settings_wanted.notify_one();
    }

    /// For when the connection seems dead: sends a heartbeat now.
    pub(super) fn probe(&self) {
        self.heartbeat_wanted.notify_one();
    }

    pub(super) fn reconnect(&self) {
        self.reconnect_wanted.notify_waiters();
    }

    /// Asks the proxy to accept new Settings. A retriable error means that it did not reply.
    pub(super) async fn propose(&self, request: SettingsRequest) -> Result<()> {
        let (reply, answered) = oneshot::channel();
        let proposals = lock(&self.proposals).clone();
        if let Some(proposals) = proposals {
            let _ = proposals.send((request, reply)).await;
        }
        answered.await.unwrap_or_else(|_| Err(self.lost()))
    }

    fn lost(&self) -> Error {
        Error::new(ErrorKind::Unavailable, format!("lost the connection to {}", self.endpoints))
    }

    /// Sends no more Settings, and ends the stream in good order.
    pub(super) fn retire(&self) {
        self.retired.cancel();
    }
}

fn timed_out(message: String) -> Error {
    Error::new(ErrorKind::Timeout, message).hint("check that `endpoints` names a healthy proxy")
}
