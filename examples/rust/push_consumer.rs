//! Prints each message from a listener, until Ctrl-C.

use rmqcore::{ClientType, Config, ConsumeResult, PushConsumer};
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let config = Config::builder(ClientType::PushConsumer)
        .set_default("endpoints", "http://127.0.0.1:8081")
        .set_default("group", "order-workers")
        .set_default("topic", "orders")
        .load_external()
        .build()?;

    // The listener may await or block.
    let consumer = PushConsumer::new(config, |message| async move {
        let body = String::from_utf8_lossy(message.body());
        println!("{}: {}", message.message_id(), body.escape_debug());
        ConsumeResult::Success
    })?;
    consumer.start().await?;

    interrupt.recv().await;
    Ok(consumer.close().await?)
}
