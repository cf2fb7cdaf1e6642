//! `rmqctl mock`, with the commands that read and write messages.

use serde_json::Value;

use crate::support::*;

#[tokio::test]
async fn it_has_the_declared_topics_and_serves_pulls_on_the_same_port() {
    let flags =
        "--brokers 2 --topic orders:normal:1 --group billing:max-attempts=2 --no-auto-create";
    let mut mock = Running::start(rmqctl(&format!("mock --json --listen 127.0.0.1:0 {flags}")));
    let endpoints = format!("http://{}", mock.json_line().await["listen"].as_str().unwrap());
    let client = |line: &str| {
        let mut command = rmqctl(line);
        command.env("ROCKETMQ_ENDPOINTS", &endpoints).env("ROCKETMQ_REQUEST_TIMEOUT", "60s");
        command
    };
    expect(fed(client("send --topic orders"), b"a\nb\n"), 0, &[]).await;
    expect(fed(client("send --topic refunds"), b"a\n"), 1, &["refunds was not declared"]).await;
    let peek =
        client(&format!("peek --json --topic orders --from 1h --set pull.endpoints={endpoints}"));
    let peeked = expect(peek, 0, &[]).await.stdout;
    let brokers = peeked.lines().map(|line| line.parse::<Value>().unwrap()["broker"].to_string());
    assert_eq!(std::collections::BTreeSet::from_iter(brokers).len(), 2, "{peeked}");
    let received =
        expect(client("receive --set group=billing --set topic=orders --count 2"), 0, &[]).await;
    assert!(["a\nb\n", "b\na\n"].contains(&&*received.stdout), "{received:?}");
    mock.signal("TERM");
    assert_eq!(mock.exit().await.code(), Some(0));
}

#[tokio::test]
async fn bad_flags_are_named() {
    for (flags, status, words) in [
        ("--topic orders:ordered", 2, "`fifo`"),
        ("--group billing:retries", 2, "max-attempts=N"),
        ("--listen 0.0.0.0:0", 1, "not on loopback"),
        ("--listen 127.0.0.1:0 --group billing:backoff=1ms", 1, "backoff"),
    ] {
        expect(rmqctl(&format!("mock {flags}")), status, &[words]).await;
    }
}

#[tokio::test]
async fn the_topic_flag_replaces_the_subscriptions_of_a_file() {
    let mut mock = Running::start(rmqctl("mock --json --listen 127.0.0.1:0"));
    let endpoints = format!("http://{}", mock.json_line().await["listen"].as_str().unwrap());
    let common = format!("endpoints={endpoints}\nrequest-timeout=60s\nstartup-timeout=60s");
    let own = format!("pull.endpoints={endpoints}\ngroup=g\nsubscriptions.refunds.expression=*");
    let files = folder(&[("client.properties", &common), ("consumer.properties", &own)]);
    let client = |line: &str| within(&files, rmqctl(&format!("{line} --config-dir .")));
    expect(fed(client("send -t refunds"), b"refund\n"), 0, &[]).await;
    expect(fed(client("send -t orders"), b"order\n"), 0, &[]).await;
    for (line, printed) in [
        ("peek -t orders", "order\n"),
        ("receive -t orders -n 1", "order\n"),
        ("receive -n 1", "refund\n"),
    ] {
        assert_eq!(expect(client(line), 0, &[]).await.stdout, printed, "{line}");
    }
}
