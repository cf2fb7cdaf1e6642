//! gRPC's framing over HTTP/2 bodies, for the few RPCs that the gateway looks into.

use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use prost::Message;
use tonic::body::Body;
use tonic::{Result, Status};

use crate::transport::{PREFIX_BYTES, frame, start_frame};
use crate::wire::v2;

pub(crate) type Request = http::Request<Body>;
pub(crate) type Response = http::Response<Body>;

/// One message with its prefix, so that it can be passed on exactly as it came.
pub(crate) struct Packet(Bytes);

impl Packet {
    pub(crate) fn of(message: &impl Message) -> Self {
        Self(frame(message))
    }

    pub(crate) fn from_payload(payload: &[u8]) -> Self {
        let mut frame = start_frame(payload.len());
        frame.extend_from_slice(payload);
        Self(frame.into())
    }

    pub(crate) fn payload(&self) -> &[u8] {
        &self.0[PREFIX_BYTES..]
    }

    pub(crate) fn decode<M: Message + Default>(&self) -> Result<M> {
        M::decode(self.payload()).map_err(|cause| Status::invalid_argument(cause.to_string()))
    }

    pub(crate) fn into_frame(self) -> Frame<Bytes> {
        Frame::data(self.0)
    }
}

/// Cuts a body into packets.
pub(crate) struct Reader {
    body: Body,
    buffer: BytesMut,
    /// The body's trailers, once it has ended.
    pub(crate) trailers: Option<HeaderMap>,
}

impl Reader {
    pub(crate) fn new(body: Body) -> Self {
        Self { body, buffer: BytesMut::new(), trailers: None }
    }

    /// The next packet, or `None` at the end. Cancelling this loses nothing.
    pub(crate) async fn next(&mut self, max_bytes: impl Fn() -> usize) -> Result<Option<Packet>> {
        loop {
            if let Some(packet) = self.cut(max_bytes())? {
                return Ok(Some(packet));
            }
            match self.body.frame().await.transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => self.buffer.extend_from_slice(&data),
                Some(Err(frame)) => self.trailers = frame.into_trailers().ok(),
                None if self.buffer.is_empty() => return Ok(None),
                None => return Err(Status::internal("the stream ended inside a message")),
            }
        }
    }

    /// The message of a unary request.
    pub(crate) async fn only(mut self, max_bytes: usize) -> Result<Packet> {
        self.next(|| max_bytes).await?.ok_or_else(|| Status::internal("the request has no message"))
    }

    fn cut(&mut self, max_bytes: usize) -> Result<Option<Packet>> {
        let Some(&[compressed, length @ ..]) = self.buffer.first_chunk::<PREFIX_BYTES>() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes(length) as usize;
        if compressed != 0 {
            return Err(Status::unimplemented("the gateway reads this call; do not compress it"));
        }
        if length > max_bytes {
            return Err(Status::resource_exhausted(format!(
                "a message of {length} bytes is over the gateway's limit of {max_bytes}"
            )));
        }
        if self.buffer.len() < PREFIX_BYTES + length {
            return Ok(None);
        }
        let packet = self.buffer.split_to(PREFIX_BYTES + length).freeze();
        if self.buffer.is_empty() {
            // A stream can idle for hours, so it must not keep a buffer the size of its largest
            // message.
            self.buffer = BytesMut::new();
        }
        Ok(Some(Packet(packet)))
    }
}

/// The trailers that end an RPC with `status`.
pub(crate) fn trailers(status: &Status) -> HeaderMap {
    let mut trailers = HeaderMap::new();
    // Only binary details can fail to encode, and the gateway's statuses have none.
    let _ = status.add_header(&mut trailers);
    trailers
}

/// A gRPC response around `body`.
pub(crate) fn response(body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

/// A body of frames that are already known.
pub(crate) fn body(frames: Vec<Frame<Bytes>>) -> Body {
    Body::new(StreamBody::new(stream::iter(frames.into_iter().map(Ok::<_, Status>))))
}

/// A streamed reply. Its last item is the status that ends it, OK included, as an error.
pub(crate) fn stream_reply(
    packets: impl Stream<Item = Result<Packet>> + Send + 'static,
) -> Response {
    let end = |status| Frame::trailers(trailers(&status));
    let frames =
        packets.map(move |next| Ok::<_, Status>(next.map_or_else(end, Packet::into_frame)));
    response(Body::new(StreamBody::new(frames)))
}

/// A whole RPC that gives one message and succeeds.
pub(crate) fn reply(message: Packet) -> Response {
    response(body(vec![message.into_frame(), Frame::trailers(trailers(&Status::ok("")))]))
}

/// A reply with only RocketMQ's status. It suits every RPC, since the status is always field 1.
pub(crate) fn status_packet(status: v2::Status) -> Packet {
    Packet::of(&v2::HeartbeatResponse { status: Some(status) })
}

/// A whole reply that holds only RocketMQ's `status`.
pub(crate) fn status_reply(status: v2::Status) -> Response {
    reply(status_packet(status))
}

/// What a client is told when the upstream fails in the middle of an RPC.
pub(crate) fn upstream_lost(cause: &Status) -> Status {
    match cause.code() {
        // The upstream reset this one stream, as it does when a deadline passes.
        tonic::Code::Cancelled => Status::cancelled("the gateway's upstream cancelled the call"),
        _ => Status::unavailable(format!("the gateway lost its upstream: {}", cause.message())),
    }
}

/// The status in headers or trailers that are passed on whole. tonic panics on malformed details.
pub(crate) fn status_in(headers: &HeaderMap) -> Option<Status> {
    let mut headers = headers.clone();
    headers.remove(Status::GRPC_STATUS_DETAILS);
    Status::from_header_map(&headers)
}
