//! Fault-free consumer scenarios, and what an application saw in one.
//!
//! A scenario stores a backlog, and has a [`Client`] consume it until every message has been handled
//! or dead-lettered. The application fails the bodies that start with "poison", and no others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rmqcore::{ClientType, ConsumeResult, Message, PushConsumer, ReceivedMessage};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::support::*;

#[derive(Clone, Copy)]
pub enum Kind {
    Simple { batch: u32 },
    Push { slots: u32 },
}

#[derive(Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    kind: Kind,
    /// Each has one queue.
    brokers: &'static [&'static str],
    messages: usize,
    /// With any, the topic and the consumer group are FIFO.
    message_groups: Option<usize>,
    poison: &'static [usize],
    /// How long the application takes over a listener call, or over the batch of one receive.
    work: Duration,
    /// Consumers that are closed at their first delivery. The one after them takes no time.
    restarts: usize,
}

pub const FIFO_POISON: Scenario = Scenario {
    name: "FIFO simple consumer, poison message",
    kind: Kind::Simple { batch: 1 },
    brokers: ONLY_A,
    messages: 30,
    message_groups: Some(30),
    poison: &[0],
    work: Duration::ZERO,
    restarts: 0,
};

pub const SLOW_FIFO_SIMPLE: Scenario = Scenario {
    name: "FIFO simple consumer, slow",
    kind: Kind::Simple { batch: 4 },
    brokers: BOTH,
    messages: 32,
    message_groups: Some(16),
    poison: &[],
    work: Duration::from_secs(4),
    restarts: 0,
};

pub const FIFO_PUSH_RESTARTS: Scenario = Scenario {
    name: "FIFO push consumer, orderly restarts",
    kind: Kind::Push { slots: 20 },
    brokers: ONLY_A,
    messages: 24,
    message_groups: Some(1),
    poison: &[],
    work: Duration::from_secs(4),
    restarts: MAX_ATTEMPTS as usize,
};

pub const SLOW_PUSH: Scenario = Scenario {
    name: "Push consumer, slow",
    kind: Kind::Push { slots: 4 },
    brokers: BOTH,
    messages: 48,
    message_groups: None,
    poison: &[],
    work: Duration::from_secs(4),
    restarts: 0,
};

pub const PUSH_POISON: Scenario = Scenario {
    name: "Push consumer, poison messages",
    kind: Kind::Push { slots: 20 },
    brokers: BOTH,
    messages: 60,
    message_groups: None,
    poison: &[0, 1, 25, 59],
    work: Duration::ZERO,
    restarts: 0,
};

pub const FIFO_PUSH_POISON: Scenario = Scenario {
    name: "FIFO push consumer, poison messages",
    message_groups: Some(6),
    ..PUSH_POISON
};

/// How long a simple consumer's nack keeps a message invisible.
pub const NACK_DELAY: Duration = Duration::from_millis(100);

/// What one consumer is to do.
pub struct Job {
    pub kind: Kind,
    pub topic: String,
    pub group: String,
    pub work: Duration,
    pub log: Log,
}

/// Runs one consumer at a time.
pub trait Client {
    async fn start(&mut self, job: Job);
    /// Closes the consumer in good order.
    async fn close(&mut self);
}

/// The body and attempt of each delivery to the application, in order.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<(String, u32)>>>);

impl Log {
    pub fn record(&self, body: String, attempt: u32) {
        self.0.lock().unwrap().push((body, attempt));
    }

    fn deliveries(&self) -> Vec<(String, u32)> {
        self.0.lock().unwrap().clone()
    }
}

pub fn is_poison(body: &str) -> bool {
    body.starts_with("poison")
}

