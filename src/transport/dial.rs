//! Dialling an address, and telling the user what to change when that fails.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::uri::Scheme;
use rustls::pki_types::ServerName;
use rustls::{AlertDescription, CertificateError};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::{Connection, random, tls};
use crate::config::{TlsOptions, format_duration};
use crate::endpoint::Address;
use crate::error::{Error, ErrorKind, Result, printable};
use crate::runtime::task_failed;

/// How many of a name's IP addresses one dial tries.
const MAX_RESOLVED: usize = 4;

/// Makes connections in one TLS mode.
#[derive(Clone)]
pub(crate) struct Dialer {
    tls: Option<(TlsConnector, Option<String>)>,
}

enum Failure {
    Connect(io::Error),
    Handshake(io::Error),
    Silence,
}

impl Dialer {
    /// `None` is plaintext. Reads certificate files, so it may block.
    pub(crate) fn new(options: Option<&TlsOptions>) -> Result<Self> {
        let tls = |options: &TlsOptions| {
            Ok((
                TlsConnector::from(Arc::new(tls::client_config(options)?)),
                options.server_name.clone(),
            ))
        };
        Ok(Self { tls: options.map(tls).transpose()? })
    }

    /// [`Dialer::new`], off the runtime's worker thread.
    pub(crate) async fn load(options: Option<TlsOptions>) -> Result<Self> {
        match options {
            None => Self::new(None),
            tls => tokio::task::spawn_blocking(move || Self::new(tls.as_ref()))
                .await
                .map_err(task_failed)?,
        }
    }

    /// Resolves the name afresh and tries its IP addresses, giving each step `limit`.
    pub(crate) async fn dial(&self, address: &Address, limit: Duration) -> Result<Connection> {
        let mut telling = None;
        for ip in resolve(address, limit).await? {
            match self.attempt(address, ip, limit).await {
                Ok(connection) => return Ok(connection),
                // `localhost` often has one dead address, whose error says the least.
                Err(Failure::Connect(_)) if telling.is_some() => {}
                Err(failure) => telling = Some((ip, failure)),
            }
        }
        let error = match telling {
            None => unavailable("the name has no address; check `endpoints`"),
            Some((_, Failure::Connect(cause))) => unavailable(cause.to_string()).hint(
                "check `endpoints`, and that the proxy is running (it listens on 8081 by default)",
            ),
            Some((_, Failure::Silence)) => {
                unavailable(format!("no answer in {}", format_duration(limit)))
                    .hint("check `endpoints` and any firewall between, or raise `request-timeout`")
            }
            Some((ip, Failure::Handshake(cause))) => self.explain(address, ip, &cause, limit).await,
        };
        Err(error.context(format_args!("connecting to {address}")))
    }

    async fn attempt(
        &self,
        address: &Address,
        ip: SocketAddr,
        limit: Duration,
    ) -> Result<Connection, Failure> {
        let steps = async {
            let stream = TcpStream::connect(ip).await.map_err(Failure::Connect)?;
            stream.set_nodelay(true).map_err(Failure::Connect)?;
            self.handshake(address, stream).await.map_err(Failure::Handshake)
        };
        timeout(limit, steps).await.unwrap_or(Err(Failure::Silence))
    }

    async fn handshake(&self, address: &Address, stream: TcpStream) -> io::Result<Connection> {
        let Some((connector, server_name)) = &self.tls else {
            return Connection::handshake(stream, Scheme::HTTP, address).await;
        };
        let name = server_name.as_deref().unwrap_or(address.host()).to_owned();
        let name = ServerName::try_from(name).map_err(|_| {
            io::Error::other(rustls::Error::from(CertificateError::NotValidForName))
        })?;
        Connection::handshake(connector.connect(name, stream).await?, Scheme::HTTPS, address).await
    }

