//! Connecting to an address, and telling the user what to change when that fails.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::uri::Scheme;
use rustls::pki_types::ServerName;
use rustls::{AlertDescription, CertificateError};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::option_names::OptionNames;
use super::{Connection, STAGGER, lookup, race, random, tls, tunnel};
use crate::config::{HttpProxy, TlsOptions, format_duration};
use crate::endpoint::Address;
use crate::error::{Error, ErrorKind, Result, printable};
use crate::runtime::blocking;

/// How many of a name's IP addresses one attempt tries.
const MAX_RESOLVED: usize = 16;

/// Makes connections in one TLS mode.
#[derive(Clone)]
pub(crate) struct Connector {
    tls: Option<(TlsConnector, Option<String>)>,
    http_proxy: Option<HttpProxy>,
    names: &'static OptionNames,
}

/// What turns a byte stream into a connection.
pub(crate) trait Handshake: Sync {
    type Connection: Send;
    /// Its name in errors.
    const PROTOCOL: &str = "gRPC";

    /// Returns once the peer has answered in that protocol.
    fn run<T: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        &self,
        stream: T,
        scheme: Scheme,
        address: &Address,
    ) -> impl Future<Output = io::Result<Self::Connection>> + Send;
}

struct ForRpcs;

impl Handshake for ForRpcs {
    type Connection = Connection;

    async fn run<T>(&self, stream: T, scheme: Scheme, address: &Address) -> io::Result<Connection>
    where
        T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        Connection::handshake(stream, scheme, address).await
    }
}

enum Failure {
    Connect(io::Error),
    Tunnel(io::Error),
    Handshake(io::Error),
    Timeout,
}

impl Connector {
    /// `None` is plaintext. Reads certificate files, so it may block.
    pub(crate) fn new(options: Option<&TlsOptions>, names: &'static OptionNames) -> Result<Self> {
        let tls = |options: &TlsOptions| {
            Ok((
                TlsConnector::from(Arc::new(tls::client_config(options, names)?)),
                options.server_name.clone(),
            ))
        };
        Ok(Self { tls: options.map(tls).transpose()?, http_proxy: None, names })
    }

    /// [`Connector::new`], off the runtime's worker thread.
    pub(crate) async fn load(
        options: Option<TlsOptions>,
        http_proxy: Option<HttpProxy>,
        names: &'static OptionNames,
    ) -> Result<Self> {
        let connector = match options {
            None => Self::new(None, names),
            tls => blocking(move || Self::new(tls.as_ref(), names)).await?,
        };
        Ok(Self { http_proxy, ..connector? })
    }

    /// Resolves the name afresh and races its IP addresses, giving each step `limit`.
    pub(crate) async fn connect(&self, address: &Address, limit: Duration) -> Result<Connection> {
        self.connect_with(&ForRpcs, address, limit).await
    }

    /// [`Connector::connect`], for another kind of connection.
    pub(crate) async fn connect_with<H: Handshake>(
        &self,
        handshake: &H,
        address: &Address,
        limit: Duration,
    ) -> Result<H::Connection> {
        let setting = self.first_hop_setting();
        let first_hop = self.http_proxy.as_ref().map_or(address, |proxy| &proxy.address);
        let ips = resolve(first_hop, limit, setting).await;
        let attempt = |ip| async move {
            self.attempt(handshake, address, ip, limit).await.map_err(|failure| (ip, failure))
        };
        let attempts = ips.map_err(|error| self.or_http_proxy(error))?.into_iter().map(attempt);
        let mut most_useful = None;
        let note = |(ip, failure)| {
            // `localhost` often has one dead address, whose error says the least.
            if most_useful.is_none() || !matches!(failure, Failure::Connect(_)) {
                most_useful = Some((ip, failure));
            }
        };
        if let Some(connection) = race(attempts.collect(), STAGGER, note).await {
            return Ok(connection);
        }
        let error = match most_useful {
            None => unavailable(format!("the name has no address; check {setting}")),
            Some((_, Failure::Connect(cause))) if self.http_proxy.is_none() => {
                let running = "the proxy is running (it listens on 8081 by default)";
                let hint = format!("check {setting}, and that {running}");
                self.or_http_proxy(self.unreachable(cause.to_string(), hint))
            }
            Some((_, Failure::Connect(cause) | Failure::Tunnel(cause))) => {
                unavailable(format!("the HTTP proxy in {setting}: {cause}"))
            }
            Some((_, Failure::Timeout)) => {
                let or_wait = self.names.timeout.map(|name| format!(", or raise {name}"));
                self.or_http_proxy(self.unreachable(
                    format!("no answer in {}", format_duration(limit)),
                    format!(
                        "check {setting} and any firewall between{}",
                        or_wait.unwrap_or_default()
                    ),
                ))
            }
            Some((ip, Failure::Handshake(cause))) => {
                self.explain(handshake, address, ip, &cause, limit).await
            }
        };
        let through = self.http_proxy.as_ref().map(|_| format!(" through {first_hop}"));
        Err(error.context(format_args!("connecting to {address}{}", through.unwrap_or_default())))
    }

