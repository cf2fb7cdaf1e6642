//! A TCP tunnel through an HTTP proxy, by its CONNECT method.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::config::HttpProxy;
use crate::endpoint::Address;

const MAX_REPLY_BYTES: usize = 16 << 10;
const MAX_REPLY_HEADERS: usize = 128;

/// Asks `proxy`, to which `stream` leads, to connect it to `target`. The proxy resolves the name.
pub(super) async fn open(
    stream: &mut TcpStream,
    proxy: &HttpProxy,
    target: &Address,
) -> io::Result<()> {
    let login = proxy.login().map(|(user, password)| {
        let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
        format!("Proxy-Authorization: Basic {encoded}\r\n")
    });
    let login = login.unwrap_or_default();
    let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n");
    stream.write_all(request.as_bytes()).await?;
    // A byte at a time, since what follows the reply is the target's.
    let mut reply = Vec::new();
    loop {
        reply.push(stream.read_u8().await?);
        let mut headers = [httparse::EMPTY_HEADER; MAX_REPLY_HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        let fault = match (response.parse(&reply), response.code) {
            (Ok(httparse::Status::Partial), _) if reply.len() < MAX_REPLY_BYTES => continue,
            (Ok(httparse::Status::Complete(_)), Some(200..300)) => return Ok(()),
            (Ok(_), Some(407)) => {
                "it wants a login (407); check `http-proxy-user` and `http-proxy-password`".into()
            }
            (Ok(_), Some(403)) => "it forbids this host or port (403)".into(),
            (Ok(httparse::Status::Complete(_)), Some(code)) => {
                format!("it did not connect to the address ({code})")
            }
            _ => "its answer is not HTTP".into(),
        };
        return Err(io::Error::other(fault));
    }
}
