//! How `receive`, `peek` and `dlq list` print a message.

use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use rmqcore::ReceivedMessage;
use serde_json::{Value, json};

use crate::output::{Output, Result};

pub fn print(message: &ReceivedMessage, output: Output) -> Result {
    match output.json {
        true => output.json_line(&fields(message)),
        false => output.line(&String::from_utf8_lossy(message.body())),
    }
}

pub fn rfc3339(time: Option<SystemTime>) -> Option<String> {
    Some(jiff::Timestamp::try_from(time?).ok()?.to_string())
}

pub fn fields(message: &ReceivedMessage) -> Value {
    json!({
        "message_id": message.message_id(),
        "topic": message.topic(),
        "body": String::from_utf8_lossy(message.body()),
        "body_base64": BASE64_STANDARD.encode(message.body()),
        "tag": message.tag(),
        "keys": message.keys(),
        "properties": message.properties(),
        "message_group": message.message_group(),
        "lite_topic": message.lite_topic(),
        "trace_context": message.trace_context(),
        "priority": message.priority(),
        "deliver_at": rfc3339(message.deliver_at()),
        "born_at": rfc3339(message.born_at()),
        "stored_at": rfc3339(message.stored_at()),
        "born_host": message.born_host(),
        "delivery_attempt": message.delivery_attempt(),
        "broker": message.broker(),
        "queue_id": message.queue_id(),
        "queue_offset": message.queue_offset(),
        "original_topic": message.original_topic(),
        "original_message_id": message.original_message_id(),
    })
}
