//! Decoding what arrives: digests, compression, and corrupt bodies.

use std::io::Write;
use std::time::{Duration, SystemTime};

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use rmqcore::wire::v2::{self, DigestType};
use rmqcore::{ClientType, ConsumeResult, LogLevel, PushConsumer, ReceivedMessage};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use crate::harness::{Proxy, Wait, eventually, message};
use crate::support::*;

fn with_system(
    mut message: v2::Message,
    edit: impl FnOnce(&mut v2::SystemProperties),
) -> v2::Message {
    edit(message.system_properties.as_mut().unwrap());
    message
}

fn digested(body: &'static str, kind: DigestType, checksum: &str) -> v2::Message {
    let digest = v2::Digest { r#type: kind.into(), checksum: checksum.into() };
    with_system(message("orders", checksum, body), |system| system.body_digest = Some(digest))
}

fn compressed(body: Vec<u8>) -> v2::Message {
    with_system(message("orders", "packed", body), |s| s.set_body_encoding(v2::Encoding::Gzip))
}

/// As gzip, zlib, LZ4 and zstd.
fn compress(body: &[u8]) -> [Vec<u8>; 4] {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    for encoder in [&mut gzip as &mut dyn Write, &mut zlib, &mut lz4] {
        encoder.write_all(body).unwrap();
    }
    let zstd = compress_to_vec(body, CompressionLevel::Fastest);
    [gzip.finish().unwrap(), zlib.finish().unwrap(), lz4.finish().unwrap(), zstd]
}

/// What one receive makes of these messages, and the errors that it logs.
fn receive(messages: impl IntoIterator<Item = v2::Message>) -> (Vec<ReceivedMessage>, Vec<String>) {
    let proxy = Proxy::start();
    messages.into_iter().for_each(|message| proxy.put(message));
    let consumer =
        simple_consumer(&proxy, &[("max-inflated-size", "1000"), ("await-duration", "1h")]);
    let logs = logs(&consumer);
    let received = consumer.receive(32).wait().unwrap();
    let errors = logs.all().into_iter().filter(|log| log.level == LogLevel::Error);
    let errors: Vec<_> = errors.map(|log| log.message).collect();
    assert_eq!(consumer.statistics().corrupt as usize, errors.len());
    (received, errors)
}

/// Checks that each fails with `cause`, and that a sound message beside them arrives.
#[track_caller]
fn assert_each_fails_alone(corrupt: &[v2::Message], cause: &str) {
    let (received, errors) =
        receive(corrupt.iter().cloned().chain([message("orders", "sound", "x")]));
    assert_eq!(
        received.iter().map(ReceivedMessage::message_id).collect::<Vec<_>>(),
        ["sound"],
        "{errors:?}"
    );
    assert_eq!(errors.iter().filter(|error| error.contains(cause)).count(), corrupt.len());
}

#[test]
fn every_part_of_a_message_reaches_the_application() {
    let born = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000);
    let mut sent = with_system(message("orders", "m1", "订单"), |system| {
        (system.tag, system.keys) = (Some("paid".into()), vec!["k".into()]);
        (system.message_group, system.trace_context) = (Some("g".into()), Some("00-ab".into()));
        (system.born_timestamp, system.born_host) = (Some(born.into()), "till".into());
        (system.queue_id, system.priority) = (3, Some(2));
    });
    sent.user_properties = ["region", "TRACE_CONTEXT", "__SHARDINGKEY", "__transactionId__"]
        .map(|name| (name.into(), "eu".into()))
        .into();
    let got = receive([sent.clone(), sent]).0.remove(1);
    assert_eq!((got.message_id(), got.topic(), &*text(got.body())), ("m1", "orders", "订单"));
    assert_eq!((got.tag(), got.keys()), (Some("paid"), &["k".to_owned()][..]));
    assert_eq!((got.message_group(), got.trace_context()), (Some("g"), Some("00-ab")));
    assert_eq!((got.born_at(), got.born_host()), (Some(born), "till"));
    assert_eq!((got.queue_id(), got.queue_offset(), got.priority()), (3, 1, Some(2)));
    assert_eq!(*got.properties(), [("region".into(), "eu".into())].into());
}

