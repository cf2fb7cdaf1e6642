//! The remoting requests that a pull consumer makes: pulls, and offsets.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, SystemTime};

use bytes::BufMut;
use serde_json::json;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::clients::{MAX_BATCH_SIZE, MAX_POLL};
use super::faults::Verdict;
use super::filter::Selector;
use super::state::{Shared, State};
use super::store::{Outcome, Queue, QueueKey, Stored, name_of, system};
use crate::remoting::codes::*;
use crate::remoting::{COMPRESSED, Frame, IS_REPLY, MAGIC};
use crate::wire::v2::{self, Code, Status};

/// A pull takes no further message once it has this much.
const MAX_PULL_BYTES: usize = 256 << 10;

#[derive(Default)]
struct Reply {
    code: i32,
    remark: String,
    fields: BTreeMap<&'static str, String>,
    body: Vec<u8>,
}

impl Reply {
    fn new(code: i32) -> Self {
        Self { code, ..Self::default() }
    }

    fn with(mut self, name: &'static str, value: i64) -> Self {
        self.fields.insert(name, value.to_string());
        self
    }

    fn refusal(status: Status) -> Self {
        let (code, hint) = match status.code() {
            Code::TopicNotFound => (TOPIC_NOT_EXIST, "; apply first"),
            Code::Unauthorized | Code::Forbidden => (NO_PERMISSION, ""),
            Code::TooManyRequests => (SYSTEM_BUSY, ""),
            Code::IllegalFilterExpression => (SUBSCRIPTION_PARSE_FAILED, ""),
            Code::BadRequest => (INVALID_PARAMETER, ""),
            _ => (SYSTEM_ERROR, ""),
        };
        Self { remark: status.message + hint, ..Self::new(code) }
    }
}

/// Answers one request at a time, which is how this project's clients ask.
pub(super) async fn serve(shared: &Shared, socket: TcpStream) -> io::Result<()> {
    let mut socket = BufReader::new(socket);
    loop {
        let request = Frame::read(&mut socket).await?;
        let rpc = if request.code == PULL_MESSAGE { "PullMessage" } else { "" };
        let verdict = shared.state().faults.judge(rpc, request.field("topic"));
        let reply = match verdict.await {
            Verdict::Serve => answer(shared, &request).await.unwrap_or_else(Reply::refusal),
            Verdict::Refuse(status) => Reply::refusal(status),
            Verdict::LoseReply => return Ok(()),
        };
        let Reply { code, remark, fields, body } = reply;
        let header = json!({
            "code": code, "opaque": request.id, "flag": IS_REPLY, "remark": remark, "extFields": fields,
        });
        socket.write_all(&Frame::encode(&header, &body)).await?;
    }
}

fn number(request: &Frame, name: &str) -> Outcome<i64> {
    let missing = |_| Status::new(Code::BadRequest, format!("{name} is not a number"));
    request.field(name).parse().map_err(missing)
}

fn queue_key(request: &Frame) -> Outcome<QueueKey> {
    let id = number(request, "queueId")?.try_into().unwrap_or(-1);
    Ok(QueueKey { broker: request.field("bname").into(), id, lite_topic: None })
}

async fn answer(shared: &Shared, request: &Frame) -> Outcome<Reply> {
    let (topic, group) = (request.field("topic"), request.field("consumerGroup"));
    let offset = |offset| Reply::new(SUCCESS).with("offset", offset);
    if request.code == PULL_MESSAGE {
        return pull(shared, request).await;
    }
    let (state, empty) = (&mut *shared.state(), Queue::default());
    let queue = || Ok(state.store.queue(topic, &queue_key(request)?).unwrap_or(&empty));
    Ok(match request.code {
        GET_MIN_OFFSET => offset(queue()?.beginning),
        GET_MAX_OFFSET => offset(queue()?.end()),
        SEARCH_OFFSET_BY_TIMESTAMP => {
            let (queue, time) = (queue()?, number(request, "timestamp")?);
            let is_later = |it: &Stored| millis(system(&it.message).store_timestamp) >= time;
            offset(queue.from(0).find(|(_, it)| is_later(it)).map_or(queue.end(), |(at, _)| at))
        }
        QUERY_CONSUMER_OFFSET => {
            let key = queue_key(request)?;
            let committed = state.groups.get(group).and_then(|group| group.offset(topic, &key));
            committed.map_or(Reply::new(QUERY_NOT_FOUND), offset)
        }
        UPDATE_CONSUMER_OFFSET => {
            let key = existing_queue(state, request)?;
            state.groups.named(group)?.set_offset(topic, key, number(request, "commitOffset")?);
            state.store.topic(topic)?.changed.notify_waiters();
            Reply::new(SUCCESS)
        }
        GET_CONSUMER_LIST_BY_GROUP => {
            let members =
                state.clients.0.iter().filter(|(_, client)| client.group() == Some(group));
            let body = json!({"consumerIdList": Vec::from_iter(members.map(|(id, _)| id))});
            Reply { body: body.to_string().into(), ..Reply::new(SUCCESS) }
        }
        _ => Reply::new(REQUEST_CODE_NOT_SUPPORTED),
    })
}

