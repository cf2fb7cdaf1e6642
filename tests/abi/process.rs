//! Runs C programs, and reads what they print.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;
use std::{env, thread};

use crate::compile::ROOT;

const PATIENCE: Duration = Duration::from_secs(90);

/// With none of the caller's own RocketMQ variables.
pub fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    for (name, _) in
        env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("ROCKETMQ_"))
    {
        command.env_remove(name);
    }
    command
}

/// Pointed at a plaintext server, with timeouts that suit a loaded machine.
pub fn command_for(program: &Path, endpoint: &str) -> Command {
    let mut command = command(program);
    command.envs([
        ("ROCKETMQ_ENDPOINTS", endpoint),
        ("ROCKETMQ_SSL_ENABLED", "false"),
        ("ROCKETMQ_REQUEST_TIMEOUT", "20s"),
        ("ROCKETMQ_STARTUP_TIMEOUT", "60s"),
    ]);
    command
}

pub fn example_config() -> String {
    format!("{ROOT}/examples/config")
}

/// Its stdout, after checking that it succeeded.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// A running `examples/c/session.c`.
pub struct SessionExample {
    child: Child,
    lines: Receiver<String>,
    pub client_id: String,
    pub server_settings: Vec<String>,
}

impl SessionExample {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = channel();
        thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let mut example =
            Self { child, lines, client_id: String::new(), server_settings: Vec::new() };
        while example.client_id.is_empty() {
            let line = example.next_line();
            match line.strip_prefix("ready ") {
                Some(id) => example.client_id = id.to_owned(),
                None => example.server_settings.push(line),
            }
        }
        example
    }

    #[track_caller]
    pub fn next_line(&self) -> String {
        self.lines.recv_timeout(PATIENCE).expect("the example ended or fell silent")
    }

    /// Interrupts it, and checks that it closes cleanly.
    pub fn stop(mut self) {
        succeed(Command::new("sh").args(["-c", &format!("kill -INT {}", self.child.id())]));
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for SessionExample {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