#[test]
fn absurd_times_and_counts_in_a_message_are_harmless() {
    let sent = [i64::MIN, i64::MAX].map(|seconds| {
        with_system(message("orders", "m1", "x"), |system| {
            let time =
                Some(prost_types::Timestamp { seconds, nanos: i32::MAX * seconds.signum() as i32 });
            (system.born_timestamp, system.delivery_timestamp) = (time, time);
            system.priority = Some(-1);
        })
    });
    let (received, _) = receive(sent);
    assert_eq!(received.len(), 2);
    assert!(
        received.iter().all(|got| got.born_at() == got.deliver_at() && got.priority().is_none())
    );
}

#[test]
fn digests_match_in_either_case_and_a_crc_with_or_without_padding() {
    let (received, errors) = receive([
        digested("abc", DigestType::Md5, "900150983CD24FB0D6963F7D28E17F72"),
        digested("abc", DigestType::Md5, "900150983cd24fb0d6963f7d28e17f72"),
        digested("abc", DigestType::Sha1, "A9993E364706816ABA3E25717850C26C9CD0D89D"),
        digested("m21", DigestType::Crc32, "3E0D52A"),
        digested("m21", DigestType::Crc32, "03e0d52a"),
    ]);
    assert_eq!((received.len(), errors), (5, vec![]));
}

#[test]
fn a_wrong_digest_fails_alone() {
    let kinds = [DigestType::Md5, DigestType::Sha1, DigestType::Crc32];
    assert_each_fails_alone(&kinds.map(|kind| digested("abc", kind, "3E0D52A")), "digest");
}

#[test]
fn each_compression_is_inflated_up_to_the_cap() {
    let body = "0123456789".repeat(100);
    let (received, _) = receive(compress(body.as_bytes()).map(compressed));
    assert_eq!(received.iter().map(|got| text(got.body())).collect::<Vec<_>>(), vec![body; 4]);
}

#[test]
fn a_bomb_fails_alone() {
    assert_each_fails_alone(&compress(&[0; 1001]).map(compressed), "max-inflated-size");
    assert_each_fails_alone(&compress(&vec![0; 1 << 18]).map(compressed), "max-inflated-size");
}

#[test]
fn a_body_cut_short_anywhere_fails_alone() {
    for whole in compress(b"aaaaaaaaaaaaaaaaaaaaaaaa") {
        let cuts: Vec<_> = (0..whole.len()).map(|end| compressed(whole[..end].to_vec())).collect();
        cuts.chunks(31).for_each(|cuts| assert_each_fails_alone(cuts, "not valid"));
    }
}

#[test]
fn a_push_consumer_retries_a_corrupt_message_without_showing_it_to_the_listener() {
    for (fifo, retries) in [(false, 2), (true, 0)] {
        let (proxy, heard) = (Proxy::start(), Record::new());
        proxy.script(|script| script.fifo = fifo);
        proxy.put(digested("abc", DigestType::Md5, "wrong"));
        proxy.put(message("orders", "sound", "x"));
        let record = heard.clone();
        let listener = move |message: ReceivedMessage| {
            record.push(message.message_id().to_owned());
            async { ConsumeResult::Success }
        };
        let session = session(ClientType::PushConsumer, &proxy, &[]);
        let _consumer = PushConsumer::from_session(session, listener).unwrap();
        eventually("both to be settled", || proxy.stored().is_empty());
        assert_eq!(heard.all(), ["sound"]);
        assert_eq!(proxy.seen::<v2::ChangeInvisibleDurationRequest>().len(), retries);
        assert_eq!(proxy.seen::<v2::ForwardMessageToDeadLetterQueueRequest>().len(), 1);
    }
}
