//! The byte stream under an HTTP/2 connection. It tells what the peer first said and when it is
//! gone, and can be cut off.
//!
//! h2 makes a system call for each request's body. Here its writes only fill a buffer, which the
//! [`Driver`] sends once h2 has nothing more, so RPCs that start together leave together.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use h2::client::{Builder, SendRequest};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::{CancellationToken, DropGuard, WaitForCancellationFutureOwned};

use crate::runtime::lock;

/// A frame's type is its fourth byte, and a server's first frame is SETTINGS.
const FRAME_TYPE_OFFSET: usize = 3;
const SETTINGS_FRAME: u8 = 4;
/// With this much in the buffer, a write waits for the peer.
const MAX_UNWRITTEN_BYTES: usize = 48 << 10;
const MAX_HEADER_BYTES: u32 = 16 << 10;
/// What HTTP/2 advises a server to allow at least. It holds until the server names its own limit.
const PRESUMED_MAX_STREAMS: usize = 100;

/// TCP, with or without TLS.
pub(crate) trait ByteStream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> ByteStream for T {}

/// Runs a connection, and resolves when that has ended.
pub(crate) struct Driver {
    pub(crate) connection: h2::client::Connection<SharedSocket>,
    socket: SharedSocket,
}

impl Driver {
    /// Returns once the peer has answered in HTTP/2, with its SETTINGS in force. Cancelling `closed`
    /// breaks the connection, and dropping the driver cancels `closed`.
    pub(crate) async fn handshake(
        builder: &mut Builder,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        closed: &CancellationToken,
    ) -> io::Result<(SendRequest<Bytes>, Self)> {
        let socket = SharedSocket(Arc::new(Mutex::new(Socket {
            stream: Box::new(stream),
            greeting: None,
            bytes_read: 0,
            unwritten: Vec::new(),
            needs_flush: false,
            is_broken: false,
            cut_off: Box::pin(closed.clone().cancelled_owned()),
            _on_drop: closed.clone().drop_guard(),
        })));
        let handshake = builder
            .initial_max_send_streams(PRESUMED_MAX_STREAMS)
            .max_header_list_size(MAX_HEADER_BYTES)
            // This counts over the connection's whole life, and late replies to cancelled RPCs
            // add to it.
            .max_local_error_reset_streams(None)
            .enable_push(false)
            .handshake(socket.clone());
        let (sender, connection) = handshake.await.map_err(io::Error::other)?;
        let mut driver = Self { connection, socket };
        let greeted = poll_fn(|context| {
            let has_ended = driver.poll_unpin(context).is_ready();
            let greeting = &mut lock(&driver.socket.0).greeting;
            match greeting.take_if(|greeting| greeting.is_err()) {
                Some(failure) => Poll::Ready(failure),
                None if has_ended => Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into())),
                None if greeting.is_some() => Poll::Ready(Ok(())),
                None => Poll::Pending,
            }
        });
        greeted.await.map(|()| (sender, driver))
    }
}

impl Future for Driver {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.connection.poll_unpin(context).is_ready() {
            return Poll::Ready(());
        }
        match lock(&self.socket.0).poll_drain(context) {
            Poll::Ready(Err(_)) => Poll::Ready(()),
            _ => Poll::Pending,
        }
    }
}

/// Only the driver's task locks it.
#[derive(Clone)]
pub(crate) struct SharedSocket(Arc<Mutex<Socket>>);

struct Socket {
    stream: Box<dyn ByteStream>,
    /// Whether the peer's first bytes were HTTP/2, or why there were none.
    greeting: Option<io::Result<()>>,
    bytes_read: usize,
    unwritten: Vec<u8>,
    needs_flush: bool,
    /// A write has failed.
    is_broken: bool,
    cut_off: Pin<Box<WaitForCancellationFutureOwned>>,
    _on_drop: DropGuard,
}

