//! A producer and a push consumer with default options: ours, and the official Java client's.

use std::collections::HashSet;
use std::io::Write;
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use rmqcore::{
    ClientType, Config, ConsumeResult, Event, Message, Producer, PushConsumer, ReceivedMessage,
};
use tempfile::TempDir;

use crate::peers::java;
use crate::support::eventually;
use crate::support::rmqctl::{Running, finish};

/// JVMs that start together on two cores miss their own timeouts.
static ONE_START_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// Runs `scripts/rocketmq`.
pub async fn server(args: &[&str]) {
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/rocketmq"));
    script.args(args);
    let finished = finish(script).await;
    assert_eq!(finished.status, Some(0), "{finished:?}");
}

pub struct Ours {
    pub producer: Producer,
    _consumer: PushConsumer,
    received: Arc<Mutex<HashSet<String>>>,
    /// The reason for each connection that either has lost.
    pub disconnects: Arc<Mutex<Vec<String>>>,
}

impl Ours {
    /// `name` is that of its topic and its group.
    pub async fn start(endpoint: SocketAddr, name: &str) -> Self {
        server(&["create", "--topic", name, "--group", name]).await;
        let config = |client_type| {
            let mut builder = Config::builder(client_type);
            builder.set("endpoints", format!("http://{endpoint}")).set("topic", name);
            if client_type == ClientType::PushConsumer {
                builder.set("group", name);
            }
            builder.set("startup-timeout", "60s").build().unwrap()
        };
        let (received, disconnects) =
            (Arc::<Mutex<HashSet<_>>>::default(), Arc::<Mutex<Vec<_>>>::default());
        let ids = received.clone();
        let listener = move |message: ReceivedMessage| {
            ids.lock().unwrap().insert(message.message_id().to_owned());
            async { ConsumeResult::Success }
        };
        let producer = Producer::new(config(ClientType::Producer)).unwrap();
        let consumer = PushConsumer::new(config(ClientType::PushConsumer), listener).unwrap();
        for session in [&*producer, &*consumer] {
            session.start().await.unwrap();
            let reasons = disconnects.clone();
            let note = move |event: &Event| {
                if let Event::Disconnected { reason, .. } = event {
                    reasons.lock().unwrap().push(reason.clone());
                }
            };
            session.on_event(note).unwrap().detach();
        }
        Self { producer, _consumer: consumer, received, disconnects }
    }

    /// The new message's id.
    pub async fn send(&self, body: &str) -> String {
        self.producer.send(Message::new("", body.to_owned())).await.unwrap().message_id
    }

    pub async fn receives(&self, ids: &[String]) {
        let has_all = async || ids.iter().all(|id| self.received.lock().unwrap().contains(id));
        eventually("our consumer has every message", has_all).await;
    }
}

pub struct Java {
    pub process: Running,
    _home: TempDir,
}

impl Java {
    pub async fn start(endpoint: SocketAddr, name: &str) -> Self {
        let (_turn, home) = (ONE_START_AT_A_TIME.lock().await, TempDir::new().unwrap());
        server(&["create", "--topic", name, "--group", name]).await;
        let mut command = java("operations", "App", home.path()).await;
        command.args([&endpoint.to_string(), name, name]).stdin(Stdio::piped());
        let mut process = Running::start(command);
        while process.line().await != "ready" {}
        Self { process, _home: home }
    }

    pub fn tell(&mut self, line: &str) {
        writeln!(self.process.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    pub async fn sends_and_receives(&mut self) {
        self.tell("echo");
        assert_eq!(self.process.line().await, "received");
    }
}
