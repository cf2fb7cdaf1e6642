//! The floor: a bare tonic client that makes the same RPCs as an SDK, and does nothing else.
//! It has no retry, route cache, validation, digest check, metrics or second thread.

use std::cell::Cell;
use std::time::{Duration, Instant, SystemTime};

use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryStreamExt, stream};
use rmqcore::wire::v2::messaging_service_client::MessagingServiceClient;
use rmqcore::wire::v2::receive_message_response::Content;
use rmqcore::wire::v2::settings::PubSub;
use rmqcore::wire::v2::telemetry_command::Command;
use rmqcore::wire::v2::{self, Code};
use tonic::metadata::MetadataMap;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Streaming};

use crate::commands::{Client, Job, Latencies};
use crate::replies::{endpoints, message_id, resource, seconds};
use crate::{BATCH, BODY, Result, WINDOW};

/// Long, because the floor meets the broker cold and cannot retry.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_SECONDS: u64 = 5;

pub struct Floor {
    stub: MessagingServiceClient<Channel>,
    per_rpc: usize,
    headers: MetadataMap,
    queue: v2::MessageQueue,
    serial: Cell<u64>,
}

fn check(status: Option<v2::Status>) -> Result {
    match status {
        Some(status) if status.code() == Code::Ok => Ok(()),
        other => Err(format!("the server answered {other:?}").into()),
    }
}