impl Socket {
    /// An operation fails, rather than waits, once the stream is cut off.
    fn unless_cut_off<R>(
        &mut self,
        context: &mut Context<'_>,
        polled: Poll<io::Result<R>>,
    ) -> Poll<io::Result<R>> {
        match polled {
            Poll::Pending => (self.cut_off.as_mut().poll(context))
                .map(|()| Err(io::ErrorKind::ConnectionAborted.into())),
            done => done,
        }
    }

    /// A failed write is not reported. A peer that hangs up has often said why, in a TLS alert or a
    /// GOAWAY, and the reads still give that before they end.
    fn poll_drain(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let written = if self.is_broken { Poll::Ready(Ok(())) } else { self.poll_write(context) };
        if let Poll::Ready(outcome) = &written {
            self.is_broken |= outcome.is_err();
            self.unwritten.clear();
        }
        self.unless_cut_off(context, written.map(|_| Ok(())))
    }

    fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unwritten.is_empty() {
            self.needs_flush = true;
            match ready!(Pin::new(&mut self.stream).poll_write(context, &self.unwritten))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => drop(self.unwritten.drain(..count)),
            }
        }
        if self.needs_flush {
            ready!(Pin::new(&mut self.stream).poll_flush(context))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for SharedSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (socket, start) = (&mut *lock(&self.0), buffer.filled().len());
        let read = Pin::new(&mut socket.stream).poll_read(context, buffer);
        let read = ready!(socket.unless_cut_off(context, read));
        if socket.greeting.is_some() {
            return Poll::Ready(read);
        }
        if let Err(cause) = read {
            let kind = cause.kind();
            socket.greeting = Some(Err(cause));
            return Poll::Ready(Err(kind.into()));
        }
        let fresh = &buffer.filled()[start..];
        match fresh.get(FRAME_TYPE_OFFSET - socket.bytes_read) {
            Some(&SETTINGS_FRAME) => socket.greeting = Some(Ok(())),
            Some(_) => socket.greeting = Some(Err(io::ErrorKind::InvalidData.into())),
            None => socket.bytes_read += fresh.len(),
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for SharedSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let socket = &mut *lock(&self.0);
        if socket.unwritten.len() >= MAX_UNWRITTEN_BYTES {
            ready!(socket.poll_drain(context))?;
        }
        slices.iter().for_each(|slice| socket.unwritten.extend_from_slice(slice));
        Poll::Ready(Ok(slices.iter().map(|slice| slice.len()).sum()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let socket = &mut *lock(&self.0);
        ready!(socket.poll_drain(context))?;
        let shut = Pin::new(&mut socket.stream).poll_shutdown(context);
        socket.unless_cut_off(context, shut)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn what_a_peer_said_before_it_hung_up_is_read_although_writes_fail() {
        let (stream, mut peer) = duplex(64);
        peer.write_all(b"HTTP/1.1 400").await.unwrap();
        drop(peer);
        let closed = CancellationToken::new();
        let error = Driver::handshake(&mut Builder::new(), stream, &closed).await.err().unwrap();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }

    #[tokio::test]
    async fn more_than_the_buffer_holds_arrives_through_short_writes() {
        let ((stream, mut peer), closed) = (duplex(7), CancellationToken::new());
        let peer = tokio::spawn(async move {
            peer.write_all(&[0, 0, 0, SETTINGS_FRAME, 0, 0, 0, 0, 0]).await.unwrap();
            let mut bodies = 0;
            while bodies < 60_000 {
                bodies += usize::from(peer.read_u8().await.unwrap() == b'x');
            }
        });
        let (mut sender, driver) =
            Driver::handshake(&mut Builder::new(), stream, &closed).await.unwrap();
        let _calls = [30_000, 30_000].map(|size| {
            let request = http::Request::post("http://a/").body(()).unwrap();
            let (reply, mut body) = sender.send_request(request, false).unwrap();
            body.send_data(vec![b'x'; size].into(), true).unwrap();
            reply
        });
        tokio::spawn(driver);
        peer.await.unwrap();
    }
}
