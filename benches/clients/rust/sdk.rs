//! The works, through the Rust API.

use std::collections::VecDeque;
use std::future::ready;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use rmqcore::{
    ClientType, Config, ConfigBuilder, ConsumeResult, Message, Producer, PushConsumer,
    SimpleConsumer,
};

use crate::commands::{Client, Job, Latencies};
use crate::{BATCH, BODY, MESSAGE_GROUPS, Result, WINDOW};

pub struct Sdk {
    endpoint: String,
    producer: Producer,
    simple: Option<SimpleConsumer>,
    pushing: Vec<PushConsumer>,
}

fn builder(client_type: ClientType, endpoint: &str, topic: &str) -> ConfigBuilder {
    let mut builder = Config::builder(client_type);
    builder.load_env().set("endpoints", endpoint).set("topic", topic);
    builder
}

impl Sdk {
    pub async fn connect(endpoint: &str, topic: &str) -> Result<Self> {
        let producer = Producer::new(builder(ClientType::Producer, endpoint, topic).build()?)?;
        producer.start().await?;
        Ok(Self { endpoint: endpoint.into(), producer, simple: None, pushing: Vec::new() })
    }

    fn consumer_config(&self, client_type: ClientType, job: &Job) -> Result<Config> {
        Ok(builder(client_type, &self.endpoint, job.topic).set("group", job.group).build()?)
    }

    /// Each of `slots` has one send in flight, and `message` makes a slot's next.
    async fn keep_in_flight(
        &self,
        slots: usize,
        count: usize,
        message: impl Fn(usize) -> Message,
    ) -> Result<Latencies> {
        let mut latencies = Vec::with_capacity(count);
        let mut window = VecDeque::with_capacity(slots);
        while latencies.len() < count {
            let started = latencies.len() + window.len();
            if window.len() < slots && started < count {
                let message = message(started % slots);
                window.push_back((Instant::now(), self.producer.enqueue(message).await?));
            } else if let Some((began, pending)) = window.pop_front() {
                pending.await?;
                latencies.push(began.elapsed());
            }
        }
        Ok(latencies)
    }
}

impl Client for Sdk {
    async fn send(&mut self, job: Job<'_>) -> Result<Latencies> {
        let mut latencies = Vec::with_capacity(job.count);
        for _ in 0..job.count {
            let began = Instant::now();
            self.producer.send(Message::new(job.topic, BODY)).await?;
            latencies.push(began.elapsed());
        }
        Ok(latencies)
    }

    async fn flight(&mut self, job: Job<'_>) -> Result<Latencies> {
        self.keep_in_flight(WINDOW, job.count, |_| Message::new(job.topic, BODY)).await
    }

    async fn fifo(&mut self, job: Job<'_>) -> Result<Latencies> {
        let message = |slot| Message::new(job.topic, BODY).with_message_group(format!("g{slot}"));
        self.keep_in_flight(MESSAGE_GROUPS, job.count, message).await
    }

    async fn receive(&mut self, job: Job<'_>) -> Result<Latencies> {
        let consumer = match &self.simple {
            Some(consumer) => consumer,
            None => {
                let config = self.consumer_config(ClientType::SimpleConsumer, &job)?;
                let consumer = SimpleConsumer::new(config)?;
                consumer.start().await?;
                self.simple.insert(consumer)
            }
        };
        let (mut left, mut latencies) = (job.count, Vec::new());
        while left > 0 {
            let began = Instant::now();
            let messages = consumer.receive(left.min(BATCH).try_into()?).await?;
            consumer.ack_many(&messages).await.into_iter().collect::<rmqcore::Result<()>>()?;
            left -= messages.len();
            latencies.push(began.elapsed());
        }
        Ok(latencies)
    }

    async fn push(&mut self, job: Job<'_>) -> Result {
        let (calls, count) = (AtomicUsize::new(0), job.count);
        let config = self.consumer_config(ClientType::PushConsumer, &job)?;
        let consumer = PushConsumer::new(config, move |_| {
            match calls.fetch_add(1, Ordering::Relaxed) + 1 {
                1 => println!("first"),
                call if call == count => println!("done"),
                _ => {}
            }
            ready(ConsumeResult::Success)
        })?;
        consumer.start().await?;
        self.pushing.push(consumer);
        Ok(())
    }
}
