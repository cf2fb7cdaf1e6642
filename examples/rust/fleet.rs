//! A small fleet with things wrong in it, to look at in the console: `fleet ENDPOINTS`. One billing
//! pod fails every message, version 1.2 of billing is slow, audit-export floods its topic, and the
//! two versions of shipping have different filters. It runs until it is stopped.

use std::time::Duration;

use rmqcore::{
    ClientType, Config, ConfigBuilder, ConsumeResult, Filter, Message, Producer, PushConsumer,
    Result,
};
use tokio::time::sleep;

/// An app, its version, and the last part of the pod's name.
type Pod = (&'static str, &'static str, &'static str);

fn config(endpoints: &str, kind: ClientType, (app, version, pod): Pod) -> ConfigBuilder {
    let mut config = Config::builder(kind);
    config.set("endpoints", endpoints).set("properties.env", "demo");
    config.set("properties.app", app).set("properties.version", version);
    config.set("properties.instance", format!("{app}-{pod}"));
    config
}

async fn producer(endpoints: &str, pod: Pod, topic: &'static str, pause: Duration) -> Result<()> {
    let mut config = config(endpoints, ClientType::Producer, pod);
    let producer = Producer::new(config.set("topics", topic).build()?)?;
    let is_a_fraction = async |value: String| match value.parse() {
        Ok(0.0..=1.0) => Ok(()),
        _ => Err("a discount rate is from 0 to 1".to_owned()),
    };
    producer.dynamic().register_validated("custom.discount-rate", is_a_fraction).await?;
    producer.start().await?;
    tokio::spawn(async move {
        loop {
            // The console shows the failures, as when an operator blocks the topic.
            let _ = producer.send(Message::new(topic, "order").with_tag("paid")).await;
            sleep(pause).await;
        }
    });
    Ok(())
}

async fn consumer(
    endpoints: &str,
    pod: Pod,
    (group, tags): (&str, &str),
    (milliseconds, result): (u64, ConsumeResult),
) -> Result<PushConsumer> {
    let mut config = config(endpoints, ClientType::PushConsumer, pod);
    config.set("group", group).subscribe("orders", Filter::tag(tags));
    let consumer = PushConsumer::new(config.build()?, move |_| async move {
        sleep(Duration::from_millis(milliseconds)).await;
        result
    })?;
    consumer.start().await?;
    Ok(consumer)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let endpoints = &std::env::args().nth(1).ok_or("usage: fleet ENDPOINTS")?;
    let billing = ("order-workers", "*");
    let (quick, slow) = ((5, ConsumeResult::Success), (900, ConsumeResult::Success));
    let _consumers = [
        consumer(endpoints, ("billing", "1.1", "4kq7x"), billing, quick).await?,
        consumer(endpoints, ("billing", "1.1", "m2v9d"), billing, (1, ConsumeResult::Failure))
            .await?,
        consumer(endpoints, ("billing", "1.2", "8zt5w"), billing, slow).await?,
        consumer(endpoints, ("billing", "1.2", "r6hn3"), billing, slow).await?,
        consumer(endpoints, ("shipping", "3.0", "b7xw2"), ("shipping", "paid"), quick).await?,
        consumer(endpoints, ("shipping", "3.1", "t4c8j"), ("shipping", "paid||refunded"), quick)
            .await?,
    ];
    for pod in ["5fj2p", "w9l6s"] {
        producer(endpoints, ("checkout", "2.4", pod), "orders", Duration::from_millis(100)).await?;
    }
    producer(endpoints, ("audit-export", "0.9", "g3d8n"), "audit", Duration::from_millis(4))
        .await?;
    println!("ready");
    std::future::pending().await
}
