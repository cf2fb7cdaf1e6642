//! A message to send, and the checks that it passes before it leaves.

use std::collections::BTreeMap;
use std::time::SystemTime;

use bytes::Bytes;

use super::{body, is_server_property};
use crate::config::Options;
use crate::config::names::{check_lite_topic, check_topic};
use crate::error::{Error, ErrorKind, Result, printable};
use crate::settings::resource;
use crate::wire::v2::{self, Code};

/// A message to send. At most one of [`with_message_group`](Self::with_message_group),
/// [`with_deliver_at`](Self::with_deliver_at), [`with_priority`](Self::with_priority) and
/// [`with_lite_topic`](Self::with_lite_topic) may be used, and it must suit the topic's type.
#[derive(Clone, Debug)]
#[must_use]
pub struct Message {
    topic: String,
    body: Bytes,
    properties: BTreeMap<String, String>,
    tag: Option<String>,
    keys: Vec<String>,
    message_group: Option<String>,
    deliver_at: Option<SystemTime>,
    priority: Option<u32>,
    lite_topic: Option<String>,
    trace_context: Option<String>,
}

impl Message {
    /// An empty `topic` stands for the producer's only configured topic.
    pub fn new(topic: impl Into<String>, body: impl Into<Bytes>) -> Self {
        Self {
            topic: topic.into(),
            body: body.into(),
            properties: BTreeMap::new(),
            tag: None,
            keys: Vec::new(),
            message_group: None,
            deliver_at: None,
            priority: None,
            lite_topic: None,
            trace_context: None,
        }
    }

    /// Sets the tag that consumers can filter on.
    pub fn with_tag(mut self, tag: impl Into<String>) -> Self {
        self.tag = Some(tag.into());
        self
    }

    /// Adds a key that the broker indexes the message by.
    pub fn with_key(mut self, key: impl Into<String>) -> Self {
        self.keys.push(key.into());
        self
    }

    /// Sets a property, which SQL filters can test. Its value must not be empty.
    pub fn with_property(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.insert(key.into(), value.into());
        self
    }

    /// Makes it a FIFO message: those of one group are delivered in the order sent.
    pub fn with_message_group(mut self, group: impl Into<String>) -> Self {
        self.message_group = Some(group.into());
        self
    }

    /// Makes it a delayed message.
    pub fn with_deliver_at(mut self, time: SystemTime) -> Self {
        self.deliver_at = Some(time);
        self
    }

    /// Makes it a priority message; higher comes first.
    pub fn with_priority(mut self, priority: u32) -> Self {
        self.priority = Some(priority);
        self
    }

    /// Makes it a lite message: it goes to this lite topic of its topic, in the order sent.
    pub fn with_lite_topic(mut self, lite_topic: impl Into<String>) -> Self {
        self.lite_topic = Some(lite_topic.into());
        self
    }

    /// Sets the trace context, by convention a W3C `traceparent`.
    pub fn with_trace_context(mut self, context: impl Into<String>) -> Self {
        self.trace_context = Some(context.into());
        self
    }

    /// The topic that it was given.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// Its body.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// Its tag.
    pub fn tag(&self) -> Option<&str> {
        self.tag.as_deref()
    }

    /// Its keys.
    pub fn keys(&self) -> &[String] {
        &self.keys
    }

    /// Its properties.
    pub fn properties(&self) -> &BTreeMap<String, String> {
        &self.properties
    }

    /// Its group, if it is a FIFO message.
    pub fn message_group(&self) -> Option<&str> {
        self.message_group.as_deref()
    }

    /// When it is due, if it is a delayed message.
    pub fn deliver_at(&self) -> Option<SystemTime> {
        self.deliver_at
    }

    /// Its priority, if it is a priority message.
    pub fn priority(&self) -> Option<u32> {
        self.priority
    }

    /// Its lite topic, if it is a lite message.
    pub fn lite_topic(&self) -> Option<&str> {
        self.lite_topic.as_deref()
    }

    /// Messages of a topic that share this leave one by one, in order.
    pub(crate) fn ordering_key(&self) -> Option<&str> {
        self.message_group().or(self.lite_topic())
    }

    /// Its trace context.
    pub fn trace_context(&self) -> Option<&str> {
        self.trace_context.as_deref()
    }

    pub(crate) fn destination<'a>(&'a self, options: &'a Options) -> Result<&'a str> {
        match (self.topic.as_str(), options.topics.first()) {
            ("", Some(only)) if options.topics.len() == 1 => Ok(only),
            ("", _) => Err(invalid(
                Code::IllegalTopic,
                "the message has no topic, and `topics` does not name exactly one",
            )),
            (topic, _) => Ok(topic),
        }
    }

    /// The bytes that it takes in a producer's buffer.
    pub(crate) fn size(&self) -> usize {
        let properties = self.properties.iter().flat_map(|(key, value)| [key, value]);
        let texts = properties
            .chain(&self.keys)
            .chain(&self.tag)
            .chain(&self.message_group)
            .chain(&self.lite_topic)
            .chain(&self.trace_context);
        self.body.len() + texts.map(String::len).sum::<usize>()
    }

