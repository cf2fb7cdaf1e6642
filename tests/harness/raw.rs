//! Replies that no gRPC library would write.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use http::{HeaderName, HeaderValue};
use http_body::Frame;
use http_body_util::StreamBody;
use hyper::body::Incoming;

pub(super) type RawReply = Arc<dyn Fn() -> Box<dyn Iterator<Item = Bytes> + Send> + Send + Sync>;

/// One gRPC message: the length, and these bytes.
pub fn framed(message: &[u8]) -> Bytes {
    let mut bytes = vec![0];
    bytes.put_u32(message.len() as u32);
    bytes.put_slice(message);
    bytes.into()
}

pub(super) fn respond(
    reply: &RawReply,
    trailers: &[(&'static str, &'static str)],
    request: http::Request<Incoming>,
) -> http::Response<tonic::body::Body> {
    let header = |&(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
    let trailers = trailers.iter().map(header).collect();
    let frames = reply().map(Frame::data).chain([Frame::trailers(trailers)]).map(move |frame| {
        // Dropping the request would reset the stream.
        let _unread = &request;
        Ok::<_, Infallible>(frame)
    });
    let body = tonic::body::Body::new(StreamBody::new(tokio_stream::iter(frames)));
    http::Response::builder().header("content-type", "application/grpc").body(body).unwrap()
}