fn existing_queue(state: &mut State, request: &Frame) -> Outcome<QueueKey> {
    let (key, count) =
        (queue_key(request)?, state.store.topic(request.field("topic"))?.queue_count);
    let exists = (0..count).contains(&key.id);
    exists.then_some(key).ok_or_else(|| Status::new(Code::BadRequest, "there is no such queue"))
}

async fn pull(shared: &Shared, request: &Frame) -> Outcome<Reply> {
    let (topic, key) = (request.field("topic"), existing_queue(&mut shared.state(), request)?);
    let is_sql = request.field("expressionType") == "SQL92";
    let selector = Selector::new(is_sql, request.field("subscription"))?;
    let (offset, most) = (number(request, "queueOffset")?, number(request, "maxMsgNums")?);
    let wait = match number(request, "sysFlag")? & i64::from(MAY_WAIT) {
        0 => Duration::ZERO,
        _ => Duration::from_millis(number(request, "suspendTimeoutMillis")?.max(0) as u64),
    };
    let read = |state: &State| {
        let empty = Queue::default();
        let queue = state.store.queue(topic, &key).unwrap_or(&empty);
        let (mut next, mut body) = (offset.clamp(queue.beginning, queue.end()), Vec::new());
        let has_moved = next != offset;
        let mut left = if has_moved { 0 } else { most.clamp(1, MAX_BATCH_SIZE as i64) };
        while let Some(stored) = queue.get(next).filter(|_| left > 0 && body.len() < MAX_PULL_BYTES)
        {
            if selector.matches(&stored.message) {
                append_record(stored, &mut body);
                left -= 1;
            }
            next += 1;
        }
        let code = match body.is_empty() {
            _ if has_moved => PULL_OFFSET_MOVED,
            true if next == offset => PULL_NOT_FOUND,
            true => PULL_RETRY_IMMEDIATELY,
            false => SUCCESS,
        };
        let reply = Reply { body, ..Reply::new(code) }.with("nextBeginOffset", next);
        reply.with("minOffset", queue.beginning).with("maxOffset", queue.end())
    };
    let look = |state: &mut State| {
        Ok(Some(read(state)).filter(|it| it.code != PULL_NOT_FOUND).ok_or(None))
    };
    let found = shared.long_poll(topic, wait.min(MAX_POLL), look).await?;
    Ok(found.unwrap_or_else(|| read(&shared.state())))
}

fn millis(time: Option<prost_types::Timestamp>) -> i64 {
    let since = |time| SystemTime::try_from(time).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok();
    time.and_then(since).map_or(0, |since| since.as_millis() as i64)
}

/// In the commit log's format, which `remoting::stored` reads.
fn append_record(stored: &Stored, records: &mut Vec<u8>) {
    const HOST: [u8; 8] = [127, 0, 0, 1, 0, 0, 0, 0];
    let v2::Message { topic, user_properties, body, .. } = &stored.message;
    let (system, start) = (system(&stored.message), records.len());
    let own = [
        ("UNIQ_KEY", Some(system.message_id.clone())),
        ("TAGS", system.tag.clone()),
        ("KEYS", Some(system.keys.join(" "))),
        ("__SHARDINGKEY", system.message_group.clone()),
        ("__LITE_TOPIC", system.lite_topic.clone()),
        ("_SYS_MSG_PRIORITY_", system.priority.map(|it| it.to_string())),
        ("TIMER_DELIVER_MS", system.delivery_timestamp.map(|it| millis(Some(it)).to_string())),
        ("__BORNHOST", Some(system.born_host.clone())),
        ("TRACE_CONTEXT", system.trace_context.clone()),
        ("DLQ_ORIGIN_TOPIC", system.dead_letter_queue.clone().map(|it| it.topic)),
    ];
    let own = own.iter().filter_map(|(name, value)| Some((*name, value.as_ref()?)));
    let pairs = own.chain(user_properties.iter().map(|(name, value)| (name.as_str(), value)));
    let mut properties =
        String::from_iter(pairs.map(|(name, value)| format!("{name}\u{1}{value}\u{2}")));
    properties.truncate(crate::error::cut(&properties, u16::MAX.into()).len());

    records.put_u32(0);
    records.put_u32(MAGIC);
    records.put_u32(crc32fast::hash(body) & 0x7fff_ffff);
    records.put_i32(system.queue_id);
    records.put_u32(0);
    records.put_i64(system.queue_offset());
    records.put_u64(stored.number);
    records.put_u32(if stored.message.is_compressed() { COMPRESSED } else { 0 });
    for time in [system.born_timestamp, system.store_timestamp] {
        records.put_i64(millis(time));
        records.put_slice(&HOST);
    }
    records.put_i32(system.delivery_attempt.map_or(0, |next| next - 1));
    // A transaction's position.
    records.put_u64(0);
    for (field, length_bytes) in
        [(&body[..], 4), (name_of(topic).as_bytes(), 1), (properties.as_bytes(), 2)]
    {
        records.put_uint(field.len() as u64, length_bytes);
        records.put_slice(field);
    }
    let size = (records.len() - start) as u32;
    records[start..][..4].copy_from_slice(&size.to_be_bytes());
}
