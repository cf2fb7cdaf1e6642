//! Groups' lag, as `rmqctl lag` reads it. It is read in the background, and only for the groups
//! that someone looks at, so a slow broker never holds up a page.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use crate::runtime::lock;
use crate::{ClientType, Config, ConfigBuilder, PullConsumer, Result};

const REFRESH: Duration = Duration::from_secs(10);
/// An older reading is not shown.
const MAX_AGE: Duration = Duration::from_secs(120);
const READ_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_READERS: usize = 4;
const MAX_READINGS: usize = 1024;

/// Makes a pull consumer safe for looking at a live group, whose name its pulls would otherwise
/// carry: one would take up an operator's pending reset of it.
pub fn for_browsing(mut builder: ConfigBuilder) -> ConfigBuilder {
    builder.set_default("pull.group", "TOOLS_CONSUMER");
    // An operator who has paused every client must still be able to look.
    builder.set_default("control.allow-keys", "");
    builder
}

/// A namespace, a group and a topic.
type Subscription = [String; 3];

pub(super) struct Lag {
    file: PathBuf,
    readers: Semaphore,
    readings: Mutex<HashMap<Subscription, Reading>>,
}

#[derive(Default)]
struct Reading {
    ready: Option<Result<i64, String>>,
    /// When it was made. `None` while the next one is.
    time: Option<Instant>,
}

impl Lag {
    pub(super) fn new(file: &Path) -> Result<Arc<Self>> {
        let (file, readers) = (file.to_owned(), Semaphore::new(MAX_READERS));
        let lag = Self { file, readers, readings: Mutex::default() };
        lag.config(&["", "group", "topic"].map(String::from))
            .map_err(|it| it.context("--lag-config-file"))?;
        Ok(Arc::new(lag))
    }

    /// The file is read each time, so a rotated key is taken up.
    fn config(&self, [namespace, group, topic]: &Subscription) -> Result<Config> {
        let mut builder = for_browsing(Config::builder(ClientType::PullConsumer));
        builder.load_file(&self.file).set("group", group).set("topic", topic);
        if !namespace.is_empty() {
            builder.set("namespace", namespace);
        }
        builder.set_default("log-level", "warn").build()
    }

    /// How many messages wait for the group, or why that is not known. `None` until it is read.
    pub(super) fn of(self: &Arc<Self>, subscription: Subscription) -> Option<Result<i64, String>> {
        let mut readings = lock(&self.readings);
        readings.retain(|_, reading| reading.time.is_none_or(|time| time.elapsed() < MAX_AGE));
        let is_due = readings.get(&subscription).map_or(readings.len() < MAX_READINGS, |reading| {
            reading.time.is_some_and(|time| time.elapsed() > REFRESH)
        });
        if is_due {
            readings.entry(subscription.clone()).or_default().time = None;
            tokio::spawn(self.clone().refresh(subscription.clone()));
        }
        readings.get(&subscription)?.ready.clone()
    }

    async fn refresh(self: Arc<Self>, subscription: Subscription) {
        let _reader = self.readers.acquire().await;
        let ready = match timeout(READ_TIMEOUT, self.read(&subscription)).await {
            Ok(ready) => ready.map_err(|error| error.message().to_owned()),
            Err(_) => Err(format!("the cluster gave no answer in {READ_TIMEOUT:?}")),
        };
        let reading = Reading { ready: Some(ready), time: Some(Instant::now()) };
        lock(&self.readings).insert(subscription, reading);
    }

    async fn read(&self, subscription: &Subscription) -> Result<i64> {
        let consumer = PullConsumer::new(self.config(subscription)?)?;
        consumer.start().await?;
        let queues = consumer.progress(&subscription[2]).await;
        consumer.close().await?;
        Ok(queues?.iter().map(|queue| queue.ready).sum())
    }
}
