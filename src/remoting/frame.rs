//! The remoting protocol's frames, and how a request is signed.
//!
//! A frame is its length in four bytes, the header's encoding in one and its length in three, the
//! header, and the body. Servers answer in JSON, so that is the only encoding here.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Buf, Bytes};
use ring::hmac;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::codes::{SYSTEM_BUSY, SYSTEM_ERROR, TOPIC_NOT_EXIST};
use crate::config::Credentials;
use crate::error::{Error, ErrorKind, Result, printable};

/// RocketMQ's own limit.
const MAX_FRAME_BYTES: usize = 16 << 20;
/// A stock reply's header has a few hundred.
const MAX_HEADER_BYTES: usize = 64 << 10;
pub(crate) const IS_REPLY: i32 = 1;

pub(super) struct Request {
    code: i32,
    /// Sorted, as the signature needs them.
    fields: BTreeMap<&'static str, String>,
}

impl Request {
    pub(super) fn new(code: i32) -> Self {
        Self { code, fields: BTreeMap::new() }
    }

    pub(super) fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.fields.insert(name, value.to_string());
        self
    }

    /// The signature covers the values alone, and no time, so only TLS keeps it from being replayed.
    pub(super) fn signed(mut self, credentials: Option<&Credentials>) -> Self {
        let Some(credentials) = credentials else { return self };
        self = self.with("AccessKey", credentials.access_key());
        if let Some(token) = credentials.security_token() {
            self = self.with("SecurityToken", token);
        }
        let secret = credentials.secret_key().as_bytes();
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret);
        let mut signer = hmac::Context::with_key(&key);
        self.fields.values().for_each(|value| signer.update(value.as_bytes()));
        self.with("Signature", BASE64_STANDARD.encode(signer.sign()))
    }

    pub(super) fn encode(&self, id: i32) -> Vec<u8> {
        let header = serde_json::json!({
            "code": self.code,
            "language": "RUST",
            "version": 0,
            "opaque": id,
            "flag": 0,
            "extFields": self.fields,
        });
        Frame::encode(&header, &[])
    }
}

/// A request or a reply that has arrived.
#[derive(serde::Deserialize)]
pub(crate) struct Frame {
    pub(crate) code: i32,
    #[serde(rename = "opaque")]
    pub(crate) id: i32,
    flag: i32,
    #[serde(default)]
    pub(super) remark: String,
    #[serde(default, rename = "extFields")]
    fields: BTreeMap<String, String>,
    #[serde(skip)]
    pub(super) body: Bytes,
}

impl Frame {
    pub(crate) fn encode(header: &serde_json::Value, body: &[u8]) -> Vec<u8> {
        let header = header.to_string().into_bytes();
        let lengths =
            [4 + header.len() + body.len(), header.len()].map(|it| (it as u32).to_be_bytes());
        [lengths.as_flattened(), &header, body].concat()
    }

    pub(crate) async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let invalid = |problem: &str| io::Error::new(io::ErrorKind::InvalidData, problem);
        let length = stream.read_u32().await? as usize;
        if !(4..=MAX_FRAME_BYTES).contains(&length) {
            return Err(invalid("a frame's length is out of range"));
        }
        let mut frame = Vec::with_capacity(length);
        if stream.take(length as u64).read_to_end(&mut frame).await? < length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut frame = Bytes::from(frame);
        // Another encoding than JSON shows as a length over the limit.
        let header_length = frame.get_u32() as usize;
        if header_length > frame.len().min(MAX_HEADER_BYTES) {
            return Err(invalid("a header's length is out of range"));
        }
        let header: Self = serde_json::from_slice(&frame.split_to(header_length))
            .map_err(|_| invalid("a header is not the expected JSON"))?;
        Ok(Self { body: frame, ..header })
    }

    /// A server's own requests, which are notices to members, are skipped.
    pub(super) async fn read_reply(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        loop {
            let frame = Self::read(stream).await?;
            if frame.flag & IS_REPLY != 0 {
                return Ok(frame);
            }
        }
    }

    /// Empty if there is no such field.
    pub(crate) fn field(&self, name: &str) -> &str {
        self.fields.get(name).map_or("", String::as_str)
    }

    /// The codes with which a proxy says that it could not forward a request.
    pub(super) fn is_failure(&self) -> bool {
        matches!(self.code, SYSTEM_ERROR | SYSTEM_BUSY | TOPIC_NOT_EXIST)
    }

    pub(super) fn offset(&self, name: &str) -> Result<i64> {
        let offset = self.field(name).parse().ok();
        offset.filter(|it| *it >= 0).ok_or_else(|| malformed(format_args!("it has no `{name}`")))
    }
}

pub(super) fn malformed(problem: impl Display) -> Error {
    let problem = printable(&problem.to_string());
    Error::new(ErrorKind::Server, format!("the reply is malformed: {problem}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signature_matches_the_java_signers() {
        let request = Request::new(30).with("topic", "orders").with("bname", "broker-a");
        let credentials = Credentials::new("ak-example", "sk-example");
        let signed = request.with("queueId", 0).signed(Some(&credentials));
        assert_eq!(signed.fields["Signature"], "9dW92eYjnWXE8scxDrzNQ08ueb0=");
    }
}