    /// Checks what is wrong on any server. Limits that an operator can raise are the server's to
    /// enforce, but for the body's, which it tells us.
    pub(crate) fn into_wire(
        self,
        options: &Options,
        max_body_size: usize,
        transactional: bool,
    ) -> Result<v2::Message> {
        let topic = self.destination(options)?;
        check_topic(topic).map_err(|cause| invalid(Code::IllegalTopic, cause.message()))?;
        let topic = Some(resource(options, topic));
        self.check_body(max_body_size)?;
        self.check_texts()?;
        let message_type = self.message_type(transactional)?.into();
        let (encoding, body) = match body::compress(&self.body, options) {
            Some(compressed) => (v2::Encoding::Gzip, compressed.into()),
            None => (v2::Encoding::Identity, self.body),
        };
        let system = v2::SystemProperties {
            message_type,
            body_encoding: encoding.into(),
            born_timestamp: Some(SystemTime::now().into()),
            delivery_timestamp: self.deliver_at.map(Into::into),
            priority: self.priority.map(|priority| priority.try_into().unwrap_or(i32::MAX)),
            tag: self.tag,
            keys: self.keys,
            message_group: self.message_group,
            lite_topic: self.lite_topic,
            trace_context: self.trace_context,
            ..Default::default()
        };
        Ok(v2::Message {
            topic,
            user_properties: self.properties,
            system_properties: Some(system),
            body,
        })
    }

    fn check_body(&self, limit: usize) -> Result<()> {
        match self.body.len() {
            0 => Err(invalid(
                Code::MessageBodyEmpty,
                "the body is empty; RocketMQ needs at least one byte",
            )),
            size if size > limit => Err(invalid(
                Code::MessageBodyTooLarge,
                format!(
                    "the body has {size} bytes; the server's limit is {limit} (server.max-body-size)"
                ),
            )),
            _ => Ok(()),
        }
    }

    /// The broker stores all of these in one string, split by control characters.
    fn check_texts(&self) -> Result<()> {
        let check = |code, what: &str, text: &str, banned: &[char]| {
            let fault = if text.trim().is_empty() {
                "is blank".to_owned()
            } else if let Some(c) =
                text.chars().find(|c| c.is_ascii_control() || banned.contains(c))
            {
                format!("may not hold {c:?}")
            } else {
                return Ok(());
            };
            Err(invalid(code, format!("the {what} \"{}\" {fault}", printable(text))))
        };
        self.tag.iter().try_for_each(|tag| check(Code::IllegalMessageTag, "tag", tag, &['|']))?;
        // A space would silently make two keys of one.
        self.keys.iter().try_for_each(|key| check(Code::IllegalMessageKey, "key", key, &[' ']))?;
        self.message_group
            .iter()
            .try_for_each(|group| check(Code::IllegalMessageGroup, "message group", group, &[]))?;
        (self.lite_topic.as_deref().map_or(Ok(()), check_lite_topic))
            .map_err(|cause| invalid(Code::IllegalLiteTopic, cause.message()))?;
        self.trace_context
            .iter()
            .try_for_each(|context| check(Code::BadRequest, "trace context", context, &[]))?;
        self.properties.iter().try_for_each(|(key, value)| {
            check(Code::IllegalMessagePropertyKey, "property name", key, &[])?;
            let fault = if key == "TRACE_CONTEXT" {
                "has a name that the server uses; set the message's trace context instead"
            } else if is_server_property(key) {
                "has a name that the server uses; choose another"
            } else if value.is_empty() {
                "has an empty value, which the broker would drop; leave the property out"
            } else if value.contains(|c: char| c.is_ascii_control()) {
                "may not hold control characters in its value"
            } else {
                return Ok(());
            };
            let problem = format!("the property \"{}\" {fault}", printable(key));
            Err(invalid(Code::IllegalMessagePropertyKey, problem))
        })
    }

    fn message_type(&self, transactional: bool) -> Result<v2::MessageType> {
        let mut types = [
            (transactional, v2::MessageType::Transaction),
            (self.deliver_at.is_some(), v2::MessageType::Delay),
            (self.message_group.is_some(), v2::MessageType::Fifo),
            (self.priority.is_some(), v2::MessageType::Priority),
            (self.lite_topic.is_some(), v2::MessageType::Lite),
        ]
        .into_iter()
        .filter_map(|(is, message_type)| is.then_some(message_type));
        match (types.next(), types.next()) {
            (Some(first), Some(second)) => Err(invalid(
                Code::MessagePropertyConflictWithType,
                format!(
                    "a message cannot be both {} and {}",
                    first.as_str_name(),
                    second.as_str_name()
                ),
            )),
            (only, _) => Ok(only.unwrap_or(v2::MessageType::Normal)),
        }
    }
}

fn invalid(code: Code, message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidMessage, message).with_rocketmq_code(code.into())
}