impl Scenario {
    pub async fn run(&self, client: &mut impl Client) -> Outcome {
        let (shape, traits) = match self.message_groups {
            Some(_) => ("FIFO:1", ":fifo:retries"),
            None => ("NORMAL:1", ":retries"),
        };
        let (topic, group) = tokio::join!(topic(shape, self.brokers), group(traits));
        let sent = Vec::from_iter((0..self.messages).map(|number| self.message(&topic, number)));
        send_all(sent.clone()).await;
        let is_spread = stored(&topic).await.values().filter(|count| **count > 0).count() == 2;
        assert_eq!(is_spread, self.brokers == BOTH, "the backlog is on the wrong brokers");

        let log = Log::default();
        let observe = async || Outcome {
            sent: sent.clone(),
            deliveries: log.deliveries(),
            dead_letters: dead_letters(&group).await,
        };
        for run in 0..=self.restarts {
            let (is_last, mut seen) = (run == self.restarts, log.deliveries().len());
            let work = if is_last && run > 0 { Duration::ZERO } else { self.work };
            let (topic, group) = (topic.clone(), group.clone());
            client.start(Job { kind: self.kind, topic, group, work, log: log.clone() }).await;
            let mut quiet_since = Instant::now();
            let is_over = comes_true(async || {
                if log.deliveries().len() > seen {
                    (seen, quiet_since) = (log.deliveries().len(), Instant::now());
                    return !is_last;
                }
                // Reading the dead-letter queue starts processes, so it waits for a lull.
                if quiet_since.elapsed() < work + seconds(3) {
                    return false;
                }
                quiet_since = Instant::now();
                observe().await.is_settled()
            });
            assert!(is_over.await, "{}: stalled after {:?}", self.name, log.deliveries());
            client.close().await;
        }
        observe().await
    }

    fn message(&self, topic: &str, number: usize) -> Message {
        let prefix = if self.poison.contains(&number) { "poison" } else { "good" };
        let message = Message::new(topic, format!("{prefix}-{number}"));
        match self.message_groups {
            Some(groups) => message.with_message_group(format!("order-{}", number % groups)),
            None => message,
        }
    }
}

pub struct Outcome {
    /// The broker confirmed all of these.
    pub sent: Vec<Message>,
    pub deliveries: Vec<(String, u32)>,
    pub dead_letters: BTreeSet<String>,
}

pub fn body(message: &Message) -> &str {
    str::from_utf8(message.body()).unwrap()
}

impl Outcome {
    /// For each body sent, the attempts at which the application saw it.
    pub fn attempts(&self) -> BTreeMap<&str, Vec<u32>> {
        let mut attempts = BTreeMap::from_iter(self.sent.iter().map(|sent| (body(sent), vec![])));
        for (body, attempt) in &self.deliveries {
            attempts.get_mut(&**body).unwrap().push(*attempt);
        }
        attempts
    }

    fn is_settled(&self) -> bool {
        self.attempts().into_iter().all(|(body, attempts)| {
            self.dead_letters.contains(body) || !(is_poison(body) || attempts.is_empty())
        })
    }
}

/// This library as the client.
#[derive(Default)]
pub struct Ours(Option<(CancellationToken, JoinHandle<()>)>);

impl Client for Ours {
    async fn start(&mut self, job: Job) {
        let stop = CancellationToken::new();
        let task = match job.kind {
            Kind::Simple { batch } => tokio::spawn(receive(job, batch, stop.clone())),
            Kind::Push { slots } => tokio::spawn(listen(job, slots, stop.clone())),
        };
        self.0 = Some((stop, task));
    }

    async fn close(&mut self) {
        let (stop, task) = self.0.take().unwrap();
        stop.cancel();
        task.await.unwrap();
    }
}

async fn receive(job: Job, batch: u32, stop: CancellationToken) {
    let config = subscribed(ClientType::SimpleConsumer, &job.group, &job.topic);
    let consumer = consumer(&config).await;
    while !stop.is_cancelled() {
        let messages = consumer.receive(batch).await.unwrap();
        messages.iter().for_each(|got| job.log.record(text(got), got.delivery_attempt()));
        if !messages.is_empty() {
            sleep(job.work).await;
        }
        for message in &messages {
            match is_poison(&text(message)) {
                true => consumer.change_invisible_duration(message, NACK_DELAY).await.unwrap(),
                false => consumer.ack(message).await.unwrap(),
            }
        }
    }
    consumer.close().await.unwrap();
}

async fn listen(job: Job, slots: u32, stop: CancellationToken) {
    let mut config = subscribed(ClientType::PushConsumer, &job.group, &job.topic);
    config.set("consumption-thread-count", slots.to_string());
    let listener = move |message: ReceivedMessage| {
        job.log.record(text(&message), message.delivery_attempt());
        async move {
            sleep(job.work).await;
            if is_poison(&text(&message)) { ConsumeResult::Failure } else { ConsumeResult::Success }
        }
    };
    let consumer = PushConsumer::new(config.build().unwrap(), listener).unwrap();
    consumer.start().await.unwrap();
    stop.cancelled().await;
    consumer.close().await.unwrap();
}
