//! One long poll: the ReceiveMessage RPC, which the broker serves as a POP.
//!
//! It carries no attempt id. Under a repeated id a broker carries attempt counts over to the next
//! messages of a FIFO queue, and a client cannot tell when repeating one is safe.

use std::pin::pin;
use std::time::{Duration, SystemTime};

use futures_util::future::{FutureExt, join_all};
use tokio::time::timeout;

use super::sources::Source;
use super::{lite_reminder, settle};
use crate::config::{LogLevel, format_size};
use crate::error::{ErrorKind, Result};
use crate::message::{DEAD_LETTER_PREFIX, MessageHandle, ReceivedMessage};
use crate::session::Cluster;
use crate::settings::{self, resource, wire_duration};
use crate::transport::{Connection, WithSize, grpc_error, no_reply};
use crate::wire::v2::{self, Code, receive_message_response::Content};

/// The stock proxy stretches every poll to at least this, and refuses a shorter deadline.
pub(super) const MIN_POLL: Duration = Duration::from_secs(5);
/// The stock proxy sends at most this many messages, of up to 4 MiB.
const STOCK_MAX_BATCH: usize = 32;
/// A server that sends more in one poll is cut off; it delivers the rest again later.
const MAX_RESPONSES_PER_POLL: usize = 1024 + 2;
const MAX_BYTES_PER_POLL: usize = 130 << 20;
/// Half of the 16 MiB over which a proxy drops its broker's reply, at the cost of an attempt.
const SAFE_REPLY_BYTES: usize = 8 << 20;
/// A few bodies of this size already make such a reply.
const LARGE_BODY_BYTES: usize = 2 << 20;

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) batch_size: usize,
    pub(super) wait: Duration,
    pub(super) invisible: Duration,
}

pub(super) struct Batch {
    pub(super) messages: Vec<ReceivedMessage>,
    /// How many messages like these one poll should ask for at most.
    pub(super) batch_limit: usize,
}

/// An empty poll is a success. `give_up` ends it only until the reply begins, since the messages
/// of a reply that is cut off stay invisible.
pub(super) async fn poll(
    cluster: &Cluster,
    source: &Source,
    request: Request,
    give_up: impl Future<Output = ()> + Send,
) -> Result<Batch> {
    let (link, mut give_up, mut arrived) = (&source.target.link, pin!(give_up), Vec::new());
    let request_timeout = cluster.config().options().request_timeout;
    let outcome = async {
        let connection = tokio::select! {
            biased;
            connection = cluster.connection(link, request_timeout) => connection?,
            () = &mut give_up => return Ok(()),
        };
        let limit = request.wait.max(MIN_POLL) + request_timeout;
        let read = read_stream(cluster, &connection, source, request, limit, give_up, &mut arrived);
        timeout(limit, read.boxed()).await.unwrap_or_else(|_| Err(no_reply(limit))).map_err(
            |error| {
                // This is all that a proxy which has forgotten our Settings says.
                if error.kind() == ErrorKind::Server {
                    link.resend_settings();
                }
                cluster.client.lite.resend();
                cluster.on_rpc_error(link, &connection, error)
            },
        )
    };
    match outcome.await {
        Err(error) if arrived.is_empty() => {
            Err(error.context(format_args!("receiving from topic {}", source.topic)))
        }
        _ => Ok(decode(cluster, source, arrived).await),
    }
}

async fn read_stream(
    cluster: &Cluster,
    connection: &Connection,
    source: &Source,
    request: Request,
    limit: Duration,
    give_up: impl Future<Output = ()>,
    arrived: &mut Vec<WithSize<v2::Message>>,
) -> Result<()> {
    let (config, queue) = (cluster.config(), &source.target.queue);
    let usual_count = request.batch_size.min(STOCK_MAX_BATCH);
    let request = v2::ReceiveMessageRequest {
        group: settings::group(&config),
        message_queue: Some(v2::MessageQueue {
            topic: Some(resource(config.options(), &source.topic)),
            id: -1,
            permission: v2::Permission::Read.into(),
            broker: Some(v2::Broker {
                name: queue.broker.clone(),
                id: 0,
                endpoints: Some(queue.endpoints.to_wire()),
            }),
            accept_message_types: Vec::new(),
        }),
        filter_expression: Some(settings::filter_expression(&source.filter)),
        batch_size: request.batch_size.try_into().unwrap_or(i32::MAX),
        invisible_duration: Some(wire_duration(request.invisible)),
        auto_renew: false,
        long_polling_timeout: Some(wire_duration(request.wait)),
        attempt_id: None,
    };
    let reply_begins = async {
        let mut stream =
            connection.receive(cluster.client.headers(&config)?, &request, limit).await?;
        stream.message().await.map(|first| (first, stream)).map_err(grpc_error)
    };
    let (mut next, mut stream) = tokio::select! {
        biased;
        begun = reply_begins => begun?,
        () = give_up => return Ok(()),
    };
    let (mut status, mut responses, mut total) = (None, 0, 0);
    while let Some(WithSize { message: response, bytes }) = next {
        match response.content {
            Some(Content::Status(reported)) => status = Some(reported),
            Some(Content::Message(message)) => {
                arrived.reserve(usual_count.saturating_sub(arrived.len()));
                arrived.push(WithSize { message, bytes });
            }
            Some(Content::DeliveryTimestamp(sent_at)) => {
                // Clocks that disagree give no sample rather than a wrong one.
                if let Some(latency) =
                    SystemTime::try_from(sent_at).ok().and_then(|sent_at| sent_at.elapsed().ok())
                {
                    let metrics = cluster.client.metrics.topic(&source.topic);
                    metrics.delivery_latency.record_many(latency, arrived.len());
                }
            }
            None => {}
        }
        (responses, total) = (responses + 1, total + bytes);
        if responses >= MAX_RESPONSES_PER_POLL || total >= MAX_BYTES_PER_POLL {
            break;
        }
        next = stream.message().await.map_err(grpc_error)?;
    }
    match status {
        Some(status) if status.code() == Code::MessageNotFound => Ok(()),
        status => v2::Status::check(status.as_ref()),
    }
}

