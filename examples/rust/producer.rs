//! Sends one message. On the server of `scripts/rocketmq start`: `cargo run --example producer`.

use rmqcore::{ClientType, Config, Message, Producer};

#[tokio::main]
async fn main() -> rmqcore::Result<()> {
    let config = Config::builder(ClientType::Producer)
        .set_default("endpoints", "http://127.0.0.1:8081")
        .set_default("topics", "orders")
        .load_external()
        .build()?;
    let producer = Producer::new(config)?;
    producer.start().await?;

    // An empty topic stands for the one in `topics`.
    let message = Message::new("", "order 1001 is paid").with_tag("paid").with_key("1001");
    let receipt = producer.send(message).await?;
    println!("sent {}", receipt.message_id);

    producer.close().await
}
