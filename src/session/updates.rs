//! Changes to a running client's Settings: the server is asked first, and a refusal undoes nothing
//! because nothing has changed yet.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Instant;

use futures_util::future::{BoxFuture, FutureExt};

use super::client::Announcement;
use super::{Client, Event, Route, Run, routes};
use crate::config::{Applier, Config, Reloaded};
use crate::error::{Error, ErrorKind, Result};

/// Topics that a producer may send to beyond those in `topics`.
const MAX_USED_TOPICS: usize = 4096;

pub(super) struct SessionApplier(pub(super) Weak<Client>);

impl Applier for SessionApplier {
    fn apply(&self, candidate: Config) -> BoxFuture<'static, Result<()>> {
        let run = self.0.upgrade().and_then(|client| client.running().ok());
        async move {
            match run {
                Some(run) => run.until_stopped(apply(&run, &candidate)).await,
                // Start-up will put the result to the server.
                None => Ok(()),
            }
        }
        .boxed()
    }

    fn committed(&self, config: &Config) {
        if let Some(client) = self.0.upgrade() {
            client.reporter.set_level(config.options().log_level);
            client.ring_changed();
        }
    }

    fn reload_finished(&self, outcome: &Result<Reloaded>) {
        if let Some(client) = self.0.upgrade() {
            client.reporter.emit(match outcome {
                Ok(done) => Event::Reloaded {
                    changed: done.changed.clone(),
                    needs_restart: done.needs_restart.clone(),
                },
                Err(error) => Event::ReloadFailed { reason: error.to_string() },
            });
        }
    }
}

async fn apply(run: &Arc<Run>, candidate: &Config) -> Result<()> {
    let _one_at_a_time = run.update.lock().await;
    let current = run.client.config();
    let announcement = run.client.announcement(candidate);
    if announcement == run.client.announcement(&current) {
        return Ok(());
    }
    // Telemetry accepts a topic that does not exist; only its route tells.
    let known = routes::configured_topics(&current);
    for topic in routes::configured_topics(candidate).difference(&known) {
        routes::fetch(run, candidate, topic).await?;
    }
    let (old, new) = (current.options(), candidate.options());
    let only_the_server_can_judge = !new.topics.is_subset(&old.topics)
        || new
            .subscriptions
            .iter()
            .any(|(topic, filter)| old.subscriptions.get(topic) != Some(filter));
    match propose(run, announcement).await {
        // New credentials may be the very cure for an outage, so silence does not block them.
        Err(error) if error.is_retriable() && !only_the_server_can_judge => Ok(()),
        verdict => verdict,
    }
}

/// Succeeds if one proxy accepts and none refuses.
async fn propose(run: &Run, announcement: Announcement) -> Result<()> {
    /// Ends by sending the links to the Settings in force: the old ones, unless the caller commits.
    struct Proposing<'a>(&'a Run);
    impl Drop for Proposing<'_> {
        fn drop(&mut self) {
            self.0.is_proposing.store(false, Ordering::Relaxed);
            self.0.client.ring_changed();
        }
    }
    run.is_proposing.store(true, Ordering::Relaxed);
    let _proposing = Proposing(run);
    let mut verdict = None;
    for link in run.links.connected() {
        match link.propose(announcement.clone()).await {
            Err(refusal) if !refusal.is_retriable() => return Err(refusal),
            answer if !matches!(verdict, Some(Ok(()))) => verdict = Some(answer),
            _ => {}
        }
    }
    verdict.unwrap_or_else(|| {
        let cause = run.links.access.last_error();
        Err(Error::new(
            ErrorKind::Unavailable,
            format!("no proxy is connected to accept the change: {cause}"),
        ))
    })
}

/// One refusal answers every send that was waiting for it, rather than each asking in turn.
pub(super) struct TopicRefusal {
    topic: String,
    at: Instant,
    error: Error,
}

impl Run {
    /// A route with writable queues, for a send. The server hears of a new topic first, because it asks about open
    /// transactions only those producers whose Settings name the topic.
    pub(crate) async fn route_for_sending(self: &Arc<Self>, topic: &str) -> Result<Arc<Route>> {
        let client = &self.client;
        let is_announced = || {
            client.config().options().topics.contains(topic)
                || client.used_topics.load().contains(topic)
        };
        if !is_announced() {
            // Sends that waited out an outage holding the lock would shut out every other change.
            self.connection(&self.links.any(), client.config().options().request_timeout).await?;
            let asked_at = Instant::now();
            let mut last = self.update.lock().await;
            if let Some(refusal) =
                last.as_ref().filter(|last| last.topic == topic && last.at > asked_at)
            {
                return Err(refusal.error.clone());
            }
            if !is_announced()
                && let Err(error) = self.announce_topic(topic).await
            {
                *last = Some(TopicRefusal {
                    topic: topic.to_owned(),
                    at: Instant::now(),
                    error: error.clone(),
                });
                return Err(error);
            }
        }
        routes::get_writable(self, topic).await
    }

    async fn announce_topic(self: &Arc<Self>, topic: &str) -> Result<()> {
        let config = self.client.config();
        let mut topics = BTreeSet::clone(&self.client.used_topics.load());
        if topics.len() >= MAX_USED_TOPICS {
            let message =
                format!("a producer can send to {MAX_USED_TOPICS} topics beyond those in `topics`");
            return Err(Error::new(ErrorKind::InvalidMessage, message));
        }
        topics.insert(topic.to_owned());
        routes::fetch(self, &config, topic).await?;
        propose(self, self.client.announcement_with(&config, &topics)).await?;
        self.client.used_topics.store(Arc::new(topics));
        self.client.ring_changed();
        Ok(())
    }
}