/// Inflates no more than the cache may hold, and releases the rest.
async fn decode(cluster: &Cluster, source: &Source, arrived: Vec<WithSize<v2::Message>>) -> Batch {
    let (client, config) = (&cluster.client, cluster.config());
    let options = config.options();
    warn_of_server_limits(cluster, source, &arrived);
    let (mut messages, mut inflated, mut largest) = (Vec::with_capacity(arrived.len()), 0, 1);
    let mut arrived = arrived.into_iter();
    while inflated < options.max_cache_message_size
        && let Some(WithSize { mut message, bytes }) = arrived.next()
    {
        // Whatever the server calls a retried message's topic, it is settled under ours.
        message.topic.get_or_insert_default().name.clone_from(&source.topic);
        let is_compressed = message.is_compressed();
        let (origin, limit) = (source.origin.clone(), options.max_inflated_size);
        let message = ReceivedMessage::decode(message, bytes, origin, limit).await;
        if let Some(corruption) = message.corruption() {
            client.metrics.totals.corrupt.add(1);
            client.reporter.log(LogLevel::Error, corruption);
        }
        // One that failed to inflate may have cost as much work as the largest.
        let has_failed = is_compressed && message.corruption().is_some();
        let size = if has_failed { limit } else { message.body().len() };
        inflated += if is_compressed { size } else { 0 };
        largest = largest.max(size);
        messages.push(message);
    }
    client.metrics.totals.received.add(messages.len());
    if source.origin.is_lite {
        lite_reminder::note_arrival(cluster, &mut messages);
    }
    let release = |WithSize { message, .. }: WithSize<v2::Message>| async {
        let system = message.system_properties.unwrap_or_default();
        let handle = MessageHandle {
            origin: source.origin.clone(),
            message_id: system.message_id,
            token: system.receipt_handle.unwrap_or_default(),
            lite_topic: system.lite_topic.filter(|_| source.origin.is_lite).unwrap_or_default(),
            ..Default::default()
        };
        settle::release(cluster, &handle).await;
    };
    join_all(arrived.map(release)).await;
    let batch_limit = (SAFE_REPLY_BYTES.min(options.max_cache_message_size) / largest).max(1);
    Batch { messages, batch_limit }
}

/// What the server does that a client can see but not prevent.
fn warn_of_server_limits(cluster: &Cluster, source: &Source, arrived: &[WithSize<v2::Message>]) {
    let (client, topic) = (&cluster.client, &source.topic);
    let any = |is: &dyn Fn(&v2::Message) -> bool| arrived.iter().any(|it| is(&it.message));
    let has_group = |it: &v2::Message| {
        it.system_properties.as_ref().is_some_and(|it| it.message_group.is_some())
    };
    if !client.server().fifo && !topic.starts_with(DEAD_LETTER_PREFIX) && any(&has_group) {
        client.reporter.warn_once(format!(
            "topic {topic} has FIFO messages, but the consumer group is not FIFO, so they come in \
             any order; to keep it, run mqadmin updateSubGroup with -o true"
        ));
    }
    let config = client.config();
    let namespace = &config.options().namespace;
    let is_outside =
        |it: &v2::Message| it.topic.as_ref().is_none_or(|it| it.resource_namespace != *namespace);
    if !namespace.is_empty() && any(&is_outside) {
        client.reporter.warn_once(
            "the server ignores `namespace`, as a stock proxy does, so clients in other namespaces \
             share these topics and this group"
                .to_owned(),
        );
    }
    if any(&|message| message.body.len() >= LARGE_BODY_BYTES) {
        client.reporter.warn_once(format!(
            "topic {topic} has bodies of {} or more, so polls ask for few at a time. A proxy drops \
             a reply over 16 MiB, which costs its messages a delivery attempt",
            format_size(LARGE_BODY_BYTES)
        ));
    }
}
