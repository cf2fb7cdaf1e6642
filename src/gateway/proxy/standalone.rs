//! What a gateway with no upstream answers in a proxy's place. It stores no messages.

use std::time::Duration;

use futures_util::stream;
use prost::Message;
use tonic::body::Body;

use super::context::Call;
use super::telemetry::MAX_SETTINGS_BYTES;
use crate::config::names;
use crate::gateway::common::Method;
use crate::gateway::net::{Packet, Reader, Request, Response, grpc};
use crate::wire::v2::retry_policy::Strategy;
use crate::wire::v2::settings::PubSub;
use crate::wire::v2::telemetry_command::Command;
use crate::wire::v2::{self, Code, Endpoints, MessageQueue, Resource, Settings, Status};

const BROKER_NAME: &str = "rmqcore-gateway";
const CONSUMER_BACKOFF_SECONDS: [u64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

pub(crate) async fn call(call: &Call, request: Request) -> tonic::Result<Response> {
    let (body, status) = (request.into_body(), Some(Status::ok()));
    let reply = match call.method {
        Method::Other | Method::Control => {
            let why = "a standalone gateway does not serve this call";
            return Err(tonic::Status::unimplemented(why));
        }
        Method::Telemetry => return Ok(telemetry(body)),
        Method::QueryRoute => {
            let v2::QueryRouteRequest { topic, endpoints } = read(body).await?;
            queue(topic, endpoints).map(|queue| {
                Packet::of(&v2::QueryRouteResponse { status, message_queues: vec![queue] })
            })
        }
        Method::QueryAssignment => {
            let v2::QueryAssignmentRequest { topic, endpoints, .. } = read(body).await?;
            queue(topic, endpoints).map(|queue| {
                let assignments = vec![v2::Assignment { message_queue: Some(queue) }];
                Packet::of(&v2::QueryAssignmentResponse { status, assignments })
            })
        }
        Method::Heartbeat | Method::NotifyClientTermination => {
            // An unread request resets its stream, and the connection remembers each reset.
            read::<()>(body).await?;
            let is_listed = call.context.registry.get(&call.client.id).is_some();
            if call.method == Method::Heartbeat && !is_listed {
                let why = "the gateway has no Settings from this client";
                return Ok(grpc::status_reply(Status::new(Code::UnrecognizedClientType, why)));
            }
            Ok(grpc::status_packet(Status::ok()))
        }
        method => {
            let why = format!(
                "{method:?} needs RocketMQ, and this is a standalone gateway, which stores no \
                 messages; point the client at a proxy, or start the gateway with --upstream"
            );
            Err(Status::new(Code::NotImplemented, why))
        }
    };
    Ok(reply.map_or_else(grpc::status_reply, grpc::reply))
}

async fn read<M: Message + Default>(body: Body) -> tonic::Result<M> {
    Reader::new(body).only(MAX_SETTINGS_BYTES).await?.decode()
}

fn queue(topic: Option<Resource>, endpoints: Option<Endpoints>) -> Result<MessageQueue, Status> {
    use v2::MessageType::{Delay, Fifo, Normal, Priority, Transaction};
    check_topic(topic.as_ref())?;
    if endpoints.as_ref().is_none_or(|endpoints| endpoints.addresses.is_empty()) {
        return Err(Status::new(Code::IllegalAccessPoint, "the request names no endpoints"));
    }
    Ok(MessageQueue {
        topic,
        id: 0,
        permission: v2::Permission::ReadWrite.into(),
        broker: Some(v2::Broker { name: BROKER_NAME.to_owned(), id: 0, endpoints }),
        accept_message_types: [Normal, Fifo, Delay, Transaction, Priority].map(i32::from).into(),
    })
}

fn telemetry(body: Body) -> Response {
    grpc::stream_reply(stream::try_unfold(Reader::new(body), async |mut reader| {
        Ok(Some((next_reply(&mut reader).await?, reader)))
    }))
}

/// The reply to the next Settings, or the status that ends the stream.
async fn next_reply(reader: &mut Reader) -> tonic::Result<Packet> {
    // `telemetry::relay` has already bounded each command.
    while let Some(packet) = reader.next(|| usize::MAX).await? {
        if let Some(Command::Settings(settings)) = packet.decode::<v2::TelemetryCommand>()?.command
        {
            let settings = with_server_values(settings)
                .map_err(|refusal| tonic::Status::invalid_argument(refusal.message))?;
            let (status, command) = (Some(Status::ok()), Some(Command::Settings(settings)));
            return Ok(Packet::of(&v2::TelemetryCommand { status, command }));
        }
    }
    Err(tonic::Status::ok(""))
}

/// The client's Settings, with the values that a stock proxy on its defaults would put in.
fn with_server_values(mut settings: Settings) -> Result<Settings, Status> {
    let (max_attempts, strategy) = match &mut settings.pub_sub {
        Some(PubSub::Publishing(publishing)) => {
            publishing.topics.iter().try_for_each(|topic| check_topic(Some(topic)))?;
            publishing.max_body_size = 4 << 20;
            publishing.validate_message_type = true;
            let backoff = v2::ExponentialBackoff {
                initial: Duration::from_millis(10).try_into().ok(),
                max: Duration::from_secs(1).try_into().ok(),
                multiplier: 2.0,
            };
            (3, Strategy::ExponentialBackoff(backoff))
        }
        Some(PubSub::Subscription(subscription)) => {
            names::check_group(name(subscription.group.as_ref()))
                .map_err(|why| Status::new(Code::IllegalConsumerGroup, why.message()))?;
            subscription.subscriptions.iter().try_for_each(|s| check_topic(s.topic.as_ref()))?;
            subscription.fifo = Some(false);
            subscription.receive_batch_size = Some(32);
            subscription.long_polling_timeout = Duration::from_secs(20).try_into().ok();
            let next = CONSUMER_BACKOFF_SECONDS.map(Duration::from_secs);
            let next = next.into_iter().filter_map(|delay| delay.try_into().ok()).collect();
            (17, Strategy::CustomizedBackoff(v2::CustomizedBackoff { next }))
        }
        None => {
            let why = "Settings need publishing or a subscription";
            return Err(Status::new(Code::BadRequest, why));
        }
    };
    settings.backoff_policy = Some(v2::RetryPolicy { max_attempts, strategy: Some(strategy) });
    settings.metric = Some(v2::Metric::default());
    Ok(settings)
}

fn check_topic(topic: Option<&Resource>) -> Result<(), Status> {
    names::check_topic(name(topic)).map_err(|why| Status::new(Code::IllegalTopic, why.message()))
}

fn name(resource: Option<&Resource>) -> &str {
    resource.map_or("", |resource| &resource.name)
}
