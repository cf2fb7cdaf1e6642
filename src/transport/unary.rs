//! A unary RPC, straight on h2. Every message sent is one, and tonic's costs about twice the CPU.

use std::io::Write;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use tonic::{Code, Status};

use super::body_pump::broken;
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
    path: PathAndQuery,
    mut headers: HeaderMap,
    frame: Bytes,
    limit: Duration,
) -> Result<Bytes, Status> {
    headers.insert(GRPC_TIMEOUT, timeout_header(limit));
    let (reply, mut request) = connection.open(path, headers).await?;
    // If this fails, the reply tells why.
    let _ = request.send_data(frame, true);
    let mut body = {
        let reply = reply.await.map_err(broken)?;
        if let Some(outcome) = outcome(reply.headers()) {
            return outcome.map(|()| Bytes::new());
        }
        match reply.status() {
            StatusCode::OK => reply.into_body(),
            status => return Err(Status::new(code_of(status), format!("HTTP status {status}"))),
        }
    };
    // Copied, since each piece would otherwise hold on to a whole read buffer.
    let mut reply = Vec::new();
    while let Some(piece) = body.data().await {
        let piece = piece.map_err(broken)?;
        let _ = body.flow_control().release_capacity(piece.len());
        reply.extend_from_slice(&piece);
        if reply.len() > PREFIX_BYTES + MAX_REPLY_BYTES {
            return Err(Status::internal(format!("the reply is over {MAX_REPLY_BYTES} bytes")));
        }
    }
    let status = body.trailers().await.map_err(broken)?.as_ref().and_then(outcome);
    status.unwrap_or_else(|| Err(Status::unknown("the reply has no status"))).map(|()| reply.into())
}

const GRPC_TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");

fn timeout_header(limit: Duration) -> HeaderValue {
    let mut text = [0; 9];
    let mut rest = &mut text[..];
    let _ = write!(rest, "{}m", limit.as_millis().min(MAX_TIMEOUT_MILLIS) as u32);
    let unused = rest.len();
    HeaderValue::from_bytes(&text[..text.len() - unused]).expect("digits and a letter")
}

fn outcome(headers: &HeaderMap) -> Option<Result<(), Status>> {
    if headers.get(GRPC_STATUS)? == "0" {
        return Some(Ok(()));
    }
    // tonic panics on status details that are not base64.
    let mut headers = headers.clone();
    headers.remove(Status::GRPC_STATUS_DETAILS);
    Status::from_header_map(&headers).map(Err)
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
