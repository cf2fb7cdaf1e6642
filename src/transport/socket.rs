//! A byte stream that tells what the peer first said and when it is gone, and can be cut off.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard, WaitForCancellationFutureOwned};

/// A frame's type is its fourth byte, and a server's first frame is SETTINGS.
const FRAME_TYPE_OFFSET: usize = 3;
const SETTINGS_FRAME: u8 = 4;

/// Whether the peer's first bytes were HTTP/2, or why there were none.
pub(crate) type Greeting = io::Result<bool>;

pub(crate) struct Socket<T> {
    stream: T,
    greeting: Option<oneshot::Sender<Greeting>>,
    bytes_read: usize,
    cut_off: Pin<Box<WaitForCancellationFutureOwned>>,
    _on_drop: DropGuard,
}

impl<T> Socket<T> {
    /// Cancelling `closed` breaks the stream, and dropping the stream cancels `closed`.
    pub(crate) fn new(
        stream: T,
        closed: &CancellationToken,
    ) -> (Self, oneshot::Receiver<Greeting>) {
        let (greeting, greeted) = oneshot::channel();
        let socket = Self {
            stream,
            greeting: Some(greeting),
            bytes_read: 0,
            cut_off: Box::pin(closed.clone().cancelled_owned()),
            _on_drop: closed.clone().drop_guard(),
        };
        (socket, greeted)
    }

    /// Runs one operation on the stream; it fails, rather than waits, once the stream is cut off.
    fn attempt<R>(
        &mut self,
        cx: &mut Context<'_>,
        operation: impl FnOnce(Pin<&mut T>, &mut Context<'_>) -> Poll<io::Result<R>>,
    ) -> Poll<io::Result<R>>
    where
        T: Unpin,
    {
        match operation(Pin::new(&mut self.stream), cx) {
            Poll::Pending => self
                .cut_off
                .as_mut()
                .poll(cx)
                .map(|()| Err(io::ErrorKind::ConnectionAborted.into())),
            Poll::Ready(Err(cause)) if self.greeting.is_some() => {
                let kind = cause.kind();
                self.greet(Err(cause));
                Poll::Ready(Err(kind.into()))
            }
            done => done,
        }
    }

    fn greet(&mut self, greeting: Greeting) {
        if let Some(sender) = self.greeting.take() {
            let _ = sender.send(greeting);
        }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Socket<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buf.filled().len();
        ready!(self.attempt(cx, |stream, cx| stream.poll_read(cx, buf)))?;
        if self.greeting.is_some() {
            let fresh = &buf.filled()[start..];
            match fresh.get(FRAME_TYPE_OFFSET - self.bytes_read) {
                Some(frame_type) => self.greet(Ok(*frame_type == SETTINGS_FRAME)),
                None => self.bytes_read += fresh.len(),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Socket<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.attempt(cx, |stream, cx| stream.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.attempt(cx, |stream, cx| stream.poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.attempt(cx, T::poll_flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.attempt(cx, T::poll_shutdown)
    }
}
