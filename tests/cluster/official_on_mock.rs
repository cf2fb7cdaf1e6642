//! The official clients on `rmqctl mock`. They need only the jar and the packages that come with a server.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::shared::rmqctl::{Running, command};
use crate::support::*;

const TESTS: &str = env!("CARGO_MANIFEST_DIR");

async fn mock(flags: &[&str]) -> (Running, String) {
    let start = ["mock", "--json", "--listen", "127.0.0.1:0", "--brokers", "2"];
    let mut mock = Running::start(command(&[&start, flags].concat()));
    let address = mock.json_line().await["listen"].as_str().unwrap().to_owned();
    (mock, address)
}

#[tokio::test]
async fn java_sends_and_its_push_consumers_retry_and_dead_letter() {
    let (_mock, address) = mock(&["--group", "failing:max-attempts=2:backoff=10ms"]).await;
    let home = tempfile::tempdir().unwrap();
    let pod = |work: &[&str]| {
        let mut java = official_java(home.path());
        java.args([&format!("{TESTS}/tests/cluster/java/Pod.java"), &address, "app"]).args(work);
        java.stdin(Stdio::piped());
        Running::start(java)
    };
    let await_lines = async |mut pod: Running, lines: &[&str]| {
        let mut wanted = BTreeSet::from_iter(lines.iter().copied());
        let started = Instant::now();
        while !wanted.is_empty() {
            assert!(started.elapsed() < seconds(150), "no {wanted:?}");
            let line = pod.line_within(seconds(150)).await;
            assert!(!line.starts_with("error") && !line.ends_with(" 3"), "{line}");
            wanted.remove(&*line);
        }
        pod
    };
    // Its first two messages go to different brokers.
    let _sender = await_lines(pod(&["orders", "send", "1000"]), &["sent"]).await;
    let failures = ["failed java-0 1", "failed java-0 2", "failed java-1 1", "failed java-1 2"];
    let _failing = await_lines(pod(&["orders", "fail", "failing"]), &failures).await;
    // A dead letter keeps its attempts, as on a broker.
    await_lines(pod(&["%DLQ%failing", "consume", "reader"]), &["got java-0 4", "got java-1 4"])
        .await;
}

#[tokio::test]
async fn python_sends_receives_and_acks() {
    let ((_mock, address), home) = (mock(&[]).await, tempfile::tempdir().unwrap());
    let mut python = Command::new(variable("RMQCORE_CACHE") + "/official-python/bin/python");
    python.args(["-B", &format!("{TESTS}/tests/gateway_rocketmq/peers/peer.py"), &address]);
    python.args(["", "", "orders", "billing"]).env("HOME", home.path()).stdin(Stdio::piped());
    let mut python = Running::start(python);
    while python.line().await != "received" {}
}
