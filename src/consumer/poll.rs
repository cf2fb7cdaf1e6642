//! Long polls: where they go, and one of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::settle;
use crate::config::{Filter, LogLevel};
use crate::error::{ErrorKind, Result};
use crate::message::{ReceivedMessage, Ticket};
use crate::session::{RetryDelay, Run, Target};
use crate::settings::{self, resource, wire_duration};
use crate::transport::{Connection, Weighed, grpc_error, no_reply, random};
use crate::wire::v2::{self, Code, receive_message_response::Content};

/// One consumer's polls at once. Beyond this its sources take turns.
pub(super) const MAX_POLLS: usize = 256;
/// The stock proxy stretches every poll to at least this, and refuses a shorter deadline.
const MIN_POLL: Duration = Duration::from_secs(5);
/// A poll may end early with nothing, which must not become a busy loop.
const MIN_EMPTY_POLL: Duration = Duration::from_millis(100);
/// A server that sends more in one poll is cut off; it delivers the rest again later. The stock
/// proxy sends at most 32 messages of 4 MiB.
const MAX_RESPONSES_PER_POLL: usize = 1024 + 2;
const MAX_BYTES_PER_POLL: usize = 130 << 20;

/// A topic and a broker.
pub(super) type SourceKey = (String, String);

/// One broker's share of one subscription.
#[derive(Clone)]
pub(super) struct Source {
    pub(super) topic: String,
    filter: Filter,
    pub(super) target: Target,
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        (&self.topic, &self.filter) == (&other.topic, &other.filter)
            && Arc::ptr_eq(&self.target.link, &other.target.link)
    }
}

/// Everything that the consumer should be reading now. The stock proxy's assignments say the same
/// as its routes, since it does no balancing, so they are not asked for.
pub(super) fn sources(run: &Run) -> BTreeMap<SourceKey, Source> {
    let mut sources = BTreeMap::new();
    for (topic, filter) in &run.client.config().options().subscriptions {
        for target in run.routes.cached(topic).iter().flat_map(|route| &route.readable) {
            let source =
                Source { topic: topic.clone(), filter: filter.clone(), target: target.clone() };
            sources.insert((topic.clone(), target.queue.broker.clone()), source);
        }
    }
    sources
}

/// What one poll asks for.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub(super) batch_size: u32,
    pub(super) wait: Duration,
    pub(super) invisible: Duration,
}

/// Polls one source, one poll at a time.
pub(super) struct Poller {
    run: Arc<Run>,
    source: Source,
    slots: Arc<Semaphore>,
    /// Kept until messages arrive, so that a FIFO batch whose reply was lost is given to us again.
    attempt_id: Uuid,
    delay: RetryDelay,
    /// Falls when messages had to be given back, which uses up attempts in a FIFO group.
    max_batch_size: u32,
}

impl Poller {
    pub(super) fn new(run: Arc<Run>, source: Source, slots: Arc<Semaphore>) -> Self {
        Self {
            run,
            source,
            slots,
            attempt_id: new_attempt_id(),
            delay: RetryDelay::default(),
            max_batch_size: u32::MAX,
        }
    }

    /// An empty poll is a success. After an error, call [`Self::back_off`]. `dropped` ends the wait
    /// but keeps what has arrived, which would otherwise stay hidden for its invisible time.
    pub(super) async fn poll(
        &mut self,
        demand: Demand,
        dropped: &CancellationToken,
    ) -> Result<Vec<ReceivedMessage>> {
        let demand = Demand { batch_size: demand.batch_size.min(self.max_batch_size), ..demand };
        let slots = self.slots.clone();
        let _slot = dropped.run_until_cancelled(slots.acquire()).await;
        let (client, started) = (&self.run.client, Instant::now());
        let mut arrived = Vec::new();
        let outcome = dropped.run_until_cancelled(self.receive(demand, &mut arrived)).await;
        let outcome = outcome.unwrap_or(Ok(()));
        if arrived.is_empty() {
            outcome
                .map_err(|error| {
                    error.context(format_args!("receiving from topic {}", self.source.topic))
                })
                .inspect_err(|error| {
                    let is_news = self.delay.is_fresh() && error.kind() != ErrorKind::Throttled;
                    client
                        .reporter
                        .log(if is_news { LogLevel::Warn } else { LogLevel::Debug }, error);
                })?;
        } else {
            self.attempt_id = new_attempt_id();
        }
        self.delay = RetryDelay::default();
        let (count, messages) = (arrived.len(), self.open(arrived).await);
        self.max_batch_size = match messages.len() < count {
            true => messages.len().max(1) as u32,
            false => self.max_batch_size.saturating_mul(2),
        };
        if messages.iter().all(|message| message.corruption().is_some()) {
            sleep_until(started + MIN_EMPTY_POLL).await;
        }
        Ok(messages)
    }

