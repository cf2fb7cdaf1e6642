//! The programs in examples/rust that need a cluster.

use std::path::Path;
use std::process::Command;

use rmqcore::Message;

use super::lite::Chat;
use crate::shared::rmqctl::Running;
use crate::support::*;

async fn assert_prints_hello(example: &str, topic: &str, group: Option<&str>) {
    let folder = Path::new(env!("CARGO_BIN_EXE_rmqctl")).with_file_name("examples");
    let mut command = Command::new(folder.join(example));
    command.env_clear().envs(environment()).env("ROCKETMQ_TOPIC", topic);
    command.envs(group.map(|group| ("ROCKETMQ_GROUP", group)));
    let mut running = Running::start(command);
    assert!(running.line().await.ends_with(": hello"));
    running.signal("INT");
    assert_eq!(running.exit().await.code(), Some(0));
}

#[tokio::test]
async fn the_replay_example_prints_what_was_sent_before_it() {
    let topic = topic("NORMAL", BOTH).await;
    send_all([Message::new(&topic, "hello")]).await;
    assert_prints_hello("replay", &topic, None).await;
}

#[tokio::test]
async fn the_lite_example_prints_what_it_sends() {
    let Chat { parent, group } = Chat::new("", "").await;
    assert_prints_hello("lite_topics", &parent, Some(&group)).await;
}
