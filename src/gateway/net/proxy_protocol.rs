//! The PROXY protocol's header, in which a TCP load balancer passes on the client's address.

use std::io;
use std::net::SocketAddr;

use ppp::{HeaderResult, v1, v2};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

/// Enough of a connection's start to tell version 1's `PROXY` from HTTP/2's `PRI`.
pub(crate) const PEEK_BYTES: usize = 3;
const MAX_V1_BYTES: usize = 107;
/// Version 2's fixed part, which ends with the length of the rest.
const V2_FIXED_BYTES: usize = 16;
const MAX_V2_BYTES: usize = 4096;

/// Whether a connection whose first bytes are `start` may begin with a header.
pub(crate) fn may_begin(start: &[u8]) -> bool {
    v1::PROTOCOL_PREFIX.as_bytes().starts_with(start) || v2::PROTOCOL_PREFIX.starts_with(start)
}

/// Reads the header and not a byte more. It has no address if the connection is the balancer's own,
/// as for a health check.
pub(crate) async fn read(socket: &mut TcpStream) -> io::Result<Option<SocketAddr>> {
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
