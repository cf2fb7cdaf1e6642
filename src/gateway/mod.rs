//! The server half of client properties: it validates them, tells operators who is connected, and
//! brings their overrides to the clients.
//!
//! ```
//! use rmqcore::gateway::{Gateway, Options};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> rmqcore::Result<()> {
//! let gateway = Gateway::start(Options::ephemeral()).await?;
//! println!("clients connect to {}", gateway.listen_address());
//! gateway.shutdown().await;
//! # Ok(()) }
//! ```

mod admin;
mod admin_connection;
mod admin_port;
mod audit;
mod backend;
mod call;
mod change;
mod channel;
mod client_port;
mod control;
mod file;
mod fleet;
mod grpc;
mod identity;
mod index;
mod link;
mod listener;
mod listing;
mod merge;
mod method;
mod metrics;
mod options;
mod overrides;
mod pipe;
mod pool;
mod refusal;
mod registry;
mod relay;
mod remote;
mod routes;
mod selector;
mod server;
mod standalone;
mod status;
mod store;
mod survey;
mod telemetry;
mod text;
mod throttle;
mod token;
mod trunk;
mod upstream;
mod wakes;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderValue};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::admin_port::AdminPort;
use self::audit::Audit;
use self::fleet::Access;
use self::listener::Listener;
use self::metrics::Metrics;
pub use self::options::{Certificate, Etcd, Options};
use self::refusal::Refusals;
use self::registry::Registry;
pub use self::remote::Remote;
use self::store::Store;
pub use self::token::Token;
use self::upstream::Upstream;
use crate::error::Result;
use crate::wire::v1::CLIENT_TOKEN_HEADER;
use crate::wire::v2::{Code, Status};

/// Shared with `rmqctl`, and no part of the stable API.
#[doc(hidden)]
pub mod cli {
    pub use super::admin_connection::AdminConnection;
    pub use super::fleet::absence;
    pub use super::identity::Summary;
    pub use super::merge::{counts, keys, outcomes, statuses};
    pub use super::selector::{audience, spell};
    pub use super::text::{escape, json};
}

const MAX_ADMIN_CONNECTIONS: usize = 256;
/// A client may have a connection to its access point beside the one in its routes.
const CONNECTIONS_PER_CLIENT: usize = 2;
const SPARE_CONNECTIONS: usize = 64;
const COMMIT_TIMEOUT: Duration = Duration::from_secs(3);

/// A running gateway. Dropping it cuts every connection; [`Gateway::shutdown`] drains them.
pub struct Gateway {
    shared: Arc<Shared>,
    admin_port: Arc<AdminPort>,
    client_tasks: TaskTracker,
    admin_tasks: TaskTracker,
    listen_address: SocketAddr,
    admin_address: SocketAddr,
    drain_timeout: Duration,
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { listen_address: listen, admin_address: admin, .. } = self;
        f.debug_struct("Gateway").field("listen", listen).field("admin", admin).finish()
    }
}

/// What all connections share.
struct Shared {
    registry: Registry,
    store: Store,
    /// Changes of overrides that are being stored.
    commits: TaskTracker,
    access: Access,
    audit: Audit,
    refusals: Refusals,
    metrics: Arc<Metrics>,
    upstream: Option<Arc<Upstream>>,
    client_token: Option<Token>,
    idle_timeout: Duration,
    /// No new work is taken. Cancelled with `stopped`, if not before.
    draining: CancellationToken,
    /// All work is dropped.
    stopped: CancellationToken,
}

impl Gateway {
    /// Checks `options`, opens both ports, and serves them on the caller's tokio runtime.
    pub async fn start(options: Options) -> Result<Self> {
        options.check()?;
        let tls = |certificate: &Option<Certificate>, protocols| {
            certificate.as_ref().map(|c| listener::tls(c, protocols)).transpose()
        };
        let client_tls = tls(&options.certificate, &["h2"])?;
        let admin_tls = tls(&options.admin_certificate, &["h2", "http/1.1"])?;
        let clients = Listener::bind(options.listen, client_tls, "--listen")?;
        let admins = Listener::bind(options.admin, admin_tls, "--admin")?;
        let shared = Arc::new(Shared::new(&options, admins.address).await?);
        let admin_port = Arc::new(AdminPort::new(shared.clone(), options.admin_token).await?);
        let gateway = Self {
            shared,
            admin_port,
            client_tasks: clients.tasks.clone(),
            admin_tasks: admins.tasks.clone(),
            listen_address: clients.address,
            admin_address: admins.address,
            drain_timeout: options.drain_timeout,
        };
        let max_connections = options.max_clients.saturating_mul(CONNECTIONS_PER_CLIENT);
        gateway.serve(clients, max_connections.saturating_add(SPARE_CONNECTIONS), admins);
        Ok(gateway)
    }

