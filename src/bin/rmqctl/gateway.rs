//! `rmqctl gateway`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use futures_util::StreamExt;
use rmqcore::gateway::{Certificate, Etcd, Gateway, Options, Remote};
use rmqcore::{Address, Endpoints};
use serde::Serialize;

use crate::output::{Failure, Output, Result};
use crate::{flags, signals};

#[derive(clap::Args)]
pub struct Args {
    /// Where clients connect; port 0 takes a free one
    #[arg(long, value_name = "ADDR", value_parser = local_address, default_value_t = Options::default().listen)]
    listen: SocketAddr,
    /// Where the admin service, the console, /metrics, /healthz and /readyz are served
    #[arg(long, value_name = "ADDR", value_parser = local_address, default_value_t = Options::default().admin)]
    admin: SocketAddr,
    /// Keep operators' overrides in this directory [default: one for this --listen address, in
    /// the user's state folder]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Keep overrides in memory only, so that a restart reverts the clients
    #[arg(long, conflicts_with_all = ["state", "etcd"])]
    ephemeral: bool,
    /// Expect the PROXY protocol's header, version 1 or 2, on every client connection
    #[arg(long)]
    proxy_protocol: bool,
    /// Append what clients and operators do to this file, as JSON lines
    #[arg(long, value_name = "FILE")]
    audit_log: Option<PathBuf>,
    /// Pass clients' OTLP metrics on to this collector's gRPC port, after https:// for TLS
    #[arg(long, value_name = "ADDR")]
    otlp: Option<Remote>,
    /// Use TLS for it, and trust this CA in place of the system's
    #[arg(long, value_name = "FILE", requires = "otlp")]
    otlp_ca_file: Option<PathBuf>,
    /// Use TLS for it, and expect this name in the certificate
    #[arg(long, value_name = "NAME", requires = "otlp")]
    otlp_server_name: Option<String>,
    /// Label the metrics with this client property; up to four
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    metric_label: Vec<String>,
    /// Let browsers open the console under this name, besides localhost and IP addresses
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    console_host: Vec<String>,
    /// Show groups' lag in the console, read with this client config file
    #[arg(long, value_name = "FILE")]
    lag_config_file: Option<PathBuf>,
    /// Refuse clients beyond this many
    #[arg(long, value_name = "N", default_value_t = Options::default().max_clients)]
    max_clients: usize,
    /// Forget a client after this long with no heartbeat [default: 120s]
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    idle_timeout: Option<Duration>,
    /// On SIGTERM, wait this long for calls in flight [default: 25s]
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    drain_timeout: Option<Duration>,
    #[command(flatten)]
    inline: Inline,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    replicas: Replicas,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Inline mode")]
struct Inline {
    /// Relay to this RocketMQ proxy, after https:// for TLS; split several by `,`
    #[arg(long, value_name = "ADDR")]
    upstream: Option<Remote>,
    /// Use TLS, and trust this CA in place of the system's
    #[arg(long, value_name = "FILE", requires = "upstream")]
    upstream_ca_file: Option<PathBuf>,
    /// Use TLS, and expect this name in the certificate
    #[arg(long, value_name = "NAME", requires = "upstream")]
    upstream_server_name: Option<String>,
    /// Use TLS, and accept any certificate, such as a stock proxy's self-signed one
    #[arg(long, requires = "upstream", conflicts_with = "upstream_ca_file")]
    upstream_no_verify: bool,
    /// Put this address in routes, not the one that each client connected to
    #[arg(long, value_name = "ADDR", requires = "upstream")]
    advertise: Option<Endpoints>,
    /// Give this many client connections an upstream connection each, and let further ones share
    #[arg(long, value_name = "N", requires = "upstream", default_value_t = Options::default().share_upstream_after)]
    share_upstream_after: usize,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
struct Access {
    /// Serve clients over TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "key_file")]
    cert_file: Option<PathBuf>,
    /// The private key of --cert-file
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
    /// Serve the admin port over TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "admin_key_file")]
    admin_cert_file: Option<PathBuf>,
    /// The private key of --admin-cert-file
    #[arg(long, value_name = "FILE", requires = "admin_cert_file")]
    admin_key_file: Option<PathBuf>,
    /// The file with the token for the admin port [default: the variable RMQCTL_ADMIN_TOKEN]
    #[arg(long, value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
    /// The file with more tokens for that port, each with a name and a role; see `rmqctl token`
    #[arg(long, value_name = "FILE")]
    named_tokens_file: Option<PathBuf>,
    /// The file with the token for clients that are not relayed: those beside the cluster, and a
    /// standalone gateway's [default: the variable RMQCTL_CLIENT_TOKEN]
    #[arg(long, value_name = "FILE")]
    client_token_file: Option<PathBuf>,
    /// Take such clients beyond loopback with no client token
    #[arg(long, conflicts_with = "client_token_file")]
    allow_anonymous: bool,
    /// Let tokens and etcd's password cross the network without TLS
    #[arg(long)]
    allow_plaintext: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Replicas")]
struct Replicas {
    /// Share overrides with other gateways through this etcd, after https:// for TLS; split
    /// several members by `,`
    #[arg(long, value_name = "ADDR", conflicts_with = "state")]
    etcd: Option<Remote>,
    /// What these replicas' keys in etcd start with [default: /rmqcore]
    #[arg(long, value_name = "PREFIX", requires = "etcd")]
    etcd_prefix: Option<String>,
    /// Use TLS, and trust this CA in place of the system's
    #[arg(long, value_name = "FILE", requires = "etcd")]
    etcd_ca_file: Option<PathBuf>,
    /// Use TLS, and expect this name in the certificate
    #[arg(long, value_name = "NAME", requires = "etcd")]
    etcd_server_name: Option<String>,
    /// Use TLS, and accept any certificate
    #[arg(long, requires = "etcd", conflicts_with = "etcd_ca_file")]
    etcd_no_verify: bool,
    /// Use TLS, and show etcd this PEM certificate chain
    #[arg(long, value_name = "FILE", requires_all = ["etcd", "etcd_key_file"])]
    etcd_cert_file: Option<PathBuf>,
    /// The private key of --etcd-cert-file
    #[arg(long, value_name = "FILE", requires = "etcd_cert_file")]
    etcd_key_file: Option<PathBuf>,
    /// Log in to etcd as this user
    #[arg(long, value_name = "NAME", requires_all = ["etcd", "etcd_password_file"])]
    etcd_user: Option<String>,
    /// The file with that user's password
    #[arg(long, value_name = "FILE", requires = "etcd_user")]
    etcd_password_file: Option<PathBuf>,
    /// Where the other replicas reach this one's admin port [default: --admin]
    #[arg(long, value_name = "HOST:PORT", requires = "etcd")]
    admin_advertise: Option<Address>,
    /// Trust this CA for the other replicas' admin ports, in place of the system's
    #[arg(long, value_name = "FILE", requires = "etcd")]
    replica_ca_file: Option<PathBuf>,
    /// Expect this name in their certificates
    #[arg(long, value_name = "NAME", requires = "etcd")]
    replica_server_name: Option<String>,
}

impl Replicas {
    fn into_etcd(self) -> Option<Etcd> {
        let (ca_file, name) = (self.etcd_ca_file.as_deref(), self.etcd_server_name.as_deref());
        let mut etcd = Etcd::new(flags::with_tls(self.etcd?, ca_file, name, self.etcd_no_verify));
        etcd.prefix = self.etcd_prefix.unwrap_or(etcd.prefix);
        etcd.certificate = certificate(self.etcd_cert_file, self.etcd_key_file);
        etcd.user = self.etcd_user;
        etcd.password_file = self.etcd_password_file;
        etcd.admin_advertise = self.admin_advertise;
        etcd.replica_ca_file = self.replica_ca_file;
        etcd.replica_server_name = self.replica_server_name;
        Some(etcd)
    }
}

impl Args {
    fn into_options(self) -> Result<Options> {
        let Self { inline, access, .. } = self;
        let mut options = Options::default();
        options.listen = self.listen;
        options.admin = self.admin;
        options.etcd = self.replicas.into_etcd();
        // No client finds a gateway again that takes another free port at each start.
        let has_no_store = self.ephemeral || options.etcd.is_some() || self.listen.port() == 0;
        options.state = match self.state {
            None if !has_no_store => Some(default_state(self.listen)?),
            given => given,
        };
        options.proxy_protocol = self.proxy_protocol;
        options.audit_log = self.audit_log;
        let (ca_file, name) = (self.otlp_ca_file.as_deref(), self.otlp_server_name.as_deref());
        options.otlp = self.otlp.map(|remote| flags::with_tls(remote, ca_file, name, false));
        options.metric_labels = self.metric_label;
        options.console_hosts = self.console_host;
        options.lag_config_file = self.lag_config_file;
        options.max_clients = self.max_clients;
        options.idle_timeout = self.idle_timeout.unwrap_or(options.idle_timeout);
        options.drain_timeout = self.drain_timeout.unwrap_or(options.drain_timeout);
        options.upstream = inline.upstream.map(|remote| {
            let (ca_file, name) =
                (inline.upstream_ca_file.as_deref(), inline.upstream_server_name.as_deref());
            flags::with_tls(remote, ca_file, name, inline.upstream_no_verify)
        });
        options.advertise = inline.advertise;
        options.share_upstream_after = inline.share_upstream_after;
        options.certificate = certificate(access.cert_file, access.key_file);
        options.admin_certificate = certificate(access.admin_cert_file, access.admin_key_file);
        options.admin_token =
            flags::token(access.admin_token_file.as_deref(), flags::ADMIN_TOKEN_VARIABLE)?;
        options.named_tokens_file = access.named_tokens_file;
        options.client_token =
            flags::token(access.client_token_file.as_deref(), "RMQCTL_CLIENT_TOKEN")?;
        options.allow_anonymous = access.allow_anonymous;
        options.allow_plaintext = access.allow_plaintext;
        Ok(options)
    }
}

#[derive(Serialize)]
#[serde(tag = "event", rename = "ready")]
struct Ready {
    listen: SocketAddr,
    admin: SocketAddr,
}

pub async fn run(args: Args, output: Output) -> Result {
    let options = args.into_options()?;
    if options.state.is_none() && options.etcd.is_none() {
        tracing::info!("overrides are kept in memory only; --state or --etcd makes them last");
    }
    let (stop, mut hangup) =
        (signals::watch()?, signals::catch(crate::platform::requests_to_reload)?);
    let gateway = Gateway::start(options).await?;
    let (listen, admin) = (gateway.listen_address(), gateway.admin_address());
    // A server goes on serving though nobody reads its stdout.
    let _ = match output.json {
        true => output.json_line(&Ready { listen, admin }),
        false => output.line(&format!("gateway ready: clients on {listen}, admin on {admin}")),
    };
    while stop.run_until_cancelled(hangup.next()).await.is_some() {
        gateway.reload().await;
    }
    gateway.shutdown().await;
    Ok(())
}

/// One for each address, so that gateways on one machine do not share their overrides.
fn default_state(listen: SocketAddr) -> Result<PathBuf> {
    let folder = dirs::state_dir().or_else(dirs::data_local_dir).ok_or_else(|| {
        Failure::Failed("this user has no state folder; give --state DIR or --ephemeral".into())
    })?;
    let name = format!("{}_{}", listen.ip(), listen.port()).replace(':', "-");
    Ok(folder.join("rmqcore/gateway").join(name))
}

fn certificate(chain: Option<PathBuf>, key: Option<PathBuf>) -> Option<Certificate> {
    Some(Certificate::new(chain?, key?))
}

pub fn local_address(text: &str) -> Result<SocketAddr, String> {
    let mut found = text.to_socket_addrs().map_err(|cause| format!("{cause}; write host:port"))?;
    found.next().ok_or_else(|| "the name has no address".to_owned())
}
