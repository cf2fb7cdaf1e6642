//! The tests in `c/`, each in a process of its own, with a mock cluster of its own.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use rmqcore::wire::v2::MessageType;

use crate::compile::{SANITIZERS, suite};
use crate::harness::{Proxy, Topic};
use crate::process::{command, command_for, succeed};

const FORK_TEST: &str = "a_fork_under_load_harms_neither_side";

static SANITIZED: LazyLock<PathBuf> = LazyLock::new(|| suite("suite", SANITIZERS));

fn run(program: &Path, test: &str) {
    let proxy = Proxy::start();
    proxy.script(|script| {
        script.backoff = vec![Duration::from_millis(10)];
        for (topic, message_type) in [
            ("c-normal-1", MessageType::Normal),
            ("c-normal-2", MessageType::Normal),
            ("c-normal-3", MessageType::Normal),
            ("c-fifo-1", MessageType::Fifo),
            ("c-fifo-2", MessageType::Fifo),
            ("c-delay-1", MessageType::Delay),
            ("c-priority-1", MessageType::Priority),
            ("c-transaction-1", MessageType::Transaction),
        ] {
            script.add_topic(topic, Topic::of(message_type));
        }
    });
    let folder = tempfile::tempdir().unwrap();
    succeed(
        command_for(program, &proxy.address())
            .arg(test)
            .current_dir(&folder)
            .env("HOME", folder.path()),
    );
    let written = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(
        written.filter(|name| name != "producer.properties").count(),
        0,
        "{test} left files"
    );
}

#[test]
fn every_c_test_passes_under_the_sanitizers() {
    let tests = succeed(&mut command(&SANITIZED));
    assert!(tests.lines().any(|test| test == FORK_TEST));
    std::thread::scope(|scope| {
        for test in tests.lines().filter(|test| *test != FORK_TEST) {
            scope.spawn(move || run(&SANITIZED, test));
        }
    });
}

#[test]
fn a_fork_under_load_harms_neither_side() {
    run(&suite("suite-plain", &[]), FORK_TEST);
}
