//! A listening port: its limit on connections, their PROXY protocol and TLS handshakes, and its
//! tasks.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::file::Reloaded;
use super::proxy_protocol;
use super::tls::ServerTls;
use crate::error::{Error, ErrorKind, Result};
use crate::gateway::common::LogThrottle;

/// All clients reconnect at once after a restart.
const BACKLOG: u32 = 4096;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_WARNINGS_PER_SECOND: u32 = 10;
const TLS_HANDSHAKE_RECORD: u8 = 0x16;

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub(crate) struct Listener {
    socket: TcpListener,
    acceptor: Acceptor,
    pub(crate) address: SocketAddr,
    /// The task that accepts, and one for each connection.
    pub(crate) tasks: TaskTracker,
}

impl Listener {
    /// `flag` is the option that chose `address`.
    pub(crate) fn bind(address: SocketAddr, acceptor: Acceptor, flag: &str) -> Result<Self> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let (address, tasks) = (socket.local_addr()?, TaskTracker::new());
            Ok(Self { socket: socket.listen(BACKLOG)?, acceptor, address, tasks })
        };
        bind().map_err(|cause: io::Error| {
            let why = format!("cannot listen on {address}: {cause}; choose another with {flag}");
            Error::new(ErrorKind::Unavailable, why).permanent()
        })
    }

    /// Passes each connection to `serve`. `close` closes the port, and `abort` drops the
    /// connections.
    pub(crate) fn start<F: Future<Output = ()> + Send + 'static>(
        self,
        max_connections: usize,
        close: &CancellationToken,
        abort: &CancellationToken,
        serve: impl Fn(Box<dyn Socket>, SocketAddr) -> F + Clone + Send + 'static,
    ) {
        let (close, abort) = (close.clone(), abort.clone());
        let permits = Arc::new(Semaphore::new(max_connections.min(Semaphore::MAX_PERMITS)));
        let warnings = Arc::new(LogThrottle::new(MAX_WARNINGS_PER_SECOND));
        self.tasks.clone().spawn(async move {
            while let Some((socket, peer)) = close.run_until_cancelled(self.accept()).await {
                let Ok(permit) = permits.clone().try_acquire_owned() else {
                    if warnings.allows() {
                        tracing::warn!(
                            "turned {peer} away: {max_connections} connections are open"
                        );
                    }
                    continue;
                };
                // Each stage is boxed, so that a long-lived task does not keep the memory of the
                // handshake.
                let handshake = Box::pin(timeout(
                    HANDSHAKE_TIMEOUT,
                    self.acceptor.clone().handshake(socket, peer),
                ));
                let (close, abort, serve) = (close.clone(), abort.child_token(), serve.clone());
                let warnings = warnings.clone();
                self.tasks.spawn(async move {
                    match close.run_until_cancelled(handshake).await {
                        Some(Ok(Ok(Some((socket, peer))))) => {
                            abort.run_until_cancelled(Box::pin(serve(socket, peer))).await;
                        }
                        Some(Ok(Err(cause))) if warnings.allows() => {
                            tracing::warn!("turned {peer} away: {cause}")
                        }
                        _ => {}
                    }
                    drop(permit);
                });
            }
        });
    }

    async fn accept(&self) -> (TcpStream, SocketAddr) {
        loop {
            match self.socket.accept().await {
                Ok(accepted) => return accepted,
                Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(cause) => {
                    tracing::error!("cannot accept on {}: {cause}; check ulimit -n", self.address);
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }
}

/// The handshakes that come before HTTP: the PROXY protocol, then TLS.
#[derive(Clone)]
pub(crate) struct Acceptor {
    pub(crate) tls: Option<Reloaded<ServerTls>>,
    /// Whether connections begin with the PROXY protocol's header. `None` if the port cannot be
    /// told to take it.
    pub(crate) proxy_protocol: Option<bool>,
}

impl Acceptor {
    /// The socket to speak HTTP on, and the client's address. `None` if the peer sent nothing, as a
    /// TCP health check does.
    async fn handshake(
        self,
        mut socket: TcpStream,
        mut peer: SocketAddr,
    ) -> io::Result<Option<(Box<dyn Socket>, SocketAddr)>> {
        let refuse = |why| Err(io::Error::other(why));
        let Some(mut start) = peek(&socket).await else { return Ok(None) };
        match (self.proxy_protocol, proxy_protocol::may_begin(&start)) {
            (Some(true), true) => {
                peer = proxy_protocol::read(&mut socket).await?.unwrap_or(peer);
                let Some(next) = peek(&socket).await else { return Ok(None) };
                start = next;
            }
            (Some(true), false) => {
                return refuse("it sent no PROXY protocol header, which --proxy-protocol requires");
            }
            (Some(false), true) if start.len() == proxy_protocol::PEEK_BYTES => {
                return refuse(
                    "it speaks the PROXY protocol; start the gateway with --proxy-protocol",
                );
            }
            _ => {}
        }
        socket.set_nodelay(true)?;
        let acceptor = self.tls.map(|tls| tls.load().acceptor.clone());
        let socket: Box<dyn Socket> = match (acceptor, start[0] == TLS_HANDSHAKE_RECORD) {
            (None, false) => Box::new(socket),
            (Some(acceptor), true) => Box::new(acceptor.accept(socket).await?),
            (None, true) => {
                return refuse(
                    "it speaks TLS and this port has no certificate; give it one, or turn TLS off in the client",
                );
            }
            (Some(_), false) => return refuse("this port needs TLS; turn it on in the client"),
        };
        // On a dual-stack port IPv4 peers come as IPv6, which a local-mode proxy cannot read.
        Ok(Some((socket, (peer.ip().to_canonical(), peer.port()).into())))
    }
}

/// The first bytes, left unread. `None` if the peer has hung up.
async fn peek(socket: &TcpStream) -> Option<Vec<u8>> {
    let mut start = [0; proxy_protocol::PEEK_BYTES];
    let length = socket.peek(&mut start).await.ok().filter(|length| *length > 0)?;
    Some(start[..length].to_vec())
}
