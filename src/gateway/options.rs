//! How a gateway is set up, and the combinations that it refuses as unsafe.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use super::net::{Certificate, Remote, Token};
use crate::endpoint::{Address, Endpoints};
use crate::error::{Error, ErrorKind, Result};

/// A gateway's options. Start from [`Default`] or [`Options::ephemeral`] and assign fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Where clients connect. Port 0 takes a free one.
    pub listen: SocketAddr,
    /// Where the admin service, the console and `/metrics` are served.
    pub admin: SocketAddr,
    /// The proxies to relay to. Without any, the gateway is standalone.
    pub upstream: Option<Remote>,
    /// What an inline gateway's routes name, in place of the endpoints that each client used.
    pub advertise: Option<Endpoints>,
    /// How many client connections get an upstream connection each. Further ones share.
    pub share_upstream_after: usize,
    /// With this, the client port speaks TLS only.
    pub certificate: Option<Certificate>,
    /// With this, the admin port speaks TLS only.
    pub admin_certificate: Option<Certificate>,
    /// An operator's token, which replicas also show each other. Beyond loopback, `admin` needs it
    /// or `named_tokens_file`.
    pub admin_token: Option<Token>,
    /// More tokens for the admin port, a line of `NAME ROLE sha256:DIGEST` for each.
    pub named_tokens_file: Option<PathBuf>,
    /// What clients that are not relayed must present, as `x-rmq-control-token`: those beside the
    /// cluster, and all of a standalone gateway's.
    pub client_token: Option<Token>,
    /// Takes such clients beyond loopback with no `client_token`.
    pub allow_anonymous: bool,
    /// Lets tokens and etcd's password cross the network without TLS.
    pub allow_plaintext: bool,
    /// Expects the PROXY protocol's header on every client connection, and believes it.
    pub proxy_protocol: bool,
    /// The directory that keeps operators' overrides. Without it or `etcd`, they are in memory
    /// only.
    pub state: Option<PathBuf>,
    /// Makes this gateway one of several replicas, in place of `state`.
    pub etcd: Option<Etcd>,
    /// The file to which the audit log is appended.
    pub audit_log: Option<PathBuf>,
    /// The OTLP collector to which clients' metrics are passed on, over gRPC.
    pub otlp: Option<Remote>,
    /// The client properties that label the metrics; at most four.
    pub metric_labels: Vec<String>,
    /// The names under which browsers may open the console, besides `localhost` and IP addresses.
    pub console_hosts: Vec<String>,
    /// A client's config file, with which the console reads groups' lag.
    pub lag_config_file: Option<PathBuf>,
    /// How many clients may be listed at once.
    pub max_clients: usize,
    /// How long a client stays listed with neither a heartbeat nor Settings.
    pub idle_timeout: Duration,
    /// How long a shutdown waits for RPCs in flight.
    pub drain_timeout: Duration,
}

/// The etcd through which replicas share their overrides and find each other.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Etcd {
    /// Its members.
    pub remote: Remote,
    /// What these replicas' keys start with; `/rmqcore` unless changed.
    pub prefix: String,
    /// The client certificate to show it.
    pub certificate: Option<Certificate>,
    /// Who to log in as. It needs `password_file`.
    pub user: Option<String>,
    /// The file that holds that user's password.
    pub password_file: Option<PathBuf>,
    /// Where the other replicas reach this one's admin port, if not where it listens.
    pub admin_advertise: Option<Address>,
    /// The CA of the other replicas' admin ports, in place of the system's.
    pub replica_ca_file: Option<PathBuf>,
    /// The name to expect in their certificates, in place of the host.
    pub replica_server_name: Option<String>,
}

impl Etcd {
    /// The etcd at `remote`, with no login.
    pub fn new(remote: Remote) -> Self {
        Self {
            remote,
            prefix: "/rmqcore".to_owned(),
            certificate: None,
            user: None,
            password_file: None,
            admin_advertise: None,
            replica_ca_file: None,
            replica_server_name: None,
        }
    }
}

impl Default for Options {
    /// Standalone and in plaintext, on 127.0.0.1:8091 and 127.0.0.1:8092.
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8091).into(),
            admin: (Ipv4Addr::LOCALHOST, 8092).into(),
            upstream: None,
            advertise: None,
            share_upstream_after: 500,
            certificate: None,
            admin_certificate: None,
            admin_token: None,
            named_tokens_file: None,
            client_token: None,
            allow_anonymous: false,
            allow_plaintext: false,
            proxy_protocol: false,
            state: None,
            etcd: None,
            audit_log: None,
            otlp: None,
            metric_labels: Vec::new(),
            console_hosts: Vec::new(),
            lag_config_file: None,
            max_clients: 50_000,
            idle_timeout: Duration::from_secs(120),
            // Below the 30 s that Kubernetes allows.
            drain_timeout: Duration::from_secs(25),
        }
    }
}

