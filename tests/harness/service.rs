//! Each call is recorded, and then fails as scripted or goes to the mock.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use ring::hmac;
use rmqcore::wire::v2::messaging_service_server::{MessagingService, MessagingServiceServer};
use rmqcore::wire::v2::{self, Code, Status, receive_message_response::Content};
use tokio_stream::wrappers::ReceiverStream;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Streaming};
use tower_service::Service as _;

use super::ledger::{Caller, header};
use super::{Fault, Shared, State, endpoints, raw, telemetry};

const OTLP_PATH: &str = "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export";

type Reply<T> = tonic::Result<Response<T>>;

#[derive(Clone)]
pub(super) struct Service {
    pub(super) shared: Arc<Shared>,
    pub(super) connection: usize,
}

/// Whether these headers are signed with this key, by the stock proxy's rule.
pub fn signature_is_valid(headers: &HeaderMap, access_key: &str, secret_key: &str) -> bool {
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret_key.as_bytes());
    let signature = hmac::sign(&key, header(headers, "x-mq-date-time").as_bytes());
    header(headers, "authorization")
        == format!(
            "MQv2-HMAC-SHA1 Credential={access_key}, SignedHeaders=x-mq-date-time, Signature={}",
            hex::encode_upper(signature)
        )
}

pub(super) fn scripted(code: Code) -> Status {
    Status::new(code, "scripted")
}

pub(super) fn lost_reply() -> tonic::Status {
    tonic::Status::unavailable("the reply was lost")
}

impl State {
    /// Records a request, and decides whether it fails.
    pub(super) fn admit<T: Clone + Send + 'static>(
        &mut self,
        caller: &Caller,
        request: &T,
    ) -> Option<Fault> {
        self.ledger.record(caller, request.clone());
        let users = &self.script.users;
        let is_known = users.iter().any(|(ak, sk)| signature_is_valid(&caller.headers, ak, sk));
        match users.is_empty() || is_known {
            true => self.script.fault(request),
            false => Some(Fault::Status(Code::Unauthorized)),
        }
    }
}

impl Service {
    pub(super) async fn route(
        self,
        request: http::Request<hyper::body::Incoming>,
    ) -> Result<http::Response<tonic::body::Body>, Infallible> {
        let method = request.uri().path().rsplit('/').next().unwrap_or_default();
        let raw_reply = self.shared.state().script.raw.get(method).cloned();
        if let Some(reply) = raw_reply {
            let trailers = self.shared.state().script.raw_trailers.clone();
            return Ok(raw::respond(&reply, &trailers, request));
        }
        if request.uri().path() == OTLP_PATH {
            let mut grpc = tonic::server::Grpc::new(tonic_prost::ProstCodec::default());
            return Ok(grpc.unary(Collector(self), request).await);
        }
        if request.uri().path().ends_with("/SyncLiteSubscription")
            && self.shared.state().script.batch.is_old
        {
            return Ok(tonic::Status::unimplemented("no such method").into_http());
        }
        MessagingServiceServer::new(self).max_decoding_message_size(130 << 20).call(request).await
    }

    fn caller<T>(&self, request: &Request<T>) -> Caller {
        Caller { connection: self.connection, headers: request.metadata().clone().into_headers() }
    }

    /// Fails as scripted, with `refusal` for a status, or else does `work`.
    async fn answer<T: Clone + Send + 'static, R>(
        &self,
        request: Request<T>,
        refusal: impl FnOnce(Option<Status>) -> R,
        work: impl AsyncFnOnce(Request<T>) -> Reply<R>,
    ) -> Reply<R> {
        let fault = self.shared.state().admit(&self.caller(&request), request.get_ref());
        match fault {
            None => work(request).await,
            Some(Fault::Status(code)) => Ok(Response::new(refusal(Some(scripted(code))))),
            Some(Fault::Grpc(code, text)) => Err(tonic::Status::new(code, text)),
            Some(Fault::Silence) => std::future::pending().await,
            Some(Fault::LoseReply) => work(request).await.and(Err(lost_reply())),
        }
    }

    fn route_of(&self, request: &v2::QueryRouteRequest) -> v2::QueryRouteResponse {
        let name = &request.topic.as_ref().unwrap().name;
        let Some(topic) = self.shared.state().script.topics.get(name).cloned() else {
            let status = Some(Status::new(Code::TopicNotFound, format!("no route for {name}")));
            return v2::QueryRouteResponse { status, message_queues: Vec::new() };
        };
        let permission = self.shared.state().script.permission;
        let queue = |(broker, address): (String, Option<String>)| v2::MessageQueue {
            topic: request.topic.clone(),
            id: 0,
            permission: permission.into(),
            broker: Some(v2::Broker {
                name: broker,
                id: 0,
                endpoints: address.as_deref().map(endpoints).or(request.endpoints.clone()),
            }),
            accept_message_types: vec![topic.message_type.into()],
        };
        let message_queues = topic.brokers.into_iter().map(queue).collect();
        v2::QueryRouteResponse { status: ok(), message_queues }
    }

    async fn send(
        &self,
        request: Request<v2::SendMessageRequest>,
    ) -> Reply<v2::SendMessageResponse> {
        let mut entries = Vec::new();
        for message in request.into_inner().messages {
            self.shared.note_topic(&message);
            let refusal = self.shared.state().script.batch.next_refusal();
            if let Some(refusal) = refusal {
                entries.push(refusal);
                continue;
            }
            let single = Request::new(v2::SendMessageRequest { messages: vec![message] });
            let mut reply = self.shared.mock.proxy().send_message(single).await?.into_inner();
            let refusal = v2::SendResultEntry { status: reply.status, ..Default::default() };
            entries.push(reply.entries.pop().unwrap_or(refusal));
        }
        Ok(Response::new(self.shared.state().script.batch.reply(entries)))
    }
}

