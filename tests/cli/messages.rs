//! `rmqctl send` and `receive`, where the server refuses every message.

use std::io::Write;
use std::process::Stdio;

use serde_json::Value;

use crate::support::*;

#[tokio::test]
async fn every_line_that_fails_is_reported_in_order_with_its_number() {
    let gateway = gateway().await;
    let input = [b"a\r\n\r\n", &vec![b'x'; 65 << 20][..], b"\n\xff\n", &b"b\n".repeat(2000), b"c"];
    let command = fed(client(&gateway, "send --topic t --json"), &input.concat());
    let words = [
        "error: line 1: sending to topic t",
        "standalone gateway",
        "line 2 is skipped",
        "error: line 3: it is longer than 64 MiB",
        "error: 2004 of 2004 lines were not confirmed",
    ];
    let results = expect(command, 1, &words).await.stdout;
    let number = |line| serde_json::from_str::<Value>(line).unwrap()["line"].as_u64().unwrap();
    assert!(results.lines().map(number).eq((1..=2005).filter(|number| *number != 2)));
}

#[tokio::test]
async fn a_fifo_line_that_fails_is_the_last_one_sent() {
    let gateway = gateway().await;
    let command = fed(client(&gateway, "send --topic t --message-group g --json"), b"a\nb\nc\n");
    let words = ["error: line 1: ", "nothing after line 1 was sent"];
    assert_eq!(expect(command, 1, &words).await.stdout.lines().count(), 1);
}

#[tokio::test]
async fn no_input_is_a_success() {
    let gateway = gateway().await;
    assert_eq!(expect(client(&gateway, "send --topic t"), 0, &[]).await.stdout, "");
    expect(client(&gateway, "receive --topic t --group g --count 0"), 0, &[]).await;
}

#[tokio::test]
async fn a_closed_stdout_does_not_hide_a_failed_line() {
    let gateway = gateway().await;
    let command = fed(unread(client(&gateway, "send --topic t --json")), b"a\nb\n");
    expect(command, 1, &["line 1: ", "line 2: "]).await;
}

#[tokio::test]
async fn send_needs_exactly_one_topic() {
    let gateway = gateway().await;
    for line in ["send", "send --set topics=a,b"] {
        expect(client(&gateway, line), 1, &["exactly one topic", "--topic"]).await;
    }
}

#[tokio::test]
async fn a_signal_stops_send_with_the_last_line_that_it_took() {
    let (gateway, files) = (gateway().await, folder(&[]));
    let mut command = client(&gateway, "send --topic t --json");
    let log = files.path().join("log");
    command.stdin(Stdio::piped()).stderr(std::fs::File::create(&log).unwrap());
    let mut running = Running::start(command);
    let mut stdin = running.child.stdin.take().unwrap();
    stdin.write_all(b"a\nunfinished").unwrap();
    assert_eq!(running.json_line().await["line"], 1);
    running.signal("INT");
    assert_eq!(running.exit().await.code(), Some(1));
    let log = std::fs::read_to_string(log).unwrap();
    assert!(log.contains("error: interrupted; nothing after line 1 was sent"), "{log}");
}

#[tokio::test]
async fn receive_exits_1_when_it_is_refused_or_has_no_topic() {
    let gateway = gateway().await;
    let command = client(&gateway, "receive --type push-consumer --topic t --group g");
    assert_eq!(expect(command, 1, &["error: ", "standalone gateway"]).await.stdout, "");
    expect(client(&gateway, "receive --group g"), 1, &["no subscription"]).await;
}
