//! gRPC's framing of the messages in a stream.

use bytes::{Buf, BufMut, Bytes};
use tonic::Status;

/// A flag for compression and a big-endian length come before each message.
pub(crate) const PREFIX_BYTES: usize = 5;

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

/// Cuts a stream's bytes into messages. Only one that spans pieces is copied.
pub(super) struct Deframer {
    max_bytes: usize,
    piece: Bytes,
    /// The start of a frame, from earlier pieces.
    partial: Vec<u8>,
}

impl Deframer {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { max_bytes, piece: Bytes::new(), partial: Vec::new() }
    }

    /// For when [`Self::next`] has given `None`.
    pub(super) fn feed(&mut self, piece: Bytes) {
        self.piece = piece;
    }

    pub(super) fn is_within_frame(&self) -> bool {
        !self.partial.is_empty()
    }

    /// The next message, without its prefix.
    pub(super) fn next(&mut self) -> Result<Option<Bytes>, Status> {
        let mut frame = loop {
            if self.partial.is_empty()
                && let Some(size) = self.frame_size(&self.piece)?
                && size <= self.piece.len()
            {
                break self.piece.split_to(size);
            }
            let size = self.frame_size(&self.partial)?;
            if size == Some(self.partial.len()) {
                break std::mem::take(&mut self.partial).into();
            }
            if self.piece.is_empty() {
                // An empty slice would still hold on to the connection's read buffer.
                self.piece = Bytes::new();
                return Ok(None);
            }
            let lacking = size.unwrap_or(PREFIX_BYTES) - self.partial.len();
            self.partial.reserve_exact(lacking);
            self.partial.put((&mut self.piece).take(lacking));
        };
        frame.advance(PREFIX_BYTES);
        Ok(Some(frame))
    }

    /// Of the frame that `start` begins, once its prefix is there.
    fn frame_size(&self, start: &[u8]) -> Result<Option<usize>, Status> {
        let Some([flag, length @ ..]) = start.first_chunk::<PREFIX_BYTES>() else {
            return Ok(None);
        };
        match u32::from_be_bytes(*length) as usize {
            _ if *flag != 0 => Err(Status::data_loss("the reply is not an uncompressed message")),
            length if length <= self.max_bytes => Ok(Some(PREFIX_BYTES + length)),
            _ => Err(Status::out_of_range(format!("the reply is over {} bytes", self.max_bytes))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_come_out_whole_wherever_the_pieces_end() {
        let messages: [&[u8]; 4] = [b"first", b"", b"x", b"the last one"];
        let stream = messages.map(|it| [&start_frame(it.len()), it].concat()).concat();
        for size in 1..=stream.len() {
            let (mut deframer, mut found) = (Deframer::new(12), Vec::new());
            for piece in stream.chunks(size) {
                deframer.feed(Bytes::copy_from_slice(piece));
                found.extend(std::iter::from_fn(|| deframer.next().unwrap()));
            }
            assert_eq!(found, messages, "pieces of {size}");
            assert!(!deframer.is_within_frame());
        }
    }

    #[test]
    fn a_long_or_compressed_message_is_refused_by_its_prefix() {
        for prefix in [[0, 0, 0, 0, 13], [1, 0, 0, 0, 1]] {
            let mut deframer = Deframer::new(12);
            deframer.feed(Bytes::copy_from_slice(&prefix));
            assert!(deframer.next().is_err());
        }
    }
}
