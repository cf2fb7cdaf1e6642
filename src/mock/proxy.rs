//! The gRPC service of a cluster-mode proxy.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Streaming};

use super::clients::{Commands, MAX_BATCH_SIZE, MAX_POLL, settings_reply};
use super::faults::Verdict;
use super::filter::Selector;
use super::groups::{Pop, Popped, Receipt};
use super::sending::require;
use super::state::{Shared, State};
use super::store::{Outcome, Stored, name_of};
use crate::config::{MAX_BACKOFF, MIN_INVISIBLE};
use crate::message::MessageType;
use crate::settings::wire_duration;
use crate::wire::v2::messaging_service_server::MessagingService;
use crate::wire::v2::receive_message_response::Content;
use crate::wire::v2::settings::PubSub;
use crate::wire::v2::telemetry_command::Command;
use crate::wire::v2::{self, Code, Status};

const MIN_POLL: Duration = Duration::from_secs(5);
/// For how long a proxy renews a message for a consumer that asks it to.
const MAX_RENEWAL: Duration = Duration::from_secs(3 * 3600);
const MAX_UNSENT_COMMANDS: usize = 256;

type Reply<T> = tonic::Result<Response<T>>;

/// Public for this project's tests, and no part of the stable API.
#[derive(Clone)]
pub struct Proxy(Arc<Shared>);

fn client_id<T>(request: &Request<T>) -> String {
    let id = request.metadata().get("x-mq-client-id");
    id.and_then(|id| id.to_str().ok()).unwrap_or_default().to_owned()
}

fn duration(wire: Option<prost_types::Duration>) -> Option<Duration> {
    wire?.try_into().ok()
}

/// A reply's status, and its other fields, which are empty after a failure.
fn split<T: Default>(outcome: Outcome<T>) -> (Option<Status>, T) {
    outcome.map_or_else(|status| (Some(status), T::default()), |it| (Some(Status::ok()), it))
}

fn lost_reply() -> tonic::Status {
    tonic::Status::unavailable("the test had this reply lost")
}

