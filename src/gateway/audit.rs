//! The audit log: one JSON object a line, written off the threads that serve clients.

use std::fmt;
use std::fs::{File, OpenOptions};
use std::io::{Read, Seek, SeekFrom, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};

use super::overrides::{Edited, Override};
use super::selector::Selector;
use super::{identity::Summary, text};
use crate::error::{Error, ErrorKind, Result, printable};
use crate::wire::v1::{Client, ClientOutcome};

/// Room for a whole fleet of the default size to leave at once.
const MAX_BACKLOG: usize = 65_536;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub(super) enum Event {
    Connect,
    Change,
    Refusal { code: Option<i32>, reason: String },
    Leave { reason: String },
}

/// What an operator did to an override, or tried to.
#[derive(Serialize)]
pub(super) struct OverrideEvent {
    #[serde(flatten)]
    action: Action,
    key: String,
    #[serde(rename = "where")]
    selector: Selector,
}

#[derive(Serialize)]
#[serde(tag = "event")]
enum Action {
    #[serde(rename = "override-set")]
    Set { value: String, old_value: Option<String>, revision: u64, forced: bool },
    #[serde(rename = "override-delete")]
    Delete { old_value: Option<String>, revision: u64 },
    #[serde(rename = "override-veto")]
    Veto { value: String, client_id: String, reason: String },
}

impl OverrideEvent {
    pub(super) fn change(edited: &Edited, forced: bool) -> Option<Self> {
        if edited.is_unchanged() {
            return None;
        }
        let value = |entry: &Arc<Override>| entry.value.clone();
        let (old_value, revision) = (edited.old.as_ref().map(value), edited.document.revision);
        let action = match edited.new.as_ref().map(value) {
            Some(value) => Action::Set { value, old_value, revision, forced },
            None => Action::Delete { old_value, revision },
        };
        Some(Self::of(edited.new.as_ref().or(edited.old.as_ref())?, action))
    }

    pub(super) fn veto(entry: &Override, by: &ClientOutcome) -> Self {
        let ClientOutcome { client_id, reason, .. } = by.clone();
        Self::of(entry, Action::Veto { value: entry.value.clone(), client_id, reason })
    }

    fn of(entry: &Override, action: Action) -> Self {
        Self { action, key: entry.key.clone(), selector: entry.selector.clone() }
    }
}

impl fmt::Display for OverrideEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { action, key, selector } = self;
        let shown = |value: &Option<String>| value.as_deref().map_or("unset".to_owned(), printable);
        match action {
            Action::Set { value, old_value, revision, .. } => {
                let (new, old) = (printable(value), shown(old_value));
                write!(f, "set {key}={new} for {selector} (was {old}; revision {revision})")
            }
            Action::Delete { old_value, revision } => {
                write!(f, "deleted {key}={} for {selector} (revision {revision})", shown(old_value))
            }
            Action::Veto { value, client_id, .. } => {
                write!(f, "was refused {key}={} for {selector} by {client_id}", printable(value))
            }
        }
    }
}

#[derive(Serialize)]
struct Line<E, S> {
    time: String,
    #[serde(flatten)]
    event: E,
    #[serde(flatten)]
    subject: S,
}

#[derive(Serialize)]
struct Operator {
    operator_address: Option<SocketAddr>,
}

enum Job {
    Write(Timestamp, Event, Arc<Client>),
    WriteOverride(Timestamp, Box<OverrideEvent>, Operator),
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
        let mut file = OpenOptions::new().create(true).append(true).open(path).map_err(failed)?;
        // A crash can cut a line short, and the next record must not be lost with it.
        if ends_inside_a_line(path).unwrap_or(false) {
            file.write_all(b"\n").map_err(failed)?;
        }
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

    /// Unlike a client, an operator waits for the disk, so a change is in the file before it is
    /// acknowledged. It is also logged, so that a gateway with no audit log leaves a trace of it.
    pub(super) async fn record_override(&self, event: OverrideEvent, from: Option<SocketAddr>) {
        let at = from.map(|address| format!(" at {address}")).unwrap_or_default();
        tracing::info!("an operator{at} {}", text::escape(&event.to_string()));
        let Some(jobs) = &self.jobs else { return };
        let operator = Operator { operator_address: from };
        let job = Job::WriteOverride(Timestamp::now(), Box::new(event), operator);
        match tokio::time::timeout(FLUSH_TIMEOUT, jobs.send(job)).await {
            Ok(Ok(())) => self.flush().await,
            _ => count_loss(&self.lost, &"the disk is not keeping up"),
        }
    }

    /// How many records could not be written.
    pub(super) fn lost(&self) -> u64 {
        self.lost.load(Relaxed)
    }

    /// Waits a short while for all that was recorded to be in the file.
    pub(super) async fn flush(&self) {
        let Some(jobs) = &self.jobs else { return };
        let (done, written) = oneshot::channel();
        let flush = async {
            let _ = jobs.send(Job::Flush(done)).await;
            let _ = written.await;
        };
        if tokio::time::timeout(FLUSH_TIMEOUT, flush).await.is_err() {
            tracing::error!("the audit log's last records could not be written in time");
        }
    }
}

fn ends_inside_a_line(path: &Path) -> std::io::Result<bool> {
    // A pipe or a terminal has no length, and is never read.
    let Some(end) = path.metadata()?.len().checked_sub(1) else { return Ok(false) };
    let (mut file, mut last) = (File::open(path)?, [0]);
    file.seek(SeekFrom::Start(end))?;
    file.read_exact(&mut last)?;
    Ok(last != *b"\n")
}

fn write_all(mut backlog: mpsc::Receiver<Job>, mut file: File, lost: &AtomicU64) {
    while let Some(job) = backlog.blocking_recv() {
        let written = match job {
            Job::Write(time, event, client) => write(&mut file, time, event, Summary::of(&client)),
            Job::WriteOverride(time, event, operator) => write(&mut file, time, event, operator),
            Job::Flush(done) => {
                drop(done);
                continue;
            }
        };
        if let Err(cause) = written {
            count_loss(lost, &cause);
        }
    }
}

/// One write a line, so that gateways sharing a file never mix theirs.
fn write(
    file: &mut File,
    time: Timestamp,
    event: impl Serialize,
    subject: impl Serialize,
) -> std::io::Result<()> {
    let line = text::json(&Line { time: format!("{time:.3}"), event, subject })?;
    file.write_all((line + "\n").as_bytes())
}

fn count_loss(lost: &AtomicU64, cause: &dyn fmt::Display) {
    let total = lost.fetch_add(1, Relaxed) + 1;
    if total.is_power_of_two() {
        tracing::error!("the audit log has lost {total} records: {cause}");
    }
}
