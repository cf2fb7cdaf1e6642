//! Reading what a server sends, without trusting it.

use std::marker::PhantomData;

use bytes::{Buf, Bytes};
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder};
use tonic_prost::ProstEncoder;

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

/// Protobuf for a stream, read with [`decode`].
pub(super) struct SizingCodec<Q, R>(pub(super) PhantomData<fn(Q) -> R>);

impl<Q: prost::Message + 'static, R: prost::Message + Default + 'static> Codec
    for SizingCodec<Q, R>
{
    type Encode = Q;
    type Decode = WithSize<R>;
    type Encoder = ProstEncoder<Q>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::default()
    }

    fn decoder(&mut self) -> Self {
        Self(PhantomData)
    }
}

impl<Q, R: prost::Message + Default> Decoder for SizingCodec<Q, R> {
    type Item = WithSize<R>;
    type Error = Status;

    fn decode(&mut self, source: &mut DecodeBuf<'_>) -> Result<Option<WithSize<R>>, Status> {
        decode(source.copy_to_bytes(source.remaining())).map(Some)
    }
}