impl Proxy {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self(shared)
    }

    /// Does `work`, unless a fault says otherwise.
    async fn serve<T: Default>(
        &self,
        rpc: &str,
        topic: &str,
        work: impl Future<Output = Outcome<T>>,
    ) -> tonic::Result<(Option<Status>, T)> {
        let verdict = self.0.state().faults.judge(rpc, topic);
        match verdict.await {
            Verdict::Serve => Ok(split(work.await)),
            Verdict::Refuse(status) => Ok(split(Err(status))),
            Verdict::LoseReply => {
                drop(work.await);
                Err(lost_reply())
            }
        }
    }

    /// [`serve`](Self::serve), for work that does not wait.
    async fn change<T: Default>(
        &self,
        rpc: &str,
        topic: &str,
        work: impl FnOnce(&mut State) -> Outcome<T>,
    ) -> tonic::Result<(Option<Status>, T)> {
        self.serve(rpc, topic, async { work(&mut self.0.state()) }).await
    }

    /// Takes a client's Settings, and gives the reply.
    pub fn accept(
        &self,
        id: &str,
        settings: v2::Settings,
        commands: Commands,
    ) -> Outcome<v2::Settings> {
        let state = &mut *self.0.state();
        let group = match &settings.pub_sub {
            Some(PubSub::Subscription(subscription)) => {
                subscription
                    .subscriptions
                    .iter()
                    .try_for_each(|it| Selector::of(&it.expression).map(drop))?;
                state.groups.named(name_of(&subscription.group))?.options.clone()
            }
            _ => Default::default(),
        };
        state.clients.register(id, settings.clone(), commands)?;
        Ok(settings_reply(settings, &group))
    }

    /// The Settings that it holds for a client.
    pub fn settings_of(&self, id: &str) -> Option<v2::Settings> {
        self.0.state().clients.0.get(id).map(|client| client.settings.clone())
    }

    /// Sends a command to every client, and says whether any stream took it.
    pub fn tell_all(&self, command: &Command) -> bool {
        self.0.state().clients.0.values().filter(|client| client.tell(command.clone())).count() > 0
    }

    /// Stores a message unchecked, in a broker's first queue.
    pub fn put(&self, broker: &str, messages: impl IntoIterator<Item = v2::Message>) -> Outcome {
        let store = &mut self.0.state().store;
        let stored = |message| Stored { number: 0, broker: broker.into(), message };
        messages.into_iter().try_for_each(|message| store.append(stored(message)).map(drop))
    }

    /// Has the oldest messages expire.
    pub fn expire(&self, count: usize) {
        (0..count).for_each(|_| self.0.state().store.expire_oldest());
    }

    /// A topic's messages, without those that `group` has finished.
    pub fn backlog(&self, topic: &str, group: &str) -> Vec<v2::Message> {
        self.0.state().list(topic, Some(group)).iter().map(|it| it.message.clone()).collect()
    }

    async fn follow(
        self,
        id: String,
        mut inbound: Streaming<v2::TelemetryCommand>,
        outbound: mpsc::Sender<tonic::Result<v2::TelemetryCommand>>,
    ) {
        while let Ok(Some(v2::TelemetryCommand { command, .. })) = inbound.message().await {
            let Some(Command::Settings(settings)) = command else { continue };
            let accept = async { self.accept(&id, settings, outbound.downgrade()).map(Some) };
            let reply = self.serve("Telemetry", "", accept).await.map(|(status, settings)| {
                v2::TelemetryCommand { status, command: settings.map(Command::Settings) }
            });
            let is_accepted = reply.as_ref().is_ok_and(|reply| reply.command.is_some());
            if outbound.send(reply).await.is_err() || !is_accepted {
                return;
            }
        }
    }

    async fn poll(
        &self,
        id: &str,
        request: &v2::ReceiveMessageRequest,
        topic: &str,
    ) -> Outcome<Vec<Content>> {
        let invisible = match request.auto_renew {
            true => MAX_RENEWAL,
            false => duration(request.invisible_duration).unwrap_or_default(),
        };
        let is_allowed = (MIN_INVISIBLE..=MAX_BACKOFF).contains(&invisible);
        require(is_allowed, Code::IllegalInvisibleTime, "the invisible time is 10 s to 12 h")?;
        let (selector, group) =
            (Selector::of(&request.filter_expression)?, name_of(&request.group));
        let queue = request.message_queue.clone().unwrap_or_default();
        let broker = queue.broker.unwrap_or_default().name;
        let wait =
            duration(request.long_polling_timeout).unwrap_or(MAX_POLL).clamp(MIN_POLL, MAX_POLL);
        let look = |state: &mut State| {
            let client = state.clients.known(id)?;
            let lite_topics = client.is_lite().then(|| client.lite_topics.clone());
            let pop = Pop {
                topic,
                broker: &broker,
                lite_topics: lite_topics.as_ref(),
                selector: &selector,
                batch_size: (request.batch_size.max(1) as usize).min(MAX_BATCH_SIZE),
                invisible,
                renewed_for: request.auto_renew.then(|| id.into()),
            };
            let (popped, now) = (state.receive(group, &pop)?, state.now());
            let again_at = || state.groups.get(group)?.next_visible(topic, now);
            Ok(if popped.is_empty() { Err(again_at()) } else { Ok(popped) })
        };
        let popped = self.0.long_poll(topic, wait, look).await?;
        let popped = popped.ok_or_else(|| Status::new(Code::MessageNotFound, "no new message"))?;
        let delivery = |Popped { stored, attempt, receipt }| {
            let mut message = stored.message.clone();
            let system = message.system_properties.get_or_insert_default();
            system.receipt_handle = Some(receipt.to_handle());
            system.queue_offset = Some(receipt.offset);
            system.delivery_attempt = Some(attempt as i32);
            system.invisible_duration = Some(wire_duration(invisible));
            // A stock server tells only a pull consumer.
            system.dead_letter_queue = None;
            Content::Message(message)
        };
        let sent_at = Content::DeliveryTimestamp(SystemTime::now().into());
        Ok(popped.into_iter().map(delivery).chain([sent_at]).collect())
    }
}

/// Every queue of a topic, all at the address that the client asked.
fn route(
    state: &mut State,
    resource: &Option<v2::Resource>,
    endpoints: &Option<v2::Endpoints>,
) -> Outcome<Vec<v2::MessageQueue>> {
    use v2::MessageType::*;
    let brokers = state.store.brokers.clone();
    let topic = state.store.topic(name_of(resource))?;
    let types = [Normal, Fifo, Delay, Transaction, Lite, Priority].into_iter();
    let types = types
        .filter(|it| topic.message_type.is_none_or(|own| Some(own) == MessageType::from_wire(*it)));
    let accepted = Vec::from_iter(types.map(i32::from));
    let queue = |name: &str, id| v2::MessageQueue {
        topic: resource.clone(),
        id,
        permission: v2::Permission::ReadWrite.into(),
        broker: Some(v2::Broker { name: name.to_owned(), id: 0, endpoints: endpoints.clone() }),
        accept_message_types: accepted.clone(),
    };
    let ids = 0..topic.queue_count;
    Ok(brokers.iter().flat_map(|name| ids.clone().map(|id| queue(name, id))).collect())
}

