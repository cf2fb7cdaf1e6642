//! The calls that the proxy answers.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::{BoxFuture, FutureExt};
use http::HeaderMap;
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use ring::hmac;
use rmqcore::wire::v2::messaging_service_server::{MessagingService, MessagingServiceServer};
use rmqcore::wire::v2::{self, Code, Status, receive_message_response::Content};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Streaming};
use tower_service::Service as _;

use super::ledger::{Caller, header};
use super::script::DEFAULT_BROKER;
use super::{Fault, Shared, State, endpoints, raw, telemetry};

const OTLP_PATH: &str = "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export";
/// How often a long poll looks for messages whose invisible time has run out.
const POLL_TICK: Duration = Duration::from_millis(20);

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
    fn take(&mut self, request: &v2::ReceiveMessageRequest) -> Vec<v2::Message> {
        self.queue.take(request, &self.script)
    }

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
        request: &Request<T>,
        refusal: impl FnOnce(Option<Status>) -> R,
        work: impl Future<Output = R>,
    ) -> Reply<R> {
        let fault = self.shared.state().admit(&self.caller(request), request.get_ref());
        match fault {
            None => Ok(Response::new(work.await)),
            Some(Fault::Status(code)) => Ok(Response::new(refusal(Some(scripted(code))))),
            Some(Fault::Grpc(code, text)) => Err(tonic::Status::new(code, text)),
            Some(Fault::Silence) => std::future::pending().await,
            Some(Fault::LoseReply) => work.map(|_| Err(lost_reply())).await,
        }
    }

    fn knows<T>(&self, request: &Request<T>) -> bool {
        self.shared.state().streams.settings.contains_key(self.caller(request).client_id())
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

    fn store(&self, message: &v2::Message) -> v2::SendResultEntry {
        if let Some(refusal) = self.shared.state().script.batch.next_refusal() {
            return refusal;
        }
        let offset = self.shared.state().queue.push(DEFAULT_BROKER, message.clone());
        self.shared.stocked.notify_waiters();
        let system = message.system_properties.as_ref().unwrap();
        let only_for = |kind, name: &str| match system.message_type() == kind {
            true => format!("{name}-{offset}"),
            false => String::new(),
        };
        v2::SendResultEntry {
            status: ok(),
            message_id: system.message_id.clone(),
            transaction_id: only_for(v2::MessageType::Transaction, "transaction"),
            offset,
            recall_handle: only_for(v2::MessageType::Delay, "recall"),
        }
    }

    async fn long_poll(&self, request: &Request<v2::ReceiveMessageRequest>) -> Vec<Content> {
        if !self.knows(request) {
            return vec![Content::Status(Status::new(Code::InternalServerError, "no settings"))];
        }
        let wait: Duration = request.get_ref().long_polling_timeout.unwrap().try_into().unwrap();
        let started = Instant::now();
        loop {
            let stocked = pin!(self.shared.stocked.notified());
            let taken = self.shared.state().take(request.get_ref());
            if !taken.is_empty() {
                let mut contents = vec![Content::Status(Status::ok())];
                contents.extend(taken.into_iter().map(Content::Message));
                contents.push(Content::DeliveryTimestamp(SystemTime::now().into()));
                return contents;
            }
            if started.elapsed() >= wait {
                return vec![Content::Status(Status::new(Code::MessageNotFound, "no message"))];
            }
            let _ = tokio::time::timeout(POLL_TICK, stocked).await;
        }
    }

    fn ack(&self, request: &v2::AckMessageRequest) -> v2::AckMessageResponse {
        let settle = |entry: &v2::AckMessageEntry| v2::AckMessageResultEntry {
            message_id: entry.message_id.clone(),
            receipt_handle: entry.receipt_handle.clone(),
            status: Some(self.shared.state().queue.remove(&entry.receipt_handle)),
        };
        // A proxy that batches its acks promises no order.
        let entries: Vec<_> = request.entries.iter().rev().map(settle).collect();
        let status = match entries.iter().all(|entry| entry.status == entries[0].status) {
            true => entries[0].status.clone(),
            false => Some(scripted(Code::MultipleResults)),
        };
        v2::AckMessageResponse { status, entries }
    }
}

fn ok() -> Option<Status> {
    Some(Status::ok())
}

#[tonic::async_trait]
impl MessagingService for Service {
    async fn query_route(
        &self,
        request: Request<v2::QueryRouteRequest>,
    ) -> Reply<v2::QueryRouteResponse> {
        let refusal = |status| v2::QueryRouteResponse { status, ..Default::default() };
        self.answer(&request, refusal, async { self.route_of(request.get_ref()) }).await
    }

