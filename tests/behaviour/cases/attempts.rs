//! Invisibility, attempts and dead letters, in ordinary and FIFO groups.

use rmqcore::wire::v2::Code;

use super::raw::{Raw, labels};
use super::*;

/// One queue with these bodies, and a consumer of it in a new group.
async fn start(traits: &str, bodies: &[&'static str]) -> (Server, Raw, [String; 2]) {
    let (server, is_fifo) = (Server::with_brokers(1), traits.contains("fifo"));
    let (topic, group) = tokio::join!(
        server.topic(if is_fifo { "FIFO" } else { "NORMAL" }, 1),
        server.group(traits)
    );
    let message = |body: &&'static str| match Message::new(&topic, *body) {
        message if is_fifo => message.with_message_group(*body),
        message => message,
    };
    send(&server, bodies.iter().map(message)).await;
    // A broker lists a message in its queue a moment after it has confirmed it.
    pull(&puller(&server, &group, &topic, Filter::tag("*")).await, bodies.len()).await;
    let raw = Raw::start(&server, &group, &topic).await;
    (server, raw, [topic, group])
}

#[tokio::test]
async fn a_message_is_invisible_until_its_time_is_up_and_then_its_handle_is_refused() {
    let (server, raw, _) = start("", &["a", "b"]).await;
    assert_eq!(raw.poll(2, seconds(9)).await.0, Code::IllegalInvisibleTime);
    let first = raw.pop_for(2, seconds(10)).await;
    assert_eq!(labels(&first), ["a@1", "b@1"]);
    let renewed = raw.hide(&first[1], seconds(600), false).await;
    server.pass(seconds(10)).await;
    let again = raw.pop(2).await;
    assert_eq!(labels(&again), ["a@2"]);
    assert_eq!(raw.ack(&first[0]).await, Code::InvalidReceiptHandle);
    let acks = [raw.ack(&again[0]).await, raw.ack(&again[0]).await, raw.ack(&renewed).await];
    assert_eq!(acks, [Code::Ok; 3]);
    raw.assert_finds_nothing().await;
}

#[tokio::test]
async fn a_nack_costs_an_attempt_and_a_suspension_does_not() {
    let (_server, raw, _) = start("", &["a"]).await;
    raw.nack(&raw.pop(1).await[0]).await;
    let second = raw.pop(1).await;
    raw.hide(&second[0], Duration::ZERO, true).await;
    assert_eq!([labels(&second), labels(&raw.pop(1).await)], [["a@2"], ["a@2"]]);
}

#[tokio::test]
async fn the_proxy_dead_letters_a_spent_message_and_tells_only_a_pull_its_origin() {
    let (server, raw, [topic, group]) = start(":retries", &["a"]).await;
    for attempt in ["a@1", "a@2", "a@3"] {
        let delivery = raw.pop(1).await;
        assert_eq!(labels(&delivery), [attempt]);
        raw.nack(&delivery[0]).await;
    }
    // The topic is made by the poll that finds the message spent.
    let (dead, sender) = (format!("%DLQ%{group}"), producer(&server).await);
    in_time(async {
        raw.assert_finds_nothing().await;
        while sender.route(&dead).await.is_err() {
            raw.assert_finds_nothing().await;
        }
    })
    .await;
    let reader = server.group("").await;
    let pulled = pull(&puller(&server, &reader, &dead, Filter::tag("*")).await, 1).await;
    let received = take(&consumer(&server, &reader, &dead, Filter::tag("*")).await, 1).await;
    assert_eq!([bodies(&pulled), bodies(&received)], [["a"], ["a"]]);
    assert_eq!([pulled[0].original_topic(), received[0].original_topic()], [Some(&*topic), None]);

    // It keeps its attempts, so a group with no more than the first has finds it spent too.
    assert_eq!([pulled[0].delivery_attempt(), received[0].delivery_attempt()], [5, 5]);
    Raw::start(&server, &server.group(":retries").await, &dead).await.assert_finds_nothing().await;
}

#[tokio::test]
async fn a_fifo_queue_is_locked_until_its_whole_batch_is_acked() {
    let (_server, raw, _) = start(":fifo", &["a", "b", "c"]).await;
    let batch = raw.pop(2).await;
    assert_eq!(labels(&batch), ["a@1", "b@1"]);
    raw.ack(&batch[0]).await;
    raw.assert_finds_nothing().await;
    raw.ack(&batch[1]).await;
    assert_eq!(labels(&raw.pop(2).await), ["c@1"]);
}

#[tokio::test]
async fn a_fifo_group_pops_again_from_the_first_unacked_and_counts_an_attempt_for_all_of_that() {
    let (_server, raw, _) = start(":fifo", &["a", "b", "c", "d"]).await;
    let batch = raw.pop(3).await;
    raw.ack(&batch[0]).await;
    raw.ack(&batch[2]).await;
    raw.nack(&batch[1]).await;
    let batch = raw.pop(3).await;
    assert_eq!(labels(&batch), ["b@2", "c@2", "d@1"]);
    // A suspension counts too, and what a smaller pop leaves out starts again at 1.
    for delivery in &batch {
        raw.hide(delivery, Duration::ZERO, true).await;
    }
    let batch = raw.pop(1).await;
    assert_eq!(labels(&batch), ["b@3"]);
    raw.ack(&batch[0]).await;
    assert_eq!(labels(&raw.pop(3).await), ["c@1", "d@1"]);
}

#[tokio::test]
async fn a_fifo_queue_goes_on_behind_a_dead_letter() {
    let (_server, raw, _) = start(":fifo:retries", &["a", "b"]).await;
    for attempt in ["a@1", "a@2", "a@3", "b@1"] {
        let delivery = raw.pop(1).await;
        assert_eq!(labels(&delivery), [attempt]);
        raw.nack(&delivery[0]).await;
    }
}
