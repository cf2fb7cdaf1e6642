//! The gateway: it validates clients' properties, tells operators who is connected, and brings
//! their overrides to the clients. An *inline* gateway relays clients' RPCs to RocketMQ's proxies,
//! its *upstream*. A *standalone* one has no upstream, and answers only the RPCs of a session.
//!
//! Each part imports only from those above it in this table.
//!
//! | Part | Job |
//! |---|---|
//! | `common/` | RPC methods, selectors, escaping, log throttling |
//! | `net/` | Listeners, TLS, tokens, HTTP/2, gRPC framing |
//! | `options.rs` | [`Options`], and the combinations that are refused |
//! | `overrides/` | The overrides, their storage, and each client's control stream |
//! | `observe/` | Audit log, metrics, reports of refusals |
//! | `clients/` | The registry of connected clients, and each one's state |
//! | `proxy/` | The client port, and the relay to the upstream |
//! | `present/` | What `rmqctl` and the console both show, and read from operators |
//! | `admin/` | The admin port with its console, and RPCs between replicas |
//!
//! Every RPC on the client port takes four steps, in `proxy/dispatch.rs`:
//!
//! 1. **Identify** its method and its client, whose state the connection caches.
//! 2. **Admit** or refuse it. Policy on clients' RPCs belongs here, in `proxy/admission.rs`.
//! 3. **Observe** its reply as that streams past, for the metrics and the registry.
//! 4. **Route** it to the upstream, or to the gateway's own services.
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
mod clients;
mod common;
mod net;
mod observe;
mod options;
mod overrides;
mod present;
mod proxy;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::admin::{Access, AdminContext, AdminPort, NamedTokens};
use self::clients::Registry;
use self::net::{Acceptor, Listener, Reloaded, Reloader, ServerTls};
pub use self::net::{Certificate, Remote, Token};
use self::observe::{Audit, Metrics, Refusals};
use self::options::is_exposed;
pub use self::options::{Etcd, Options};
use self::overrides::Store;
use self::proxy::{Collector, ProxyContext, Upstream};
use crate::error::Result;

/// Shared with `rmqctl`, and no part of the stable API.
#[doc(hidden)]
pub mod cli {
    pub use super::admin::merge::{counts, history, keys, outcomes, refusals, statuses, traffic};
    pub use super::admin::{AdminConnection, Role, absence, create_token, for_browsing};
    pub use super::common::escape::{escape, json, pretty_json};
    pub use super::common::selector::{
        StoredTerm, audience, is_same_selector, label, plain_term, spell,
    };
    pub use super::observe::Summary;
    pub use super::present::column::{COLUMNS, Column, Formula};
    pub use super::present::config::ConfigTable;
    pub use super::present::input::{adding_topics, duration, term};
    pub use super::present::outcome::{state_name, state_reason, whom};
    pub use super::present::status::{expiry, status_parts};
}

const MAX_ADMIN_CONNECTIONS: usize = 256;
/// A client may have a connection to its access point beside the one in its routes.
const CONNECTIONS_PER_CLIENT: usize = 2;
const SPARE_CONNECTIONS: usize = 64;
const MAX_HELD_SEND_BYTES: usize = 128 << 20;
const COMMIT_TIMEOUT: Duration = Duration::from_secs(3);

/// A running gateway. Dropping it cuts every connection; [`Gateway::shutdown`] drains them.
pub struct Gateway {
    admin: Arc<AdminContext>,
    admin_port: Arc<AdminPort>,
    reloader: Reloader,
    client_tasks: TaskTracker,
    admin_tasks: TaskTracker,
    listen_address: SocketAddr,
    admin_address: SocketAddr,
    drain_timeout: Duration,
    /// Cancelled to drop all work. It is the parent of the contexts' `draining`.
    stopped: CancellationToken,
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { listen_address: listen, admin_address: admin, .. } = self;
        f.debug_struct("Gateway").field("listen", listen).field("admin", admin).finish()
    }
}

