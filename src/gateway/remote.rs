//! A server that the gateway or `rmqctl` dials, through the core's own transport.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use super::options::Certificate;
use crate::config::TlsOptions;
use crate::endpoint::{Address, Endpoints};
use crate::error::{Error, ErrorKind, Result};
use crate::transport::{Connection, Dialer};

/// Where a server is, and how far to trust it. Parse one from `[https://]host:port`, or from a
/// list of those split by `;` or `,`. It speaks TLS after `https://`, or if any field is changed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Remote {
    /// The CA to trust, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// The name to expect in the certificate, in place of the host.
    pub server_name: Option<String>,
    /// Whether to check the certificate at all.
    pub verify: bool,
    pub(super) endpoints: Endpoints,
    scheme_is_tls: Option<bool>,
}

impl FromStr for Remote {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self> {
        let (endpoints, scheme_is_tls) = Endpoints::parse_with_scheme(list)?;
        Ok(Self { ca_file: None, server_name: None, verify: true, endpoints, scheme_is_tls })
    }
}

impl std::fmt::Display for Remote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.endpoints.fmt(f)
    }
}

/// A [`Dialer`] whose errors name command-line flags, and not a client's options.
pub(super) struct FlagDialer {
    dialer: Dialer,
    flag: &'static str,
}

impl FlagDialer {
    /// `flag` gave the address, and begins the names of the TLS flags.
    pub(super) fn new(remote: &Remote, flag: &'static str) -> Result<Self> {
        Self::presenting(remote, None, flag)
    }

    /// One that shows the server a client certificate.
    pub(super) fn presenting(
        remote: &Remote,
        certificate: Option<&Certificate>,
        flag: &'static str,
    ) -> Result<Self> {
        let (cert_file, key_file) =
            certificate.cloned().map(|c| (c.chain_file, c.key_file)).unzip();
        let Remote { ca_file, server_name, verify, scheme_is_tls, .. } = remote.clone();
        let has_tls_flags =
            ca_file.is_some() || server_name.is_some() || !verify || cert_file.is_some();
        if has_tls_flags && scheme_is_tls == Some(false) {
            let why = format!("{flag} starts with http://, but TLS options are given for it");
            return Err(Error::new(ErrorKind::Config, why));
        }
        let tls = TlsOptions { verify, ca_file, server_name, cert_file, key_file };
        let dialer = Dialer::new(scheme_is_tls.unwrap_or(has_tls_flags).then_some(&tls));
        Ok(Self { dialer: dialer.map_err(|error| reword(&error, flag))?, flag })
    }

    pub(super) async fn dial(&self, address: &Address, limit: Duration) -> Result<Connection> {
        self.dialer.dial(address, limit).await.map_err(|error| reword(&error, self.flag))
    }

    /// Dials a server that is not RocketMQ, with `hint` as the likely fix.
    pub(super) async fn dial_other(
        &self,
        address: &Address,
        limit: Duration,
        hint: &str,
    ) -> Result<Connection> {
        self.dial(address, limit).await.map_err(|error| {
            // The transport's hint follows the cause, and ends in advice on RocketMQ's proxy.
            let up_to = |end| error.message().split(end).next().unwrap_or_default();
            match error.kind() {
                ErrorKind::Tls => Error::new(ErrorKind::Tls, up_to(". A stock proxy")),
                kind => Error::new(kind, up_to(";")).hint(hint),
            }
        })
    }
}

fn reword(error: &Error, flag: &str) -> Error {
    let flags = [
        ("`endpoints`", flag.to_owned()),
        ("tls.ca-file", format!("{flag}-ca-file")),
        ("tls.cert-file", format!("{flag}-cert-file")),
        ("tls.key-file", format!("{flag}-key-file")),
        ("tls.server-name", format!("{flag}-server-name")),
        ("tls.verify=false", format!("{flag}-no-verify")),
        ("ssl-enabled=true", format!("{flag} https://...")),
        ("ssl-enabled=false", format!("{flag} http://...")),
        ("`ssl-enabled`", "its scheme".to_owned()),
        (", or raise `request-timeout`", String::new()),
    ];
    let replace = |message: String, (option, flag): &(&str, String)| message.replace(option, flag);
    Error::new(error.kind(), flags.iter().fold(error.message().to_owned(), replace))
}
