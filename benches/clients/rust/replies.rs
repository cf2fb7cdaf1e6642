//! What a stock proxy would answer, field for field.

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::SystemTime;

use md5::{Digest, Md5};
use rmqcore::wire::v2::retry_policy::Strategy;
use rmqcore::wire::v2::settings::PubSub;
use rmqcore::wire::v2::{self, Status};

use crate::BODY;

const QUEUES: i32 = 4;
const BROKER: &str = "broker-a";
const REDELIVERY_SECONDS: [i64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

static DIGEST: LazyLock<String> = LazyLock::new(|| hex::encode_upper(Md5::digest(BODY)));

pub fn resource(name: &str) -> Option<v2::Resource> {
    Some(v2::Resource { name: name.into(), ..Default::default() })
}

pub fn seconds(seconds: i64) -> prost_types::Duration {
    prost_types::Duration { seconds, nanos: 0 }
}

pub fn endpoints(address: SocketAddr) -> Option<v2::Endpoints> {
    let address = v2::Address { host: address.ip().to_string(), port: address.port().into() };
    Some(v2::Endpoints { scheme: v2::AddressScheme::IPv4.into(), addresses: vec![address] })
}

pub fn message_id(serial: u64) -> String {
    // The leading bit gives the number its full width, as padding would cost a write per digit.
    format!("0102420A000002002A{:X}", serial | 1 << 63)
}

fn queue(topic: Option<v2::Resource>, id: i32, address: SocketAddr) -> v2::MessageQueue {
    v2::MessageQueue {
        topic,
        id,
        permission: v2::Permission::ReadWrite.into(),
        broker: Some(v2::Broker { name: BROKER.into(), id: 0, endpoints: endpoints(address) }),
        accept_message_types: vec![v2::MessageType::Normal.into()],
    }
}

pub fn route(request: v2::QueryRouteRequest, address: SocketAddr) -> v2::QueryRouteResponse {
    let is_fifo = request.topic.as_ref().is_some_and(|topic| topic.name.ends_with("fifo"));
    let queue = |id| {
        let mut queue = queue(request.topic.clone(), id, address);
        // Only this topic's route is a cluster-mode proxy's, which leads back through a relay.
        // Elsewhere that would make the reply to a batch look like one for a single record.
        if is_fifo {
            queue.accept_message_types = vec![v2::MessageType::Fifo.into()];
            queue.broker.get_or_insert_default().endpoints = request.endpoints.clone();
        }
        queue
    };
    let message_queues = (0..QUEUES).map(queue).collect();
    v2::QueryRouteResponse { status: Some(Status::ok()), message_queues }
}

pub fn assignment(
    request: v2::QueryAssignmentRequest,
    address: SocketAddr,
) -> v2::QueryAssignmentResponse {
    let whole_broker = v2::Assignment { message_queue: Some(queue(request.topic, -1, address)) };
    v2::QueryAssignmentResponse { status: Some(Status::ok()), assignments: vec![whole_broker] }
}

pub fn settings(mut settings: v2::Settings) -> v2::TelemetryCommand {
    let (max_attempts, strategy) = match &mut settings.pub_sub {
        Some(PubSub::Subscription(subscription)) => {
            subscription.fifo = Some(false);
            subscription.receive_batch_size = Some(32);
            subscription.long_polling_timeout = Some(seconds(20));
            let next = REDELIVERY_SECONDS.map(seconds).into();
            (17, Strategy::CustomizedBackoff(v2::CustomizedBackoff { next }))
        }
        role => {
            if let Some(PubSub::Publishing(publishing)) = role {
                publishing.max_body_size = 4 << 20;
                publishing.validate_message_type = true;
            }
            let initial = Some(prost_types::Duration { seconds: 0, nanos: 10_000_000 });
            let backoff =
                v2::ExponentialBackoff { initial, max: Some(seconds(1)), multiplier: 2.0 };
            (3, Strategy::ExponentialBackoff(backoff))
        }
    };
    settings.backoff_policy = Some(v2::RetryPolicy { max_attempts, strategy: Some(strategy) });
    settings.metric = Some(v2::Metric::default());
    let command = Some(v2::telemetry_command::Command::Settings(settings));
    v2::TelemetryCommand { status: Some(Status::ok()), command }
}

/// A stored message. [`number`] makes each delivery of it distinct.
pub fn delivery(topic: &str) -> v2::Message {
    let now = Some(SystemTime::now().into());
    let digest = v2::Digest { r#type: v2::DigestType::Md5.into(), checksum: DIGEST.clone() };
    v2::Message {
        topic: resource(topic),
        system_properties: Some(v2::SystemProperties {
            body_digest: Some(digest),
            body_encoding: v2::Encoding::Identity.into(),
            message_type: v2::MessageType::Normal.into(),
            born_timestamp: now,
            born_host: "bench-host".into(),
            store_timestamp: now,
            store_host: "127.0.0.1:10911".into(),
            delivery_attempt: Some(1),
            ..Default::default()
        }),
        body: BODY.into(),
        ..Default::default()
    }
}

pub fn number(about: &mut v2::SystemProperties, first_of_batch: u64, offset: u64) {
    let popped_ms = about.store_timestamp.map_or(0, |at| at.seconds * 1000);
    let log_position = offset * 1200;
    about.message_id = message_id(offset);
    about.queue_offset = Some(offset.cast_signed());
    about.receipt_handle =
        Some(format!("{first_of_batch} {popped_ms} 30000 3 0 {BROKER} 0 {offset} {log_position}"));
}

pub fn acked(request: v2::AckMessageRequest) -> v2::AckMessageResponse {
    let result = |entry: v2::AckMessageEntry| v2::AckMessageResultEntry {
        message_id: entry.message_id,
        receipt_handle: entry.receipt_handle,
        status: Some(Status::ok()),
    };
    let entries = request.entries.into_iter().map(result).collect();
    v2::AckMessageResponse { status: Some(Status::ok()), entries }
}
