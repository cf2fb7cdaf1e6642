//! The parsers, for `fuzz/`. They are no part of the stable API.

use std::io;

use bytes::Bytes;
use futures_util::FutureExt;

use super::frame::Frame;
use super::stored;
use crate::error::Result;
use crate::wire::v2;

/// The body of the first reply, and what follows that reply.
pub fn read_frame(mut bytes: &[u8]) -> io::Result<(Bytes, &[u8])> {
    let reply = Frame::read_reply(&mut bytes).now_or_never().ok_or(io::ErrorKind::WouldBlock)??;
    Ok((reply.body, bytes))
}

/// The messages in a pull's reply, read as dead letters, which have the most to parse.
pub fn read_stored(records: &[u8]) -> Result<Vec<v2::Message>> {
    Ok(stored::read_all(records, "%DLQ%g")?.into_iter().map(|sized| sized.message).collect())
}
