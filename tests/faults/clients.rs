//! The application: producers and consumers that tell the ledger what they see.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use rmqcore::{
    ClientType, Config, ConsumeResult, Event, Message, Producer, PushConsumer, ReceivedMessage,
    Session, SimpleConsumer,
};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::harness::{Wait, spawn};
use crate::ledger::{Flow, Label, Ledger};
use crate::plan::{CONSUMERS, Handling};

const NACK_DELAY: Duration = Duration::from_millis(200);

/// How clients reach the server.
pub struct Setup {
    pub endpoints: Vec<String>,
    pub options: &'static [(&'static str, &'static str)],
}

pub struct Member {
    pub session: Session,
    connections: Arc<AtomicU64>,
}

impl Member {
    /// Members list the proxies in different orders, so that each proxy has clients to lose.
    fn new(setup: &Setup, index: usize, client_type: ClientType, own: &[(&str, &str)]) -> Self {
        let mut endpoints = setup.endpoints.clone();
        endpoints.rotate_left(index % setup.endpoints.len());
        let mut builder = Config::builder(client_type);
        builder.set("endpoints", endpoints.join(";")).set("ssl-enabled", "false");
        for (key, value) in setup.options.iter().chain(own) {
            builder.set(*key, *value);
        }
        let session = Session::new(builder.build().unwrap()).unwrap();
        let connections = Arc::<AtomicU64>::default();
        let count = connections.clone();
        let listener = move |event: &Event| {
            count.fetch_add(matches!(event, Event::Connected { .. }).into(), Ordering::Relaxed);
        };
        session.on_event(listener).unwrap().detach();
        Self { session, connections }
    }

    /// How many times a proxy has accepted its Settings on a new connection.
    pub fn connections(&self) -> u64 {
        self.connections.load(Ordering::Relaxed)
    }

    async fn close(&self) {
        self.session.close().await.unwrap();
        let left = self.session.statistics();
        let held =
            [left.buffered_messages, left.buffered_bytes, left.cached_messages, left.cached_bytes];
        assert_eq!((held, left.corrupt), ([0; 4], 0));
    }
}

pub struct Clients {
    pub ledger: Arc<Ledger>,
    setup: Setup,
    /// For normal messages, and for FIFO ones.
    producers: [(Member, Producer); 2],
    /// Each holds one consumer of every flow.
    consumers: [Vec<Consumer>; CONSUMERS],
}

impl Clients {
    pub fn start(setup: Setup) -> Self {
        let producers = [false, true].map(|fifo| {
            let flows = Flow::ALL.into_iter().filter(|flow| flow.is_fifo() == fifo);
            let topics = Vec::from_iter(flows.map(Flow::name)).join(",");
            let member =
                Member::new(&setup, fifo.into(), ClientType::Producer, &[("topics", &topics)]);
            let producer = Producer::from_session(member.session.clone()).unwrap();
            producer.start().wait().unwrap();
            (member, producer)
        });
        let mut clients =
            Self { ledger: Arc::default(), setup, producers, consumers: Default::default() };
        (0..CONSUMERS).for_each(|index| clients.start_consumers(index));
        clients
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        let consumers = self.consumers.iter().flatten().map(|consumer| &consumer.member);
        self.producers.iter().map(|(member, _)| member).chain(consumers)
    }

    pub fn start_consumers(&mut self, index: usize) {
        let start = |flow| Consumer::start(&self.setup, index, flow, self.ledger.clone());
        self.consumers[index] = join_all(Flow::ALL.map(start)).wait();
    }

    pub fn close_consumers(&mut self, index: usize) {
        join_all(self.consumers[index].drain(..).map(Consumer::close)).wait();
    }

    /// The result goes to the ledger.
    pub fn send(&self, flow: Flow, handling: Handling) -> Label {
        let label = self.ledger.lock().issue(flow);
        let mut message = Message::new(flow.name(), body(label, handling));
        if let Some(group) = label.message_group() {
            message = message.with_message_group(group.to_string());
        }
        let (_, producer) = &self.producers[usize::from(flow.is_fifo())];
        let (pending, ledger) = (producer.try_enqueue(message).unwrap(), self.ledger.clone());
        spawn(async move {
            match pending.await {
                Ok(receipt) => ledger.lock().complete(label, Some(receipt.message_id)),
                Err(error) if error.is_retriable() => ledger.lock().complete(label, None),
                Err(error) => panic!("a fault was reported as a permanent error: {error}"),
            }
        });
        label
    }

    /// Closes them, and checks that the core counts what the application did.
    pub fn close(mut self) {
        (0..CONSUMERS).for_each(|index| self.close_consumers(index));
        for (fifo, (member, producer)) in [false, true].into_iter().zip(&self.producers) {
            member.close().wait();
            let (records, counted) = (self.ledger.lock(), producer.statistics());
            let own = records.entries().filter(|(label, _)| label.flow.is_fifo() == fifo);
            let (sent, failed): (Vec<_>, Vec<_>) = own.partition(|(_, entry)| entry.id.is_some());
            assert_eq!(counted.sent, sent.len() as u64);
            assert_eq!(counted.send_failures, failed.len() as u64);
        }
    }
}

fn body(label: Label, handling: Handling) -> String {
    format!("{} {} {:<200}", label.number, handling.takes.as_millis(), handling.failures)
}

