//! The way to a set of interchangeable addresses, which a supervisor keeps open.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{FutureExt, select_ok};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::client::Announcement;
use super::control::Offer;
use super::peer::Peer;
use crate::endpoint::Endpoints;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::lock;
use crate::transport::Connection;

/// Failed calls cannot ask for heartbeats or Settings more often than this.
pub(super) const MIN_REPAIR_INTERVAL: Duration = Duration::from_millis(200);

/// New Settings to try, and where the server's verdict goes.
pub(super) type Proposal = (Announcement, oneshot::Sender<Result<()>>);

#[derive(Clone)]
enum State {
    Ready(Connection),
    /// Why, unless the first dial is still under way. Waiting will not cure an error that is not
    /// retriable, though the link goes on trying.
    Down(Option<Error>),
}

impl State {
    /// A spent connection fails every call at once, which would use up a send's attempts.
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
    pub(super) peer: &'static dyn Peer,
    /// The current Telemetry stream's offer of a control stream.
    pub(super) offer: watch::Sender<Option<Offer>>,
    state: watch::Sender<State>,
    /// The way to the current Telemetry stream.
    proposals: Mutex<Option<mpsc::Sender<Proposal>>>,
    pub(super) settings_wanted: Notify,
    pub(super) heartbeat_wanted: Notify,
    pub(super) reconnect_wanted: Notify,
    pub(super) retired: CancellationToken,
    pub(super) ended: CancellationToken,
}

impl Link {
    pub(super) fn new(endpoints: &Endpoints, peer: &'static dyn Peer) -> Arc<Self> {
        Arc::new(Self {
            endpoints: endpoints.clone(),
            key: Self::key_of(endpoints),
            peer,
            offer: watch::Sender::new(None),
            state: watch::Sender::new(State::Down(None)),
            proposals: Mutex::default(),
            settings_wanted: Notify::new(),
            heartbeat_wanted: Notify::new(),
            reconnect_wanted: Notify::new(),
            retired: CancellationToken::new(),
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

    pub(super) fn set_down(&self, reason: Error) {
        self.offer.send_replace(None);
        self.state.send_replace(State::Down(Some(reason)));
    }

    /// What to report if a deadline passes before the first dial has an outcome.
    pub(super) fn set_first_obstacle(&self, obstacle: String) {
        self.state.send_modify(|state| {
            if let State::Down(reason @ None) = state {
                *reason = Some(silence(obstacle));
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

    /// Waits through passing faults, and fails on a refusal.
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

    /// Waits until it is ready, or has failed to connect for a reason other than silence.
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
            State::Down(None) => silence(format!("connecting to {}: no answer", self.endpoints)),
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

    /// Asks the proxy to accept new Settings. A retriable error means that it gave no verdict.
    pub(super) async fn propose(&self, announcement: Announcement) -> Result<()> {
        let (verdict, answered) = oneshot::channel();
        let proposals = lock(&self.proposals).clone();
        if let Some(proposals) = proposals {
            let _ = proposals.send((announcement, verdict)).await;
        }
        answered.await.unwrap_or_else(|_| Err(self.lost()))
    }

    pub(super) fn lost(&self) -> Error {
        Error::new(ErrorKind::Unavailable, format!("lost the connection to {}", self.endpoints))
    }

    /// Sends no more Settings, and ends the stream in good order.
    pub(super) fn retire(&self) {
        self.retired.cancel();
    }
}

fn silence(message: String) -> Error {
    Error::new(ErrorKind::Timeout, message).hint("check that `endpoints` names a healthy proxy")
}
