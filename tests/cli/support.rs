//! A gateway, a folder of files, and commands that use them.

use std::io::{Seek, Write};
use std::process::Command;

use rmqcore::gateway::{Gateway, Options};
use tempfile::TempDir;

pub use crate::shared::rmqctl::{Finished, Running, ask_json, finish};

/// A secret that no output may hold.
pub const MARKER: &str = "marker-5d41c7";

pub async fn gateway() -> Gateway {
    let mut options = Options::default();
    options.listen = "127.0.0.1:0".parse().unwrap();
    options.admin = options.listen;
    Gateway::start(options).await.unwrap()
}

/// `rmqctl` with the words of `line`, and an empty environment.
pub fn rmqctl(line: &str) -> Command {
    crate::shared::rmqctl::command(&Vec::from_iter(line.split_whitespace()))
}

/// [`rmqctl`], as a client of `gateway`, with deadlines that suit a very busy machine.
pub fn client(gateway: &Gateway, line: &str) -> Command {
    let mut command = rmqctl(line);
    command.env("ROCKETMQ_ENDPOINTS", format!("http://{}", gateway.listen_address()));
    command.envs(["REQUEST", "STARTUP"].map(|key| (format!("ROCKETMQ_{key}_TIMEOUT"), "60s")));
    command
}

pub fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

pub fn within(folder: &TempDir, mut command: Command) -> Command {
    command.current_dir(folder);
    command
}

pub fn fed(mut command: Command, input: &[u8]) -> Command {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input).and_then(|()| stdin.rewind()).unwrap();
    command.stdin(stdin);
    command
}

/// With a stdout whose reader has gone.
pub fn unread(mut command: Command) -> Command {
    command.stdout(std::io::pipe().unwrap().1);
    command
}

/// Runs `command`, which must exit with `status` and have each of `words` on stderr.
pub async fn expect(command: Command, status: i32, words: &[&str]) -> Finished {
    let shown = format!("{command:?}");
    let finished = finish(command).await;
    assert_eq!(finished.status, Some(status), "{shown}: {finished:?}");
    for word in words {
        assert!(finished.stderr.contains(word), "{shown}: no {word:?} in {finished:?}");
    }
    finished
}