pub fn parse_body(flow: Flow, body: &str) -> (Label, Handling) {
    let mut numbers = body.split_whitespace().map(|word| word.parse::<usize>().unwrap());
    let [number, millis, failures] = [(); 3].map(|()| numbers.next().unwrap());
    (Label { flow, number }, Handling { takes: Duration::from_millis(millis as u64), failures })
}

struct Consumer {
    member: Member,
    handler: Arc<Handler>,
    kind: Kind,
}

enum Kind {
    /// The task gives the number of acks that succeeded.
    Simple(CancellationToken, JoinHandle<u64>),
    Push(PushConsumer),
}

impl Consumer {
    async fn start(setup: &Setup, index: usize, flow: Flow, ledger: Arc<Ledger>) -> Self {
        let is_push = matches!(flow, Flow::Push | Flow::FifoPush);
        let role = if is_push { ClientType::PushConsumer } else { ClientType::SimpleConsumer };
        // The shortest that a proxy allows, so that what a fault strands comes back soon.
        let invisible = ("invisible-duration", "10s");
        let own = [("topic", flow.name()), ("group", flow.name()), invisible];
        let member = Member::new(setup, index, role, &own);
        let handler = Arc::new(Handler { flow, ledger, verdicts: Default::default() });
        let (session, own_handler) = (member.session.clone(), handler.clone());
        let kind = if is_push {
            let listener = move |message| own_handler.clone().listen(message);
            let consumer = PushConsumer::from_session(session, listener).unwrap();
            consumer.start().await.unwrap();
            Kind::Push(consumer)
        } else {
            let consumer = SimpleConsumer::from_session(session).unwrap();
            consumer.start().await.unwrap();
            let stop = CancellationToken::new();
            Kind::Simple(stop.clone(), spawn(own_handler.keep_receiving(consumer, stop)))
        };
        Self { member, handler, kind }
    }

    async fn close(self) {
        match self.kind {
            Kind::Simple(stop, receiving) => {
                stop.cancel();
                let acked = receiving.await.unwrap();
                self.member.close().await;
                assert_eq!(self.member.session.statistics().acked, acked);
            }
            Kind::Push(consumer) => {
                self.member.close().await;
                let counted = consumer.statistics();
                let verdicts = self.handler.verdicts.each_ref().map(|n| n.load(Ordering::Relaxed));
                assert_eq!([counted.consume_failures, counted.consumed], verdicts);
            }
        }
    }
}

struct Handler {
    flow: Flow,
    ledger: Arc<Ledger>,
    /// Failures, then successes.
    verdicts: [AtomicU64; 2],
}

impl Handler {
    fn parse(&self, message: &ReceivedMessage) -> (Label, Handling) {
        parse_body(self.flow, str::from_utf8(message.body()).unwrap())
    }

    fn note_delivery(&self, message: &ReceivedMessage) -> Label {
        let (label, _) = self.parse(message);
        let attempt = message.delivery_attempt() as usize;
        self.ledger.lock().deliver(label, message.message_id(), attempt);
        label
    }

    async fn handle(&self, message: &ReceivedMessage) -> bool {
        let (label, handling) = self.parse(message);
        self.ledger.lock().begin_handling(label);
        // Two slow copies in one batch could outlast its invisible time at every delivery.
        let is_repeat = !self.ledger.lock().entry(label).consumed_in.is_empty();
        if !handling.takes.is_zero() && !is_repeat {
            tokio::time::sleep(handling.takes).await;
        }
        let mut records = self.ledger.lock();
        let succeeds = records.entry(label).failures >= handling.failures;
        records.end_handling(label, succeeds);
        self.verdicts[usize::from(succeeds)].fetch_add(1, Ordering::Relaxed);
        succeeds
    }

    async fn listen(self: Arc<Self>, message: ReceivedMessage) -> ConsumeResult {
        self.note_delivery(&message);
        if self.handle(&message).await { ConsumeResult::Success } else { ConsumeResult::Failure }
    }

    /// Handles messages in order until one fails. Returns those to ack, and those to nack.
    async fn handle_in_order<'a>(
        &self,
        messages: &'a [ReceivedMessage],
    ) -> (&'a [ReceivedMessage], &'a [ReceivedMessage]) {
        let mut done = 0;
        while done < messages.len() && self.handle(&messages[done]).await {
            done += 1;
        }
        messages.split_at(done)
    }

    async fn keep_receiving(
        self: Arc<Self>,
        consumer: SimpleConsumer,
        stop: CancellationToken,
    ) -> u64 {
        let mut acked = 0;
        while let Some(outcome) = stop.run_until_cancelled(consumer.receive(32)).await {
            let messages = outcome.unwrap_or_else(|error| {
                assert!(error.is_retriable(), "{error}");
                Vec::new()
            });
            let mut sequences = BTreeMap::<_, Vec<_>>::new();
            for message in messages {
                let label = self.note_delivery(&message);
                let key = label.message_group().unwrap_or(label.number);
                sequences.entry(key).or_default().push(message);
            }
            let handled = join_all(sequences.values().map(|own| self.handle_in_order(own))).await;
            let done = Vec::from_iter(handled.iter().flat_map(|(done, _)| *done));
            acked += consumer.ack_many(done).await.iter().flatten().count() as u64;
            // A message whose ack or nack fails comes again by itself.
            let rest = handled.iter().flat_map(|(_, rest)| *rest);
            join_all(rest.map(|one| consumer.change_invisible_duration(one, NACK_DELAY))).await;
        }
        acked
    }
}
