//! Small inputs that would be huge once inflated or decoded.

use std::io::Write;
use std::iter::{once, repeat, repeat_n};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use prost::encoding::encode_varint;
use rmqcore::wire::v2::{self, telemetry_command::Command};
use rmqcore::{ClientType, ConsumeResult, ErrorKind, Message, PushConsumer};

use crate::gauge::{Gauge, MIB};
use crate::harness::{Proxy, Wait, eventually, framed, message};
use crate::support::*;

const ZSTD_BLOCK: usize = 128 << 10;

fn compressed(id: &str, body: impl Into<Bytes>) -> v2::Message {
    let mut message = message("orders", id, body);
    message.system_properties.as_mut().unwrap().set_body_encoding(v2::Encoding::Gzip);
    message
}

/// Its header, with a window of `2 ^ window_log` bytes.
fn zstd_start(window_log: u8) -> Vec<u8> {
    vec![0x28, 0xb5, 0x2f, 0xfd, 0, (window_log - 10) << 3]
}

fn zstd_block_header(kind: usize, size: usize, is_last: bool) -> [u8; 3] {
    let [a, b, c, ..] = (size << 3 | kind << 1 | usize::from(is_last)).to_le_bytes();
    [a, b, c]
}

/// Zeros, at four bytes for each block.
fn zstd_zeros(size: usize, window_log: u8) -> Vec<u8> {
    let mut frame = zstd_start(window_log);
    for left in (0..size / ZSTD_BLOCK).rev() {
        frame.extend(zstd_block_header(1, ZSTD_BLOCK, left == 0));
        frame.push(0);
    }
    frame
}

/// One block of 4,096 matches, each as long as the format lets a whole block be: 512 MiB.
fn zstd_overlong_block() -> Vec<u8> {
    let mut frame = zstd_start(17);
    frame.extend(zstd_block_header(1, ZSTD_BLOCK, false));
    frame.push(0);
    // No literals; the count; one code each for literal length, offset and match length.
    let mut block = vec![0, 0x90, 0, 0b0101_0100, 0, 0, 52];
    block.extend(repeat_n(0xff, 2 * 4096).chain([1]));
    frame.extend(zstd_block_header(2, block.len(), true));
    frame.extend(block);
    frame
}

/// A mebibyte of zeros in each format.
fn mebibytes() -> [Bytes; 4] {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    for encoder in [&mut gzip as &mut dyn Write, &mut zlib, &mut lz4] {
        encoder.write_all(&vec![0; MIB]).unwrap();
    }
    [gzip.finish().unwrap(), zlib.finish().unwrap(), lz4.finish().unwrap(), zstd_zeros(MIB, 17)]
        .map(Bytes::from)
}

#[test]
fn a_body_stops_inflating_at_the_limit_whatever_its_header_claims() {
    let Some(gauge) = Gauge::alone() else { return };
    let proxy = Proxy::start();
    let gzip_members = mebibytes()[0].repeat(512);
    let bombs =
        [zstd_zeros(512 * MIB, 17), zstd_zeros(512 * MIB, 40), zstd_overlong_block(), gzip_members];
    bombs.into_iter().for_each(|bomb| proxy.put(compressed("bomb", bomb)));
    proxy.put(message("orders", "sound", "x"));
    let consumer =
        simple_consumer(&proxy, &[("max-inflated-size", "1MB"), ("await-duration", "1h")]);
    assert_eq!(consumer.receive(32).wait().unwrap()[0].message_id(), "sound");
    assert_eq!(consumer.statistics().corrupt, 4);
    gauge.assert_never_grew_by(64);
}

