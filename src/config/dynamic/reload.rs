//! Reading the files again, on request or by polling their content.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::validator::Validation;
use super::{DynamicConfig, Edit, Reloaded};
use crate::config::diagnostic::{Diagnostic, Report};
use crate::config::key::{Key, TAG, TAG_TYPE, TOPIC};
use crate::config::layer::Overrides;
use crate::config::load::{Loaded, load};
use crate::config::read::Reads;
use crate::config::resolve::resolve;
use crate::config::snapshot::{Config, Entry};
use crate::config::table::OPTIONS;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{self, blocking, lock};

/// The time between the two reads that must agree, so that a write in progress is not applied.
const SETTLE_TIME: Duration = Duration::from_millis(50);
const MAX_UNSETTLED_READS: usize = 20;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

struct Attempt {
    outcome: Result<Reloaded>,
    /// The content that this outcome is for, or `None` if the files kept changing.
    reads: Option<Reads>,
    /// The applier rejected it, so the same content may succeed later.
    worth_retrying: bool,
}

impl DynamicConfig {
    /// Reads the files again and applies what is dynamic, all or nothing. If a file is missing,
    /// emptied or invalid, every value stays as it is.
    pub async fn reload(&self) -> Result<Reloaded> {
        self.guard()?;
        let this = self.clone();
        runtime::run(async move {
            let outcome = this.attempt().await?.outcome;
            *lock(&this.0.last_reload) = Some(outcome.clone());
            this.0.applier.reload_finished(&outcome);
            outcome
        })
        .await
    }

    /// Polls the files every `reload-interval` until the client closes.
    pub(crate) async fn watch_files(&self) {
        let interval = self.current().options().reload_interval;
        if !interval.is_zero() {
            let _closed = self.poll_files(interval).await;
        }
    }

    async fn poll_files(&self, interval: Duration) -> Result<()> {
        let mut in_force = self.loaded();
        let mut last_tried = in_force.reads.clone();
        let mut retry: Option<(Instant, Duration)> = None;
        loop {
            sleep(interval).await;
            self.guard()?;
            if !Arc::ptr_eq(&in_force, &self.loaded()) {
                in_force = self.loaded();
                (last_tried, retry) = (in_force.reads.clone(), None);
            }
            let is_due = retry.is_some_and(|(time, _)| time <= Instant::now());
            if !is_due && is_current(&last_tried).await? {
                continue;
            }
            let Attempt { outcome, reads, worth_retrying } = self.attempt().await?;
            let Some(reads) = reads else { continue };
            let last_delay = retry.filter(|_| reads == last_tried).map(|(_, delay)| delay);
            let delay = last_delay.map_or(interval, |delay| (delay * 2).min(MAX_RETRY_DELAY));
            (last_tried, retry) = (reads, worth_retrying.then(|| (Instant::now() + delay, delay)));
            if last_delay.is_none() || outcome.is_ok() {
                self.report_if_new(&outcome);
            }
        }
    }

    fn report_if_new(&self, outcome: &Result<Reloaded>) {
        let last = lock(&self.0.last_reload).replace(outcome.clone());
        let is_new = match (outcome, &last) {
            (Err(_), _) => last.as_ref() != Some(outcome),
            (Ok(now), _) if !now.changed.is_empty() => true,
            (Ok(now), Some(Ok(last))) if now.needs_restart == last.needs_restart => false,
            (Ok(now), _) => !now.needs_restart.is_empty(),
        };
        if is_new {
            self.0.applier.reload_finished(outcome);
        }
    }

