//! `rmqctl peek`, `lag`, `offsets reset` and `dlq`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::{Duration, SystemTime};

use rmqcore::{ClientType, Message, ReceivedMessage, SimpleConsumer};
use serde_json::{Value, json};

use super::pull::{bodies, named, store};
use crate::rocketmq::{sorted_bodies, take};
use crate::shared::rmqctl::{Running, command, finish};
use crate::support::*;

fn rmqctl(args: &[&str]) -> Command {
    let mut command = command(args);
    command.envs(environment());
    command
}

pub async fn succeed(args: &[&str]) -> String {
    let finished = finish(rmqctl(args)).await;
    assert_eq!(finished.status, Some(0), "{args:?}: {finished:?}");
    finished.stdout
}

async fn fail(args: &[&str]) -> String {
    let finished = finish(rmqctl(args)).await;
    assert_eq!(finished.status, Some(1), "{args:?}: {finished:?}");
    finished.stderr
}

async fn json_lines(args: &[&str]) -> Vec<Value> {
    let text = succeed(&[args, &["--json"]].concat()).await;
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn sorted(lines: &str) -> Vec<String> {
    BTreeSet::from_iter(lines.lines().map(String::from)).into_iter().collect()
}

/// Exactly `count`, unacked.
async fn receive(consumer: &SimpleConsumer, count: usize) -> Vec<ReceivedMessage> {
    let mut messages = Vec::new();
    eventually("messages", async || {
        messages.extend(consumer.receive((count - messages.len()) as u32).await.unwrap());
        messages.len() == count
    })
    .await;
    messages
}

#[tokio::test]
async fn peek_stops_at_the_end_and_leaves_a_live_group_untouched() {
    let (topic, group) = tokio::join!(topic("NORMAL:2", BOTH), group(""));
    let live = consumer(&subscribed(ClientType::SimpleConsumer, &group, &topic)).await;
    let (early, late) = (named(&topic, "early", 30), named(&topic, "late", 30));
    store(&topic, early.clone()).await;
    let cut = jiff::Timestamp::try_from(SystemTime::now()).unwrap().to_string();
    store(&topic, late.iter().map(|it| it.clone().with_tag("late"))).await;
    let (all, lag) = (bodies(&[early, late.clone()].concat()), ["lag", "-t", &topic, "-g", &group]);
    let before = json_lines(&lag).await;

    let peek = async |flags: &[&str]| {
        succeed(&[&["peek", "-t", &topic, "-g", &group], flags].concat()).await
    };
    assert_eq!(sorted(&peek(&[]).await), all);
    assert_eq!(sorted(&peek(&["--from", "1h"]).await), all);
    assert_eq!(sorted(&peek(&["--from", &cut]).await), bodies(&late));
    assert_eq!(sorted(&peek(&["--set", "tag=late"]).await), bodies(&late));
    assert_eq!(peek(&["--set", "tag=none"]).await + &peek(&["--from", "end"]).await, "");
    assert_eq!(peek(&["--count", "7"]).await.lines().count(), 7);
    assert_eq!(json_lines(&lag).await, before);

    let received = take(&live, 60).await;
    assert_eq!(sorted_bodies(&received), all);
    assert!(received.iter().all(|message| message.delivery_attempt() == 1));
    assert_eq!(peek(&["--from", "committed"]).await, "");
}

#[tokio::test]
async fn peek_follows_and_prints_the_json_that_receive_does() {
    let (topic, group) = tokio::join!(topic("NORMAL", BOTH), group(""));
    let mut following = Running::start(rmqctl(&["peek", "-t", &topic, "--follow", "--json"]));
    let mut lines = Vec::new();
    for body in ["one\n\x1b", "two"] {
        send_all([Message::new(&topic, body).with_key("k").with_property("p", "1")]).await;
        lines.push(following.line().await);
    }
    following.signal("TERM");
    assert_eq!(following.exit().await.code(), Some(0));
    let received =
        succeed(&["receive", "-t", &topic, "-g", &group, "--json", "--batch", "-n", "2"]).await;
    assert_eq!(sorted(&lines.join("\n")), sorted(&received));
}

/// For each queue: the broker's offset, the consumer's, and their difference.
type Table = BTreeMap<(String, String, i64), [i64; 3]>;

async fn mqadmin_progress(group: &str) -> Table {
    // It fails until the name server has heard of a new retry topic.
    let mut text = String::new();
    eventually("mqadmin's answer", async || {
        text = server(&["admin", "consumerProgress", "-g", group]).await;
        text.contains("Diff Total")
    })
    .await;
    let row = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [topic, broker, id, end, committed, diff, ..] if broker.starts_with("broker-") => {
            let numbers = [end, committed, diff].map(|number| number.parse().unwrap());
            Some(((topic.into(), broker.into(), id.parse().unwrap()), numbers))
        }
        _ => None,
    };
    // It also lists the retry queues that have never had a message.
    text.lines().filter_map(row).filter(|(_, [end, ..])| *end > 0).collect()
}

