//! A unary RPC. Unlike tonic's, it borrows the request, so a retry
//! needs no copy, and it ends the stream with the request's own frame, which saves a write.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use tonic::body::Body;
use tonic::{Code, Status};
use tower_service::Service;

use super::{Connection, reply};

/// A route is the only large reply.
const MAX_REPLY_BYTES: usize = 8 << 20;
/// A flag for compression and a big-endian length come before each message.
pub(crate) const PREFIX_BYTES: usize = 5;
/// `grpc-timeout` has at most eight digits.
const MAX_TIMEOUT_MILLIS: u128 = 99_999_999;

pub(crate) fn frame(message: &impl prost::Message) -> Bytes {
    let mut frame = start_frame(message.encoded_len());
    message.encode_raw(&mut frame);
    frame.into()
}

/// The prefix of a message of `length` bytes, and room for those.
pub(crate) fn start_frame(length: usize) -> Vec<u8> {
    let mut frame = Vec::with_capacity(PREFIX_BYTES + length);
    frame.put_u8(0);
    frame.put_u32(length as u32);
    frame
}

pub(super) fn decode<M: prost::Message + Default>(mut frame: Bytes) -> Result<M, Status> {
    if frame.try_get_u8() != Ok(0) || frame.try_get_u32() != Ok(frame.len() as u32) {
        return Err(Status::internal("the reply is not one uncompressed message"));
    }
    reply::decode(frame).map(|sized| sized.message)
}

/// Sends `frame`, and gives the reply's. The server is told `limit`; the caller enforces it.
pub(super) async fn exchange(
    connection: &Connection,
    path: &'static str,
    mut headers: HeaderMap,
    frame: Bytes,
    limit: Duration,
) -> Result<Bytes, Status> {
    let timeout = format!("{}m", limit.as_millis().min(MAX_TIMEOUT_MILLIS));
    headers.extend(HeaderValue::try_from(timeout).map(|value| (GRPC_TIMEOUT, value)));
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert(TE, HeaderValue::from_static("trailers"));
    // Mapping hides the size, which would become a `content-length` that gRPC does not use.
    let mut request = http::Request::new(Body::new(Full::new(frame).map_frame(|frame| frame)));
    *request.method_mut() = Method::POST;
    *request.uri_mut() = Uri::from_static(path);
    *request.headers_mut() = headers;
    let response = Service::call(&mut connection.clone(), request).await;
    let (head, mut body) = response.map_err(|cause| Status::from_error(cause.into()))?.into_parts();
    if let Some(status) = Status::from_header_map(&head.headers) {
        return outcome(status, Bytes::new());
    }
    if head.status != StatusCode::OK {
        return Err(Status::new(code_of(head.status), format!("HTTP status {}", head.status)));
    }
    // Copied, since each piece would otherwise hold on to a whole read buffer.
    let mut reply = Vec::new();
    while let Some(piece) = body.frame().await {
        let piece = piece.map_err(|cause| Status::from_error(cause.into()))?;
        if let Some(status) = piece.trailers_ref().and_then(Status::from_header_map) {
            return outcome(status, reply.into());
        }
        reply.extend_from_slice(piece.data_ref().map_or(&[][..], |data| data));
        if reply.len() > PREFIX_BYTES + MAX_REPLY_BYTES {
            return Err(Status::internal(format!("the reply is over {MAX_REPLY_BYTES} bytes")));
        }
    }
    Err(Status::unknown("the reply has no status"))
}

const GRPC_TIMEOUT: http::HeaderName = http::HeaderName::from_static("grpc-timeout");

fn outcome(status: Status, frame: Bytes) -> Result<Bytes, Status> {
    if status.code() == Code::Ok { Ok(frame) } else { Err(status) }
}

/// For an answer from something in between, such as a load balancer.
fn code_of(status: StatusCode) -> Code {
    match status.as_u16() {
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        404 => Code::Unimplemented,
        429 | 502..=504 => Code::Unavailable,
        _ => Code::Unknown,
    }
}
