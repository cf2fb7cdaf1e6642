//! The audit log: one JSON object a line, written off the threads that serve clients. Refusals of
//! clients, by the gateway or the upstream, are reported to it and to the log.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};

use crate::error::{Error, ErrorKind, Result, printable};
use crate::gateway::common::{LogThrottle, Selector, escape, label};
use crate::gateway::overrides::{Edited, Override};
use crate::runtime::lock;
use crate::wire::v1::list_refusals_response::Refusal;
use crate::wire::v1::{Client, ClientOutcome};

/// Enough for the default `--max-clients` to disconnect at once.
const MAX_BACKLOG: usize = 65_536;
const MAX_KEPT_REFUSALS: usize = 256;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);
/// How many of a refused client's properties, topics and filters are kept.
const MAX_ITEMS: usize = 64;
const MAX_TEXT_CHARS: usize = 512;
const MAX_STREAM_REPORTS_PER_SECOND: u32 = 50;
const MAX_ROUTE_REPORTS_PER_SECOND: u32 = 10;

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub(crate) enum Event {
    Connect,
    Change,
    Refusal { code: Option<i32>, reason: String },
    Leave { reason: String },
}

#[derive(Clone, Serialize)]
pub(crate) struct Operator {
    /// The name of their token, if it has one.
    #[serde(rename = "operator", skip_serializing_if = "Option::is_none")]
    pub(crate) name: Option<String>,
    #[serde(rename = "operator_address")]
    pub(crate) address: SocketAddr,
}

/// What an operator did to an override, or tried to.
#[derive(Serialize)]
pub(crate) struct OverrideEvent {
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
    Set {
        value: String,
        old_value: Option<String>,
        revision: u64,
        forced: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        percent: Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        expires: Option<Timestamp>,
        #[serde(skip_serializing_if = "String::is_empty")]
        reason: String,
    },
    #[serde(rename = "override-delete")]
    Delete {
        old_value: Option<String>,
        revision: u64,
        #[serde(skip_serializing_if = "String::is_empty")]
        reason: String,
    },
    #[serde(rename = "override-veto")]
    Veto { value: String, client_id: String, reason: String },
}

impl OverrideEvent {
    pub(crate) fn change(edited: &Edited, forced: bool, reason: String) -> Option<Self> {
        if edited.is_unchanged() {
            return None;
        }
        let value = |entry: &Arc<Override>| entry.value.clone();
        let (old_value, revision) = (edited.old.as_ref().map(value), edited.document.revision);
        let action = match edited.new.as_deref().cloned() {
            Some(Override { value, percent, expires, .. }) => {
                Action::Set { value, old_value, revision, forced, percent, expires, reason }
            }
            None => Action::Delete { old_value, revision, reason },
        };
        Some(Self::of(edited.new.as_ref().or(edited.old.as_ref())?, action))
    }

    pub(crate) fn veto(entry: &Override, by: &ClientOutcome) -> Self {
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
            Action::Delete { old_value, revision, .. } => {
                write!(f, "deleted {key}={} for {selector} (revision {revision})", shown(old_value))
            }
            Action::Veto { value, client_id, .. } => {
                write!(f, "was refused {key}={} for {selector} by {client_id}", printable(value))
            }
        }
    }
}

/// A client as JSON, the same in the audit log and in `rmqctl`'s output.
#[derive(Serialize)]
pub struct Summary<'a> {
    client_id: &'a str,
    r#type: &'a str,
    language: &'a str,
    version: &'a str,
    address: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<&'a str>,
    group: Option<&'a str>,
    topics: &'a [String],
    properties: &'a BTreeMap<String, String>,
}

