//! A listening port: its limit on connections, its TLS, and its tasks.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::file;
use super::options::Certificate;
use super::throttle::Throttle;
use crate::error::{Error, ErrorKind, Result};
use crate::transport::crypto_provider;

/// A whole fleet redials at once after a restart.
const BACKLOG: u32 = 4096;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_WARNINGS_PER_SECOND: u32 = 10;
const TLS_HANDSHAKE_RECORD: u8 = 0x16;

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub(super) struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    pub(super) address: SocketAddr,
    /// The task that accepts, and one for each connection.
    pub(super) tasks: TaskTracker,
}

impl Listener {
    /// `flag` is the option that chose `address`.
    pub(super) fn bind(address: SocketAddr, tls: Option<TlsAcceptor>, flag: &str) -> Result<Self> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let (address, tasks) = (socket.local_addr()?, TaskTracker::new());
            Ok(Self { socket: socket.listen(BACKLOG)?, tls, address, tasks })
        };
        bind().map_err(|cause: io::Error| {
            let why = format!("cannot listen on {address}: {cause}; choose another with {flag}");
            Error::new(ErrorKind::Unavailable, why).permanent()
        })
    }

    /// Gives each connection to `serve`. `close` closes the port, and `cut` drops the connections.
    pub(super) fn start<F: Future<Output = ()> + Send + 'static>(
        self,
        max_connections: usize,
        close: &CancellationToken,
        cut: &CancellationToken,
        serve: impl Fn(Box<dyn Socket>, SocketAddr) -> F + Clone + Send + 'static,
    ) {
        let (close, cut) = (close.clone(), cut.clone());
        let room = Arc::new(Semaphore::new(max_connections.min(Semaphore::MAX_PERMITS)));
        let warnings = Arc::new(Throttle::new(MAX_WARNINGS_PER_SECOND));
        self.tasks.clone().spawn(async move {
            while let Some((socket, peer)) = close.run_until_cancelled(self.accept()).await {
                let Ok(place) = room.clone().try_acquire_owned() else {
                    if warnings.admits() {
                        tracing::warn!(
                            "turned {peer} away: {max_connections} connections are open"
                        );
                    }
                    continue;
                };
                // Each stage is boxed, so that a long-lived task keeps only the room it needs.
                let greeting =
                    Box::pin(timeout(HANDSHAKE_TIMEOUT, greet(socket, self.tls.clone())));
                let (close, cut, serve) = (close.clone(), cut.child_token(), serve.clone());
                let warnings = warnings.clone();
                self.tasks.spawn(async move {
                    match close.run_until_cancelled(greeting).await {
                        Some(Ok(Ok(Some(socket)))) => {
                            cut.run_until_cancelled(Box::pin(serve(socket, peer))).await;
                        }
                        Some(Ok(Err(cause))) if warnings.admits() => {
                            tracing::warn!("turned {peer} away: {cause}")
                        }
                        _ => {}
                    }
                    drop(place);
                });
            }
        });
    }

    async fn accept(&self) -> (TcpStream, SocketAddr) {
        loop {
            match self.socket.accept().await {
                // On a dual-stack port IPv4 peers come as IPv6, which a local-mode proxy cannot read.
                Ok((socket, peer)) => {
                    return (socket, (peer.ip().to_canonical(), peer.port()).into());
                }
                Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(cause) => {
                    tracing::error!("cannot accept on {}: {cause}; check ulimit -n", self.address);
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }
}

/// `None` for a peer that only checked whether the port is open.
async fn greet(socket: TcpStream, tls: Option<TlsAcceptor>) -> io::Result<Option<Box<dyn Socket>>> {
    let mut first = [0];
    if socket.peek(&mut first).await.unwrap_or(0) == 0 {
        return Ok(None);
    }
    socket.set_nodelay(true)?;
    match (tls, first == [TLS_HANDSHAKE_RECORD]) {
        (None, false) => Ok(Some(Box::new(socket))),
        (Some(tls), true) => Ok(Some(Box::new(tls.accept(socket).await?))),
        (None, true) => Err(io::Error::other(
            "it speaks TLS and this port has no certificate; give it one, or turn TLS off in the client",
        )),
        (Some(_), false) => Err(io::Error::other("this port needs TLS; turn it on in the client")),
    }
}

/// Offers `protocols` by ALPN, the best first.
pub(super) fn tls(certificate: &Certificate, protocols: &[&str]) -> Result<TlsAcceptor> {
    let chain = file::read("certificate", &certificate.chain_file, |text| {
        let chain = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
        chain.ok().filter(|chain| !chain.is_empty()).ok_or("it holds no PEM certificate")
    })?;
    let mut config = file::read("private key", &certificate.key_file, |text| {
        // The parser's own error could quote the key.
        let key = PrivateKeyDer::from_pem_slice(text.as_bytes())
            .map_err(|_| "it holds no unencrypted PEM private key".to_owned())?;
        rustls::ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|cause| format!("{cause}; it must be the certificate's own key"))
    })?;
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    Ok(Arc::new(config).into())
}
