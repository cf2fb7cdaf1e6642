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
mod drain;
mod file;
mod fleet;
mod grpc;
mod health;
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
mod proxy_protocol;
mod refusal;
mod registry;
mod relay;
mod reload;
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
mod tls;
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
use self::listener::{Greeter, Listener};
use self::metrics::Metrics;
use self::options::is_exposed;
pub use self::options::{Certificate, Etcd, Options};
use self::refusal::Refusals;
use self::registry::Registry;
use self::reload::{Reloaded, Reloader};
pub use self::remote::Remote;
use self::store::Store;
use self::tls::ServerTls;
pub use self::token::Token;
use self::upstream::Upstream;
use crate::error::Result;
use crate::wire::v1::{BESIDE_HEADER, CLIENT_TOKEN_HEADER};
use crate::wire::v2::{Code, Status};

/// Shared with `rmqctl`, and no part of the stable API.
#[doc(hidden)]
pub mod cli {
    pub use super::admin_connection::AdminConnection;
    pub use super::fleet::absence;
    pub use super::identity::Summary;
    pub use super::merge::{counts, keys, outcomes, statuses};
    pub use super::selector::{audience, label, spell};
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
    reloader: Reloader,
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
    client_token: Option<Reloaded<Token>>,
    /// Whether a client that is not relayed is listed without a token.
    allows_anonymous: bool,
    /// Each with the name of its port.
    certificates: Vec<(&'static str, Reloaded<ServerTls>)>,
    /// As the other replicas dial it.
    admin_address: String,
    idle_timeout: Duration,
    /// No new work is taken. Cancelled with `stopped`, if not before.
    draining: CancellationToken,
    /// All work is dropped.
    stopped: CancellationToken,
}

impl Gateway {
    /// Checks `options`, opens both ports, and serves them on the caller's tokio runtime. It returns
    /// once each upstream has answered or failed to, which takes at most a few seconds.
    pub async fn start(options: Options) -> Result<Self> {
        options.check()?;
        let reloader = Reloader::default();
        let tls = |name, certificate: &Option<Certificate>, protocols| {
            certificate
                .as_ref()
                .map(|it| ServerTls::watch(name, it, protocols, &reloader))
                .transpose()
        };
        let client_tls = tls("the client port's certificate", &options.certificate, &["h2"])?;
        let admin_tls =
            tls("the admin port's certificate", &options.admin_certificate, &["h2", "http/1.1"])?;
        let ports = [("client", client_tls.clone()), ("admin", admin_tls.clone())];
        let certificates = ports.into_iter().filter_map(|(port, tls)| Some((port, tls?))).collect();
        let for_clients = Greeter { tls: client_tls, proxy_protocol: Some(options.proxy_protocol) };
        let clients = Listener::bind(options.listen, for_clients, "--listen")?;
        let for_admins = Greeter { tls: admin_tls, proxy_protocol: None };
        let admins = Listener::bind(options.admin, for_admins, "--admin")?;
        let shared =
            Arc::new(Shared::new(&options, admins.address, certificates, &reloader).await?);
        let admin_port = Arc::new(AdminPort::new(shared.clone()).await?);
        let gateway = Self {
            shared,
            admin_port,
            reloader,
            client_tasks: clients.tasks.clone(),
            admin_tasks: admins.tasks.clone(),
            listen_address: clients.address,
            admin_address: admins.address,
            drain_timeout: options.drain_timeout,
        };
        let max_connections = options.max_clients.saturating_mul(CONNECTIONS_PER_CLIENT);
        gateway.serve(clients, max_connections.saturating_add(SPARE_CONNECTIONS), admins);
        if let Some(upstream) = &gateway.shared.upstream {
            let _ = upstream.health().wait_for(|all| all.iter().all(Option::is_some)).await;
            gateway.admin_port.report_health(false).await;
        }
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
        self.spawn_until_draining(self.shared.clone().expire_idle_clients());
        self.spawn_until_draining(self.reloader.clone().follow_changes());
        if let Some(upstream) = &self.shared.upstream {
            self.spawn_until_draining(upstream.clone().keep_probing());
            self.spawn_until_draining(self.admin_port.clone().follow_health(upstream.health()));
        }
    }

