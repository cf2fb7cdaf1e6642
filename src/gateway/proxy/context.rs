//! What the client port's connections share, and what is known about one RPC.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::collector::Collector;
use super::upstream::Upstream;
use crate::gateway::clients::{ClientState, Registry};
use crate::gateway::common::Method;
use crate::gateway::net::{Reloaded, Token};
use crate::gateway::observe::{Refusals, Series};
use crate::gateway::overrides::Documents;

pub(crate) struct ProxyContext {
    pub(crate) registry: Arc<Registry>,
    /// The overrides, for control streams and for what the gateway enforces.
    pub(crate) documents: Documents,
    pub(crate) refusals: Refusals,
    /// Counts the RPCs of callers that are not listed.
    pub(crate) unlisted: Arc<Series>,
    /// `None` in a standalone gateway.
    pub(crate) upstream: Option<Arc<Upstream>>,
    /// The bytes of the sends that wait for a client's rate.
    pub(crate) held_sends: Semaphore,
    pub(crate) collector: Option<Collector>,
    pub(crate) client_token: Option<Reloaded<Token>>,
    /// Whether a client that is not relayed may connect when there is no `client_token`.
    pub(crate) allows_anonymous: bool,
    pub(crate) idle_timeout: Duration,
    /// Cancelled when a shutdown begins.
    pub(crate) draining: CancellationToken,
}

/// One RPC, as identified from its path and headers.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) context: Arc<ProxyContext>,
    pub(crate) peer: SocketAddr,
    pub(crate) method: Method,
    /// The client that the caller claims to be. Nothing has verified the claim.
    pub(crate) client: Arc<ClientState>,
    /// Whether it goes to the upstream. Otherwise the gateway answers it.
    pub(crate) is_relayed: bool,
}