    /// The outer error means that the client can no longer reload at all.
    async fn attempt(&self) -> Result<Attempt> {
        for _ in 0..MAX_UNSETTLED_READS {
            let running = self.current();
            let before = Arc::clone(&running.snapshot().loaded);
            let sources = Arc::clone(&before.sources);
            let fresh = blocking(move || load(&sources)).await?;
            sleep(SETTLE_TIME).await;
            if !is_current(&fresh.reads).await? {
                continue;
            }
            let reads = Some(fresh.reads.clone());
            let failed = |error, worth_retrying| {
                Ok(Attempt { outcome: Err(error), reads: reads.clone(), worth_retrying })
            };
            let (next, needs_restart) = match blocking(move || prepare(&running, fresh)).await? {
                Ok(prepared) => prepared,
                Err(error) => return failed(error, false),
            };
            let validations = self.validations(&before, &next);
            let validated = validations.len();
            if let Err(veto) = self.validate(validations).await {
                return failed(veto, false);
            }
            let update_lock = Arc::clone(&self.0.update_lock).lock_owned().await;
            self.guard()?;
            // Another reload, or a new validator, came in while the validators ran.
            if !Arc::ptr_eq(&before, &self.loaded())
                || self.validations(&before, &next).len() > validated
            {
                continue;
            }
            return match self.apply(update_lock, Edit::Files(next)).await {
                Ok(Ok(changes)) => {
                    let changed = changes.into_iter().map(|change| change.key).collect();
                    let outcome = Ok(Reloaded { changed, needs_restart });
                    Ok(Attempt { outcome, reads, worth_retrying: false })
                }
                Ok(Err(rejection)) => failed(rejection, true),
                Err(invalid) => failed(invalid, false),
            };
        }
        let error = Error::new(ErrorKind::Config, "the files keep changing; nothing was reloaded");
        Ok(Attempt { outcome: Err(error), reads: None, worth_retrying: false })
    }

    /// One for each changed value, even an overridden one: deleting the override later puts it
    /// in force without validation.
    fn validations(&self, before: &Loaded, next: &Loaded) -> Vec<Validation> {
        let secrets = self.secrets(next);
        (next.stacks.iter())
            .filter(|(key, new)| {
                before.stacks.get(key).is_none_or(|old| old.top.text != new.top.text)
            })
            .filter_map(|(key, new)| self.validation(key, &new.top, &secrets))
            .collect()
    }
}

/// Checks `fresh` as a new client would, then gives its fixed options their running values.
/// Also returns those fixed options that differ, which need a restart.
fn prepare(running: &Config, fresh: Loaded) -> Result<(Arc<Loaded>, Vec<String>)> {
    let before = &running.snapshot().loaded;
    let mut lost = Report::default();
    for path in fresh.reads.lost_since(&before.reads) {
        let problem = "is now missing, empty or unreadable; the last good values stay in force";
        lost.error(Diagnostic::about_file(path, None, problem));
    }
    if fresh.complete && !lost.errors().is_empty() {
        return Err(lost.to_error(ErrorKind::Config));
    }
    let fresh = Arc::new(fresh);
    let (restarted, report) = resolve(&fresh, &Overrides::default());
    let restarted = report.into_result(restarted, ErrorKind::Config)?;

    let differs = |key: &Key| {
        let [old, new] = [running, &restarted].map(|config| config.snapshot().entries.get(key));
        old.map(Entry::unmasked) != new.map(Entry::unmasked)
    };
    let options = OPTIONS.iter().map(|spec| Key::Option(spec.name));
    let mut held: Vec<_> = options.filter(Key::is_fixed).collect();
    // A filter that was written for another topic must not be put on the running one.
    if differs(&TOPIC) {
        held.extend([TAG, TAG_TYPE]);
    }
    let mut next = Loaded::clone(&fresh);
    for key in &held {
        match before.stacks.get(key) {
            Some(stack) => next.stacks.insert(key.clone(), stack.clone()),
            None => next.stacks.remove(key),
        };
    }
    let mut needs_restart: Vec<_> =
        held.iter().filter(|k| differs(k)).map(Key::to_string).collect();
    needs_restart.sort();
    Ok((Arc::new(next), needs_restart))
}

async fn is_current(reads: &Reads) -> Result<bool> {
    let reads = reads.clone();
    blocking(move || reads.is_current()).await
}
