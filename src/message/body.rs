//! Compressing a body to send, and checking and inflating a received one.

use std::io::{self, Read};

use flate2::bufread::{GzEncoder, ZlibEncoder};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use hex::FromHex;
use md5::{Digest as _, Md5};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use crate::config::{Compression, Options, format_size};
use crate::wire::v2::{Digest, DigestType};

/// `None` if the body is to be sent as it is, also when compressing does not shrink it.
pub(super) fn compress(body: &[u8], options: &Options) -> Option<Vec<u8>> {
    let (level, mut compressed) = (flate2::Compression::fast(), Vec::new());
    let size = match options.compression {
        _ if body.len() < options.compression_threshold => return None,
        Compression::None => return None,
        Compression::Gzip => GzEncoder::new(body, level).read_to_end(&mut compressed),
        Compression::Zlib => ZlibEncoder::new(body, level).read_to_end(&mut compressed),
    };
    size.is_ok_and(|size| size < body.len()).then_some(compressed)
}

pub(super) fn check_digest(expected: &Digest, body: &[u8]) -> Result<(), String> {
    let checksum = expected.checksum.as_str();
    let matches = match expected.r#type() {
        DigestType::Unspecified => true,
        // Some senders pad a CRC with zeros and some do not.
        DigestType::Crc32 => u32::from_str_radix(checksum, 16) == Ok(crc32fast::hash(body)),
        DigestType::Md5 => <[u8; 16]>::from_hex(checksum) == Ok(Md5::digest(body).into()),
        DigestType::Sha1 => {
            hex::encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, body)).eq_ignore_ascii_case(checksum)
        }
    };
    match matches {
        true => Ok(()),
        false => {
            Err(format!("its body does not match its {} digest", expected.r#type().as_str_name()))
        }
    }
}

/// The protocol's `GZIP` means only "compressed"; the first bytes tell how.
pub(super) fn inflate(body: &[u8], limit: usize) -> Result<Vec<u8>, String> {
    let read = |decoder: &mut dyn Read| {
        let mut inflated = Vec::new();
        decoder.take(limit as u64 + 1).read_to_end(&mut inflated).map(|_| inflated)
    };
    let inflated = match body {
        [0x1f, 0x8b, ..] => read(&mut MultiGzDecoder::new(body)),
        // This decoder takes the end of its input for the end of the frame. 0xff starts no block.
        [0x04, 0x22, 0x4d, 0x18, ..] => {
            read(&mut lz4_flex::frame::FrameDecoder::new(body.chain(io::repeat(0xff))))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => ruzstd::decoding::StreamingDecoder::new(body)
            .map_err(io::Error::other)
            .and_then(|mut decoder| read(&mut decoder)),
        _ => read(&mut ZlibDecoder::new(body)),
    };
    match inflated {
        Ok(inflated) if inflated.len() <= limit => Ok(inflated),
        Ok(_) => {
            Err(format!("its body inflates to more than max-inflated-size, {}", format_size(limit)))
        }
        Err(cause) => Err(format!("its body is not valid gzip, zlib, LZ4 or zstd ({cause})")),
    }
}
