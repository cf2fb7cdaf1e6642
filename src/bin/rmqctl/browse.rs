//! Reading a topic without consuming it, for `peek`, `lag`, `offsets` and `dlq`.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use rmqcore::gateway::cli::for_browsing;
use rmqcore::{
    ClientType, Config, ConfigBuilder, ErrorKind, PullConsumer, ReceivedMessage, TopicQueue,
};

use crate::output::{Failure, Result};
use crate::sources;

/// How soon a scan notices that a filter has left out a queue's last messages.
const POLL_WAIT: Duration = Duration::from_millis(100);

pub fn builder(sources: &sources::Args, topic: Option<&str>, group: Option<&str>) -> ConfigBuilder {
    for_browsing(sources.consumer(ClientType::PullConsumer, topic, group))
}

/// An option that the command cannot do without, and that has a flag of the same name.
pub fn required(config: &Config, key: &str) -> Result<String> {
    let value = config.get(key)?.map(|entry| entry.value().to_owned());
    value.ok_or_else(|| Failure::Failed(format!("name the {key}, with --{key} or in `{key}`")))
}

/// Reads a consumer's queues from their positions up to the ends that they have now.
pub struct Scan<'a> {
    consumer: &'a PullConsumer,
    /// The queues that are not finished.
    ends: BTreeMap<TopicQueue, i64>,
    /// How many messages there are, before any filter.
    pub size: u64,
}

impl<'a> Scan<'a> {
    pub async fn new(consumer: &'a PullConsumer) -> Result<Self> {
        let ask = async |queue: TopicQueue| {
            let (bounds, position) =
                (consumer.bounds(&queue).await?, consumer.position(&queue).await?);
            let size = (bounds.end - position.max(bounds.start)).max(0).unsigned_abs();
            Ok::<_, rmqcore::Error>(((queue, bounds.end), size))
        };
        let found = try_join_all(consumer.assignment()?.into_iter().map(ask)).await?;
        let size = found.iter().map(|(_, size)| size).sum();
        let mut scan =
            Self { consumer, ends: found.into_iter().map(|(end, _)| end).collect(), size };
        scan.drop_finished().await?;
        Ok(scan)
    }

    /// Some messages, or `None` at the end.
    pub async fn next(&mut self, max: u32) -> Result<Option<Vec<ReceivedMessage>>> {
        while !self.ends.is_empty() {
            let mut messages = poll(self.consumer, max).await?;
            // Each one's distance from its queue's end, where the last message's is 1.
            let left = |it: &ReceivedMessage| {
                self.ends.get(&it.queue()).map_or(0, |end| end - it.queue_offset())
            };
            let may_have_finished = messages.is_empty() || messages.iter().any(|it| left(it) <= 1);
            messages.retain(|message| left(message) > 0);
            if may_have_finished {
                self.drop_finished().await?;
            }
            if !messages.is_empty() {
                return Ok(Some(messages));
            }
        }
        Ok(None)
    }

    /// Pausing them lets a poll report an outage of the rest.
    async fn drop_finished(&mut self) -> Result {
        let mut finished = Vec::new();
        for (queue, end) in &self.ends {
            if self.consumer.position(queue).await? >= *end {
                finished.push(queue.clone());
            }
        }
        self.ends.retain(|queue, _| !finished.contains(queue));
        Ok(self.consumer.pause(&finished)?)
    }
}

/// Goes on past expired and corrupt messages, which the client logs.
pub async fn poll(consumer: &PullConsumer, max: u32) -> rmqcore::Result<Vec<ReceivedMessage>> {
    consumer.poll_for(max, POLL_WAIT).await.or_else(|error| match error.kind() {
        ErrorKind::OffsetOutOfRange | ErrorKind::InvalidMessage => Ok(Vec::new()),
        _ => Err(error),
    })
}
