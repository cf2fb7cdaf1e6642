//! Reads the commit log records in a pull's reply, and makes of each the message that a proxy
//! would send over gRPC.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use bytes::{Buf, Bytes};

use super::frame::malformed;
use crate::error::Result;
use crate::message::DEAD_LETTER_PREFIX;
use crate::transport::WithSize;
use crate::wire::v2;

pub(crate) const MAGIC: u32 = 0xDAA3_20A7;
/// Its topic's length has two bytes, not one.
const MAGIC_LONG_TOPIC: u32 = 0xDAA3_20AB;
/// A stock broker gives 32 records, though each may be a batch.
const MAX_MESSAGES: usize = 1 << 16;

/// Bits of a record's system flags.
pub(crate) const COMPRESSED: u32 = 0x01;
const BORN_HOST_V6: u32 = 0x10;
const STORE_HOST_V6: u32 = 0x20;
/// On a BatchCQ topic, the body is a run of messages.
const BATCH: u32 = 0x40 | 0x80;

/// The properties that a proxy hides, beyond those that become a message's fields.
#[rustfmt::skip]
const HIDDEN: [&str; 45] = [
    "1ST_POP_TIME", "ARRIVE_TIME", "BORN_TIMESTAMP", "BUYER_ID", "CLUSTER", "CONSUME_START_TIME",
    "CORRECTION_FLAG", "CORRELATION_ID", "DELAY", "DLQ_ORIGIN_MESSAGE_ID", "DLQ_ORIGIN_TOPIC",
    "DUP_INFO", "EXTEND_UNIQ_INFO", "INNER_MULTI_QUEUE_OFFSET", "INSTANCE_ID", "MAX_OFFSET",
    "MAX_RECONSUME_TIMES", "MIN_OFFSET", "MQ2_FLAG", "MSG_REGION", "MSG_TYPE", "ORIGIN_MESSAGE_ID",
    "PGROUP", "POP_CK", "POP_CK_OFFSET", "PUSH_REPLY_TIME", "REAL_QID", "REAL_TOPIC",
    "RECONSUME_TIME", "REPLY_TO_CLIENT", "RETRY_TOPIC", "TIMER_DELAY_LEVEL", "TIMER_DELAY_MS",
    "TIMER_DELAY_SEC", "TIMER_DEL_UNIQKEY", "TIMER_DEQUEUE_MS", "TIMER_ENQUEUE_MS", "TIMER_OUT_MS",
    "TIMER_ROLL_TIMES", "TRACE_ON", "TRANSFER_FLAG", "TRAN_MSG", "TRAN_PREPARED_QUEUE_OFFSET", "TTL",
    "WAIT",
];

/// Whether a proxy refuses a send that has a property of this name.
pub(crate) fn is_system_property(name: &str) -> bool {
    const FIELDS: [&str; 5] = ["UNIQ_KEY", "TAGS", "KEYS", "TIMER_DELIVER_MS", "__BORNHOST"];
    HIDDEN.contains(&name) || FIELDS.contains(&name)
}

/// What a record says besides its body and properties.
#[derive(Clone, Copy)]
struct Record<'a> {
    topic: &'a str,
    body_crc: u32,
    queue_id: i32,
    queue_offset: i64,
    log_position: u64,
    flags: u32,
    born_at: u64,
    born_host: IpAddr,
    stored_at: u64,
    store_host: &'a [u8],
    earlier_deliveries: i32,
}

pub(super) fn read_all(mut records: &[u8], topic: &str) -> Result<Vec<WithSize<v2::Message>>> {
    let mut messages = Vec::new();
    while !records.is_empty() {
        read_record(&mut records, topic, &mut messages)
            .ok_or_else(|| malformed("a stored message is cut short, or of an unknown format"))?;
    }
    Ok(messages)
}

fn read_record(
    records: &mut &[u8],
    topic: &str,
    messages: &mut Vec<WithSize<v2::Message>>,
) -> Option<()> {
    let mut rest = take_sized(records)?;
    let topic_length_bytes = match rest.try_get_u32().ok()? {
        MAGIC => 1,
        MAGIC_LONG_TOPIC => 2,
        _ => return None,
    };
    let mut fixed = rest.split_off(..32)?;
    let (body_crc, queue_id, _application_flag) =
        (fixed.get_u32(), fixed.get_i32(), fixed.get_u32());
    let (queue_offset, log_position, flags) = (fixed.get_i64(), fixed.get_u64(), fixed.get_u32());
    // An address, and a port in four bytes.
    let host_length = |v6_flag| if flags & v6_flag == 0 { 8 } else { 20 };
    let born_at = rest.try_get_u64().ok()?;
    let born_host = match rest.split_off(..host_length(BORN_HOST_V6))? {
        [a, b, c, d, _, _, _, _] => IpAddr::from([*a, *b, *c, *d]),
        v6 => IpAddr::from(*v6.first_chunk::<16>()?),
    };
    let stored_at = rest.try_get_u64().ok()?;
    let store_host = rest.split_off(..host_length(STORE_HOST_V6))?;
    let earlier_deliveries = rest.split_off(..12)?.get_i32();
    let mut body = take_field(&mut rest, 4)?;
    take_field(&mut rest, topic_length_bytes)?;
    let mut record = Record {
        topic,
        body_crc,
        queue_id,
        queue_offset,
        log_position,
        flags,
        born_at,
        born_host,
        stored_at,
        store_host,
        earlier_deliveries,
    };
    // A position follows each, also in a batch.
    if !(0..i64::MAX - MAX_MESSAGES as i64).contains(&queue_offset) {
        return None;
    }
    let mut add = |message| (messages.len() < MAX_MESSAGES).then(|| messages.push(message));
    if flags & BATCH != BATCH || record.mismatched_digest(body).is_some() {
        return add(record.message(body, take_field(&mut rest, 2)?));
    }
    record.body_crc = 0;
    while !body.is_empty() {
        // After its size come a magic number, a CRC and the application's flag, all unused.
        let mut entry = take_sized(&mut body)?.get(12..)?;
        add(record.message(take_field(&mut entry, 4)?, take_field(&mut entry, 2)?))?;
        record.queue_offset += 1;
    }
    Some(())
}

