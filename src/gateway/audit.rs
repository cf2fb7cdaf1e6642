//! The audit log: one JSON object a line, written off the threads that serve clients.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};

use super::{identity::Summary, text};
use crate::error::{Error, ErrorKind, Result};
use crate::wire::v1::Client;

/// Room for a whole fleet of the default size to leave at once.
const MAX_BACKLOG: usize = 65_536;

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub(super) enum Event {
    Connect,
    Change,
    Refusal { code: Option<i32>, reason: String },
    Leave { reason: String },
}

#[derive(Serialize)]
struct Line<'a> {
    time: String,
    #[serde(flatten)]
    event: Event,
    #[serde(flatten)]
    client: Summary<'a>,
}

enum Job {
    Write(Timestamp, Event, Arc<Client>),
    Flush(oneshot::Sender<()>),
}

/// Without a file it records nothing.
#[derive(Clone, Default)]
pub(super) struct Audit {
    jobs: Option<mpsc::Sender<Job>>,
    lost: Arc<AtomicU64>,
}

impl Audit {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let failed = |cause| {
            let message = format!("cannot open the audit log {}: {cause}", path.display());
            Error::new(ErrorKind::Config, message)
        };
        let file = OpenOptions::new().create(true).append(true).open(path).map_err(failed)?;
        let (jobs, backlog) = mpsc::channel(MAX_BACKLOG);
        let audit = Self { jobs: Some(jobs), lost: Arc::default() };
        let lost = audit.lost.clone();
        let writer = std::thread::Builder::new().name("rmqcore-audit".to_owned());
        writer.spawn(move || write_all(backlog, file, &lost)).map_err(failed)?;
        Ok(audit)
    }

    /// Never blocks: a stalled disk costs records, which are counted, and not messages.
    pub(super) fn record(&self, event: Event, client: Arc<Client>) {
        if let Some(jobs) = &self.jobs
            && jobs.try_send(Job::Write(Timestamp::now(), event, client)).is_err()
        {
            count_loss(&self.lost, &"the disk is not keeping up");
        }
    }

    /// How many records could not be written.
    pub(super) fn lost(&self) -> u64 {
        self.lost.load(Relaxed)
    }

    /// Waits until all that was recorded is in the file.
    pub(super) async fn flush(&self) {
        let (done, written) = oneshot::channel();
        if let Some(jobs) = &self.jobs
            && jobs.send(Job::Flush(done)).await.is_ok()
        {
            let _ = written.await;
        }
    }
}

fn write_all(mut backlog: mpsc::Receiver<Job>, mut file: File, lost: &AtomicU64) {
    while let Some(job) = backlog.blocking_recv() {
        match job {
            Job::Write(time, event, client) => {
                let line = Line { time: format!("{time:.3}"), event, client: Summary::of(&client) };
                // One write a line, so that gateways sharing a file never mix theirs.
                let line = text::json(&line).map_err(std::io::Error::from);
                if let Err(cause) = line.and_then(|line| file.write_all((line + "\n").as_bytes())) {
                    count_loss(lost, &cause);
                }
            }
            Job::Flush(done) => drop(done),
        }
    }
}

fn count_loss(lost: &AtomicU64, cause: &dyn std::fmt::Display) {
    let total = lost.fetch_add(1, Relaxed) + 1;
    if total.is_power_of_two() {
        tracing::error!("the audit log has lost {total} records: {cause}");
    }
}
