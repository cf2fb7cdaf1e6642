//! `rmqctl send` and `rmqctl receive`.

use std::io::{Seek, Write};
use std::process::Command;
use std::time::SystemTime;

use serde_json::{Value, json};

use crate::shared::rmqctl::{Finished, Running, command, finish};
use crate::support::*;

fn send(place: &Place, flags: &[&str], input: &[u8]) -> Command {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input).and_then(|()| stdin.rewind()).unwrap();
    let mut send = command(&["send", "--topic", &place.topic, "--tag", &place.tag]);
    send.args(flags).envs(environment()).stdin(stdin);
    send
}

fn receive(place: &Place, flags: &[&str]) -> Command {
    let mut receive = command(&["receive", "--topic", &place.topic, "--group", &place.group]);
    receive.args(["--set", &format!("tag={}", place.tag)]).args(flags).envs(environment());
    receive
}

async fn succeed(command: Command) -> Finished {
    let finished = finish(command).await;
    assert_eq!(finished.status, Some(0), "{finished:?}");
    finished
}

async fn lines(command: Command, count: usize) -> Vec<String> {
    let (mut running, mut lines) = (Running::start(command), Vec::new());
    while lines.len() < count {
        lines.push(running.line().await);
    }
    assert_eq!(running.exit().await.code(), Some(0));
    lines
}

async fn receive_json(place: &Place) -> Value {
    serde_json::from_str(&lines(receive(place, &["--json", "--count", "1"]), 1).await[0]).unwrap()
}

#[tokio::test]
async fn lines_come_out_in_order_however_the_file_was_saved_and_cannot_drive_a_terminal() {
    let place = Place::of("cli-fifo-1", "cli-fifo-group-1");
    let input = "\u{feff}one\r\n订单 \n\n\x1b[2J\r\u{202e}\r\nlast";
    let sent = succeed(send(&place, &["--message-group", "g"], input.as_bytes())).await;
    assert_eq!(sent.stdout.lines().count(), 4);
    assert!(sent.stderr.contains("line 3 is skipped"), "{sent:?}");
    let got = lines(receive(&place, &["--count", "4"]), 4).await;
    assert_eq!(got, ["one", "订单 ", r"\u{1b}[2J\r\u{202e}", "last"]);
}

#[tokio::test]
async fn json_carries_every_field_and_a_binary_body() {
    let place = Place::of("cli-priority-1", "cli-group-1");
    let flags = ["--json", "--key", "a", "--key", "b", "--property", "p=1=2", "--priority", "2"];
    let sent = succeed(send(&place, &flags, b"\0\xff\xfe\n")).await;
    let receipt: Value = serde_json::from_str(&sent.stdout).unwrap();
    let got = receive_json(&place).await;
    let expected = json!({
        "message_id": receipt["message_id"], "queue_offset": receipt["offset"],
        "topic": place.topic, "body_base64": "AP/+", "tag": place.tag, "keys": ["a", "b"],
        "properties": {"p": "1=2"}, "priority": 2, "delivery_attempt": 1, "deliver_at": null,
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(got.get(field), Some(value), "{field}");
    }
}

#[tokio::test]
async fn a_delay_counts_from_the_reading_of_the_line() {
    let (place, before) = (Place::of("cli-delay-1", "cli-group-2"), SystemTime::now());
    succeed(send(&place, &["--delay", "3s"], b"later\n")).await;
    let after = SystemTime::now();
    let due = receive_json(&place).await["deliver_at"].as_str().unwrap().parse::<jiff::Timestamp>();
    assert!((before + seconds(3)..after + seconds(3)).contains(&SystemTime::from(due.unwrap())));
}

#[tokio::test]
async fn a_failed_line_is_named_and_the_others_are_sent() {
    let place = Place::of("cli-normal-1", "cli-group-3");
    let input = [b"1\n", &vec![b'x'; (4 << 20) + 1][..], b"\n3\n"].concat();
    let sent = finish(send(&place, &["--json"], &input)).await;
    assert_eq!(sent.status, Some(1));
    assert!(sent.stderr.contains("error: line 2: the body has 4194305 bytes"), "{sent:?}");
    let results = sent.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let results = Vec::from_iter(results.map(|r| (r["line"].clone(), r["error"].is_string())));
    assert_eq!(results, [(json!(1), false), (json!(2), true), (json!(3), false)]);
    assert_eq!(sorted_bodies(&take(&place.consumer().await, 2).await), ["1", "3"]);
}

#[tokio::test]
async fn receive_takes_no_more_than_its_count() {
    let place = Place::of("cli-normal-2", "cli-group-4");
    place.send((0..10).map(|n| n.to_string())).await;
    let mut got = lines(receive(&place, &["--count", "3"]), 3).await;
    let rest = take(&place.consumer().await, 7).await;
    assert!(rest.iter().all(|message| message.delivery_attempt() == 1), "{rest:?}");
    got.extend(sorted_bodies(&rest));
    got.sort();
    assert_eq!(got, Vec::from_iter((0..10).map(|n| n.to_string())));
}

#[tokio::test]
async fn a_closed_stdout_loses_no_message() {
    let place = Place::of("cli-normal-3", "cli-group-5");
    let invisible_for_long = ["--set", "invisible-duration=1h"];
    for mut command in [send(&place, &[], b"1\n2\n3\n"), receive(&place, &invisible_for_long)] {
        command.stdout(std::io::pipe().unwrap().1);
        succeed(command).await;
    }
    assert_eq!(sorted_bodies(&take(&place.consumer().await, 3).await), ["1", "2", "3"]);
}

#[tokio::test]
async fn receive_runs_until_a_signal_and_acknowledges_what_it_printed() {
    let place = Place::of("cli-normal-4", "cli-group-6");
    let mut running = Running::start(receive(&place, &["--set", "invisible-duration=10s"]));
    place.send(["only"]).await;
    assert_eq!(running.line().await, "only");
    running.signal("TERM");
    assert_eq!(running.exit().await.code(), Some(0));
    let consumer = place.consumer().await;
    consumer.dynamic().set("await-duration", "15s").await.unwrap();
    assert_nothing_comes(&consumer).await;
}