#[tokio::test]
async fn lag_agrees_with_mqadmin_also_on_retries() {
    let (topic, group) = (topic("NORMAL:2", BOTH).await, group(":retries").await);
    store(&topic, numbered(&topic, 200)).await;
    let lag = async || json_lines(&["lag", "-t", &topic, "-g", &group]).await.remove(0);
    let fresh = lag().await;
    assert_eq!((&fresh["ready"], &fresh["queues"][0]["committed"]), (&json!(200), &Value::Null));

    let consumer = consumer(&subscribed(ClientType::SimpleConsumer, &group, &topic)).await;
    let messages = receive(&consumer, 70).await;
    consumer.ack_many(&messages[5..]).await.into_iter().for_each(Result::unwrap);
    for message in &messages[..5] {
        consumer.change_invisible_duration(message, Duration::from_millis(500)).await.unwrap();
    }
    consumer.close().await.unwrap();
    // Retries, and what the close released, come back through the retry queues.
    eventually("the retries", async || lag().await["ready"] == 135).await;
    let (theirs, ours) = (mqadmin_progress(&group).await, lag().await);
    let row = |it: &Value| {
        let ([topic, broker], number) =
            (["topic", "broker"].map(|key| it[key].as_str().unwrap().into()), |key| {
                it[key].as_i64()
            });
        (
            (topic, broker, number("queue_id").unwrap()),
            ["end", "committed", "ready"].map(|key| number(key).unwrap_or(0)),
        )
    };
    assert_eq!(Table::from_iter(ours["queues"].as_array().unwrap().iter().map(row)), theirs);
    assert!(theirs.keys().any(|(topic, ..)| topic.starts_with("%RETRY%")));
    let table = succeed(&["lag", "-t", &topic, "-g", &group]).await;
    assert!(table.contains("135 ready. Not counted: messages that are in flight"), "{table}");
}

async fn assert_reset_gives_everything_again(shape: &str, traits: &str) {
    let (topic, group) = tokio::join!(topic(shape, BOTH), group(traits));
    let messages = named(&topic, "m", 40);
    let grouped = |(n, it): (usize, &Message)| match shape {
        "FIFO" => it.clone().with_message_group((n % 8).to_string()),
        _ => it.clone(),
    };
    store(&topic, messages.iter().enumerate().map(grouped)).await;
    // The member is on another proxy than the one that rmqctl asks.
    let mut config = subscribed(ClientType::SimpleConsumer, &group, &topic);
    let member = consumer(config.set("endpoints", "127.0.0.1:8181")).await;
    take(&member, 40).await;
    let plan = ["offsets", "reset", "-t", &topic, "-g", &group, "--to", "beginning"];
    let (execute, ready) = ([&plan[..], &["--execute"]].concat(), async || {
        json_lines(&["lag", "-t", &topic, "-g", &group]).await[0]["ready"].clone()
    });
    let refusal = fail(&execute).await;
    assert!(refusal.contains("has members") && refusal.contains(member.client_id()), "{refusal}");
    member.close().await.unwrap();
    eventually("the member has left", async || json_lines(&plan).await[0]["members"] == json!([]))
        .await;
    let shown = succeed(&plan).await;
    assert!(shown.contains("nothing has changed; add --execute"), "{shown}");
    assert_eq!(ready().await, 0);

    let done = json_lines(&execute).await.remove(0);
    assert!(
        done["executed"] == true
            && done["queues"].as_array().unwrap().iter().all(|it| it["new"] == 0)
    );
    assert_eq!(sorted_bodies(&take(&consumer(&config).await, 40).await), bodies(&messages));
}

#[tokio::test]
async fn a_reset_waits_for_the_group_to_stop_and_then_it_gets_everything_again() {
    tokio::join!(
        assert_reset_gives_everything_again("NORMAL", ""),
        assert_reset_gives_everything_again("FIFO", ":fifo"),
    );
}

#[tokio::test]
async fn a_reset_to_the_end_skips_the_backlog_and_needs_a_group_that_exists() {
    let (topic, group) = tokio::join!(topic("NORMAL", BOTH), group(""));
    store(&topic, numbered(&topic, 20)).await;
    let typo =
        fail(&["offsets", "reset", "-t", &topic, "-g", "no-such", "--to", "end", "--execute"])
            .await;
    assert!(typo.contains("create the group no-such"), "{typo}");
    succeed(&["offsets", "reset", "-t", &topic, "-g", &group, "--to", "end", "--execute"]).await;
    send_all([Message::new(&topic, "new")]).await;
    let consumer = consumer(&subscribed(ClientType::SimpleConsumer, &group, &topic)).await;
    assert_eq!(sorted_bodies(&take(&consumer, 1).await), ["new"]);
}

