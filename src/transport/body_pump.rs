//! Moves bodies in and out of HTTP/2 streams with backpressure: each is read only as fast as it can
//! be sent on.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use h2::client::ResponseFuture;
use h2::{Reason, RecvStream, SendStream};
use http::Response;
use http_body::{Body as _, Frame};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;
use tonic::body::Body;

/// How much of one stream may wait for a slow socket.
#[cfg(feature = "gateway")]
pub(crate) const MAX_UNSENT_BYTES: usize = 64 << 10;

/// A client's request. gRPC gives requests no trailers, so none get past the checks on headers.
#[cfg(feature = "gateway")]
pub(crate) fn request_body(stream: RecvStream) -> Body {
    Body::new(Inbound { stream, has_trailers: false, _guard: () })
}

/// Sends a request's body while it waits for the reply. Also gives the task that sends the rest.
pub(super) async fn await_reply(
    mut reply: ResponseFuture,
    mut upload: Option<BodyPump>,
) -> tonic::Result<(Response<RecvStream>, Option<AbortOnDropHandle<()>>)> {
    let reply = poll_fn(|context| {
        upload.take_if(|upload| upload.poll_unpin(context).is_ready());
        reply.poll_unpin(context)
    });
    let reply = reply.await.map_err(broken)?;
    // Only a streaming request gets a task: it must flow whether or not its reply is read.
    Ok((reply, upload.map(|upload| AbortOnDropHandle::new(tokio::spawn(upload)))))
}

/// [`await_reply`], with the reply as a body. `guard` is dropped with that.
pub(crate) async fn exchange(
    reply: ResponseFuture,
    upload: Option<BodyPump>,
    guard: impl Send + Unpin + 'static,
) -> tonic::Result<Response<Body>> {
    let (reply, upload) = await_reply(reply, upload).await?;
    let _guard = (upload, guard);
    Ok(reply.map(|stream| Body::new(Inbound { stream, has_trailers: true, _guard })))
}

/// The failure of a stream or of its connection, which is the status's source.
pub(crate) fn broken(cause: h2::Error) -> Status {
    let mut status = match cause.reason() {
        Some(Reason::CANCEL) => Status::cancelled(cause.to_string()),
        _ => Status::unavailable(cause.to_string()),
    };
    status.set_source(Arc::new(cause));
    status
}

struct Inbound<T> {
    stream: RecvStream,
    has_trailers: bool,
    _guard: T,
}

impl<T: Unpin> http_body::Body for Inbound<T> {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<tonic::Result<Frame<Bytes>>>> {
        let frame = match ready!(self.stream.poll_data(context)) {
            Some(data) => Some(data.map(|data| {
                let _ = self.stream.flow_control().release_capacity(data.len());
                Frame::data(data)
            })),
            None if self.has_trailers => {
                let trailers = ready!(self.stream.poll_trailers(context)).transpose();
                trailers.map(|trailers| trailers.map(Frame::trailers))
            }
            None => None,
        };
        Poll::Ready(frame.map(|frame| frame.map_err(broken)))
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream()
    }
}

/// Sends a body, until it ends or the peer resets the stream. A body that fails cancels the stream.
pub(crate) struct BodyPump {
    body: Body,
    stream: SendStream<Bytes>,
    /// Read, and waiting for the peer's window.
    waiting: Option<Bytes>,
    has_sent: bool,
}

impl BodyPump {
    pub(crate) fn new(body: Body, stream: SendStream<Bytes>) -> Self {
        Self { body, stream, waiting: None, has_sent: false }
    }

    /// The next data. `None` once the stream is over, and ended here if that was needed.
    fn poll_data(&mut self, context: &mut Context<'_>) -> Poll<Option<Bytes>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) else {
            return self.stream.poll_reset(context).map(|_| None);
        };
        match frame.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(data))) => return Poll::Ready(Some(data)),
            Some(Ok(Err(trailers))) => {
                let _ = self.stream.send_trailers(trailers.into_trailers().unwrap_or_default());
            }
            Some(Err(_)) => self.stream.send_reset(Reason::CANCEL),
            None => drop(self.stream.send_data(Bytes::new(), true)),
        }
        Poll::Ready(None)
    }

    /// Waits for send capacity. It is reserved only when data is waiting, so that an idle stream
    /// never holds part of the connection's window.
    fn poll_room(&mut self, context: &mut Context<'_>) -> Poll<bool> {
        self.stream.reserve_capacity(1);
        while self.stream.capacity() == 0 {
            if !matches!(ready!(self.stream.poll_capacity(context)), Some(Ok(_))) {
                return Poll::Ready(false);
            }
        }
        Poll::Ready(true)
    }
}

impl Future for BodyPump {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        loop {
            if self.waiting.is_none() {
                let Some(data) = ready!(self.poll_data(context)) else { break };
                // Empty frames are dropped, since peers treat a run of them as a flood.
                self.waiting = Some(data).filter(|data| !data.is_empty());
                continue;
            }
            // The first frame is queued without waiting for capacity: most bodies have no other.
            if self.has_sent && !ready!(self.poll_room(context)) {
                break;
            }
            let (data, is_last) = (self.waiting.take(), self.body.is_end_stream());
            self.has_sent = true;
            if self.stream.send_data(data.unwrap_or_default(), is_last).is_err() || is_last {
                break;
            }
        }
        Poll::Ready(())
    }
}
