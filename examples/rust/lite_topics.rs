//! Sends to a lite topic and prints it through a batch listener, until Ctrl-C.

use std::time::Duration;

use rmqcore::{
    ClientType, Config, ConfigBuilder, ConsumeResult, Message, Producer, PushConsumer,
    ReceivedMessage, Session,
};
use tokio::signal::unix::{SignalKind, signal};

fn builder(client_type: ClientType) -> ConfigBuilder {
    let mut builder = Config::builder(client_type);
    builder.set_default("endpoints", "http://127.0.0.1:8081").set_default("topic", "chat");
    builder.load_external();
    builder
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let config = builder(ClientType::PushConsumer)
        .set_default("group", "readers")
        .set("lite", "true")
        .build()?;

    let session = Session::new(config)?;
    let closing = session.close_signal();
    let consumer = PushConsumer::batched_from_session(session, move |batch| {
        let handle = |message: &ReceivedMessage| match str::from_utf8(message.body()) {
            // Leaves the rest of the batch to the next consumer.
            _ if closing.has_begun() => ConsumeResult::Suspend(Duration::ZERO),
            Err(_) => ConsumeResult::DeadLetter,
            Ok(text) => {
                println!("{}: {}", message.message_id(), text.escape_debug());
                ConsumeResult::Success
            }
        };
        std::future::ready(batch.iter().map(handle).collect())
    })?;
    consumer.start().await?;

    let producer = Producer::new(builder(ClientType::Producer).build()?)?;
    producer.start().await?;
    consumer.subscribe_lite("room-7").await?;
    producer.send(Message::new("", "hello").with_lite_topic("room-7")).await?;

    interrupt.recv().await;
    producer.close().await?;
    Ok(consumer.close().await?)
}
