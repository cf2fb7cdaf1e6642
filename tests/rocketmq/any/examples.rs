//! The programs in examples/rust.

use std::path::Path;
use std::process::Command;

use crate::shared::rmqctl::{Running, finish};
use crate::support::*;

fn example(name: &str, place: &Place) -> Command {
    let path = Path::new(env!("CARGO_BIN_EXE_rmqctl")).with_file_name("examples").join(name);
    assert!(path.exists(), "{} is missing: run `cargo build --examples`", path.display());
    let mut command = Command::new(path);
    command.env_clear().envs(environment());
    command.env("ROCKETMQ_PRODUCER_TOPICS", &place.topic);
    command.env("ROCKETMQ_CONSUMER_TOPIC", &place.topic).env("ROCKETMQ_GROUP", &place.group);
    command
}

async fn run_pair(sender: &str, receiver: &str, place: &Place) {
    let sent = finish(example(sender, place)).await;
    assert_eq!(sent.status, Some(0), "{sent:?}");
    let id = sent.stdout.split_whitespace().last().unwrap();
    let mut receiving = Running::start(example(receiver, place));
    while receiving.line().await != format!("{id}: order 1001 is paid") {}
    receiving.signal("INT");
    assert_eq!(receiving.exit().await.code(), Some(0));
}

#[tokio::test]
async fn the_simple_consumer_example_prints_what_the_producer_example_sends() {
    run_pair("producer", "simple_consumer", &Place::new("rust-example-1")).await;
}

#[tokio::test]
async fn the_push_consumer_example_prints_what_the_producer_example_sends() {
    run_pair("producer", "push_consumer", &Place::new("rust-example-2")).await;
}

#[tokio::test]
async fn the_transaction_example_commits() {
    run_pair("transaction", "simple_consumer", &Place::new("rust-example-transaction")).await;
}

#[test]
fn the_manual_quotes_the_examples_as_they_are() {
    let squeeze = |code: &str| String::from_iter(code.split_whitespace());
    let examples = squeeze(concat!(
        include_str!("../../../examples/rust/producer.rs"),
        include_str!("../../../examples/rust/push_consumer.rs"),
        include_str!("../../../examples/rust/simple_consumer.rs"),
        include_str!("../../../examples/rust/transaction.rs"),
        include_str!("../../../examples/rust/replay.rs"),
        include_str!("../../../examples/rust/lite_topics.rs"),
        include_str!("../../../examples/rust/unit_test.rs"),
    ));
    let pages = [
        include_str!("../../../docs/messaging.md"),
        include_str!("../../../docs/rust.md"),
        include_str!("../../../docs/pull.md"),
        include_str!("../../../docs/lite-topics.md"),
    ];
    let blocks = Vec::from_iter(pages.iter().flat_map(|page| page.split("```rust").skip(1)));
    assert!(!blocks.is_empty());
    for block in blocks {
        let code = block.split_once("```").unwrap().0;
        assert!(examples.contains(&squeeze(code)), "this is in no example:{code}");
    }
}
