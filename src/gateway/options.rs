//! How a gateway is set up, and the combinations that it refuses as unsafe.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use super::remote::Remote;
use super::token::Token;
use crate::endpoint::Endpoints;
use crate::error::{Error, ErrorKind, Result};

/// A gateway's options. Start from [`Default`] or [`Options::ephemeral`] and assign fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Where clients connect. Port 0 takes a free one.
    pub listen: SocketAddr,
    /// Where the admin service and `/metrics` are served.
    pub admin: SocketAddr,
    /// The proxies to relay to. Without any, the gateway is standalone.
    pub upstream: Option<Remote>,
    /// What an inline gateway's routes name, in place of the endpoints that each client used.
    pub advertise: Option<Endpoints>,
    /// With this, the client port speaks TLS only.
    pub certificate: Option<Certificate>,
    /// With this, the admin port speaks TLS only.
    pub admin_certificate: Option<Certificate>,
    /// What operators must present. Required unless `admin` is a loopback address.
    pub admin_token: Option<Token>,
    /// What the clients of a standalone gateway must present, as `x-rmq-control-token`.
    pub client_token: Option<Token>,
    /// Lets a standalone gateway listen beyond loopback with no `client_token`.
    pub allow_anonymous: bool,
    /// The file to which the audit log is appended.
    pub audit_log: Option<PathBuf>,
    /// The client properties that label the metrics; at most four.
    pub metric_labels: Vec<String>,
    /// How many clients may be listed at once.
    pub max_clients: usize,
    /// How long a client stays listed with neither a heartbeat nor Settings.
    pub idle_timeout: Duration,
    /// How long a shutdown waits for calls in flight.
    pub drain_timeout: Duration,
}

/// A server certificate, as PEM files.
#[derive(Clone, Debug)]
pub struct Certificate {
    pub(super) chain_file: PathBuf,
    pub(super) key_file: PathBuf,
}

impl Certificate {
    /// The files are read when the gateway starts.
    pub fn new(chain_file: impl Into<PathBuf>, key_file: impl Into<PathBuf>) -> Self {
        Self { chain_file: chain_file.into(), key_file: key_file.into() }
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
            certificate: None,
            admin_certificate: None,
            admin_token: None,
            client_token: None,
            allow_anonymous: false,
            audit_log: None,
            metric_labels: Vec::new(),
            max_clients: 50_000,
            idle_timeout: Duration::from_secs(120),
            // Above the longest poll, and below the 30 s that Kubernetes allows.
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

    pub(super) fn check(&self) -> Result<()> {
        let exposed = |address: SocketAddr| !address.ip().to_canonical().is_loopback();
        let guarded = self.client_token.is_some() || self.allow_anonymous;
        let inline = self.upstream.is_some();
        let fault = if exposed(self.admin) && self.admin_token.is_none() {
            format!(
                "the admin port {} is not on loopback, so it needs a token: give \
                 --admin-token-file or set RMQCTL_ADMIN_TOKEN",
                self.admin
            )
        } else if exposed(self.listen) && !inline && !guarded {
            format!(
                "a standalone gateway on {} would list anyone who connects: give \
                 --client-token-file, set RMQCTL_CLIENT_TOKEN, or pass --allow-anonymous",
                self.listen
            )
        } else if self.client_token.is_some() && self.allow_anonymous {
            "a client token and --allow-anonymous contradict each other; give one".to_owned()
        } else if inline && guarded {
            "with --upstream the cluster's ACL alone decides access; remove the client token or --allow-anonymous".to_owned()
        } else if !inline && self.advertise.is_some() {
            "--advertise needs --upstream".to_owned()
        } else if self.max_clients == 0 || self.idle_timeout.is_zero() {
            "--max-clients and --idle-timeout must be above zero".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Config, fault))
    }
}