impl Gateway {
    /// Checks `options`, opens both ports, and serves them on the caller's tokio runtime. It
    /// returns once each upstream has answered or failed to, which takes at most a few seconds.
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
        let for_clients =
            Acceptor { tls: client_tls, proxy_protocol: Some(options.proxy_protocol) };
        let limit = options.max_clients.saturating_mul(CONNECTIONS_PER_CLIENT);
        let limit = limit.saturating_add(SPARE_CONNECTIONS);
        let clients = Listener::bind(options.listen, for_clients, limit, "--listen")?;
        let for_admins = Acceptor { tls: admin_tls, proxy_protocol: None };
        let admins = Listener::bind(options.admin, for_admins, MAX_ADMIN_CONNECTIONS, "--admin")?;
        let stopped = CancellationToken::new();
        let (proxy, admin) =
            contexts(&options, admins.address, certificates, &reloader, &stopped).await?;
        let admin_port = AdminPort::new(admin.clone(), &options, admins.address).await;
        if admin_port.is_err() {
            // Or the other replicas would ask this one until its lease in etcd ends.
            admin.store.close().await;
        }
        let gateway = Self {
            admin_port: Arc::new(admin_port?),
            admin,
            reloader,
            client_tasks: clients.tasks.clone(),
            admin_tasks: admins.tasks.clone(),
            listen_address: clients.address,
            admin_address: admins.address,
            drain_timeout: options.drain_timeout,
            stopped,
        };
        gateway.serve(proxy, clients, admins);
        if let Some(upstream) = &gateway.admin.upstream {
            let _ = upstream.health().wait_for(|all| all.iter().all(Option::is_some)).await;
            gateway.admin_port.report_health(false).await;
        }
        Ok(gateway)
    }

    fn serve(&self, proxy: Arc<ProxyContext>, clients: Listener, admins: Listener) {
        let (stopped, admin_port) = (&self.stopped, self.admin_port.clone());
        self.spawn_until_draining(proxy.registry.clone().keep_expiring(proxy.idle_timeout));
        clients.start(&self.admin.draining, stopped, move |socket, peer| {
            proxy::serve(proxy.clone(), socket, peer)
        });
        admins.start(stopped, stopped, move |socket, peer| admin_port.clone().serve(socket, peer));
        self.spawn_until_draining(self.reloader.clone().follow_changes());
        self.spawn_until_draining(self.admin.metrics.clone().keep_sampling());
        if let Some(upstream) = &self.admin.upstream {
            self.spawn_until_draining(upstream.clone().keep_probing());
            self.spawn_until_draining(self.admin_port.clone().follow_health(upstream.health()));
        }
    }

    fn spawn_until_draining(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.client_tasks.spawn(self.admin.draining.clone().run_until_cancelled_owned(task));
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
    /// [`Options::drain_timeout`] for their other RPCs. It returns once both ports are closed and
    /// the audit log is written.
    pub async fn shutdown(self) {
        self.admin_port.report_health(true).await;
        self.admin.draining.cancel();
        self.client_tasks.close();
        self.admin_tasks.close();
        if timeout(self.drain_timeout, self.client_tasks.wait()).await.is_err() {
            tracing::warn!("cutting the calls still open after {:?}", self.drain_timeout);
        }
        self.stopped.cancel();
        tokio::join!(self.client_tasks.wait(), self.admin_tasks.wait());
        self.admin.registry.clear();
        self.admin.commits.close();
        let stored = async { tokio::join!(self.admin.commits.wait(), self.admin.store.close()) };
        if timeout(COMMIT_TIMEOUT, stored).await.is_err() {
            tracing::error!("the overrides' storage did not finish in {COMMIT_TIMEOUT:?}");
        }
        self.admin.audit.flush().await;
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.stopped.cancel();
    }
}

/// Creates the parts that the two ports work on. `admin` is where the admin port listens.
async fn contexts(
    options: &Options,
    admin: SocketAddr,
    certificates: Vec<(&'static str, Reloaded<ServerTls>)>,
    reloader: &Reloader,
    stopped: &CancellationToken,
) -> Result<(Arc<ProxyContext>, Arc<AdminContext>)> {
    let metrics = Arc::new(Metrics::new(options.metric_labels.clone())?);
    let upstream = |remote| Upstream::new(remote, options, reloader).map(Arc::new);
    let upstream = options.upstream.as_ref().map(upstream).transpose()?;
    let token = |name, token: &Option<Token>, port| {
        token.as_ref().map(|token| token.watch(name, is_exposed(port), reloader)).transpose()
    };
    let admin_token = token("the admin token", &options.admin_token, options.admin)?;
    let named_tokens = options.named_tokens_file.as_deref();
    let named_tokens = named_tokens.map(|path| NamedTokens::watch(path, reloader)).transpose()?;
    let client_token = token("the client token", &options.client_token, options.listen)?;
    let audit = options.audit_log.as_deref().map(Audit::open).transpose()?.unwrap_or_default();
    // Behind a balancer, the port is reachable by clients that the cluster's ACL would refuse.
    let is_public = is_exposed(options.listen) || (upstream.is_some() && options.proxy_protocol);
    let collector = options.otlp.as_ref().map(Collector::new).transpose()?;
    // The store registers in etcd, so nothing here may fail after it has opened.
    let admin = AdminContext {
        registry: Arc::new(Registry::new(options.max_clients, audit.clone(), metrics.clone())),
        store: Store::open(options, admin, reloader, stopped).await?,
        commits: TaskTracker::new(),
        access: Access {
            token: admin_token,
            allow_plaintext: options.allow_plaintext,
            etcd: options.etcd.clone().map(Arc::new),
        },
        named_tokens,
        audit,
        metrics,
        upstream,
        certificates,
        admin_address: options.advertised_admin(admin),
        idle_timeout: options.idle_timeout,
        draining: stopped.child_token(),
    };
    let proxy = ProxyContext {
        registry: admin.registry.clone(),
        documents: admin.store.documents(),
        refusals: Refusals::new(admin.audit.clone()),
        unlisted: admin.metrics.unlisted.clone(),
        upstream: admin.upstream.clone(),
        held_sends: Semaphore::new(MAX_HELD_SEND_BYTES),
        collector,
        client_token,
        allows_anonymous: options.allow_anonymous || !is_public,
        idle_timeout: options.idle_timeout,
        draining: admin.draining.clone(),
    };
    Ok((Arc::new(proxy), Arc::new(admin)))
}
