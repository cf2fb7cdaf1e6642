//! The address and TLS options of a server that the gateway or `rmqctl` connects to.

use std::path::PathBuf;
use std::str::FromStr;

use super::tls::Certificate;
use crate::config::TlsOptions;
use crate::endpoint::{Address, Endpoints};
use crate::error::{Error, ErrorKind, Result};
use crate::transport::{Connector, OptionNames};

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
    pub(crate) endpoints: Endpoints,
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

impl Remote {
    /// Whether what is sent to it leaves this machine unencrypted.
    pub(crate) fn is_exposed_plaintext(&self) -> bool {
        !self.scheme_is_tls.unwrap_or(self.has_tls_flags())
            && !self.endpoints.addresses().iter().all(Address::is_loopback)
    }

    fn has_tls_flags(&self) -> bool {
        self.ca_file.is_some() || self.server_name.is_some() || !self.verify
    }

    /// A connector that shows the server `certificate`, and whose errors name `flags`.
    pub(crate) fn connector(
        &self,
        certificate: Option<&Certificate>,
        flags: &'static OptionNames,
    ) -> Result<Connector> {
        let (cert_file, key_file) =
            certificate.cloned().map(|c| (c.chain_file, c.key_file)).unzip();
        let Self { ca_file, server_name, verify, scheme_is_tls, .. } = self.clone();
        let has_tls_flags = self.has_tls_flags() || cert_file.is_some();
        if has_tls_flags && scheme_is_tls == Some(false) {
            let flag = flags.address;
            let why = format!("{flag} starts with http://, but TLS options are given for it");
            return Err(Error::new(ErrorKind::Config, why));
        }
        let tls = TlsOptions { verify, ca_file, server_name, cert_file, key_file };
        Connector::new(scheme_is_tls.unwrap_or(has_tls_flags).then_some(&tls), flags)
    }
}

/// The flag that gives an address, and the TLS flags that begin like it.
macro_rules! flags {
    ($flag:literal) => {
        OptionNames {
            address: $flag,
            tls_on: concat!($flag, " https://..."),
            tls_off: concat!($flag, " http://..."),
            ca_file: concat!($flag, "-ca-file"),
            server_name: concat!($flag, "-server-name"),
            no_verify: Some(concat!($flag, "-no-verify")),
            certificate: None,
            timeout: None,
            http_proxy: None,
            other_server: None,
            is_http2: true,
        }
    };
}

pub(crate) const UPSTREAM_FLAGS: OptionNames = flags!("--upstream");

pub(crate) const OTLP_FLAGS: OptionNames = OptionNames { no_verify: None, ..flags!("--otlp") };

pub(crate) const ADMIN_FLAGS: OptionNames = OptionNames {
    other_server: Some(
        "check --admin, and that the gateway is running (8092 is its default admin port)",
    ),
    ..flags!("--admin")
};

pub(crate) const ETCD_FLAGS: OptionNames = OptionNames {
    certificate: Some(["--etcd-cert-file", "--etcd-key-file"]),
    other_server: Some("check --etcd, and that etcd is running"),
    ..flags!("--etcd")
};

/// A replica's address and scheme come from that replica's own flags.
pub(crate) const REPLICA_FLAGS: OptionNames = OptionNames {
    address: "its --admin-advertise",
    tls_on: "its --admin-advertise to its own admin port",
    tls_off: "its --admin-advertise to its own admin port",
    no_verify: None,
    other_server: Some("if it is running, check its --admin-advertise"),
    ..flags!("--replica")
};
