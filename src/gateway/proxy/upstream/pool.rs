//! Leases upstream connections to client connections. An HTTP/2 connection costs as much memory as
//! all the rest of a session, so only the first `--share-upstream-after` clients get one each.
//!
//! A lease is *unshared* or *shared*. For each proxy one shared connection takes new leases, until
//! it is full, retired or silent. Invariant: a shared lease has a fixed part of its connection's
//! streams and flow-control window, so no client can stall another.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tonic::Status;

use super::connection::{MAX_SILENCE, UpstreamConnection, Windows};
use crate::endpoint::Address;
use crate::error::Result;
use crate::gateway::net::{MAX_CALLS_PER_CONNECTION, Reloaded, Request, Response};
use crate::runtime::lock;
use crate::transport::Connector;

/// Under the three seconds after which every SDK gives up on an RPC.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(2500);
const MAX_LEASES: u32 = 16;
/// An upstream that limits the RPCs on a connection gets fewer clients on each.
const MIN_CALLS_PER_LEASE: usize = 128;
/// The proxy's limit. Well over it, it closes the whole connection and not just the RPC.
const MAX_SHARED_HEADER_BYTES: usize = 8 << 10;

const UNSHARED: Windows = Windows { call: 2 << 20, connection: 5 << 20 };
/// The connection's window covers every stream of every client, so one that stops reading blocks no
/// other.
const SHARED: Windows =
    Windows { call: 65_535, connection: 65_535 * MAX_CALLS_PER_CONNECTION * MAX_LEASES };
const _: () = assert!(SHARED.connection <= i32::MAX as u32, "HTTP/2's largest window");

type SharedConnect = OnceCell<Result<Arc<UpstreamConnection>>>;

pub(crate) struct Pool {
    connector: Reloaded<Connector>,
    unshared: Arc<Semaphore>,
    /// For each proxy, the shared connection that takes new leases.
    filling: Mutex<HashMap<Address, Weak<SharedConnect>>>,
}

/// One client connection's use of an upstream connection, for as long as both last.
pub(crate) struct ConnectionLease {
    pub(crate) connection: Arc<UpstreamConnection>,
    kind: Kind,
}

enum Kind {
    Unshared { _permit: Option<OwnedSemaphorePermit> },
    Shared { calls: Arc<Semaphore>, _connecting: Arc<SharedConnect> },
}

impl Pool {
    pub(crate) fn new(connector: Reloaded<Connector>, unshared: usize) -> Self {
        let unshared = Arc::new(Semaphore::new(unshared.min(Semaphore::MAX_PERMITS)));
        Self { connector, unshared, filling: Mutex::default() }
    }

    pub(crate) async fn lease(&self, proxy: &Address) -> Result<ConnectionLease> {
        let permit = self.unshared.clone().try_acquire_owned().ok();
        if permit.is_none() {
            let (connecting, ahead) = self.shared_connection(proxy);
            let connection =
                connecting.get_or_init(|| self.connect(proxy, &SHARED)).await.clone()?;
            if ahead < capacity(&connection) {
                let calls = connection.max_calls() / capacity(&connection);
                let calls = calls.clamp(1, MAX_CALLS_PER_CONNECTION as usize);
                let calls = Arc::new(Semaphore::new(calls));
                return Ok(ConnectionLease {
                    connection,
                    kind: Kind::Shared { calls, _connecting: connecting },
                });
            }
        }
        let connection = self.connect(proxy, &UNSHARED).await?;
        Ok(ConnectionLease { connection, kind: Kind::Unshared { _permit: permit } })
    }

    pub(crate) async fn probe(&self, proxy: &Address) -> Result<()> {
        self.connect(proxy, &UNSHARED).await.map(drop)
    }

    /// The shared connection to join, and how many clients are on it.
    fn shared_connection(&self, proxy: &Address) -> (Arc<SharedConnect>, usize) {
        let mut filling = lock(&self.filling);
        let current = filling.entry(proxy.clone()).or_default();
        // Each lease holds an `Arc` of this cell, so `strong_count` is the number of leases.
        let taken = current.strong_count();
        let has_room = |connecting: &Arc<SharedConnect>| match connecting.get() {
            None => taken < MAX_LEASES as usize,
            // A silent connection may be dead, and the very reason why this client reconnected.
            Some(Ok(connection)) => {
                taken < capacity(connection)
                    && !connection.retired.is_cancelled()
                    && connection.silence() < MAX_SILENCE
            }
            Some(Err(_)) => false,
        };
        current.upgrade().filter(has_room).map(|connecting| (connecting, taken)).unwrap_or_else(
            || {
                let fresh = Arc::default();
                *current = Arc::downgrade(&fresh);
                (fresh, 0)
            },
        )
    }

    async fn connect(&self, proxy: &Address, windows: &Windows) -> Result<Arc<UpstreamConnection>> {
        let connector = self.connector.load_full();
        Box::pin(connector.connect_with(windows, proxy, CONNECT_TIMEOUT)).await.map(Arc::new)
    }
}

fn capacity(connection: &UpstreamConnection) -> usize {
    (connection.max_calls() / MIN_CALLS_PER_LEASE).clamp(1, MAX_LEASES as usize)
}

impl ConnectionLease {
    /// On a shared connection, RPCs beyond this client's part of the upstream's limit fail. If they
    /// waited, their unread requests could use up the window that the others need to finish.
    pub(crate) async fn call(&self, request: Request) -> tonic::Result<Response> {
        let permit = match &self.kind {
            Kind::Unshared { .. } => None,
            Kind::Shared { .. } if most_header_bytes(&request) > MAX_SHARED_HEADER_BYTES => {
                return Err(Status::resource_exhausted("the call's headers are too large"));
            }
            Kind::Shared { calls, .. } => {
                let why = "this client has too many calls open on the upstream";
                let permit = calls.clone().try_acquire_owned();
                Some(permit.map_err(|_| Status::resource_exhausted(why))?)
            }
        };
        self.connection.call(request, permit).await
    }
}

/// A bound on the headers' size on the wire, where HPACK's code makes a rare byte up to four.
fn most_header_bytes(request: &Request) -> usize {
    const FIELD_OVERHEAD: usize = 32;
    let is_common = |byte: &u8| byte.is_ascii_alphanumeric() || b" %,-./:=_".contains(byte);
    let size = |text: &[u8]| text.len() + 3 * text.iter().filter(|byte| !is_common(byte)).count();
    let path = request.uri().path_and_query().map_or("", |path| path.as_str());
    let fields = request.headers().iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    let fields = fields.chain([(request.method().as_str(), path.as_bytes())]);
    fields.map(|(name, value)| FIELD_OVERHEAD + size(name.as_bytes()) + size(value)).sum()
}
