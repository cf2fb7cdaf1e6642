//! `DynamicConfig` against an applier that the test controls.

mod custom_keys;
mod options;
mod reload;

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use tempfile::TempDir;

use super::{Applier, Change, DynamicConfig, Reloaded};
use crate::config::{ClientType, Config};
use crate::error::{Error, Result};

const MARKER: &str = "MARKER-s3cret";

#[derive(Default)]
struct Server {
    offered: Mutex<Vec<Config>>,
    committed: Mutex<Vec<Config>>,
    reloads: Mutex<Vec<Result<Reloaded>>>,
    refusal: Mutex<Option<Error>>,
    /// `apply` waits while a test holds this.
    gate: Arc<tokio::sync::Mutex<()>>,
}

impl Applier for Server {
    fn apply(&self, candidate: Config) -> BoxFuture<'static, Result<()>> {
        let (gate, refusal) = (Arc::clone(&self.gate), self.refusal.lock().unwrap().clone());
        self.offered.lock().unwrap().push(candidate);
        async move {
            let _open = gate.lock().await;
            refusal.map_or(Ok(()), Err)
        }
        .boxed()
    }

    fn committed(&self, config: &Config) {
        self.committed.lock().unwrap().push(config.clone());
    }

    fn reload_finished(&self, outcome: &Result<Reloaded>) {
        self.reloads.lock().unwrap().push(outcome.clone());
    }
}

struct Client {
    dynamic: DynamicConfig,
    server: Arc<Server>,
    directory: TempDir,
}

fn content(lines: &str) -> String {
    format!("endpoints=127.0.0.1:1\ngroup=g\nreload-interval=10ms\ncallback-timeout=1m\n{lines}\n")
}

impl Client {
    fn producer(lines: &str) -> Self {
        Self::with_file(ClientType::Producer, lines)
    }

    fn with_file(kind: ClientType, lines: &str) -> Self {
        let directory = TempDir::new().unwrap();
        fs::write(directory.path().join("client.properties"), content(lines)).unwrap();
        Self::in_directory(kind, directory)
    }

    fn in_directory(kind: ClientType, directory: TempDir) -> Self {
        let config = Config::builder(kind).load_dir(&directory).build().unwrap();
        let server = Arc::<Server>::default();
        Self { dynamic: DynamicConfig::new(config, server.clone()), server, directory }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Saves by rename, so that no reader sees half of it.
    fn save(&self, lines: &str) {
        fs::write(self.path("new"), content(lines)).unwrap();
        fs::rename(self.path("new"), self.path("client.properties")).unwrap();
    }

    fn value(&self, key: &str) -> Option<String> {
        self.dynamic.current().get(key).unwrap().map(|entry| entry.value().to_owned())
    }

    fn offers(&self) -> usize {
        self.server.offered.lock().unwrap().len()
    }

    /// Returns what a listener has heard so far, each as `old>new`.
    fn record(&self, key: &str) -> impl Fn() -> Vec<String> + use<> {
        let heard = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&heard);
        let listener = move |change: &Change| {
            let [old, new] = [&change.old, &change.new].map(|v| v.as_deref().unwrap_or("none"));
            log.lock().unwrap().push(format!("{old}>{new}"));
        };
        self.dynamic.listen(key, listener).unwrap().detach();
        move || heard.lock().unwrap().clone()
    }
}

async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect("the condition never held");
}

async fn is_number(value: String) -> Result<(), String> {
    value.parse::<f64>().map(drop).map_err(|_| format!("{value} is not a number"))
}
