//! An application on this project's own client, and an operator who changes it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use rmqcore::{ClientType, Config, ConfigBuilder, Session, Watch};
use serde_json::Value;

use super::eventually;
use super::rmqctl::{Finished, command, finish};

pub const RATE: &str = "custom.rate";

/// A client whose own `custom.rate` is 10, and which listens to it.
pub struct App {
    pub session: Session,
    heard: Arc<Mutex<Vec<String>>>,
    _listener: Watch,
}

pub fn config(gateway: SocketAddr, kind: ClientType, properties: &[(&str, &str)]) -> ConfigBuilder {
    let mut builder = Config::builder(kind);
    builder.set("endpoints", format!("http://{gateway}")).set("topic", "orders").set(RATE, "10");
    for patience in ["control.startup-wait", "request-timeout", "callback-timeout"] {
        builder.set(patience, "30s");
    }
    if kind != ClientType::Producer {
        builder.set("consumer-group", "workers");
    }
    for (key, value) in properties {
        builder.set_property(*key, *value).unwrap();
    }
    builder
}

impl App {
    /// A producer that takes any rate.
    pub async fn start(gateway: SocketAddr, properties: &[(&str, &str)]) -> Self {
        Self::with(config(gateway, ClientType::Producer, properties), |_| Ok(())).await
    }

    /// A producer that vetoes a rate over 100.
    pub async fn strict(gateway: SocketAddr, properties: &[(&str, &str)]) -> Self {
        let validator = |rate: &str| match rate.parse::<u32>() {
            Ok(..=100) => Ok(()),
            _ => Err(format!("{rate} would flood the database")),
        };
        Self::with(config(gateway, ClientType::Producer, properties), validator).await
    }

    pub async fn with(config: ConfigBuilder, validator: fn(&str) -> Result<(), String>) -> Self {
        let session = Session::new(config.build().unwrap()).unwrap();
        let validator = move |rate: String| std::future::ready(validator(&rate));
        session.dynamic().register_validated(RATE, validator).await.unwrap();
        let heard = Arc::<Mutex<Vec<String>>>::default();
        let log = heard.clone();
        let listener = session.dynamic().listen(RATE, move |change| {
            log.lock().unwrap().push(change.new.clone().unwrap());
        });
        session.start().await.unwrap();
        Self { session, heard, _listener: listener.unwrap() }
    }

    pub fn id(&self) -> &str {
        self.session.client_id()
    }

    pub fn value(&self, key: &str) -> String {
        self.session.config().get(key).unwrap().unwrap().value().to_owned()
    }

    /// Each new rate that the listener was told.
    pub fn heard(&self) -> Vec<String> {
        self.heard.lock().unwrap().clone()
    }

    pub async fn comes_to(&self, rate: &str) {
        let told = async || self.heard().last().is_some_and(|last| last == rate);
        eventually(&format!("the rate is {rate}"), told).await;
    }
}

/// Runs `rmqctl dynamic` with the words of `line`. Clients get the time that a busy machine needs,
/// and a `set` that names none is for all.
pub async fn dynamic(admins: &[SocketAddr], line: &str) -> Finished {
    let mut run = command(&["dynamic"]);
    run.args(line.split(' '));
    if (line.starts_with("set ") || line.starts_with("delete ")) && !line.contains("--wait") {
        run.args(["--wait", "60s"]);
    }
    if line.starts_with("set ") && !line.contains("--where") && !line.contains("--all") {
        run.arg("--all");
    }
    for admin in admins {
        run.args(["--admin", &admin.to_string()]);
    }
    finish(run).await
}

/// The JSON of a `rmqctl dynamic` command that must succeed.
pub async fn done(admin: SocketAddr, line: &str) -> Value {
    dynamic(&[admin], &format!("{line} --json")).await.json(0)
}

/// The state of each client in the JSON of a change or a status.
pub fn states(report: &Value) -> BTreeMap<&str, &str> {
    let clients = report["clients"].as_array().unwrap().iter();
    clients.map(|c| (c["client_id"].as_str().unwrap(), c["state"].as_str().unwrap())).collect()
}

impl Finished {
    #[track_caller]
    pub fn json(&self, status: i32) -> Value {
        assert_eq!(self.status, Some(status), "{self:?}");
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:?}"))
    }

    #[track_caller]
    pub fn assert_failed(&self, why: &str) {
        assert!(self.status == Some(1) && self.stderr.contains(why), "no \"{why}\" in {self:?}");
    }
}
