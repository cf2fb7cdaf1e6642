//! Reading what a server sends, without trusting it.

use std::marker::PhantomData;

use bytes::{Buf, Bytes};
use h2::RecvStream;
use http::{HeaderMap, HeaderName, Response, StatusCode};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Code, Status};

use super::body_pump::broken;
use super::frame::Deframer;

const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
/// A step reads one tag, length or value. The largest route that is accepted takes two thirds.
const MAX_STEPS: usize = 1 << 20;
/// About the memory that a step adds to a message, beyond the bytes that it reads.
const BYTES_PER_STEP: usize = 16;

/// A decoded message.
pub(crate) struct WithSize<M> {
    pub(crate) message: M,
    /// About the memory that it holds, which includes the fields that were skipped.
    pub(crate) bytes: usize,
}

/// Two bytes on the wire can be a whole struct in memory, so a bound on bytes is not enough.
pub(super) fn decode<M: prost::Message + Default>(bytes: Bytes) -> Result<WithSize<M>, Status> {
    let size = bytes.len();
    let mut metered = Metered { bytes, steps: 0 };
    match M::decode(&mut metered) {
        _ if metered.steps >= MAX_STEPS => Err(Status::internal("the reply has too many fields")),
        Ok(message) => Ok(WithSize { message, bytes: size + metered.steps * BYTES_PER_STEP }),
        Err(cause) => Err(Status::internal(cause.to_string())),
    }
}

/// Ends early, after [`MAX_STEPS`].
struct Metered {
    bytes: Bytes,
    steps: usize,
}

impl Buf for Metered {
    fn remaining(&self) -> usize {
        self.bytes.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.bytes.chunk()
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.steps += 1;
        if self.steps >= MAX_STEPS {
            self.bytes.clear();
        }
    }

    /// prost calls this several times after one look at what remains.
    fn get_u8(&mut self) -> u8 {
        self.bytes.get_u8()
    }

    fn copy_to_bytes(&mut self, length: usize) -> Bytes {
        self.bytes.split_to(length)
    }
}

/// The messages of one RPC's reply. Dropping it cancels the RPC.
pub(crate) struct Replies<M> {
    /// `None` once the server has ended it with success.
    body: Option<RecvStream>,
    frames: Deframer,
    pub(super) upload: Option<AbortOnDropHandle<()>>,
    message: PhantomData<fn() -> M>,
}

impl<M: prost::Message + Default> Replies<M> {
    /// `max_bytes` is the limit for each message.
    pub(super) fn new(reply: Response<RecvStream>, max_bytes: usize) -> Result<Self, Status> {
        let body = match (outcome(reply.headers()).transpose()?, reply.status()) {
            (Some(()), _) => None,
            (None, StatusCode::OK) => Some(reply.into_body()),
            (None, http) => return Err(Status::new(code_of(http), format!("HTTP status {http}"))),
        };
        Ok(Self { body, frames: Deframer::new(max_bytes), upload: None, message: PhantomData })
    }

    /// `None` at the end. Dropping the future loses nothing.
    pub(crate) async fn message(&mut self) -> Result<Option<WithSize<M>>, Status> {
        self.next().await?.map(decode).transpose()
    }

    /// For a unary RPC.
    pub(super) async fn only(&mut self) -> Result<M, Status> {
        let not_one = || Status::data_loss("the reply is not one message");
        let first = self.next().await?.ok_or_else(not_one)?;
        self.next().await?.map_or_else(|| Ok(decode(first)?.message), |_| Err(not_one()))
    }

    pub(super) async fn next(&mut self) -> Result<Option<Bytes>, Status> {
        while let Some(body) = &mut self.body {
            if let Some(message) = self.frames.next()? {
                return Ok(Some(message));
            }
            if let Some(piece) = body.data().await.transpose().map_err(broken)? {
                let _ = body.flow_control().release_capacity(piece.len());
                self.frames.feed(piece);
                continue;
            }
            let trailers = body.trailers().await.map_err(broken)?;
            let lacking = || Err(Status::unknown("the reply has no status"));
            trailers.as_ref().and_then(outcome).unwrap_or_else(lacking)?;
            if self.frames.is_within_frame() {
                return Err(Status::data_loss("the reply ends within a message"));
            }
            self.body = None;
        }
        Ok(None)
    }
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
