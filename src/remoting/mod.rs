//! RocketMQ's classic protocol, for what the stock proxy does not serve over gRPC: pulling by
//! offset, and a group's offsets.
//!
//! [`Remoting`] is shaped like the gRPC calls PullMessage, QueryOffset, GetOffset and UpdateOffset,
//! so that they can replace it once a release serves them.

pub(crate) mod codes;
mod connection;
mod frame;
pub mod fuzzing;
mod stored;

use std::time::{Duration, SystemTime};

use self::codes::*;
use self::connection::Pool;
pub(crate) use self::connection::{Caller, MAX_PULLS};
use self::frame::Request;
pub(crate) use self::frame::{Frame, IS_REPLY};
pub(crate) use self::stored::{COMPRESSED, MAGIC, is_system_property};
use crate::config::{Filter, FilterType, Options};
use crate::error::{Error, ErrorKind, Result, printable};
use crate::message::TopicQueue;
use crate::transport::{OptionNames, WithSize};
use crate::wire::v2;

/// Every broker has this group, so naming it creates nothing.
const DEFAULT_GROUP: &str = "TOOLS_CONSUMER";
/// The most that a stock broker gives in one reply.
const MESSAGES_PER_PULL: usize = 32;
/// A broker ends an empty pull up to five seconds late, and the proxy allows it ten.
const PULL_GRACE: Duration = Duration::from_secs(10);

pub(crate) struct Remoting {
    pool: Pool,
    /// The group that pulls name.
    group: String,
}

#[derive(Clone, Copy)]
pub(crate) enum OffsetQuery {
    Beginning,
    End,
    Time(SystemTime),
}

pub(crate) struct Pulled {
    /// In order, as a receive over gRPC would give them.
    pub(crate) messages: Vec<WithSize<v2::Message>>,
    /// Where the next pull starts.
    pub(crate) next: i64,
    pub(crate) beginning: i64,
    pub(crate) end: i64,
    /// The offset asked for is outside the queue, or an operator has reset the group to `next`.
    pub(crate) has_moved: bool,
}

impl Remoting {
    /// Nothing connects yet.
    pub(crate) fn new(options: &Options) -> Self {
        let group = options.pull.group.as_deref().or(options.group.as_deref());
        Self { pool: Pool::new(options), group: group.unwrap_or(DEFAULT_GROUP).to_owned() }
    }

    /// Succeeds once one of the addresses has answered in this protocol.
    pub(crate) async fn connect(&self, caller: &Caller) -> Result<()> {
        self.pool.warm_up(caller).await
    }

    /// Closes the connections that no request is using.
    pub(crate) fn disconnect(&self) {
        self.pool.disconnect();
    }

    /// Waits up to `wait` for messages from `offset` on.
    pub(crate) async fn pull(
        &self,
        caller: &Caller,
        queue: &TopicQueue,
        offset: i64,
        filter: &Filter,
        wait: Duration,
    ) -> Result<Pulled> {
        self.pull_as(&self.group, caller, queue, offset, filter, wait).await
    }

    async fn pull_as(
        &self,
        group: &str,
        caller: &Caller,
        queue: &TopicQueue,
        offset: i64,
        filter: &Filter,
        wait: Duration,
    ) -> Result<Pulled> {
        let language = if filter.kind() == FilterType::Tag { "TAG" } else { "SQL92" };
        let request = about(PULL_MESSAGE, queue)
            .with("consumerGroup", group)
            .with("queueOffset", offset)
            .with("maxMsgNums", MESSAGES_PER_PULL)
            .with("sysFlag", if wait.is_zero() { HAS_FILTER } else { HAS_FILTER | MAY_WAIT })
            .with("suspendTimeoutMillis", wait.as_millis())
            .with("commitOffset", 0)
            .with("subVersion", 0)
            .with("expressionType", language)
            .with("subscription", filter.expression());
        let reply = self.pool.pull(caller, request, wait + PULL_GRACE).await?;
        // The second is the answer while a broker is deleting the expired messages.
        let has_moved = reply.code == PULL_OFFSET_MOVED || reply.remark == "MESSAGE_WAS_REMOVING";
        if !has_moved && !matches!(reply.code, PULL_NOT_FOUND | PULL_RETRY_IMMEDIATELY) {
            check(&reply, group)?;
        }
        let next = reply.offset("nextBeginOffset")?;
        let mut messages = stored::read_all(&reply.body, &queue.topic)?;
        messages.retain(|WithSize { message, .. }| {
            // The broker compares only the tags' hashes, and sends a stored batch from its start.
            let is_wanted = |system: &v2::SystemProperties| {
                system.queue_offset() >= offset && filter.matches_tag(system.tag.as_deref())
            };
            message.system_properties.as_ref().is_some_and(is_wanted)
        });
        let (beginning, end) = (reply.offset("minOffset")?, reply.offset("maxOffset")?);
        Ok(Pulled { messages, next, beginning, end, has_moved })
    }

