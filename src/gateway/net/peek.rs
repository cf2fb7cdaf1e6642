//! Looks at the start of a body that is passed on whole, and at protobuf that may be cut short.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::Frame;
use http_body_util::BodyExt;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use tonic::body::Body;

use crate::transport::PREFIX_BYTES;

/// A request whose first bytes have been read.
pub(crate) struct Peeked {
    start: Bytes,
    rest: Body,
}

impl Peeked {
    pub(crate) async fn read(rest: Body, wanted: usize) -> tonic::Result<Self> {
        let mut peeked = Self { start: Bytes::new(), rest };
        peeked.read_on(wanted).await.map(|()| peeked)
    }

    /// Reads until it has `wanted` bytes, or all of the first message. Mostly that is one frame.
    pub(crate) async fn read_on(&mut self, wanted: usize) -> tonic::Result<()> {
        while self.size().is_none_or(|size| self.start.len() < PREFIX_BYTES + size.min(wanted)) {
            let Some(frame) = self.rest.frame().await.transpose()? else { break };
            let data = frame.into_data().unwrap_or_default();
            if self.start.is_empty() {
                self.start = data;
            } else {
                let mut joined = Vec::from(std::mem::take(&mut self.start));
                joined.extend_from_slice(&data);
                self.start = joined.into();
            }
        }
        Ok(())
    }

    /// That of the whole first message.
    pub(crate) fn size(&self) -> Option<usize> {
        let &[_, length @ ..] = self.start.first_chunk::<PREFIX_BYTES>()?;
        Some(u32::from_be_bytes(length) as usize)
    }

    /// What has been read of the first message; nothing if that is compressed.
    pub(crate) fn message(&self) -> &[u8] {
        match &self.start[..] {
            [0, _, _, _, _, rest @ ..] => &rest[..rest.len().min(self.size().unwrap_or(0))],
            _ => &[],
        }
    }

    pub(crate) fn into_body(self) -> Body {
        Body::new(self)
    }
}

impl http_body::Body for Peeked {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<tonic::Result<Frame<Bytes>>>> {
        match self.start.is_empty() {
            true => Pin::new(&mut self.rest).poll_frame(context),
            false => Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.start))))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_empty() && self.rest.is_end_stream()
    }
}

/// The values of the length-delimited field `number`. The last may be cut short.
pub(crate) fn fields(mut message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        loop {
            let (found, kind) = decode_key(&mut message).ok()?;
            if kind != WireType::LengthDelimited {
                skip_field(kind, found, &mut message, DecodeContext::default()).ok()?;
                continue;
            }
            let length = usize::try_from(decode_varint(&mut message).ok()?).ok()?;
            let value = message.split_off(..length.min(message.len()))?;
            if found == number {
                return Some(value);
            }
        }
    })
}

/// The text that these field numbers lead to, or none.
pub(crate) fn text_at<'a>(message: &'a [u8], path: &[u32]) -> &'a str {
    let value = path.iter().try_fold(message, |message, number| fields(message, *number).next());
    value.and_then(|value| str::from_utf8(value).ok()).unwrap_or_default()
}