    fn spawn_until_draining(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.client_tasks.spawn(self.shared.draining.clone().run_until_cancelled_owned(task));
    }

    /// Reads the files of certificates, keys and tokens again, and logs how that went. The gateway
    /// also does so by itself, two seconds after one of them changes.
    pub async fn reload(&self) {
        self.reloader.reload_all().await;
    }

    /// Where clients connect, with the port that was really taken.
    pub fn listen_address(&self) -> SocketAddr {
        self.listen_address
    }

    /// Where the admin service is, with the port that was really taken.
    pub fn admin_address(&self) -> SocketAddr {
        self.admin_address
    }

    /// Sends clients away, answers their waiting polls as empty, and waits up to
    /// [`Options::drain_timeout`] for their other calls. It returns once both ports are closed and
    /// the audit log is written.
    pub async fn shutdown(self) {
        self.admin_port.report_health(true).await;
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
    async fn new(
        options: &Options,
        admin: SocketAddr,
        certificates: Vec<(&'static str, Reloaded<ServerTls>)>,
        reloader: &Reloader,
    ) -> Result<Self> {
        let metrics = Arc::new(Metrics::new(options.metric_labels.clone())?);
        let upstream = |remote| Upstream::new(remote, options, reloader).map(Arc::new);
        let upstream = options.upstream.as_ref().map(upstream).transpose()?;
        let token = |name, token: &Option<Token>, port| {
            token.as_ref().map(|token| token.watch(name, is_exposed(port), reloader)).transpose()
        };
        let admin_token = token("the admin token", &options.admin_token, options.admin)?;
        let client_token = token("the client token", &options.client_token, options.listen)?;
        let audit = options.audit_log.as_deref().map(Audit::open).transpose()?.unwrap_or_default();
        // Behind a balancer, the port is reachable by clients that the cluster's ACL would refuse.
        let is_public =
            is_exposed(options.listen) || (upstream.is_some() && options.proxy_protocol);
        let stopped = CancellationToken::new();
        Ok(Self {
            registry: Registry::new(options.max_clients, audit.clone(), metrics.clone()),
            store: Store::open(options, admin, reloader, &stopped).await?,
            commits: TaskTracker::new(),
            access: Access {
                token: admin_token,
                allow_plaintext: options.allow_plaintext,
                etcd: options.etcd.clone().map(Arc::new),
            },
            refusals: Refusals::new(audit.clone()),
            audit,
            metrics,
            upstream,
            client_token,
            allows_anonymous: options.allow_anonymous || !is_public,
            certificates,
            admin_address: options.advertised_admin(admin),
            idle_timeout: options.idle_timeout,
            draining: stopped.child_token(),
            stopped,
        })
    }

    /// Whether a call goes to the upstream. One from a client beside the cluster never does: it has
    /// no signature, and its token is no business of the proxy's.
    fn relays(&self, headers: &HeaderMap) -> bool {
        self.upstream.is_some()
            && !(headers.contains_key(BESIDE_HEADER) || headers.contains_key(CLIENT_TOKEN_HEADER))
    }

    /// The caller's client id, if it has one and any token that is needed. For a call that is
    /// relayed, the cluster's ACL decides.
    fn admit<'a>(&self, headers: &'a HeaderMap) -> Result<&'a str, Status> {
        let presented = headers.get(CLIENT_TOKEN_HEADER).map(HeaderValue::as_bytes);
        let why = match &self.client_token {
            _ if self.relays(headers) => None,
            Some(token) => (!token.load().accepts(presented))
                .then_some("the gateway's client token is missing or wrong; set control.token"),
            None => (!self.allows_anonymous).then_some(
                "this gateway takes no clients beside the cluster; start it with \
                 --client-token-file, or set `endpoints` to it in place of `control.endpoints`",
            ),
        };
        why.map_or_else(
            || identity::client_id(headers),
            |why| Err(Status::new(Code::Unauthorized, why)),
        )
    }

    async fn expire_idle_clients(self: Arc<Self>) {
        const CHECKS_PER_TIMEOUT: u32 = 8;
        loop {
            tokio::time::sleep(self.idle_timeout / CHECKS_PER_TIMEOUT).await;
            self.registry.expire(self.idle_timeout);
        }
    }
}