    /// It gives 0 for a queue that does not exist, so check the route first.
    pub(crate) async fn query_offset(
        &self,
        caller: &Caller,
        queue: &TopicQueue,
        query: OffsetQuery,
    ) -> Result<i64> {
        let request = match query {
            OffsetQuery::Beginning => about(GET_MIN_OFFSET, queue),
            OffsetQuery::End => about(GET_MAX_OFFSET, queue),
            OffsetQuery::Time(time) => {
                let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
                let millis = i64::try_from(since.as_millis()).unwrap_or(i64::MAX);
                about(SEARCH_OFFSET_BY_TIMESTAMP, queue).with("timestamp", millis)
            }
        };
        let reply = self.pool.call(caller, request).await?;
        match (check(&reply, &self.group), query) {
            // These can need the ACL's `Get`, while any pull's reply has both for `Sub` alone.
            (Err(error), OffsetQuery::Beginning | OffsetQuery::End)
                if error.kind() == ErrorKind::Unauthorized =>
            {
                let all = Filter::tag("*");
                let pull = |group| self.pull_as(group, caller, queue, -1, &all, Duration::ZERO);
                // Our own group comes last, since a pull takes up an operator's pending reset.
                let pulled = match pull(DEFAULT_GROUP).await {
                    Err(error) if error.kind() == ErrorKind::Unauthorized => {
                        pull(&self.group).await?
                    }
                    pulled => pulled?,
                };
                Ok(if matches!(query, OffsetQuery::End) { pulled.end } else { pulled.beginning })
            }
            (checked, _) => checked.and_then(|()| reply.offset("offset")),
        }
    }

    /// The group's committed offset, if it has one.
    pub(crate) async fn get_offset(
        &self,
        caller: &Caller,
        group: &str,
        queue: &TopicQueue,
    ) -> Result<Option<i64>> {
        let request = about(QUERY_CONSUMER_OFFSET, queue)
            .with("consumerGroup", group)
            .with("setZeroIfNotFound", false);
        match self.pool.call(caller, request).await? {
            reply if reply.code == QUERY_NOT_FOUND => Ok(None),
            reply => check(&reply, group).and_then(|()| reply.offset("offset").map(Some)),
        }
    }

    /// The broker stores any number, so check the range first.
    pub(crate) async fn update_offset(
        &self,
        caller: &Caller,
        group: &str,
        queue: &TopicQueue,
        offset: i64,
    ) -> Result<()> {
        let request = about(UPDATE_CONSUMER_OFFSET, queue)
            .with("consumerGroup", group)
            .with("commitOffset", offset);
        let reply = self.pool.call(caller, request).await?;
        check(&reply, group)?;
        // The broker reports success, and stores nothing.
        if reply.remark.contains("previously reset") {
            let problem =
                format!("an operator has reset group {group}, and no pull has taken that up");
            let hint =
                "let a consumer of the group read once, a pull consumer without `pull.group`";
            return Err(Error::new(ErrorKind::OffsetOutOfRange, problem).hint(hint));
        }
        Ok(())
    }

    /// The client ids of the group's members, as far as the proxy knows them.
    pub(crate) async fn members(&self, caller: &Caller, group: &str) -> Result<Vec<String>> {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Members {
            consumer_id_list: Vec<String>,
        }
        let request = Request::new(GET_CONSUMER_LIST_BY_GROUP).with("consumerGroup", group);
        let reply = self.pool.call(caller, request).await?;
        // A proxy trips over a group that it has not seen, and a broker says so.
        let is_empty = ["NullPointerException", "is null", "no consumer for this group"];
        if reply.code == SYSTEM_ERROR && is_empty.iter().any(|it| reply.remark.contains(it)) {
            return Ok(Vec::new());
        }
        check(&reply, group)?;
        let members = serde_json::from_slice::<Members>(&reply.body).map_err(frame::malformed)?;
        Ok(members.consumer_id_list)
    }
}

fn about(code: i32, queue: &TopicQueue) -> Request {
    let request = Request::new(code).with("bname", &queue.broker);
    request.with("topic", &queue.topic).with("queueId", queue.id)
}

/// Turns a reply's code into a result. A proxy gives code 1 for most failures, ACL's among them,
/// so the remark has to tell those apart.
fn check(reply: &Frame, group: &str) -> Result<()> {
    const ACL_REMARKS: [&str; 4] =
        ["username cannot be null", "check signature failed", "User:", "Authentication"];
    let says = |text: &str| reply.remark.contains(text);
    let wrong_port = OptionNames::PULL.other_server.unwrap_or_default();
    let (kind, hint) = match reply.code {
        SUCCESS => return Ok(()),
        REQUEST_CODE_NOT_SUPPORTED => (ErrorKind::Unsupported, wrong_port.to_owned()),
        SYSTEM_ERROR if says("LocalMessageService") => {
            (ErrorKind::Unsupported, wrong_port.to_owned())
        }
        SYSTEM_ERROR if says("does not support consumer to filter") => {
            (ErrorKind::Unsupported, "the broker needs enablePropertyFilter=true".to_owned())
        }
        code if code == NO_PERMISSION
            || (code == SYSTEM_ERROR && ACL_REMARKS.into_iter().any(says)) =>
        {
            let hint = format!(
                "check `access-key` and `secret-key`, and that the ACL allows this user the topic \
                 and the group {group}"
            );
            (ErrorKind::Unauthorized, hint)
        }
        SUBSCRIPTION_GROUP_NOT_EXIST => {
            (ErrorKind::GroupNotFound, format!("create the group {group} (mqadmin updateSubGroup)"))
        }
        SUBSCRIPTION_PARSE_FAILED | SUBSCRIPTION_NOT_EXIST => (ErrorKind::Rejected, String::new()),
        SYSTEM_BUSY => (ErrorKind::Throttled, String::new()),
        TOPIC_NOT_EXIST if says("apply first") => (ErrorKind::TopicNotFound, String::new()),
        // The answer for a broker that is down, since it has left the routes.
        TOPIC_NOT_EXIST | INVALID_PARAMETER => (ErrorKind::Unavailable, String::new()),
        _ => (ErrorKind::Server, String::new()),
    };
    let error = Error::new(kind, format!("code {}: {}", reply.code, printable(&reply.remark)));
    Err(if hint.is_empty() { error } else { error.hint(hint) })
}