#[tokio::test]
async fn dead_letters_are_listed_and_each_is_resent_once_to_its_own_topic() {
    let (topics, group) = (
        tokio::join!(topic("NORMAL", BOTH), topic("FIFO", BOTH), topic("DELAY", BOTH)),
        group(":retries").await,
    );
    let mut config = subscribed(ClientType::SimpleConsumer, &group, &topics.0);
    config
        .subscribe(&topics.1, rmqcore::Filter::tag("*"))
        .subscribe(&topics.2, rmqcore::Filter::tag("*"));
    let mut sent = named(&topics.0, "m", 6);
    sent.push(Message::new(&topics.1, "fifo").with_message_group("g"));
    sent.push(Message::new(&topics.2, "delayed").with_deliver_at(SystemTime::now() + seconds(1)));
    send_all(sent.into_iter().map(|it| it.with_tag("t").with_key("k").with_property("p", "1")))
        .await;
    let consumer = consumer(&config).await;
    let originals = receive(&consumer, 8).await;
    for message in &originals {
        consumer.dead_letter(message).await.unwrap();
    }
    eventually("the dead letters", async || dead_letters(&group).await.len() == 8).await;
    let (list, resend) = (["dlq", "list", "-g", &group], ["dlq", "resend", "-g", &group]);
    let pair = |it: &Value| {
        [&it["original_message_id"], &it["original_topic"]]
            .map(|it| it.as_str().unwrap().to_owned())
    };
    assert_eq!(
        BTreeSet::from_iter(json_lines(&list).await.iter().map(pair)),
        originals.iter().map(|it| [it.message_id(), it.topic()].map(String::from)).collect()
    );

    let resend =
        |flags: &'_ [&str]| Vec::from_iter(resend.iter().chain(flags).map(|it| it.to_string()));
    let run = async |flags: &[&str]| {
        succeed(&Vec::from_iter(resend(flags).iter().map(String::as_str))).await
    };
    let plan = run(&["--all"]).await;
    assert!(plan.contains(&format!("6 to {}", topics.0)) && plan.contains("every group"), "{plan}");
    let one = originals[0].message_id();
    let missing = fail(&["dlq", "resend", "-g", &group, one, "NO-SUCH-ID", "--execute"]).await;
    assert!(missing.contains("no dead letter NO-SUCH-ID; nothing was sent"), "{missing}");
    assert_eq!(stored(&topics.0).await.values().sum::<usize>(), 6);

    let content = |it: &ReceivedMessage| {
        format!(
            "{} {} {:?}",
            it.topic(),
            text(it),
            (it.tag(), it.keys(), it.properties(), it.message_group())
        )
    };
    assert_eq!(run(&["--all", "--execute"]).await.lines().count(), 8 + 1);
    assert_eq!(
        BTreeSet::from_iter(take(&consumer, 8).await.iter().map(content)),
        originals.iter().map(content).collect()
    );
    assert_eq!(run(&["--all", "--execute"]).await, "there is nothing to send\n");
    assert!(json_lines(&list).await.iter().all(|letter| letter["pending"] == false));
    run(&[one, "--execute"]).await;
    assert_eq!(
        Vec::from_iter(take(&consumer, 1).await.iter().map(content)),
        [content(&originals[0])]
    );
}

#[tokio::test]
async fn a_dead_letter_whose_topic_is_gone_is_named_and_holds_up_no_other() {
    let (gone, kept, group) = tokio::join!(topic("NORMAL", BOTH), topic("NORMAL", BOTH), group(""));
    let mut ids = Vec::new();
    for topic in [&gone, &kept] {
        send_all(numbered(topic, 4)).await;
        let consumer = consumer(&subscribed(ClientType::SimpleConsumer, &group, topic)).await;
        for message in receive(&consumer, 4).await {
            consumer.dead_letter(&message).await.unwrap();
            ids.push(message.message_id().to_owned());
        }
        consumer.close().await.unwrap();
    }
    server(&["admin", "deleteTopic", "-c", "DefaultCluster", "-t", &gone]).await;
    let is_gone = async || default_producer().await.route(&gone).await.is_err();
    eventually("the proxy has forgotten it", is_gone).await;
    let errors = fail(&["dlq", "resend", "-g", &group, "--all", "--execute"]).await;
    assert!(ids[..4].iter().all(|id| errors.contains(id)), "{errors}");
    assert!(errors.contains("4 dead letters have no topic"), "{errors}");
    eventually("the copies", async || stored(&kept).await.values().sum::<usize>() == 8).await;
}
