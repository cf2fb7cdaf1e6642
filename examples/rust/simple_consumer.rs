//! Asks for messages, prints them and acknowledges them, until Ctrl-C.

use rmqcore::{ClientType, Config, SimpleConsumer};
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let config = Config::builder(ClientType::SimpleConsumer)
        .set_default("endpoints", "http://127.0.0.1:8081")
        .set_default("group", "order-workers")
        .set_default("topic", "orders")
        .load_external()
        .build()?;
    let consumer = SimpleConsumer::new(config)?;
    consumer.start().await?;

    loop {
        let received = tokio::select! {
            received = consumer.receive(16) => received,
            _ = interrupt.recv() => break,
        };
        let messages = match received {
            Err(outage) if outage.is_retriable() => continue,
            received => received?,
        };
        for message in messages {
            let body = String::from_utf8_lossy(message.body());
            println!("{}: {}", message.message_id(), body.escape_debug());
            if let Err(error) = consumer.ack(&message).await {
                eprintln!("{} will come again: {error}", message.message_id());
            }
        }
    }
    Ok(consumer.close().await?)
}