    async fn explain(
        &self,
        address: &Address,
        ip: SocketAddr,
        cause: &io::Error,
        limit: Duration,
    ) -> Error {
        // First, since a name server answers TLS too, with a certificate that nobody trusts.
        if address.is_name_server_port() {
            return unavailable("this is the name server's port, which does not speak gRPC")
                .hint("set `endpoints` to the proxy, which listens on 8081 by default")
                .permanent();
        }
        if let Some(refusal) = tls_error(cause).and_then(explain_tls) {
            return Error::new(ErrorKind::Tls, refusal);
        }
        if self.other_mode_works(address, ip, limit).await {
            let fix = match self.tls {
                Some(_) => {
                    "the server speaks plaintext, not TLS; set ssl-enabled=false, or give the server a certificate"
                }
                None => "the server requires TLS; set ssl-enabled=true",
            };
            // A server that has only just come up fails one dial and passes the next.
            return match self.attempt(address, ip, limit).await {
                Ok(_) => unavailable("the server dropped the connection"),
                Err(_) => Error::new(ErrorKind::Tls, fix),
            };
        }
        let error = unavailable(format!("the peer does not speak gRPC ({})", printable(&cause.to_string())))
            .hint("`endpoints` must name RocketMQ's proxy (8081 by default), not its name server or a broker");
        // A peer that merely hangs up may be a load balancer whose proxy is still starting.
        match cause.kind() {
            io::ErrorKind::InvalidData => error.permanent(),
            _ => error,
        }
    }

    /// Only ever a diagnosis: the probe carries no call, so no credentials, and is then dropped.
    async fn other_mode_works(&self, address: &Address, ip: SocketAddr, limit: Duration) -> bool {
        let unverified = TlsOptions {
            verify: false,
            ca_file: None,
            cert_file: None,
            key_file: None,
            server_name: None,
        };
        let Ok(other) = Self::new(self.tls.is_none().then_some(&unverified)) else { return false };
        match other.attempt(address, ip, limit).await {
            Ok(_) => true,
            Err(Failure::Handshake(cause)) => {
                matches!(tls_error(&cause), Some(rustls::Error::AlertReceived(_)))
            }
            Err(_) => false,
        }
    }
}

async fn resolve(address: &Address, limit: Duration) -> Result<Vec<SocketAddr>> {
    let lookup = timeout(limit, lookup_host((address.host(), address.port()))).await;
    let mut ips: Vec<_> = lookup
        .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
        .map_err(|cause| {
            unavailable(format!("resolving {address}: {cause}; check the host name in `endpoints`"))
        })?
        .collect();
    // A frozen first address must not be the first of every redial.
    let first = random() as usize % ips.len().max(1);
    ips.rotate_left(first);
    ips.truncate(MAX_RESOLVED);
    Ok(ips)
}

fn tls_error(cause: &io::Error) -> Option<&rustls::Error> {
    cause.get_ref()?.downcast_ref()
}

/// `None` if the error does not show that the peer speaks TLS at all.
fn explain_tls(error: &rustls::Error) -> Option<String> {
    use AlertDescription::{
        BadCertificate, CertificateExpired, CertificateRequired, CertificateUnknown, DecryptError,
        HandshakeFailure, UnknownCA,
    };
    use CertificateError::{
        Expired, ExpiredContext, NotValidForName, NotValidForNameContext, NotValidYet,
        NotValidYetContext,
    };
    let fix = match error {
        rustls::Error::InvalidMessage(_) => return None,
        rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "set tls.server-name to a name in the server's certificate, or tls.verify=false to skip the check"
        }
        rustls::Error::InvalidCertificate(
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. },
        ) => {
            "check this machine's clock, renew the server's certificate, or set tls.verify=false to skip the check"
        }
        rustls::Error::InvalidCertificate(_) => {
            "the server's certificate is not trusted. Set tls.ca-file to its CA. A stock proxy makes a new \
             self-signed certificate at each start: for that, set tls.verify=false or ssl-enabled=false"
        }
        rustls::Error::AlertReceived(
            BadCertificate | CertificateExpired | CertificateRequired | CertificateUnknown
            | DecryptError | HandshakeFailure | UnknownCA,
        ) => {
            "the server may want a client certificate that it trusts; check tls.cert-file and tls.key-file"
        }
        _ => {
            "the server must offer TLS 1.2 or 1.3 with HTTP/2; check `endpoints` and `ssl-enabled`"
        }
    };
    Some(format!("TLS failed ({}); {fix}", printable(&error.to_string())))
}

fn unavailable(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, message)
}
