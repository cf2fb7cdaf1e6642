//! The application: two producers and three consumers, which tell the ledger what they see.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rmqcore::{
    ClientType, Config, ConsumeResult, Event, Message, Producer, PushConsumer, ReceivedMessage,
    Session, SimpleConsumer,
};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::ledger::{Flow, Label, Ledger};
use crate::plan::draw;
use crate::scripted::{Wait, spawn};

/// A listener fails one message in this many, on its first attempt.
const REFUSE_ONE_IN: usize = 200;

pub struct Member {
    pub session: Session,
    connections: Arc<AtomicU64>,
}

impl Member {
    /// How many times a proxy has accepted its Settings on a new connection.
    pub fn connections(&self) -> u64 {
        self.connections.load(Ordering::Relaxed)
    }
}

pub struct Clients {
    pub ledger: Arc<Ledger>,
    pub members: Vec<Member>,
    normal: Producer,
    fifo: Producer,
    simple: SimpleConsumer,
    push: [PushConsumer; 2],
    stop: CancellationToken,
    /// Gives the number of deliveries and of acknowledgements that succeeded.
    receiving: JoinHandle<(u64, u64)>,
}

impl Clients {
    pub fn start(relay: &str, options: &[(&str, &str)], seed: u64) -> Self {
        let (ledger, mut members) = (Arc::<Ledger>::default(), Vec::new());
        let mut join = |client_type, flows: &[Flow]| {
            let member = member(client_type, flows, relay, options);
            let session = member.session.clone();
            members.push(member);
            session
        };
        let simple = join(ClientType::SimpleConsumer, &[Flow::Simple]);
        let simple = SimpleConsumer::from_session(simple).unwrap();
        let push = [Flow::Push, Flow::Fifo].map(|flow| {
            let ledger = ledger.clone();
            let listener = move |message| listen(ledger.clone(), flow, message, seed);
            PushConsumer::from_session(join(ClientType::PushConsumer, &[flow]), listener).unwrap()
        });
        let [normal, fifo] = [&[Flow::Simple, Flow::Push][..], &[Flow::Fifo]]
            .map(|flows| Producer::from_session(join(ClientType::Producer, flows)).unwrap());
        let stop = CancellationToken::new();
        let receiving = spawn(keep_receiving(simple.clone(), ledger.clone(), stop.clone()));
        Self { ledger, members, normal, fifo, simple, push, stop, receiving }
    }

    /// The result goes to the ledger.
    pub fn send(&self, flow: Flow) -> Label {
        let label = self.ledger.issue(flow);
        let message = Message::new(flow.name(), format!("{:256}", label.number));
        let pending = match label.group() {
            Some(group) => self.fifo.try_enqueue(message.with_message_group(group.to_string())),
            None => self.normal.try_enqueue(message),
        };
        let (pending, ledger) = (pending.unwrap(), self.ledger.clone());
        spawn(async move {
            match pending.await {
                Ok(receipt) => ledger.complete(label, Some(receipt.message_id)),
                Err(error) if error.is_retriable() => ledger.complete(label, None),
                Err(error) => panic!("a passing fault was reported as a refusal: {error}"),
            }
        });
        label
    }

    /// Closes them, and checks that the core counts what the application did.
    pub fn close(self) {
        self.stop.cancel();
        let (received, acked) = self.receiving.wait().unwrap();
        self.members.iter().for_each(|member| member.session.close().wait().unwrap());
        let totals = self.ledger.totals();
        let (normal, fifo) = (self.normal.statistics(), self.fifo.statistics());
        assert_eq!(normal.sent + fifo.sent, totals.confirmed as u64);
        assert_eq!(normal.send_failures + fifo.send_failures, totals.failed as u64);
        assert_eq!(self.simple.statistics().acked, acked);
        let [push, fifo] = self.push.map(|consumer| consumer.statistics());
        assert_eq!(received + push.consumed + fifo.consumed, totals.consumptions as u64);
        assert_eq!(push.consume_failures + fifo.consume_failures, totals.refusals as u64);
        for member in &self.members {
            let left = member.session.statistics();
            let levels = [
                left.buffered_messages,
                left.buffered_bytes,
                left.cached_messages,
                left.cached_bytes,
            ];
            assert_eq!((levels, left.corrupt, left.dead_lettered), ([0; 4], 0, 0));
        }
    }
}

fn member(
    client_type: ClientType,
    flows: &[Flow],
    relay: &str,
    options: &[(&str, &str)],
) -> Member {
    let names = Vec::from_iter(flows.iter().map(|flow| flow.name())).join(",");
    let mut builder = Config::builder(client_type);
    // The routes name the proxy itself, which would take the relay out of the path.
    builder.set("endpoints", relay).set("use-route-endpoints", "false").set("ssl-enabled", "false");
    builder.set("startup-timeout", "50s").set("close-timeout", "50s");
    match client_type {
        ClientType::Producer => builder.set("topics", names).set("buffer.max-messages", "500000"),
        _ => builder.set("topic", &names).set("group", names).set("invisible-duration", "10s"),
    };
    for (key, value) in options {
        builder.set(*key, *value);
    }
    let session = Session::new(builder.build().unwrap()).unwrap();
    let connections = Arc::<AtomicU64>::default();
    let count = connections.clone();
    let listener = move |event: &Event| {
        count.fetch_add(matches!(event, Event::Connected { .. }).into(), Ordering::Relaxed);
    };
    session.on_event(listener).unwrap().detach();
    session.start().wait().unwrap();
    Member { session, connections }
}

fn label_of(flow: Flow, message: &ReceivedMessage) -> Label {
    Label { flow, number: str::from_utf8(message.body()).unwrap().trim().parse().unwrap() }
}

/// Takes an uneven time, so that messages which are free to overtake each other do.
async fn listen(
    ledger: Arc<Ledger>,
    flow: Flow,
    message: ReceivedMessage,
    seed: u64,
) -> ConsumeResult {
    let label = label_of(flow, &message);
    ledger.begin(label, message.message_id());
    let lot = draw(seed, flow.name(), label.number);
    if lot.is_multiple_of(4) {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    let succeeds = message.delivery_attempt() > 1 || !lot.is_multiple_of(REFUSE_ONE_IN);
    ledger.end(label, succeeds);
    if succeeds { ConsumeResult::Success } else { ConsumeResult::Failure }
}

async fn keep_receiving(
    consumer: SimpleConsumer,
    ledger: Arc<Ledger>,
    stop: CancellationToken,
) -> (u64, u64) {
    let (mut received, mut acked) = (0, 0);
    while let Some(outcome) = stop.run_until_cancelled(consumer.receive(32)).await {
        let messages = outcome.unwrap_or_else(|error| {
            assert!(error.is_retriable(), "{error}");
            Vec::new()
        });
        for message in &messages {
            let label = label_of(Flow::Simple, message);
            ledger.begin(label, message.message_id());
            ledger.end(label, true);
        }
        let results = consumer.ack_many(&messages).await;
        assert_eq!(results.len(), messages.len());
        received += messages.len() as u64;
        acked += results.iter().filter(|result| result.is_ok()).count() as u64;
    }
    (received, acked)
}