    fn serve(&self, clients: Listener, max_connections: usize, admins: Listener) {
        let Shared { draining, stopped, .. } = &*self.shared;
        let (shared, admin_port) = (self.shared.clone(), self.admin_port.clone());
        clients.start(max_connections, draining, stopped, move |socket, peer| {
            client_port::serve(shared.clone(), socket, peer)
        });
        admins.start(MAX_ADMIN_CONNECTIONS, stopped, stopped, move |socket, peer| {
            admin_port.clone().serve(socket, peer)
        });
        let expiry = self.shared.clone().expire_idle_clients();
        self.client_tasks.spawn(draining.clone().run_until_cancelled_owned(expiry));
    }

    /// Where clients connect, with the port that was really taken.
    pub fn listen_address(&self) -> SocketAddr {
        self.listen_address
    }

    /// Where the admin service is, with the port that was really taken.
    pub fn admin_address(&self) -> SocketAddr {
        self.admin_address
    }

    /// Sends clients away, waits up to [`Options::drain_timeout`] for their calls in flight, and
    /// returns once both ports are closed and the audit log is written.
    pub async fn shutdown(self) {
        self.admin_port.report_health(tonic_health::ServingStatus::NotServing).await;
        self.shared.draining.cancel();
        self.client_tasks.close();
        self.admin_tasks.close();
        if timeout(self.drain_timeout, self.client_tasks.wait()).await.is_err() {
            tracing::warn!("cutting the calls still open after {:?}", self.drain_timeout);
        }
        self.shared.stopped.cancel();
        tokio::join!(self.client_tasks.wait(), self.admin_tasks.wait());
        self.shared.registry.clear();
        self.shared.commits.close();
        let stored = async { tokio::join!(self.shared.commits.wait(), self.shared.store.close()) };
        if timeout(COMMIT_TIMEOUT, stored).await.is_err() {
            tracing::error!("the overrides' storage did not finish in {COMMIT_TIMEOUT:?}");
        }
        self.shared.audit.flush().await;
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.shared.stopped.cancel();
    }
}

impl Shared {
    async fn new(options: &Options, admin: SocketAddr) -> Result<Self> {
        let metrics = Arc::new(Metrics::new(options.metric_labels.clone())?);
        let upstream = |remote| Upstream::new(remote, options).map(Arc::new);
        let upstream = options.upstream.as_ref().map(upstream).transpose()?;
        let audit = options.audit_log.as_deref().map(Audit::open).transpose()?.unwrap_or_default();
        let stopped = CancellationToken::new();
        Ok(Self {
            registry: Registry::new(options.max_clients, audit.clone(), metrics.clone()),
            store: Store::open(options, admin, &stopped).await?,
            commits: TaskTracker::new(),
            access: Access {
                token: options.admin_token.clone(),
                etcd: options.etcd.clone().map(Arc::new),
            },
            refusals: Refusals::new(audit.clone()),
            audit,
            metrics,
            upstream,
            client_token: options.client_token.clone(),
            idle_timeout: options.idle_timeout,
            draining: stopped.child_token(),
            stopped,
        })
    }

    /// The caller's client id, if it has one and any token that is needed.
    fn admit<'a>(&self, headers: &'a HeaderMap) -> Result<&'a str, Status> {
        let presented = headers.get(CLIENT_TOKEN_HEADER).map(HeaderValue::as_bytes);
        if self.client_token.as_ref().is_some_and(|token| !token.accepts(presented)) {
            let why = "the gateway's client token is missing or wrong; set control.token";
            return Err(Status::new(Code::Unauthorized, why));
        }
        identity::client_id(headers)
    }

    async fn expire_idle_clients(self: Arc<Self>) {
        const CHECKS_PER_TIMEOUT: u32 = 8;
        loop {
            tokio::time::sleep(self.idle_timeout / CHECKS_PER_TIMEOUT).await;
            self.registry.expire(self.idle_timeout);
        }
    }
}