    async fn heartbeat(
        &self,
        request: Request<v2::HeartbeatRequest>,
    ) -> Reply<v2::HeartbeatResponse> {
        let reply = |status| v2::HeartbeatResponse { status };
        let code = if self.knows(&request) { Code::Ok } else { Code::UnrecognizedClientType };
        self.answer(&request, reply, async { reply(Some(scripted(code))) }).await
    }

    async fn telemetry(
        &self,
        request: Request<Streaming<v2::TelemetryCommand>>,
    ) -> Reply<BoxStream<v2::TelemetryCommand>> {
        let (outbound, commands) = tokio::sync::mpsc::unbounded_channel();
        let caller = self.caller(&request);
        tokio::spawn(telemetry::serve(self.clone(), caller, request.into_inner(), outbound));
        Ok(Response::new(Box::pin(UnboundedReceiverStream::new(commands))))
    }

    async fn notify_client_termination(
        &self,
        request: Request<v2::NotifyClientTerminationRequest>,
    ) -> Reply<v2::NotifyClientTerminationResponse> {
        let reply = |status| v2::NotifyClientTerminationResponse { status };
        let forget = async {
            self.shared.state().streams.settings.remove(self.caller(&request).client_id());
            reply(ok())
        };
        self.answer(&request, reply, forget).await
    }

    async fn send_message(
        &self,
        request: Request<v2::SendMessageRequest>,
    ) -> Reply<v2::SendMessageResponse> {
        let refusal = |status| v2::SendMessageResponse { status, ..Default::default() };
        let store = async {
            let entries = request.get_ref().messages.iter().map(|message| self.store(message));
            let entries = entries.collect();
            self.shared.state().script.batch.reply(entries)
        };
        self.answer(&request, refusal, store).await
    }

    async fn end_transaction(
        &self,
        request: Request<v2::EndTransactionRequest>,
    ) -> Reply<v2::EndTransactionResponse> {
        let reply = |status| v2::EndTransactionResponse { status };
        self.answer(&request, reply, async { reply(ok()) }).await
    }

    async fn recall_message(
        &self,
        request: Request<v2::RecallMessageRequest>,
    ) -> Reply<v2::RecallMessageResponse> {
        let reply = |status| v2::RecallMessageResponse { status, ..Default::default() };
        self.answer(&request, reply, async { reply(ok()) }).await
    }

    async fn receive_message(
        &self,
        request: Request<v2::ReceiveMessageRequest>,
    ) -> Reply<BoxStream<v2::ReceiveMessageResponse>> {
        let refusal = |status: Option<_>| status.into_iter().map(Content::Status).collect();
        let contents = self.answer(&request, refusal, self.long_poll(&request)).await?.into_inner();
        let responses = contents
            .into_iter()
            .map(|content| Ok(v2::ReceiveMessageResponse { content: Some(content) }));
        Ok(Response::new(Box::pin(tokio_stream::iter(responses))))
    }

    async fn ack_message(
        &self,
        request: Request<v2::AckMessageRequest>,
    ) -> Reply<v2::AckMessageResponse> {
        let refusal = |status| v2::AckMessageResponse { status, ..Default::default() };
        self.answer(&request, refusal, async { self.ack(request.get_ref()) }).await
    }

    async fn change_invisible_duration(
        &self,
        request: Request<v2::ChangeInvisibleDurationRequest>,
    ) -> Reply<v2::ChangeInvisibleDurationResponse> {
        let refusal = |status| v2::ChangeInvisibleDurationResponse { status, ..Default::default() };
        let hide = async {
            let state = &mut *self.shared.state();
            state.queue.hide(request.get_ref(), &state.script)
        };
        self.answer(&request, refusal, hide).await
    }

    async fn forward_message_to_dead_letter_queue(
        &self,
        request: Request<v2::ForwardMessageToDeadLetterQueueRequest>,
    ) -> Reply<v2::ForwardMessageToDeadLetterQueueResponse> {
        let reply = |status| v2::ForwardMessageToDeadLetterQueueResponse { status };
        let handle = &request.get_ref().receipt_handle;
        let forward = async { reply(Some(self.shared.state().queue.remove(handle))) };
        self.answer(&request, reply, forward).await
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
            service.answer(&request, |_| Default::default(), async { Default::default() }).await
        }
        .boxed()
    }
}
