//! A listening port: its limit on connections, their PROXY protocol and TLS handshakes, and its
//! tasks.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ppp::{HeaderResult, v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::file::Reloaded;
use super::tls::ServerTls;
use crate::error::{Error, ErrorKind, Result};
use crate::gateway::common::LogThrottle;

/// All clients reconnect at once after a restart.
const BACKLOG: u32 = 4096;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_WARNINGS_PER_SECOND: u32 = 10;
const TLS_HANDSHAKE_RECORD: u8 = 0x16;
/// Enough of a connection's start to tell the PROXY protocol's `PROXY` from HTTP/2's `PRI`.
const PEEK_BYTES: usize = 3;
const MAX_V1_BYTES: usize = 107;
/// The PROXY protocol version 2's fixed part, which ends with the length of the rest.
const V2_FIXED_BYTES: usize = 16;
const MAX_V2_BYTES: usize = 4096;

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub(crate) struct Listener {
    socket: TcpListener,
    acceptor: Acceptor,
    /// How many connections may be open.
    limit: usize,
    pub(crate) address: SocketAddr,
    /// The task that accepts, and one for each connection.
    pub(crate) tasks: TaskTracker,
}

impl Listener {
    /// `flag` is the option that chose `at`.
    pub(crate) fn bind(
        at: SocketAddr,
        acceptor: Acceptor,
        limit: usize,
        flag: &str,
    ) -> Result<Self> {
        let bind = || {
            let socket = if at.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(crate::sys::REUSE_ADDRESS)?;
            socket.bind(at)?;
            let (address, tasks) = (socket.local_addr()?, TaskTracker::new());
            Ok(Self { socket: socket.listen(BACKLOG)?, acceptor, limit, address, tasks })
        };
        bind().map_err(|cause: io::Error| {
            let why = format!("cannot listen on {at}: {cause}; choose another with {flag}");
            Error::new(ErrorKind::Unavailable, why).permanent()
        })
    }

    /// Passes each connection to `serve`. `close` closes the port, and `abort` drops the
    /// connections.
    pub(crate) fn start<F: Future<Output = ()> + Send + 'static>(
        self,
        close: &CancellationToken,
        abort: &CancellationToken,
        serve: impl Fn(Box<dyn Socket>, SocketAddr) -> F + Clone + Send + 'static,
    ) {
        let (close, abort) = (close.clone(), abort.clone());
        let permits = Arc::new(Semaphore::new(self.limit.min(Semaphore::MAX_PERMITS)));
        let warnings = Arc::new(LogThrottle::new(MAX_WARNINGS_PER_SECOND));
        self.tasks.clone().spawn(async move {
            while let Some((socket, peer)) = close.run_until_cancelled(self.accept()).await {
                let Ok(permit) = permits.clone().try_acquire_owned() else {
                    if warnings.allows() {
                        tracing::warn!("turned {peer} away: {} connections are open", self.limit);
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
        match (self.proxy_protocol, may_be_proxy_header(&start)) {
            (Some(true), true) => {
                peer = read_proxy_header(&mut socket).await?.unwrap_or(peer);
                let Some(next) = peek(&socket).await else { return Ok(None) };
                start = next;
            }
            (Some(true), false) => {
                return refuse("it sent no PROXY protocol header, which --proxy-protocol requires");
            }
            (Some(false), true) if start.len() == PEEK_BYTES => {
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
    let mut start = [0; PEEK_BYTES];
    let length = socket.peek(&mut start).await.ok().filter(|length| *length > 0)?;
    Some(start[..length].to_vec())
}

/// Whether a connection whose first bytes are `start` may begin with a PROXY protocol header, in
/// which a TCP load balancer passes on the client's address.
fn may_be_proxy_header(start: &[u8]) -> bool {
    v1::PROTOCOL_PREFIX.as_bytes().starts_with(start) || v2::PROTOCOL_PREFIX.starts_with(start)
}

/// Reads the PROXY protocol header and not a byte more. It has no address if the connection is the
/// balancer's own, as for a health check.
async fn read_proxy_header(socket: &mut TcpStream) -> io::Result<Option<SocketAddr>> {
    let mut header = vec![socket.read_u8().await?];
    if v2::PROTOCOL_PREFIX.starts_with(&header) {
        header.resize(V2_FIXED_BYTES, 0);
        socket.read_exact(&mut header[1..]).await?;
        let rest = u16::from_be_bytes([header[V2_FIXED_BYTES - 2], header[V2_FIXED_BYTES - 1]]);
        header.resize(MAX_V2_BYTES.min(V2_FIXED_BYTES + usize::from(rest)), 0);
        socket.read_exact(&mut header[V2_FIXED_BYTES..]).await?;
    } else {
        while !header.ends_with(b"\n") && header.len() < MAX_V1_BYTES {
            header.push(socket.read_u8().await?);
        }
    }
    Ok(match HeaderResult::parse(&header) {
        HeaderResult::V1(Ok(header)) => match header.addresses {
            v1::Addresses::Tcp4(it) => Some((it.source_address, it.source_port).into()),
            v1::Addresses::Tcp6(it) => Some((it.source_address, it.source_port).into()),
            v1::Addresses::Unknown => None,
        },
        HeaderResult::V2(Ok(header)) => match header.addresses {
            _ if header.command == v2::Command::Local => None,
            v2::Addresses::IPv4(it) => Some((it.source_address, it.source_port).into()),
            v2::Addresses::IPv6(it) => Some((it.source_address, it.source_port).into()),
            v2::Addresses::Unspecified | v2::Addresses::Unix(_) => None,
        },
        _ => return Err(io::Error::other("its PROXY protocol header is malformed")),
    })
}