    /// The setting that names the address to which the TCP connection goes.
    fn first_hop_setting(&self) -> &'static str {
        self.http_proxy.as_ref().and(self.names.http_proxy).unwrap_or(self.names.address)
    }

    /// The variable is meant for web traffic, and following it would send messages elsewhere
    /// unasked. Its value may hold a password, so only its name is shown.
    fn or_http_proxy(&self, error: Error) -> Error {
        let is_set = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        match (self.names.http_proxy, ["https_proxy", "HTTPS_PROXY"].into_iter().find(is_set)) {
            (Some(option), Some(variable)) if self.http_proxy.is_none() => {
                error.hint(format_args!(
                    "{variable} is set but not used: to connect through that proxy, set {option}"
                ))
            }
            _ => error,
        }
    }

    /// `for_proxy` is the hint if the server is RocketMQ's.
    fn unreachable(&self, cause: String, for_proxy: String) -> Error {
        unavailable(cause).hint(self.names.other_server.unwrap_or(&for_proxy))
    }

    async fn attempt<H: Handshake>(
        &self,
        handshake: &H,
        address: &Address,
        ip: SocketAddr,
        limit: Duration,
    ) -> Result<H::Connection, Failure> {
        let steps = async {
            let mut stream = TcpStream::connect(ip).await.map_err(Failure::Connect)?;
            stream.set_nodelay(true).map_err(Failure::Connect)?;
            if let Some(proxy) = &self.http_proxy {
                tunnel::open(&mut stream, proxy, address).await.map_err(Failure::Tunnel)?;
            }
            self.greet(handshake, address, stream).await.map_err(Failure::Handshake)
        };
        timeout(limit, steps).await.unwrap_or(Err(Failure::Timeout))
    }

    async fn greet<H: Handshake>(
        &self,
        handshake: &H,
        address: &Address,
        stream: TcpStream,
    ) -> io::Result<H::Connection> {
        let Some((connector, server_name)) = &self.tls else {
            return handshake.run(stream, Scheme::HTTP, address).await;
        };
        let name = server_name.as_deref().unwrap_or(address.host()).to_owned();
        let name = ServerName::try_from(name).map_err(|_| {
            io::Error::other(rustls::Error::from(CertificateError::NotValidForName))
        })?;
        handshake.run(connector.connect(name, stream).await?, Scheme::HTTPS, address).await
    }

    async fn explain<H: Handshake>(
        &self,
        handshake: &H,
        address: &Address,
        ip: SocketAddr,
        cause: &io::Error,
        limit: Duration,
    ) -> Error {
        let OptionNames { address: setting, tls_on, tls_off, other_server, .. } = self.names;
        // First, since a name server answers TLS too, with a certificate that nobody trusts.
        if other_server.is_none() && address.is_name_server_port() {
            return unavailable("this is the name server's port, which does not speak gRPC")
                .hint(format!("set {setting} to the proxy, which listens on 8081 by default"))
                .permanent();
        }
        if let Some(refusal) = tls_error(cause).and_then(|error| explain_tls(error, self.names)) {
            return Error::new(ErrorKind::Tls, refusal);
        }
        if self.other_mode_works(handshake, address, ip, limit).await {
            let fix = match self.tls {
                Some(_) => {
                    format!(
                        "the server speaks plaintext, not TLS; set {tls_off}, or give the server a certificate"
                    )
                }
                None => format!("the server requires TLS; set {tls_on}"),
            };
            // A server that has only just come up fails one attempt and passes the next.
            return match self.attempt(handshake, address, ip, limit).await {
                Ok(_) => unavailable("the server dropped the connection"),
                Err(_) => Error::new(ErrorKind::Tls, fix),
            };
        }
        let error = self.unreachable(
            format!("the peer does not speak {} ({})", H::PROTOCOL, printable(&cause.to_string())),
            format!("{setting} must name RocketMQ's proxy (8081 by default), not its name server or a broker"),
        );
        match cause.kind() {
            io::ErrorKind::InvalidData => error.permanent(),
            _ => error.hint("a load balancer also hangs up while its proxies are down"),
        }
    }

    /// Only ever a diagnosis: the probe carries no RPC, so no credentials, and is then dropped.
    async fn other_mode_works(
        &self,
        handshake: &impl Handshake,
        address: &Address,
        ip: SocketAddr,
        limit: Duration,
    ) -> bool {
        let unverified = TlsOptions {
            verify: false,
            ca_file: None,
            cert_file: None,
            key_file: None,
            server_name: None,
        };
        let Ok(other) = Self::new(self.tls.is_none().then_some(&unverified), self.names) else {
            return false;
        };
        let other = Self { http_proxy: self.http_proxy.clone(), ..other };
        match other.attempt(handshake, address, ip, limit).await {
            Ok(_) => true,
            Err(Failure::Handshake(cause)) => {
                matches!(tls_error(&cause), Some(rustls::Error::AlertReceived(_)))
            }
            Err(_) => false,
        }
    }
}