/// What follows a four-byte size that counts itself.
fn take_sized<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let size = bytes.try_get_u32().ok()?.checked_sub(4)?;
    bytes.split_off(..size as usize)
}

/// What follows a length of `length_bytes` bytes.
fn take_field<'a>(bytes: &mut &'a [u8], length_bytes: usize) -> Option<&'a [u8]> {
    let length = bytes.try_get_uint(length_bytes).ok()?;
    bytes.split_off(..length as usize)
}

fn timestamp(millis: u64) -> Option<prost_types::Timestamp> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis)).map(Into::into)
}

impl Record<'_> {
    /// A digest for the message's usual check to fail on, if the body is damaged. The record's CRC
    /// lacks its top bit, so it cannot simply be passed on.
    fn mismatched_digest(&self, body: &[u8]) -> Option<v2::Digest> {
        let is_sound = self.body_crc == 0 || crc32fast::hash(body) & 0x7fff_ffff == self.body_crc;
        let r#type = v2::DigestType::Crc32.into();
        (!is_sound).then(|| v2::Digest { r#type, checksum: format!("{:X}", self.body_crc) })
    }

    fn message(&self, body: &[u8], properties: &[u8]) -> WithSize<v2::Message> {
        let encoding =
            if self.flags & COMPRESSED == 0 { v2::Encoding::Identity } else { v2::Encoding::Gzip };
        let mut system = v2::SystemProperties {
            body_digest: self.mismatched_digest(body),
            body_encoding: encoding.into(),
            born_timestamp: timestamp(self.born_at),
            store_timestamp: timestamp(self.stored_at),
            queue_id: self.queue_id,
            queue_offset: Some(self.queue_offset),
            delivery_attempt: Some(self.earlier_deliveries.saturating_add(1)),
            ..Default::default()
        };
        let mut message = v2::Message {
            topic: Some(v2::Resource { name: self.topic.to_owned(), ..Default::default() }),
            // Copied, or one message that the application keeps would keep the whole reply.
            body: Bytes::copy_from_slice(body),
            ..Default::default()
        };
        let text = String::from_utf8_lossy(properties);
        let pairs = text.split('\u{2}').filter_map(|pair| pair.split_once('\u{1}'));
        // The server's own reader drops a property with an empty name or value.
        let pairs = pairs.filter(|(name, value)| !name.is_empty() && !value.is_empty());
        for (name, value) in pairs.clone() {
            match name {
                "UNIQ_KEY" => system.message_id = value.to_owned(),
                "TAGS" => system.tag = Some(value.to_owned()),
                "KEYS" => {
                    system.keys.extend(value.trim_end_matches(' ').split(' ').map(Into::into))
                }
                "__SHARDINGKEY" => system.message_group = Some(value.to_owned()),
                "__LITE_TOPIC" => system.lite_topic = Some(value.to_owned()),
                "_SYS_MSG_PRIORITY_" => system.priority = value.parse().ok(),
                "TIMER_DELIVER_MS" => {
                    system.delivery_timestamp = value.parse().ok().and_then(timestamp)
                }
                "__BORNHOST" => system.born_host = value.to_owned(),
                "TRACE_CONTEXT" => system.trace_context = Some(value.to_owned()),
                _ if HIDDEN.contains(&name) => {}
                _ => drop(message.user_properties.insert(name.to_owned(), value.to_owned())),
            }
        }
        if system.message_id.is_empty() {
            system.message_id =
                format!("{}{:016X}", hex::encode_upper(self.store_host), self.log_position);
        }
        if system.born_host.is_empty() {
            system.born_host = self.born_host.to_string();
        }
        let property =
            |wanted: &str| pairs.clone().find(|(name, _)| *name == wanted).map(|it| it.1);
        system.dead_letter_queue = self.dead_letter_origin(property, &system.message_id);
        message.system_properties = Some(system);
        WithSize { message, bytes: body.len() + properties.len() }
    }

    /// A stock broker notes only the topic that it took the message from, which after a retry is
    /// the group's retry topic: `%RETRY%group_topic`, or with a `+`.
    fn dead_letter_origin<'a>(
        &self,
        property: impl Fn(&str) -> Option<&'a str>,
        own_id: &'a str,
    ) -> Option<v2::DeadLetterQueue> {
        let group = self.topic.strip_prefix(DEAD_LETTER_PREFIX)?;
        let topic = property("DLQ_ORIGIN_TOPIC").or_else(|| property("RETRY_TOPIC"))?;
        let retried = topic.strip_prefix("%RETRY%").and_then(|it| it.strip_prefix(group));
        let topic = retried.and_then(|it| it.strip_prefix(['_', '+'])).unwrap_or(topic);
        let ids = ["DLQ_ORIGIN_MESSAGE_ID", "UNIQ_KEY", "ORIGIN_MESSAGE_ID"];
        let message_id = ids.into_iter().find_map(property).unwrap_or(own_id).to_owned();
        Some(v2::DeadLetterQueue { topic: topic.to_owned(), message_id })
    }
}
