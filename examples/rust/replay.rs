//! Prints a topic's messages of the last hour, and then each new one, until Ctrl-C.

use std::time::{Duration, SystemTime};

use rmqcore::{ClientType, Config, ErrorKind, Position, PullConsumer};
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let config = Config::builder(ClientType::PullConsumer)
        .set_default("endpoints", "http://127.0.0.1:8081")
        .set_default("topic", "orders")
        .load_external()
        .build()?;
    let consumer = PullConsumer::new(config)?;
    consumer.start().await?;
    consumer.seek_all(Position::Time(SystemTime::now() - Duration::from_secs(3600))).await?;

    loop {
        let polled = tokio::select! {
            polled = consumer.poll(256) => polled,
            _ = interrupt.recv() => break,
        };
        match polled {
            Ok(messages) => {
                for message in messages {
                    let body = String::from_utf8_lossy(message.body());
                    println!("{}: {}", message.message_id(), body.escape_debug());
                }
            }
            Err(gap) if gap.kind() == ErrorKind::OffsetOutOfRange => eprintln!("{gap}"),
            Err(outage) if outage.is_retriable() => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(consumer.close().await?)
}
