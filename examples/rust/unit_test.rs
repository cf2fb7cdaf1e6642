//! A unit test's worth of the mock cluster. It needs no server.

use std::time::{Duration, SystemTime};

use rmqcore::mock::MockCluster;
use rmqcore::{ClientType, Config, Message, Producer, SimpleConsumer};

#[tokio::main]
async fn main() -> rmqcore::Result<()> {
    let mock = MockCluster::start()?;
    let config =
        |client_type| Config::builder(client_type).set("endpoints", mock.endpoints()).clone();
    let producer = Producer::new(config(ClientType::Producer).build()?)?;
    producer.start().await?;

    let hour = Duration::from_secs(3600);
    producer
        .send(Message::new("reminders", "pay").with_deliver_at(SystemTime::now() + hour))
        .await?;
    assert_eq!(mock.messages("reminders")?[0].body(), "pay");
    mock.advance(hour)?;

    let mut config = config(ClientType::SimpleConsumer);
    let consumer =
        SimpleConsumer::new(config.set("group", "billing").set("topic", "reminders").build()?)?;
    consumer.start().await?;
    consumer.ack(&consumer.receive(1).await?[0]).await?;
    assert!(mock.backlog("reminders", "billing")?.is_empty());
    consumer.close().await.and(producer.close().await)
}

#[test]
fn a_reminder_comes_after_an_hour() {
    main().unwrap();
}