fn all_tags() -> Option<v2::FilterExpression> {
    Some(v2::FilterExpression { r#type: v2::FilterType::Tag.into(), expression: "*".into() })
}

impl Floor {
    pub async fn connect(endpoint: &str, topic: &str, per_rpc: usize) -> Result<Self> {
        let channel = Endpoint::from_shared(format!("http://{endpoint}"))?.connect().await?;
        let date_time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string();
        let mut headers = MetadataMap::new();
        for (name, value) in [
            ("x-mq-client-id", "floor"),
            ("x-mq-language", "RUST"),
            ("x-mq-client-version", rmqcore::VERSION),
            ("x-mq-protocol", "v2"),
            ("x-mq-namespace", ""),
            ("x-mq-date-time", &date_time),
        ] {
            headers.insert(name, value.parse()?);
        }
        let stub = MessagingServiceClient::new(channel);
        let mut floor =
            Self { stub, per_rpc, headers, queue: Default::default(), serial: Cell::new(0) };
        let query = v2::QueryRouteRequest {
            topic: resource(topic),
            endpoints: endpoints(endpoint.parse()?),
        };
        let request = floor.request(query, REQUEST_TIMEOUT)?;
        let mut route = floor.stub.query_route(request).await?.into_inner();
        check(route.status)?;
        floor.queue = route.message_queues.pop().ok_or("the route has no queue")?;
        Ok(floor)
    }

    fn next_serial(&self) -> u64 {
        self.serial.replace(self.serial.get() + 1)
    }

    fn request<T>(&self, message: T, timeout: Duration) -> Result<Request<T>> {
        let mut request = Request::from_parts(self.headers.clone(), Default::default(), message);
        let id = uuid::Uuid::from_u64_pair(0x5f3a_91c4_07be_42d8, self.next_serial());
        request.metadata_mut().insert("x-mq-request-id", id.to_string().parse()?);
        request.set_timeout(timeout);
        Ok(request)
    }

    /// Each job registers as a new client, so the floor needs no heartbeats.
    async fn register(
        &mut self,
        client_type: v2::ClientType,
        role: PubSub,
    ) -> Result<Streaming<v2::TelemetryCommand>> {
        let id = format!("bench-host@{}@0@{:016x}", std::process::id(), self.next_serial());
        self.headers.insert("x-mq-client-id", id.parse()?);
        let settings = v2::Settings {
            client_type: Some(client_type.into()),
            request_timeout: Some(REQUEST_TIMEOUT.try_into()?),
            pub_sub: Some(role),
            ..Default::default()
        };
        let command =
            v2::TelemetryCommand { status: None, command: Some(Command::Settings(settings)) };
        let commands = stream::iter([command]).chain(stream::pending());
        let request = Request::from_parts(self.headers.clone(), Default::default(), commands);
        let mut replies = self.stub.telemetry(request).await?.into_inner();
        check(replies.message().await?.and_then(|reply| reply.status))?;
        Ok(replies)
    }

    async fn send_all(&mut self, job: Job<'_>, per_rpc: usize, rpcs: usize) -> Result<Latencies> {
        let topics = resource(job.topic).into_iter().collect();
        let role = PubSub::Publishing(v2::Publishing { topics, ..Default::default() });
        // A gateway counts nothing for a client that has sent no Settings.
        let _session = match job.group {
            "no-settings" => None,
            _ => Some(self.register(v2::ClientType::Producer, role).await?),
        };
        let sizes = (0..job.count).step_by(per_rpc).map(|sent| per_rpc.min(job.count - sent));
        let calls = stream::iter(sizes).map(|size| self.send_rpc(job.topic, size));
        calls.buffer_unordered(rpcs).try_collect().await
    }

    async fn send_rpc(&self, topic: &str, size: usize) -> Result<Duration> {
        let began = Instant::now();
        let message = |_| v2::Message {
            topic: resource(topic),
            system_properties: Some(v2::SystemProperties {
                message_id: message_id(self.next_serial()),
                message_type: v2::MessageType::Normal.into(),
                body_encoding: v2::Encoding::Identity.into(),
                born_timestamp: Some(SystemTime::now().into()),
                born_host: "bench-host".into(),
                ..Default::default()
            }),
            body: BODY.into(),
            ..Default::default()
        };
        let messages = (0..size).map(message).collect();
        let request = self.request(v2::SendMessageRequest { messages }, REQUEST_TIMEOUT)?;
        check(self.stub.clone().send_message(request).await?.into_inner().status)?;
        Ok(began.elapsed())
    }

    async fn receive_rpc(&self, job: &Job<'_>, most: usize) -> Result<Vec<v2::AckMessageEntry>> {
        let queue = v2::MessageQueue { topic: resource(job.topic), ..self.queue.clone() };
        let query = v2::ReceiveMessageRequest {
            group: resource(job.group),
            message_queue: Some(queue),
            filter_expression: all_tags(),
            batch_size: most.try_into()?,
            invisible_duration: Some(seconds(30)),
            long_polling_timeout: Some(seconds(POLL_SECONDS.try_into()?)),
            ..Default::default()
        };
        let request = self.request(query, Duration::from_secs(POLL_SECONDS) + REQUEST_TIMEOUT)?;
        let mut replies = self.stub.clone().receive_message(request).await?.into_inner();
        let mut receipts = Vec::with_capacity(most);
        while let Some(reply) = replies.message().await? {
            match reply.content {
                Some(Content::Status(status)) if status.code() != Code::MessageNotFound => {
                    check(Some(status))?;
                }
                Some(Content::Message(v2::Message { system_properties: Some(about), .. })) => {
                    receipts.push(v2::AckMessageEntry {
                        message_id: about.message_id,
                        receipt_handle: about.receipt_handle.unwrap_or_default(),
                        lite_topic: None,
                    });
                }
                _ => {}
            }
        }
        Ok(receipts)
    }

    async fn ack_rpc(&self, job: &Job<'_>, entries: Vec<v2::AckMessageEntry>) -> Result {
        let (group, topic) = (resource(job.group), resource(job.topic));
        let request =
            self.request(v2::AckMessageRequest { group, topic, entries }, REQUEST_TIMEOUT)?;
        check(self.stub.clone().ack_message(request).await?.into_inner().status)
    }
}

impl Client for Floor {
    async fn send(&mut self, job: Job<'_>) -> Result<Latencies> {
        self.send_all(job, 1, 1).await
    }

    async fn flight(&mut self, job: Job<'_>) -> Result<Latencies> {
        self.send_all(job, self.per_rpc, WINDOW.div_ceil(self.per_rpc)).await
    }

    async fn receive(&mut self, job: Job<'_>) -> Result<Latencies> {
        let entry = v2::SubscriptionEntry { topic: resource(job.topic), expression: all_tags() };
        let role = PubSub::Subscription(v2::Subscription {
            group: resource(job.group),
            subscriptions: vec![entry],
            ..Default::default()
        });
        let _session = self.register(v2::ClientType::SimpleConsumer, role).await?;
        let (mut left, mut latencies) = (job.count, Vec::new());
        while left > 0 {
            let began = Instant::now();
            let mut receipts = self.receive_rpc(&job, left.min(BATCH)).await?.into_iter();
            left -= receipts.len();
            let acks = (0..receipts.len().div_ceil(self.per_rpc))
                .map(|_| self.ack_rpc(&job, receipts.by_ref().take(self.per_rpc).collect()));
            acks.collect::<FuturesUnordered<_>>().try_collect::<()>().await?;
            latencies.push(began.elapsed());
        }
        Ok(latencies)
    }

    async fn push(&mut self, _: Job<'_>) -> Result {
        Err("the floor has no push consumer: `receive` makes the same RPCs".into())
    }
}