#[tonic::async_trait]
impl MessagingService for Proxy {
    async fn query_route(
        &self,
        request: Request<v2::QueryRouteRequest>,
    ) -> Reply<v2::QueryRouteResponse> {
        let v2::QueryRouteRequest { topic, endpoints } = request.get_ref();
        let work = |state: &mut State| route(state, topic, endpoints);
        let (status, message_queues) = self.change("QueryRoute", name_of(topic), work).await?;
        Ok(Response::new(v2::QueryRouteResponse { status, message_queues }))
    }

    /// Every member gets every broker, and in a FIFO group every queue.
    async fn query_assignment(
        &self,
        request: Request<v2::QueryAssignmentRequest>,
    ) -> Reply<v2::QueryAssignmentResponse> {
        let v2::QueryAssignmentRequest { topic, group, endpoints } = request.get_ref();
        let work = |state: &mut State| {
            let mut queues = route(state, topic, endpoints)?;
            if !state.groups.named(name_of(group))?.options.is_fifo {
                queues.retain(|queue| queue.id == 0);
                queues.iter_mut().for_each(|queue| queue.id = -1);
            }
            Ok(queues.into_iter().map(|it| v2::Assignment { message_queue: Some(it) }).collect())
        };
        let (status, assignments) = self.change("QueryAssignment", name_of(topic), work).await?;
        Ok(Response::new(v2::QueryAssignmentResponse { status, assignments }))
    }

    async fn telemetry(
        &self,
        request: Request<Streaming<v2::TelemetryCommand>>,
    ) -> Reply<BoxStream<v2::TelemetryCommand>> {
        let (outbound, commands) = mpsc::channel(MAX_UNSENT_COMMANDS);
        // Part of the reply's stream, so that it ends with the connection.
        let reading = self.clone().follow(client_id(&request), request.into_inner(), outbound);
        let reading = stream::once(reading).filter_map(async |()| None);
        Ok(Response::new(stream::select(ReceiverStream::new(commands), reading).boxed()))
    }

    async fn heartbeat(
        &self,
        request: Request<v2::HeartbeatRequest>,
    ) -> Reply<v2::HeartbeatResponse> {
        let work = |state: &mut State| match state.clients.0.get_mut(&client_id(&request)) {
            Some(client) => {
                client.seen_at = Instant::now();
                Ok(())
            }
            None => {
                Err(Status::new(Code::UnrecognizedClientType, "the client has sent no Settings"))
            }
        };
        let (status, ()) = self.change("Heartbeat", "", work).await?;
        Ok(Response::new(v2::HeartbeatResponse { status }))
    }

    async fn notify_client_termination(
        &self,
        request: Request<v2::NotifyClientTerminationRequest>,
    ) -> Reply<v2::NotifyClientTerminationResponse> {
        let mut state = self.0.state();
        state.clients.0.remove(&client_id(&request));
        state.on_clients_left();
        Ok(Response::new(v2::NotifyClientTerminationResponse { status: Some(Status::ok()) }))
    }

    async fn send_message(
        &self,
        request: Request<v2::SendMessageRequest>,
    ) -> Reply<v2::SendMessageResponse> {
        let messages = request.into_inner().messages;
        let topic = messages.first().map_or("", |it| name_of(&it.topic)).to_owned();
        let work = |state: &mut State| {
            let now = state.now();
            Ok(vec![state.store.send(messages, now)?])
        };
        let (status, entries) = self.change("SendMessage", &topic, work).await?;
        Ok(Response::new(v2::SendMessageResponse { status, entries }))
    }

    async fn end_transaction(
        &self,
        request: Request<v2::EndTransactionRequest>,
    ) -> Reply<v2::EndTransactionResponse> {
        let request = request.get_ref();
        let work = |state: &mut State| {
            let now = state.now();
            state.store.end_transaction(&request.transaction_id, request.resolution(), now)
        };
        let (status, ()) = self.change("EndTransaction", name_of(&request.topic), work).await?;
        Ok(Response::new(v2::EndTransactionResponse { status }))
    }

    async fn recall_message(
        &self,
        request: Request<v2::RecallMessageRequest>,
    ) -> Reply<v2::RecallMessageResponse> {
        let (request, topic) = (request.get_ref(), name_of(&request.get_ref().topic));
        let work = |state: &mut State| state.store.recall(topic, &request.recall_handle);
        let (status, message_id) = self.change("RecallMessage", topic, work).await?;
        Ok(Response::new(v2::RecallMessageResponse { status, message_id }))
    }