#[test]
fn a_poll_inflates_only_what_the_cache_may_hold_and_releases_the_rest() {
    for body in mebibytes() {
        let proxy = Proxy::start();
        (0..8).for_each(|n| proxy.put(compressed(&n.to_string(), body.clone())));
        let options = [("max-cache-message-size-in-bytes", "3MB"), ("await-duration", "1h")];
        let (consumer, mut received) = (simple_consumer(&proxy, &options), 0);
        while received < 8 {
            let messages = consumer.receive(32).wait().unwrap();
            assert!(messages.len() <= 3, "{} MiB at once", messages.len());
            assert!(
                messages.iter().all(|got| got.body().len() == MIB && got.delivery_attempt() == 1)
            );
            received += messages.len();
        }
        let polls = proxy.seen::<v2::ReceiveMessageRequest>();
        assert_eq!([polls[0].batch_size, polls[1].batch_size], [32, 3]);
    }
}

#[test]
fn bombs_in_commands_are_inflated_two_at_a_time() {
    let Some(gauge) = Gauge::alone() else { return };
    let proxy = Proxy::start();
    let session = session(ClientType::PushConsumer, &proxy, &[("callback-timeout", "50ms")]);
    let verifier = |message| async move {
        let _held = message;
        std::future::pending().await
    };
    session.set_message_verifier(verifier).unwrap();
    let message = Some(compressed("bomb", zstd_zeros(8 * MIB, 17)));
    let command = v2::VerifyMessageCommand { nonce: "1".into(), message };
    (0..32).for_each(|_| proxy.command(Command::VerifyMessageCommand(command.clone())));
    proxy.wait_for_count::<v2::TelemetryCommand>(32);
    gauge.assert_never_grew_by(128);
}

/// Millions of empty entries of a repeated field, inside the fields `path`. Each is two bytes on
/// the wire and a whole struct in memory.
fn empty_entries(path: &[u8], repeated: u8) -> Bytes {
    let mut bytes = [repeated << 3 | 2, 0].repeat(3 * MIB);
    for field in path.iter().rev() {
        let mut outer = vec![field << 3 | 2];
        encode_varint(bytes.len() as u64, &mut outer);
        bytes.splice(0..0, outer);
    }
    framed(&bytes)
}

#[test]
fn a_reply_of_millions_of_empty_entries_is_refused() {
    let Some(gauge) = Gauge::alone() else { return };
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[("max-attempts", "1")]);
    let entries = empty_entries(&[], 2);
    for method in ["QueryRoute", "SendMessage"] {
        let entries = entries.clone();
        proxy.reply_raw(method, move || once(entries.clone()));
    }
    assert_fails(producer.route("refunds").wait(), ErrorKind::Server, &["too many fields"]);
    let sent = producer.send(Message::new("orders", "x")).wait();
    assert_fails(sent, ErrorKind::Server, &["too many fields"]);

    // The subscriptions of a Settings reply.
    let (entries, logs) = (empty_entries(&[2, 6], 2), logs(&producer));
    proxy.reply_raw("Telemetry", move || once(entries.clone()));
    proxy.end_streams();
    logs.wait_for(|log| log.message.contains("too many fields"));
    gauge.assert_never_grew_by(256);
}

#[test]
fn an_endless_stream_of_messages_with_endless_keys_is_cut_off() {
    let Some(gauge) = Gauge::alone() else { return };
    let proxy = Proxy::start();
    let mut sent = message("orders", "m", "x");
    sent.system_properties.as_mut().unwrap().keys = vec![String::new(); 16_000];
    let content = Some(v2::receive_message_response::Content::Message(sent));
    let bytes = framed(&prost::Message::encode_to_vec(&v2::ReceiveMessageResponse { content }));
    proxy.reply_raw("ReceiveMessage", move || repeat(bytes.clone()));
    let session = session(ClientType::PushConsumer, &proxy, &[]);
    let stuck = |_| std::future::pending::<ConsumeResult>();
    let consumer = PushConsumer::from_session(session, stuck).unwrap();
    eventually("the poll to end", || consumer.statistics().cached_bytes > 64 * MIB as u64);
    gauge.assert_never_grew_by(256);
}
