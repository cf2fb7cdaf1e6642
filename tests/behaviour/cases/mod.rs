//! What a cluster does, with one set of expected results for the mock and for RocketMQ.

mod attempts;
mod filters;
mod pulling;
mod raw;
mod sending;

use std::time::Duration;

use rmqcore::{
    ClientType, Filter, Message, Producer, PullConsumer, ReceivedMessage, SimpleConsumer,
};

use super::server::Server;

/// Only a hang reaches it.
const PATIENCE: Duration = Duration::from_secs(120);

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it never came")
}

pub fn bodies(messages: &[ReceivedMessage]) -> Vec<String> {
    messages.iter().map(|it| String::from_utf8(it.body().to_vec()).unwrap()).collect()
}

fn sorted(mut texts: Vec<String>) -> Vec<String> {
    texts.sort();
    texts
}

pub async fn producer(server: &Server) -> Producer {
    let producer = Producer::new(server.config(ClientType::Producer).build().unwrap()).unwrap();
    producer.start().await.map(|()| producer).unwrap()
}

/// One after another, so that they are stored in this order.
pub async fn send(server: &Server, messages: impl IntoIterator<Item = Message>) {
    let producer = producer(server).await;
    for message in messages {
        producer.send(message).await.unwrap();
    }
    producer.close().await.unwrap();
}

pub async fn consumer(server: &Server, group: &str, topic: &str, filter: Filter) -> SimpleConsumer {
    let mut config = server.config(ClientType::SimpleConsumer);
    config.set("group", group).subscribe(topic, filter);
    let consumer = SimpleConsumer::new(config.build().unwrap()).unwrap();
    consumer.start().await.map(|()| consumer).unwrap()
}

pub async fn puller(server: &Server, group: &str, topic: &str, filter: Filter) -> PullConsumer {
    let mut config = server.config(ClientType::PullConsumer);
    config.set("group", group).subscribe(topic, filter);
    let consumer = PullConsumer::new(config.build().unwrap()).unwrap();
    consumer.start().await.map(|()| consumer).unwrap()
}

/// Receives and acks this many.
pub async fn take(consumer: &SimpleConsumer, count: usize) -> Vec<ReceivedMessage> {
    let mut taken = Vec::new();
    in_time(async {
        while taken.len() < count {
            let messages = consumer.receive((count - taken.len()) as u32).await.unwrap();
            consumer.ack_many(&messages).await.into_iter().for_each(Result::unwrap);
            taken.extend(messages);
        }
    })
    .await;
    taken
}

pub async fn pull(consumer: &PullConsumer, count: usize) -> Vec<ReceivedMessage> {
    let mut taken = Vec::new();
    in_time(async {
        while taken.len() < count {
            taken.extend(consumer.poll((count - taken.len()) as u32).await.unwrap());
        }
    })
    .await;
    taken
}
