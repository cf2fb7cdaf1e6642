//! What `compression` stores, and that it survives a retry.

use rmqcore::{ClientType, ConsumeResult, Message};

use crate::rocketmq::Listening;
use crate::support::*;

#[tokio::test]
async fn compressed_and_plain_bodies_arrive_whole_through_batching_and_a_retry() {
    let (topic, group) = tokio::join!(topic("NORMAL:1", ONLY_A), group(":retries"));
    let mut config = config(ClientType::Producer);
    config.set("compression", "gzip").set("batch.sends", "true").set("batch.linger", "100ms");
    let mut bodies = Vec::from_iter((0..8).map(|n| n.to_string().repeat([10, 100_000][n % 2])));
    let messages = bodies.iter().map(|body| Message::new(&topic, body.clone()));
    producer(&config).await.send_many(messages).await.into_iter().for_each(|it| drop(it.unwrap()));

    let config = subscribed(ClientType::PushConsumer, &group, &topic);
    let judge = |it: &rmqcore::ReceivedMessage| match it.delivery_attempt() {
        1 => ConsumeResult::Failure,
        _ => ConsumeResult::Success,
    };
    let (mut listening, mut retried) = (Listening::start(&config, judge).await, Vec::new());
    while retried.len() < bodies.len() {
        let (message, result) = listening.next_call().await;
        retried.extend((result == ConsumeResult::Success).then(|| text(&message)));
    }
    retried.sort();
    bodies.sort();
    assert!(retried == bodies);
}
