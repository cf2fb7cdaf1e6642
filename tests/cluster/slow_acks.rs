//! A broker that is held up in an ack drops the events that would let it pop the lite topic again.

use std::process::Command;

use rmqcore::ConsumeResult::{DeadLetter, Success};
use rmqcore::{ClientType, ReceivedMessage};

use crate::consumers::lite::{Chat, next};
use crate::rocketmq::{Listening, take};
use crate::shared::rmqctl::Running;
use crate::support::*;

/// More than one pop takes.
const BACKLOG: usize = 36;

async fn delay_acks() -> Running {
    let folder = std::env::var("RMQ_SERVER_DIR").unwrap();
    let pid = std::fs::read_to_string(format!("{folder}/broker-a.pid")).unwrap();
    let mut java = Command::new("java");
    java.args([
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/java/DelayAcks.java"),
        pid.trim(),
    ]);
    let mut debugger = Running::start(java);
    assert_eq!(debugger.line().await, "attached");
    debugger
}

#[tokio::test]
async fn a_lite_topics_backlog_arrives_though_the_broker_is_slow_to_end_each_ack() {
    let parent = topic("LITE:1", &["--broker", "broker-a"]).await;
    let chat = async |model| Chat::on(parent.clone(), "", model).await;
    let (push, wildcard, simple) =
        (chat("").await, chat(":wildcard").await, chat(":exclusive").await);
    send_all(push.messages("a", 0..BACKLOG)).await;
    let mut debugger = delay_acks().await;

    let expected = Vec::from_iter((0..BACKLOG).map(|n| format!("a-{n}/1")));
    let give_up = |it: &ReceivedMessage| if text(it) == "a-0" { Success } else { DeadLetter };
    let mut giving_up =
        Listening::start(&push.config(ClientType::PushConsumer, "a"), give_up).await;
    let mut listening = wildcard.listen("").await;
    let consumer = consumer(&simple.config(ClientType::SimpleConsumer, "a")).await;
    let (given_up, listened, taken) = tokio::join!(
        next(&mut giving_up, BACKLOG),
        next(&mut listening, BACKLOG),
        take(&consumer, BACKLOG)
    );
    assert_eq!(debugger.line().await, "delayed");
    assert_eq!(given_up, expected);
    assert_eq!(listened, expected);
    let taken = taken.iter().map(|it| format!("{}/{}", text(it), it.delivery_attempt()));
    assert_eq!(Vec::from_iter(taken), expected);
}
