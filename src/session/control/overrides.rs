//! Keeps operators' overrides in force. They outlast the control stream, and expire without it.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::config::LogLevel;
use crate::config::restriction::{self, BLOCKED_TOPICS, Blocks};
use crate::error::{Error, ErrorKind, printable};
use crate::session::client::Client;
use crate::wire::v1::{self, overrides::Candidate};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// One set of overrides from a gateway.
pub(super) struct Wanted {
    pub(super) overrides: v1::Overrides,
    pub(super) arrived_at: Instant,
    /// Leads to the stream that it came on.
    pub(super) reports: watch::Sender<v1::OverridesReport>,
}

impl Wanted {
    fn expiry(&self, candidate: &Candidate) -> Option<Instant> {
        self.arrived_at.checked_add(Duration::try_from(candidate.expires_in?).unwrap_or_default())
    }

    fn unexpired(&self, now: Instant) -> impl Iterator<Item = &Candidate> + Clone {
        self.overrides.candidates.iter().filter(move |it| self.expiry(it).is_none_or(|at| at > now))
    }

    fn values(&self, now: Instant) -> BTreeMap<String, String> {
        let mut values = self.overrides.values.clone();
        for of_key in self.overrides.candidates.chunk_by(|a, b| a.key == b.key) {
            let key = &of_key[0].key;
            let left = self.unexpired(now).filter(|it| it.key == *key).map(|it| it.value.as_str());
            values.remove(key);
            values.extend(restriction::in_force(key, left).map(|value| (key.clone(), value)));
        }
        values
    }
}

/// Applies each new set, and the same one again when the application registers a key or an override
/// expires. Only the newest set matters, so a slow validator builds up no backlog of them.
pub(super) async fn keep_applying(
    client: &Client,
    mut latest: watch::Receiver<Option<Arc<Wanted>>>,
    applied: &CancellationToken,
) -> Infallible {
    let (mut registrations, mut logged) = (client.dynamic.registrations(), BTreeMap::new());
    let mut next_expiry = None;
    loop {
        tokio::select! {
            _ = latest.changed() => {}
            _ = registrations.changed() => {}
            () = sleep_until(next_expiry.unwrap_or_else(Instant::now)), if next_expiry.is_some() => {}
        }
        let Some(wanted) = latest.borrow_and_update().clone() else { continue };
        let now = Instant::now();
        next_expiry = wanted.unexpired(now).filter_map(|it| wanted.expiry(it)).min();
        let blocks = wanted.unexpired(now).filter(|it| it.key == BLOCKED_TOPICS);
        let blocks = Blocks::new(blocks.map(|it| (it.value.as_str(), printable(&it.note))));
        client.blocks.store(Arc::new(blocks));
        let [mut errors, stuck] = apply(client, &wanted.values(now)).await;
        if !stuck.is_empty() {
            next_expiry = Some(Instant::now() + RETRY_INTERVAL);
        }
        errors.extend(stuck);
        for (key, error) in errors.iter().filter(|(key, error)| logged.get(*key) != Some(*error)) {
            // A selector often matches clients that have no use for the key.
            let is_expected = error.kind() == ErrorKind::NotDynamic;
            let level = if is_expected { LogLevel::Debug } else { LogLevel::Warn };
            let what = format!("an operator's override of {} was not applied", printable(key));
            client.reporter.log(level, error.clone().context(what));
        }
        applied.cancel();
        let refusals = errors.iter().map(|(key, error)| (key.clone(), error.to_string())).collect();
        let revision = wanted.overrides.revision;
        wanted.reports.send_replace(v1::OverridesReport { revision, refusals });
        logged = errors;
    }
}

/// Each key stands alone, so one veto or one slow validator holds up no other. It also gives the
/// overrides that have ended and could not be dropped, as when the proxy refuses the Settings.
async fn apply(client: &Client, values: &BTreeMap<String, String>) -> [BTreeMap<String, Error>; 2] {
    client.dynamic.retain_operator_overrides(values.keys()).await;
    let mut attempts = Vec::new();
    for (key, value) in values {
        attempts.push(async move {
            Some((key.clone(), client.dynamic.set_operator_override(key, value).await.err()?))
        });
    }
    let errors: BTreeMap<_, _> = join_all(attempts).await.into_iter().flatten().collect();
    // The override that a refused one replaces may have been deleted, which nothing can veto.
    let kept = values.keys().filter(|key| !errors.contains_key(*key));
    let stuck = client.dynamic.retain_operator_overrides(kept).await;
    [errors, stuck]
}
