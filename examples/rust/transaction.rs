//! Sends a message only if a local change is made. It needs a topic of its own:
//! `scripts/rocketmq create --topic payments:TRANSACTION`.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use rmqcore::{ClientType, Config, Message, Producer, TransactionResolution};

#[tokio::main]
async fn main() -> rmqcore::Result<()> {
    // This stands for a database, which every producer of the topic can read.
    let paid_orders = Arc::new(Mutex::new(BTreeSet::new()));
    let config = Config::builder(ClientType::Producer)
        .set_default("endpoints", "http://127.0.0.1:8081")
        .set_default("topics", "payments")
        .load_external()
        .build()?;
    let producer = Producer::new(config)?;

    let orders = paid_orders.clone();
    producer.set_transaction_checker(move |message| {
        let is_paid = message.keys().iter().any(|key| orders.lock().unwrap().contains(key));
        // An order that is not paid yet may still be; the broker asks again.
        async move {
            if is_paid { TransactionResolution::Commit } else { TransactionResolution::Unknown }
        }
    })?;
    producer.start().await?;

    let message = Message::new("", "order 1001 is paid").with_key("1001");
    let transaction = producer.send_in_transaction(message).await?;
    println!("stored {}", transaction.receipt().message_id);
    paid_orders.lock().unwrap().insert("1001".to_owned());
    transaction.commit().await?;

    producer.close().await
}