impl Options {
    /// The defaults, but on free loopback ports.
    pub fn ephemeral() -> Self {
        let any_port = (Ipv4Addr::LOCALHOST, 0).into();
        Self { listen: any_port, admin: any_port, ..Self::default() }
    }

    /// The admin port as others know it, given where it listens.
    pub(super) fn advertised_admin(&self, admin: SocketAddr) -> String {
        let advertised = self.etcd.as_ref().and_then(|etcd| etcd.admin_advertise.as_ref());
        advertised.map_or(admin.to_string(), Address::to_string)
    }

    /// The URL to which the other replicas connect.
    pub(super) fn replica_address(&self, admin: SocketAddr) -> String {
        let scheme = if self.admin_certificate.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.advertised_admin(admin))
    }

    pub(super) fn guards_admin(&self) -> bool {
        self.admin_token.is_some() || self.named_tokens_file.is_some()
    }

    /// A secret that would cross the network in the clear, and what would turn TLS on for it.
    fn secret_in_plaintext(&self) -> Option<(&'static str, &'static str)> {
        let sends_password = |etcd: &Etcd| {
            etcd.user.is_some() && etcd.certificate.is_none() && etcd.remote.is_exposed_plaintext()
        };
        if is_exposed(self.admin) && self.guards_admin() && self.admin_certificate.is_none() {
            Some(("the admin token", "--admin-cert-file and --admin-key-file"))
        } else if is_exposed(self.listen)
            && self.client_token.is_some()
            && self.certificate.is_none()
        {
            Some(("the client token", "--cert-file and --key-file"))
        } else if self.etcd.as_ref().is_some_and(sends_password) {
            Some(("etcd's password", "--etcd https://..."))
        } else {
            None
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let guarded = self.client_token.is_some() || self.allow_anonymous;
        let inline = self.upstream.is_some();
        let etcd = self.etcd.as_ref();
        let problem = if is_exposed(self.admin) && !self.guards_admin() {
            format!(
                "the admin port {} is not on loopback, so it needs a token: give \
                 --admin-token-file or --named-tokens-file, or set RMQCTL_ADMIN_TOKEN",
                self.admin
            )
        } else if is_exposed(self.listen) && !inline && !guarded {
            format!(
                "a standalone gateway on {} would list anyone who connects: give \
                 --client-token-file, set RMQCTL_CLIENT_TOKEN, or pass --allow-anonymous",
                self.listen
            )
        } else if self.client_token.is_some() && self.allow_anonymous {
            "a client token and --allow-anonymous contradict each other; give one".to_owned()
        } else if let Some((secret, tls)) =
            self.secret_in_plaintext().filter(|_| !self.allow_plaintext)
        {
            format!(
                "{secret} would cross the network in the clear: give {tls}, or pass \
                 --allow-plaintext if the network is encrypted"
            )
        } else if !inline && self.advertise.is_some() {
            "--advertise needs --upstream".to_owned()
        } else if etcd.is_some() && self.state.is_some() {
            "--state and --etcd are two places for the same overrides; give one".to_owned()
        } else if etcd.is_some() && self.guards_admin() && self.admin_token.is_none() {
            "replicas need a token to show each other: give --admin-token-file too".to_owned()
        } else if etcd.is_some_and(|etcd| etcd.user.is_some() != etcd.password_file.is_some()) {
            "--etcd-user and --etcd-password-file need each other".to_owned()
        } else if etcd.is_some_and(|e| e.admin_advertise.is_none())
            && self.admin.ip().is_unspecified()
        {
            format!(
                "other replicas cannot connect to {}; give --admin-advertise HOST:PORT",
                self.admin
            )
        } else if let Some(host) = self.console_hosts.iter().find(|it| it.contains([':', '/', '*']))
        {
            format!("--console-host {host}: give a name alone, such as gateway.example.com")
        } else if self.max_clients == 0 || self.idle_timeout.is_zero() {
            "--max-clients and --idle-timeout must be above zero".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Config, problem))
    }
}

/// Whether other machines may reach a port that listens here.
pub(super) fn is_exposed(address: SocketAddr) -> bool {
    !address.ip().to_canonical().is_loopback()
}