    /// Inflates no more than a push consumer's cache may hold, and gives the rest back.
    async fn open(&self, arrived: Vec<Weighed<v2::Message>>) -> Vec<ReceivedMessage> {
        let (client, link) = (&self.run.client, self.source.target.link.key());
        let broker = self.source.target.queue.broker.clone();
        let origin = Arc::new(crate::message::Origin { link: link.to_owned(), broker });
        let config = client.config();
        let limit = config.options().max_inflated_size;
        let (mut messages, mut inflated) = (Vec::with_capacity(arrived.len()), 0);
        let mut arrived = arrived.into_iter();
        while inflated < config.options().max_cache_message_size
            && let Some(Weighed { mut message, bytes }) = arrived.next()
        {
            // Whatever the server calls a retried message's topic, it is settled under ours.
            message.topic.get_or_insert_default().name.clone_from(&self.source.topic);
            let is_compressed = (message.system_properties.as_ref())
                .is_some_and(|system| system.body_encoding() == v2::Encoding::Gzip);
            let message = ReceivedMessage::decode(message, bytes, origin.clone(), limit).await;
            if let Some(corruption) = message.corruption() {
                client.metrics.totals.corrupt.add(1);
                client.reporter.log(LogLevel::Error, corruption);
            }
            if is_compressed {
                // One that failed may have cost as much work as the largest.
                inflated += message.corruption().map_or(message.body().len(), |_| limit);
            }
            messages.push(message);
        }
        client.metrics.totals.received.add(messages.len());
        let ticket = |Weighed { message, .. }: Weighed<v2::Message>| {
            let system = message.system_properties.unwrap_or_default();
            let (link, topic) = (link.to_owned(), self.source.topic.clone());
            let handle = system.receipt_handle.unwrap_or_default();
            Ticket { link, topic, message_id: system.message_id, handle, ..Default::default() }
        };
        settle::hand_back_all(&self.run, arrived.map(ticket).collect()).await;
        messages
    }

    pub(super) async fn back_off(&mut self) {
        self.delay.wait().await;
    }

    async fn receive(&self, demand: Demand, arrived: &mut Vec<Weighed<v2::Message>>) -> Result<()> {
        let link = &self.source.target.link;
        let request_timeout = self.run.client.config().options().request_timeout;
        let connection = self.run.connection(link, request_timeout).await?;
        let limit = demand.wait.max(MIN_POLL) + request_timeout;
        let outcome =
            timeout(limit, self.read_stream(&connection, demand, limit, arrived).boxed()).await;
        outcome.unwrap_or_else(|_| Err(no_reply(limit))).map_err(|error| {
            // This is all that a proxy which has forgotten our Settings says.
            if error.kind() == ErrorKind::Server {
                link.resend_settings();
            }
            self.run.noticed(link, &connection, error)
        })
    }

    async fn read_stream(
        &self,
        connection: &Connection,
        demand: Demand,
        limit: Duration,
        arrived: &mut Vec<Weighed<v2::Message>>,
    ) -> Result<()> {
        let client = &self.run.client;
        let config = client.config();
        let queue = &self.source.target.queue;
        let request = v2::ReceiveMessageRequest {
            group: settings::group(config.options()),
            message_queue: Some(v2::MessageQueue {
                topic: Some(resource(config.options(), &self.source.topic)),
                id: -1,
                permission: v2::Permission::Read.into(),
                broker: Some(v2::Broker {
                    name: queue.broker.clone(),
                    id: 0,
                    endpoints: Some(queue.endpoints.to_wire()),
                }),
                accept_message_types: Vec::new(),
            }),
            filter_expression: Some(settings::filter_expression(&self.source.filter)),
            batch_size: demand.batch_size.try_into().unwrap_or(i32::MAX),
            invisible_duration: Some(wire_duration(demand.invisible)),
            auto_renew: false,
            long_polling_timeout: Some(wire_duration(demand.wait)),
            attempt_id: Some(self.attempt_id.to_string()),
        };
        let mut stream = connection.receive(client.headers(&config)?, request, limit).await?;
        let (mut status, mut responses, mut total) = (None, 0, 0);
        while responses < MAX_RESPONSES_PER_POLL
            && total < MAX_BYTES_PER_POLL
            && let Some(response) = stream.message().await.map_err(grpc_error)?
        {
            let Weighed { message: response, bytes } = response;
            (responses, total) = (responses + 1, total + bytes);
            match response.content {
                Some(Content::Status(reported)) => status = Some(reported),
                Some(Content::Message(message)) => arrived.push(Weighed { message, bytes }),
                Some(Content::DeliveryTimestamp(sent_at)) => {
                    // Clocks that disagree give no sample rather than a wrong one.
                    if let Some(latency) = SystemTime::try_from(sent_at)
                        .ok()
                        .and_then(|sent_at| sent_at.elapsed().ok())
                    {
                        let metrics = client.metrics.topic(&self.source.topic);
                        metrics.delivery_latency.record_many(latency, arrived.len());
                    }
                }
                None => {}
            }
        }
        match status {
            Some(status) if status.code() == Code::MessageNotFound => Ok(()),
            status => v2::Status::check(status.as_ref()),
        }
    }
}

fn new_attempt_id() -> Uuid {
    Uuid::from_u64_pair(random(), random())
}