    async fn receive_message(
        &self,
        request: Request<v2::ReceiveMessageRequest>,
    ) -> Reply<BoxStream<v2::ReceiveMessageResponse>> {
        let (id, request) = (client_id(&request), request.get_ref());
        let topic = request.message_queue.as_ref().map_or("", |queue| name_of(&queue.topic));
        let (status, contents) =
            self.serve("ReceiveMessage", topic, self.poll(&id, request, topic)).await?;
        let contents = status.map(Content::Status).into_iter().chain(contents);
        let replies =
            contents.map(|content| Ok(v2::ReceiveMessageResponse { content: Some(content) }));
        Ok(Response::new(stream::iter(replies).boxed()))
    }

    async fn ack_message(
        &self,
        request: Request<v2::AckMessageRequest>,
    ) -> Reply<v2::AckMessageResponse> {
        let request = request.get_ref();
        let (group, topic) = (name_of(&request.group), name_of(&request.topic));
        let work = |state: &mut State| {
            require(!request.entries.is_empty(), Code::BadRequest, "there is nothing to ack")?;
            let ack = |entry: &v2::AckMessageEntry| {
                let receipt = Receipt::parse(&entry.receipt_handle, &entry.lite_topic, state.now());
                let (status, _) = split(receipt.and_then(|it| state.ack(group, topic, &it)));
                let v2::AckMessageEntry { message_id, receipt_handle, .. } = entry.clone();
                v2::AckMessageResultEntry { message_id, receipt_handle, status }
            };
            Ok(Vec::from_iter(request.entries.iter().map(ack)))
        };
        let (status, entries) = self.change("AckMessage", topic, work).await?;
        let status = match &entries[..] {
            [] => status,
            [first, rest @ ..] if rest.iter().all(|it| it.status == first.status) => {
                first.status.clone()
            }
            _ => Some(Status::new(Code::MultipleResults, "see each entry")),
        };
        Ok(Response::new(v2::AckMessageResponse { status, entries }))
    }

    async fn change_invisible_duration(
        &self,
        request: Request<v2::ChangeInvisibleDurationRequest>,
    ) -> Reply<v2::ChangeInvisibleDurationResponse> {
        let (request, topic) = (request.get_ref(), name_of(&request.get_ref().topic));
        let work = |state: &mut State| {
            let (invisible, now) =
                (duration(request.invisible_duration).unwrap_or_default(), state.now());
            require(invisible <= MAX_BACKOFF, Code::IllegalInvisibleTime, "the limit is 12 h")?;
            let receipt = Receipt::parse(&request.receipt_handle, &request.lite_topic, now)?;
            state.store.topic(topic)?.changed.notify_waiters();
            let group = state.groups.named(name_of(&request.group))?;
            Ok(group
                .change_invisible(topic, receipt, now + invisible, request.suspend())?
                .to_handle())
        };
        let (status, receipt_handle) = self.change("ChangeInvisibleDuration", topic, work).await?;
        Ok(Response::new(v2::ChangeInvisibleDurationResponse { status, receipt_handle }))
    }

    async fn forward_message_to_dead_letter_queue(
        &self,
        request: Request<v2::ForwardMessageToDeadLetterQueueRequest>,
    ) -> Reply<v2::ForwardMessageToDeadLetterQueueResponse> {
        let (request, topic) = (request.get_ref(), name_of(&request.get_ref().topic));
        let work = |state: &mut State| {
            let receipt =
                Receipt::parse(&request.receipt_handle, &request.lite_topic, state.now())?;
            state.dead_letter(name_of(&request.group), topic, &receipt)
        };
        let (status, ()) = self.change("ForwardMessageToDeadLetterQueue", topic, work).await?;
        Ok(Response::new(v2::ForwardMessageToDeadLetterQueueResponse { status }))
    }

    async fn sync_lite_subscription(
        &self,
        request: Request<v2::SyncLiteSubscriptionRequest>,
    ) -> Reply<v2::SyncLiteSubscriptionResponse> {
        let (id, request) = (client_id(&request), request.into_inner());
        let topic = name_of(&request.topic).to_owned();
        let work = |state: &mut State| state.sync_lite(&id, request);
        let (status, ()) = self.change("SyncLiteSubscription", &topic, work).await?;
        Ok(Response::new(v2::SyncLiteSubscriptionResponse { status }))
    }
}
