//! Which upstream connection a client connection gets. An HTTP/2 connection costs as much memory
//! as all the rest of a session, so a large fleet shares them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tonic::Status;

use super::grpc::{Request, Response};
use super::reload::Reloaded;
use super::server::MAX_CALLS_PER_CONNECTION;
use super::trunk::{MAX_SILENCE, Trunk, Windows};
use crate::endpoint::Address;
use crate::error::Result;
use crate::runtime::lock;
use crate::transport::Connector;

/// Under the three seconds after which every SDK gives up on a call.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(2500);
const MAX_SEATS: u32 = 16;
/// An upstream that limits the calls on a connection gets fewer clients on each.
const MIN_CALLS_PER_SEAT: usize = 128;
/// The proxy's limit. Well over it, it closes the whole connection and not just the call.
const MAX_SHARED_HEADER_BYTES: usize = 8 << 10;

const UNSHARED: Windows = Windows { call: 2 << 20, connection: 5 << 20 };
/// Room for every call of every client at once, so one that stops reading holds up no other.
const SHARED: Windows =
    Windows { call: 65_535, connection: 65_535 * MAX_CALLS_PER_CONNECTION * MAX_SEATS };
const _: () = assert!(SHARED.connection <= i32::MAX as u32, "HTTP/2's largest window");

type SharedConnect = OnceCell<Result<Arc<Trunk>>>;

pub(super) struct Pool {
    connector: Reloaded<Connector>,
    unshared: Arc<Semaphore>,
    /// For each address, the one connection that takes newcomers.
    filling: Mutex<HashMap<Address, Weak<SharedConnect>>>,
}

/// One client connection's use of an upstream connection, for as long as both last.
pub(super) struct Seat {
    pub(super) trunk: Arc<Trunk>,
    kind: Kind,
}

enum Kind {
    Unshared { _place: Option<OwnedSemaphorePermit> },
    Shared { calls: Arc<Semaphore>, _dial: Arc<SharedConnect> },
}

impl Pool {
    pub(super) fn new(connector: Reloaded<Connector>, unshared: usize) -> Self {
        let unshared = Arc::new(Semaphore::new(unshared.min(Semaphore::MAX_PERMITS)));
        Self { connector, unshared, filling: Mutex::default() }
    }

    pub(super) async fn seat(&self, address: &Address) -> Result<Seat> {
        let place = self.unshared.clone().try_acquire_owned().ok();
        if place.is_none() {
            let (dial, ahead) = self.queue(address);
            let trunk = dial.get_or_init(|| self.connect(address, &SHARED)).await.clone()?;
            if ahead < seats(&trunk) {
                let calls = trunk.max_calls() / seats(&trunk);
                let calls = calls.clamp(1, MAX_CALLS_PER_CONNECTION as usize);
                let calls = Arc::new(Semaphore::new(calls));
                return Ok(Seat { trunk, kind: Kind::Shared { calls, _dial: dial } });
            }
        }
        let trunk = self.connect(address, &UNSHARED).await?;
        Ok(Seat { trunk, kind: Kind::Unshared { _place: place } })
    }

    pub(super) async fn probe(&self, address: &Address) -> Result<()> {
        self.connect(address, &UNSHARED).await.map(drop)
    }

    /// The shared connection to join, and how many clients are on it.
    fn queue(&self, address: &Address) -> (Arc<SharedConnect>, usize) {
        let mut filling = lock(&self.filling);
        let current = filling.entry(address.clone()).or_default();
        // Each seat holds the dial, so one that has been given up is free again.
        let taken = current.strong_count();
        let has_room = |dial: &Arc<SharedConnect>| match dial.get() {
            None => taken < MAX_SEATS as usize,
            // A silent one may be the very one that the newcomer has just given up on.
            Some(Ok(trunk)) => {
                taken < seats(trunk) && !trunk.spent.is_cancelled() && trunk.silence() < MAX_SILENCE
            }
            Some(Err(_)) => false,
        };
        current.upgrade().filter(has_room).map(|dial| (dial, taken)).unwrap_or_else(|| {
            let fresh = Arc::default();
            *current = Arc::downgrade(&fresh);
            (fresh, 0)
        })
    }

    async fn connect(&self, address: &Address, windows: &Windows) -> Result<Arc<Trunk>> {
        let connector = self.connector.load_full();
        Box::pin(connector.connect_with(windows, address, CONNECT_TIMEOUT)).await.map(Arc::new)
    }
}

fn seats(trunk: &Trunk) -> usize {
    (trunk.max_calls() / MIN_CALLS_PER_SEAT).clamp(1, MAX_SEATS as usize)
}

impl Seat {
    /// On a shared connection, calls beyond this client's part of the upstream's limit fail. If they
    /// waited, their unread requests could use up the window that the others need to finish.
    pub(super) async fn call(&self, request: Request) -> tonic::Result<Response> {
        let turn = match &self.kind {
            Kind::Unshared { .. } => None,
            Kind::Shared { .. } if most_header_bytes(&request) > MAX_SHARED_HEADER_BYTES => {
                return Err(Status::resource_exhausted("the call's headers are too large"));
            }
            Kind::Shared { calls, .. } => {
                Some(calls.clone().try_acquire_owned().map_err(|_| {
                    Status::resource_exhausted(
                        "this client has too many calls open on the upstream",
                    )
                })?)
            }
        };
        self.trunk.call(request, turn).await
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