impl<'a> Summary<'a> {
    /// Borrows the fields of `client`.
    pub fn of(client: &'a Client) -> Self {
        let Client { client_id, r#type, language, version, address, topics, properties, .. } =
            client;
        let (namespace, group) = (client.namespace.as_deref(), client.group.as_deref());
        Self { client_id, r#type, language, version, address, namespace, group, topics, properties }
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

/// Runs on the writer's thread, in the order of submission.
type Job = Box<dyn FnOnce(&mut File) -> io::Result<()> + Send>;

/// Without a file it keeps only the latest refusals.
#[derive(Clone, Default)]
pub(crate) struct Audit {
    jobs: Option<mpsc::Sender<Job>>,
    lost: Arc<AtomicU64>,
    refusals: Arc<Mutex<VecDeque<Refusal>>>,
}

impl Audit {
    pub(crate) fn open(path: &Path) -> Result<Self> {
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
        let audit = Self { jobs: Some(jobs), ..Self::default() };
        let lost = audit.lost.clone();
        let writer = std::thread::Builder::new().name("rmqcore-audit".to_owned());
        writer.spawn(move || write_all(backlog, file, &lost)).map_err(failed)?;
        Ok(audit)
    }

    /// Never blocks: if the disk stalls, records are dropped and counted, and RPCs go on.
    pub(crate) fn record(&self, event: Event, client: Arc<Client>) {
        let (Some(jobs), time) = (&self.jobs, Timestamp::now()) else { return };
        let job: Job = Box::new(move |file| write(file, time, event, Summary::of(&client)));
        if jobs.try_send(job).is_err() {
            count_loss(&self.lost, &"the disk is not keeping up");
        }
    }

    /// Waits for the write, so that an edit is in the file before it is acknowledged. The event is
    /// also logged, so that a gateway with no audit log leaves a trace of it.
    pub(crate) async fn record_override(&self, event: OverrideEvent, operator: Operator) {
        let (who, address) = (operator.name.as_deref().unwrap_or("an operator"), operator.address);
        tracing::info!("{who} at {address} {}", escape::escape(&event.to_string()));
        let (Some(jobs), time) = (&self.jobs, Timestamp::now()) else { return };
        let job: Job = Box::new(move |file| write(file, time, event, operator));
        match tokio::time::timeout(FLUSH_TIMEOUT, jobs.send(job)).await {
            Ok(Ok(())) => self.flush().await,
            _ => count_loss(&self.lost, &"the disk is not keeping up"),
        }
    }

    /// For `rmqctl refusals`.
    pub(crate) fn keep_refusal(&self, refusal: Refusal) {
        let mut kept = lock(&self.refusals);
        if kept.len() == MAX_KEPT_REFUSALS {
            kept.pop_front();
        }
        kept.push_back(Refusal { time: Some(SystemTime::now().into()), ..refusal });
    }

    pub(crate) fn refusals(&self) -> Vec<Refusal> {
        lock(&self.refusals).iter().cloned().collect()
    }

    /// How many records could not be written.
    pub(crate) fn lost(&self) -> u64 {
        self.lost.load(Relaxed)
    }

    /// Waits a short while for all that was recorded to be in the file.
    pub(crate) async fn flush(&self) {
        let Some(jobs) = &self.jobs else { return };
        let (done, written) = oneshot::channel();
        let flush = async {
            let _ = jobs.send(Box::new(move |_| done.send(()).or(Ok(())))).await;
            let _ = written.await;
        };
        if tokio::time::timeout(FLUSH_TIMEOUT, flush).await.is_err() {
            tracing::error!("the audit log's last records could not be written in time");
        }
    }
}

fn ends_inside_a_line(path: &Path) -> io::Result<bool> {
    // A pipe or a terminal has no length, and is never read.
    let Some(end) = path.metadata()?.len().checked_sub(1) else { return Ok(false) };
    let (mut file, mut last) = (File::open(path)?, [0]);
    file.seek(SeekFrom::Start(end))?;
    file.read_exact(&mut last)?;
    Ok(last != *b"\n")
}

fn write_all(mut backlog: mpsc::Receiver<Job>, mut file: File, lost: &AtomicU64) {
    while let Some(job) = backlog.blocking_recv() {
        if let Err(cause) = job(&mut file) {
            count_loss(lost, &cause);
        }
    }
}

/// Writes each line in one syscall, so that gateways sharing a file do not interleave.
fn write(
    file: &mut File,
    time: Timestamp,
    event: impl Serialize,
    subject: impl Serialize,
) -> io::Result<()> {
    let line = escape::json(&Line { time: format!("{time:.3}"), event, subject })?;
    file.write_all((line + "\n").as_bytes())
}

fn count_loss(lost: &AtomicU64, cause: &dyn fmt::Display) {
    let total = lost.fetch_add(1, Relaxed) + 1;
    if total.is_power_of_two() {
        tracing::error!("the audit log has lost {total} records: {cause}");
    }
}

pub(crate) struct Refusals {
    audit: Audit,
    streams: LogThrottle,
    routes: LogThrottle,
}

impl Refusals {
    pub(crate) fn new(audit: Audit) -> Self {
        let streams = LogThrottle::new(MAX_STREAM_REPORTS_PER_SECOND);
        Self { audit, streams, routes: LogThrottle::new(MAX_ROUTE_REPORTS_PER_SECOND) }
    }

    pub(crate) fn report_stream(&self, client: Client, code: Option<i32>, reason: &str) {
        if self.streams.allows() {
            self.report(client, code, reason);
        }
    }

    /// The official SDKs ask for a route first, so with a wrong key they never reach Telemetry.
    pub(crate) fn report_route(&self, client: Client, code: Option<i32>, reason: &str) {
        if self.routes.allows() {
            self.report(client, code, reason);
        }
    }

    fn report(&self, mut client: Client, code: Option<i32>, reason: &str) {
        let (id, reason) = (printable(&client.client_id), printable(reason));
        tracing::warn!("refused client \"{id}\" from {}: {reason}", client.address);
        self.audit.keep_refusal(Refusal {
            client_id: id,
            app: printable(&label(&client, "app")),
            address: client.address.clone(),
            code,
            reason: reason.clone(),
            ..Refusal::default()
        });
        let cut = |text: &str| text.chars().take(MAX_TEXT_CHARS).collect::<String>();
        for map in [&mut client.properties, &mut client.filters] {
            let kept = map.iter().take(MAX_ITEMS);
            *map = kept.map(|(key, value)| (cut(key), cut(value))).collect();
        }
        client.topics.truncate(MAX_ITEMS);
        let texts = [&mut client.client_id, &mut client.language, &mut client.version];
        let names = client.group.iter_mut().chain(&mut client.namespace).chain(&mut client.topics);
        for text in texts.into_iter().chain(names) {
            *text = cut(text);
        }
        self.audit.record(Event::Refusal { code, reason }, Arc::new(client));
    }
}
