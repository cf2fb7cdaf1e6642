//! Runs the `rmqctl` program.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, ExitStatus, Stdio};

use serde_json::Value;
use tokio::sync::mpsc;

use super::{PATIENCE, eventually};

pub fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rmqctl"));
    command.args(args).env_clear().stdin(Stdio::null());
    command
}

#[derive(Debug)]
pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub async fn finish(mut command: Command) -> Finished {
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished {
        status: output.status.code(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

/// The output of a command that must succeed against the gateway at `admin`.
pub async fn ask(admin: SocketAddr, args: &[&str]) -> String {
    let finished = finish(command(&[args, &["--admin", &admin.to_string()]].concat())).await;
    assert_eq!(finished.status, Some(0), "{args:?}: {finished:?}");
    finished.stdout
}

pub async fn ask_json(admin: SocketAddr, args: &[&str]) -> Value {
    serde_json::from_str(&ask(admin, &[args, &["--json"]].concat()).await).unwrap()
}

/// Runs the words of `line` against a gateway, with `--json`, and with time for a busy machine's clients.
pub async fn operate(admin: SocketAddr, line: &str) -> Finished {
    let mut run = command(&Vec::from_iter(line.split(' ')));
    run.args(["--json", "--admin", &admin.to_string()]);
    if !["top", "clients"].iter().any(|reading| line.starts_with(reading)) {
        run.args(["--wait", "60s"]);
    }
    finish(run).await
}

/// A child process whose stdout is read line by line. Dropping it kills it.
pub struct Running {
    pub child: Child,
    lines: mpsc::UnboundedReceiver<String>,
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let spawned = command.stdout(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|e| panic!("{:?}: {e}", command.get_program()));
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::unbounded_channel();
        std::thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { child, lines }
    }

    pub async fn line(&mut self) -> String {
        self.line_within(PATIENCE).await
    }

    pub async fn line_within(&mut self, limit: std::time::Duration) -> String {
        let line = tokio::time::timeout(limit, self.lines.recv()).await;
        line.expect("a line in time").expect("a line before the process ends")
    }

    pub async fn json_line(&mut self) -> Value {
        serde_json::from_str(&self.line().await).unwrap()
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("the process exits", async || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// `rmqctl gateway`, on free ports.
pub struct GatewayProcess {
    pub process: Running,
    pub listen: SocketAddr,
    pub admin: SocketAddr,
}

impl GatewayProcess {
    pub fn command(args: &[&str]) -> Command {
        let start = ["gateway", "--json", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"];
        command(&[&start, args].concat())
    }

    pub async fn start(command: Command) -> Self {
        let mut process = Running::start(command);
        let line = process.line().await;
        let ready: Value = serde_json::from_str(&line).unwrap();
        let [listen, admin] =
            ["listen", "admin"].map(|key| ready[key].as_str().unwrap().parse().unwrap());
        assert_eq!(line, format!(r#"{{"event":"ready","listen":"{listen}","admin":"{admin}"}}"#));
        Self { process, listen, admin }
    }
}