async fn resolve(address: &Address, limit: Duration, setting: &str) -> Result<Vec<SocketAddr>> {
    let found = timeout(limit, lookup::socket_addresses(address.host(), address.port())).await;
    let mut ips = found.unwrap_or_else(|_| Err("timed out".to_owned())).map_err(|cause| {
        unavailable(format!("resolving {address}: {cause}; check the host name in {setting}"))
    })?;
    // A frozen first address must not be the first of every reconnect.
    let first = random() as usize % ips.len().max(1);
    ips.rotate_left(first);
    ips.truncate(MAX_RESOLVED);
    Ok(ips)
}

fn tls_error(cause: &io::Error) -> Option<&rustls::Error> {
    cause.get_ref()?.downcast_ref()
}

/// `None` if the error does not show that the peer speaks TLS at all.
fn explain_tls(error: &rustls::Error, names: &OptionNames) -> Option<String> {
    use AlertDescription::{
        BadCertificate, CertificateExpired, CertificateRequired, CertificateUnknown, DecryptError,
        HandshakeFailure, UnknownCA,
    };
    use CertificateError::{
        Expired, ExpiredContext, NotValidForName, NotValidForNameContext, NotValidYet,
        NotValidYetContext,
    };
    let OptionNames { address, tls_off, ca_file, server_name, .. } = names;
    let or_skip = names.or_skip_the_check();
    if let rustls::Error::InvalidCertificate(cause) = error
        && let Some(fix) = tls::obsolete_certificate(cause)
    {
        return Some(format!("TLS failed: {fix}{or_skip}"));
    }
    let fix = match error {
        rustls::Error::InvalidMessage(_) => return None,
        rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            format!("set {server_name} to a name in the server's certificate{or_skip}")
        }
        rustls::Error::InvalidCertificate(
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. },
        ) => {
            format!("check this machine's clock, renew the server's certificate{or_skip}")
        }
        rustls::Error::InvalidCertificate(_) => {
            let stock = names.no_verify.filter(|_| names.other_server.is_none()).map(|no_verify| {
                format!(
                    ". A stock proxy makes a new self-signed certificate at each start: for that, \
                     set {no_verify} or {tls_off}"
                )
            });
            let stock = stock.unwrap_or_default();
            format!("the server's certificate is not trusted. Set {ca_file} to its CA{stock}")
        }
        rustls::Error::AlertReceived(
            BadCertificate | CertificateExpired | CertificateRequired | CertificateUnknown
            | DecryptError | HandshakeFailure | UnknownCA,
        ) => {
            let check = names.certificate.map(|[chain, key]| format!("; check {chain} and {key}"));
            let check = check.unwrap_or_default();
            format!("the server may want a client certificate that it trusts{check}")
        }
        _ => {
            format!(
                "the server must offer TLS 1.2 or 1.3 with HTTP/2; check {address}, or set {tls_off}"
            )
        }
    };
    Some(format!("TLS failed ({}); {fix}", printable(&error.to_string())))
}

fn unavailable(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, message)
}
