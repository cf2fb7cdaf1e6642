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

    // The listener runs on the core's thread, so it hands work that may block to ours.
    let runtime = tokio::runtime::Handle::current();
    let consumer = PushConsumer::new(config, move |message| {
        let work = runtime.spawn_blocking(move || {
            let body = String::from_utf8_lossy(message.body());
            println!("{}: {}", message.message_id(), body.escape_debug());
            ConsumeResult::Success
        });
        async { work.await.unwrap_or(ConsumeResult::Failure) }
    })?;
    consumer.start().await?;

    interrupt.recv().await;
    Ok(consumer.close().await?)
}