fn ok() -> Option<Status> {
    Some(Status::ok())
}

/// A unary call that needs nothing but the ledger and the faults.
macro_rules! pass_on {
    ($service:ident.$method:ident($request:ident) -> $reply:ident) => {{
        #[allow(clippy::needless_update)]
        let refusal = |status| v2::$reply { status, ..Default::default() };
        let mock = $service.shared.mock.proxy();
        $service.answer($request, refusal, async move |it| mock.$method(it).await).await
    }};
}

#[tonic::async_trait]
impl MessagingService for Service {
    async fn query_route(
        &self,
        request: Request<v2::QueryRouteRequest>,
    ) -> Reply<v2::QueryRouteResponse> {
        let refusal = |status| v2::QueryRouteResponse { status, ..Default::default() };
        self.answer(request, refusal, async |it| Ok(Response::new(self.route_of(it.get_ref()))))
            .await
    }

    async fn heartbeat(
        &self,
        request: Request<v2::HeartbeatRequest>,
    ) -> Reply<v2::HeartbeatResponse> {
        pass_on!(self.heartbeat(request) -> HeartbeatResponse)
    }

    async fn telemetry(
        &self,
        request: Request<Streaming<v2::TelemetryCommand>>,
    ) -> Reply<BoxStream<v2::TelemetryCommand>> {
        let (outbound, commands) = tokio::sync::mpsc::channel(1 << 20);
        let caller = self.caller(&request);
        tokio::spawn(telemetry::serve(self.clone(), caller, request.into_inner(), outbound));
        Ok(Response::new(Box::pin(ReceiverStream::new(commands))))
    }

    async fn notify_client_termination(
        &self,
        request: Request<v2::NotifyClientTerminationRequest>,
    ) -> Reply<v2::NotifyClientTerminationResponse> {
        pass_on!(self.notify_client_termination(request) -> NotifyClientTerminationResponse)
    }

    async fn send_message(
        &self,
        request: Request<v2::SendMessageRequest>,
    ) -> Reply<v2::SendMessageResponse> {
        let refusal = |status| v2::SendMessageResponse { status, ..Default::default() };
        self.answer(request, refusal, async |it| self.send(it).await).await
    }

    async fn end_transaction(
        &self,
        request: Request<v2::EndTransactionRequest>,
    ) -> Reply<v2::EndTransactionResponse> {
        pass_on!(self.end_transaction(request) -> EndTransactionResponse)
    }

    async fn recall_message(
        &self,
        request: Request<v2::RecallMessageRequest>,
    ) -> Reply<v2::RecallMessageResponse> {
        pass_on!(self.recall_message(request) -> RecallMessageResponse)
    }

    async fn receive_message(
        &self,
        request: Request<v2::ReceiveMessageRequest>,
    ) -> Reply<BoxStream<v2::ReceiveMessageResponse>> {
        let v2::ReceiveMessageRequest { group, message_queue, .. } = request.get_ref().clone();
        let (topic, group) = (message_queue.unwrap().topic.unwrap().name, group.unwrap().name);
        self.shared.state().script.declare_group(&self.shared.mock, &group);
        self.shared.state().topics.insert(topic, group);
        let refusal = |status: Option<Status>| {
            stream::iter([Ok(v2::ReceiveMessageResponse { content: status.map(Content::Status) })])
                .boxed()
        };
        let mock = self.shared.mock.proxy();
        self.answer(request, refusal, async move |it| mock.receive_message(it).await).await
    }

    async fn ack_message(
        &self,
        request: Request<v2::AckMessageRequest>,
    ) -> Reply<v2::AckMessageResponse> {
        let mut reply = pass_on!(self.ack_message(request) -> AckMessageResponse)?;
        // A proxy that batches its acks promises no order.
        reply.get_mut().entries.reverse();
        Ok(reply)
    }

    async fn change_invisible_duration(
        &self,
        request: Request<v2::ChangeInvisibleDurationRequest>,
    ) -> Reply<v2::ChangeInvisibleDurationResponse> {
        pass_on!(self.change_invisible_duration(request) -> ChangeInvisibleDurationResponse)
    }

    async fn forward_message_to_dead_letter_queue(
        &self,
        request: Request<v2::ForwardMessageToDeadLetterQueueRequest>,
    ) -> Reply<v2::ForwardMessageToDeadLetterQueueResponse> {
        pass_on!(self.forward_message_to_dead_letter_queue(request) -> ForwardMessageToDeadLetterQueueResponse)
    }
}

/// The OTLP receiver.
struct Collector(Service);

impl tower_service::Service<Request<ExportMetricsServiceRequest>> for Collector {
    type Response = Response<ExportMetricsServiceResponse>;
    type Error = tonic::Status;
    type Future = BoxFuture<'static, Reply<ExportMetricsServiceResponse>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<tonic::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<ExportMetricsServiceRequest>) -> Self::Future {
        let service = self.0.clone();
        async move {
            let accept = async |_| Ok(Response::new(Default::default()));
            service.answer(request, |_| Default::default(), accept).await
        }
        .boxed()
    }
}
