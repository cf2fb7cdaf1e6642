//! Stored messages, for one consumer group.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rmqcore::wire::v2;

use super::Script;

/// How long a message stays invisible for a consumer that asks the proxy to renew it.
const AUTO_RENEWED: Duration = Duration::from_secs(3600);

/// A message as a consumer or a server command gets it.
pub fn message(topic: &str, id: &str, body: impl Into<Bytes>) -> v2::Message {
    v2::Message {
        topic: Some(v2::Resource { name: topic.to_owned(), ..Default::default() }),
        system_properties: Some(v2::SystemProperties {
            message_id: id.to_owned(),
            ..Default::default()
        }),
        body: body.into(),
        ..Default::default()
    }
}

struct Stored {
    broker: String,
    message: v2::Message,
    visible_at: Instant,
    attempts: i32,
    /// Only the newest one is valid.
    handle: Option<String>,
}

#[derive(Default)]
pub(super) struct Queue {
    stored: Vec<Stored>,
    pushed: i64,
    handles: usize,
}

impl Queue {
    /// Returns its offset.
    pub(super) fn push(&mut self, broker: &str, message: v2::Message) -> i64 {
        self.stored.push(Stored {
            broker: broker.to_owned(),
            message,
            visible_at: Instant::now(),
            attempts: 0,
            handle: None,
        });
        self.pushed += 1;
        self.pushed - 1
    }

    pub(super) fn messages(&self) -> Vec<v2::Message> {
        self.stored.iter().map(|stored| stored.message.clone()).collect()
    }

    /// Takes what is visible. A FIFO group gets nothing that is behind an invisible message of its
    /// message group.
    pub(super) fn take(
        &mut self,
        request: &v2::ReceiveMessageRequest,
        script: &Script,
    ) -> Vec<v2::Message> {
        let queue = request.message_queue.clone().unwrap_or_default();
        let (topic, broker) = (queue.topic.unwrap().name, queue.broker.unwrap().name);
        let asked = request.invisible_duration.map(|asked| Duration::try_from(asked).unwrap());
        let invisible = asked.map_or(AUTO_RENEWED, |asked| asked.min(script.max_invisible));
        let (now, fifo) = (Instant::now(), script.is_fifo(request.group.as_ref()));
        let mut blocked = BTreeSet::new();
        let wanted = self.stored.iter_mut().filter(|stored| {
            stored.broker == broker
                && stored.message.topic.as_ref().is_some_and(|own| own.name == topic)
        });
        let wanted = wanted.filter(|stored| {
            let is_free = stored.visible_at <= now;
            let system = stored.message.system_properties.as_ref().filter(|_| fifo);
            let Some(group) = system.and_then(|system| system.message_group.as_ref()) else {
                return is_free;
            };
            if !is_free {
                blocked.insert(group.clone());
            }
            !blocked.contains(group)
        });
        let deliver = |stored: &mut Stored| {
            self.handles += 1;
            stored.attempts += 1;
            stored.visible_at = now + invisible;
            stored.handle = Some(format!("handle-{}", self.handles));
            let mut message = stored.message.clone();
            let system = message.system_properties.get_or_insert_default();
            system.receipt_handle.clone_from(&stored.handle);
            system.delivery_attempt = Some(stored.attempts);
            message
        };
        wanted.take(request.batch_size as usize).map(deliver).collect()
    }

    pub(super) fn remove(&mut self, handle: &str) -> v2::Status {
        status(self.position(handle).map(|index| self.stored.remove(index)).is_some())
    }

    pub(super) fn hide(
        &mut self,
        request: &v2::ChangeInvisibleDurationRequest,
        script: &Script,
    ) -> v2::ChangeInvisibleDurationResponse {
        let position = self.position(&request.receipt_handle);
        self.handles += 1;
        let receipt_handle = format!("handle-{}", self.handles);
        if let Some(stored) = position.map(|index| &mut self.stored[index]) {
            let duration: Duration = request.invisible_duration.unwrap().try_into().unwrap();
            stored.visible_at = Instant::now() + duration;
            stored.handle = Some(receipt_handle.clone());
            // As on a real broker, a FIFO group counts every pop.
            stored.attempts -=
                i32::from(request.suspend() && !script.is_fifo(request.group.as_ref()));
        }
        v2::ChangeInvisibleDurationResponse {
            status: Some(status(position.is_some())),
            receipt_handle,
        }
    }

    fn position(&self, handle: &str) -> Option<usize> {
        self.stored.iter().position(|stored| stored.handle.as_deref() == Some(handle))
    }
}

fn status(found: bool) -> v2::Status {
    match found {
        true => v2::Status::ok(),
        false => v2::Status::new(v2::Code::InvalidReceiptHandle, "no such handle"),
    }
}
