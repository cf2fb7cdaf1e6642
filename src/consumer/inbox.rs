//! A simple consumer's polls. A receive polls every source at once and returns with the first
//! messages; what the other polls bring waits here for the next receive.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, join_all};
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::poll::{self, Demand, MAX_POLLS, Poller, Source, SourceKey};
use super::settle::{self, Redelivery};
use crate::error::{Error, ErrorKind, Result};
use crate::message::ReceivedMessage;
use crate::runtime::lock;
use crate::session::{Role, Run};

/// A message that has used more than this share of its invisible time waiting here is renewed.
const STALE_FRACTION: u32 = 10;
/// A message that waits here this long goes back, so that a stuck application holds up no other.
const MAX_WAIT: Duration = Duration::from_secs(3);

pub(super) struct Inbox {
    state: Mutex<State>,
    /// Rings when a poll has ended.
    news: Notify,
    poll_slots: Arc<Semaphore>,
    closing: CancellationToken,
    /// Acknowledgements under way, which a close waits for.
    pub(super) settling: TaskTracker,
}

#[derive(Default)]
struct State {
    feeds: BTreeMap<SourceKey, Feed>,
    /// Polls start only when this is empty, so it holds at most one batch for each source.
    waiting: VecDeque<Waiting>,
    is_watched: bool,
    /// Tells whether the feeds still match the subscriptions and routes.
    followed: Option<watch::Receiver<()>>,
}

struct Feed {
    source: Source,
    /// `None` while it polls.
    poller: Option<Poller>,
    /// How its last poll failed.
    failure: Option<Error>,
    dropped: CancellationToken,
}

struct Waiting {
    message: ReceivedMessage,
    since: Instant,
    invisible: Duration,
}

impl Inbox {
    pub(super) fn new() -> Self {
        Self {
            state: Mutex::default(),
            news: Notify::new(),
            poll_slots: Arc::new(Semaphore::new(MAX_POLLS)),
            closing: CancellationToken::new(),
            settling: TaskTracker::new(),
        }
    }

    pub(super) async fn receive(
        self: Arc<Self>,
        run: &Arc<Run>,
        max: u32,
        invisible: Duration,
    ) -> Result<Vec<ReceivedMessage>> {
        let config = run.client.config();
        if config.options().subscriptions.is_empty() {
            return Err(Error::new(
                ErrorKind::InvalidState,
                "the consumer has no subscription; set `topic`, or subscribe",
            ));
        }
        let wait = config.options().await_duration;
        let demand =
            Demand { batch_size: max.min(run.client.server().receive_batch_size), wait, invisible };
        let deadline = Instant::now() + wait;
        let mut changes = run.client.changes();
        loop {
            let news = pin!(self.news.notified());
            self.follow_sources(run);
            let taken = self.take(max);
            if !taken.is_empty() {
                let messages = renew_stale(run, taken, invisible).await;
                if !messages.is_empty() {
                    return Ok(messages);
                }
                continue;
            }
            self.start_polls(run, demand)?;
            tokio::select! {
                biased;
                () = self.closing.cancelled() => return Err(Error::closed()),
                () = news => {}
                _ = changes.changed() => {}
                () = sleep_until(deadline) => return self.outage().map_or(Ok(Vec::new()), Err),
            }
        }
    }

    /// Matches the feeds to the subscriptions and routes, and gives up what is no longer wanted.
    fn follow_sources(&self, run: &Arc<Run>) {
        {
            let mut state = lock(&self.state);
            match &mut state.followed {
                Some(changes) if changes.has_changed().is_ok_and(|changed| !changed) => return,
                followed => *followed = Some(run.client.changes()),
            }
        }
        let sources = poll::sources(run);
        let config = run.client.config();
        let subscriptions = &config.options().subscriptions;
        self.hand_back_unless(run, |waiting| subscriptions.contains_key(waiting.message.topic()));
        let state = &mut *lock(&self.state);
        state.feeds.retain(|key, feed| {
            let is_wanted = sources.get(key) == Some(&feed.source);
            if !is_wanted {
                feed.dropped.cancel();
            }
            is_wanted
        });
        for (key, source) in sources {
            state.feeds.entry(key).or_insert_with(|| Feed {
                poller: Some(Poller::new(run.clone(), source.clone(), self.poll_slots.clone())),
                source,
                failure: None,
                dropped: self.closing.child_token(),
            });
        }
    }

    fn take(&self, max: u32) -> Vec<Waiting> {
        let waiting = &mut lock(&self.state).waiting;
        // The server has made these visible again, so they may be another consumer's by now.
        let now = Instant::now();
        waiting.retain(|waiting| now.duration_since(waiting.since) < waiting.invisible);
        waiting.drain(..waiting.len().min(max as usize)).collect()
    }

    /// Fails with a source's refusal, once.
    fn start_polls(self: &Arc<Self>, run: &Arc<Run>, demand: Demand) -> Result<()> {
        let mut refusal = None;
        for (key, feed) in &mut lock(&self.state).feeds {
            if let Some(error) = feed.failure.take_if(|error| !error.is_retriable()) {
                refusal = Some(error);
            } else if let Some(poller) = feed.poller.take() {
                // This poll may well outlast the receive, which must not report a fault that is over.
                feed.failure = None;
                let poll = self.clone().poll(
                    run.clone(),
                    key.clone(),
                    poller,
                    demand,
                    feed.dropped.clone(),
                );
                run.spawn(feed.dropped.clone().run_until_cancelled_owned(poll.boxed()).map(drop));
            }
        }
        refusal.map_or(Ok(()), Err)
    }

    async fn poll(
        self: Arc<Self>,
        run: Arc<Run>,
        key: SourceKey,
        mut poller: Poller,
        demand: Demand,
        dropped: CancellationToken,
    ) {
        // By now the key may belong to a newer feed.
        let with_feed = |change: &mut dyn FnMut(&mut Feed)| {
            lock(&self.state).feeds.get_mut(&key).filter(|_| !dropped.is_cancelled()).map(change);
            self.news.notify_waiters();
        };
        match poller.poll(demand, &dropped).await {
            Ok(messages) => {
                // A corrupt one is left unacknowledged, so the server retries and then dead-letters it.
                let sound = messages.into_iter().filter(|message| message.corruption().is_none());
                let (since, invisible) = (Instant::now(), demand.invisible);
                lock(&self.state).waiting.extend(sound.map(|message| Waiting {
                    message,
                    since,
                    invisible,
                }));
                with_feed(&mut |feed| feed.failure = None);
                self.watch_over_waiting(&run);
            }
            Err(error) => {
                with_feed(&mut |feed| feed.failure = Some(error.clone()));
                poller.back_off().await;
            }
        }
        let mut poller = Some(poller);
        with_feed(&mut |feed| feed.poller = poller.take());
    }

    /// Makes sure that one task hands back what the application does not come for.
    fn watch_over_waiting(self: &Arc<Self>, run: &Arc<Run>) {
        if std::mem::replace(&mut lock(&self.state).is_watched, true) {
            return;
        }
        let (inbox, shared) = (self.clone(), run.clone());
        run.spawn(async move {
            while let Some(due) = inbox.next_due() {
                sleep_until(due).await;
                inbox.hand_back_unless(&shared, |waiting| waiting.since.elapsed() < MAX_WAIT);
            }
        });
    }

    fn next_due(&self) -> Option<Instant> {
        let mut state = lock(&self.state);
        state.is_watched = !state.waiting.is_empty();
        state.waiting.front().map(|oldest| oldest.since + MAX_WAIT)
    }

    fn hand_back_unless(&self, run: &Arc<Run>, keep: impl Fn(&Waiting) -> bool) {
        lock(&self.state).waiting.retain(|waiting| {
            let is_kept = keep(waiting);
            if !is_kept {
                let (shared, ticket) = (run.clone(), waiting.message.ticket());
                run.spawn(async move { drop(settle::hand_back(&shared, &ticket).await) });
            }
            is_kept
        });
    }

    /// An empty result would hide an outage if no source can be polled at all.
    fn outage(&self) -> Option<Error> {
        let state = lock(&self.state);
        let failures: Option<Vec<_>> = state.feeds.values().map(Feed::current_failure).collect();
        failures?.into_iter().next()
    }
}

impl Feed {
    fn current_failure(&self) -> Option<Error> {
        let link = &self.source.target.link;
        match link.is_ready() {
            false => Some(link.last_error()),
            // A lost connection that is back is no longer the reason for the silence.
            true => self.failure.clone().filter(|error| error.kind() == ErrorKind::Server),
        }
    }
}

/// The application must get the whole invisible time that it asks for.
async fn renew_stale(run: &Run, taken: Vec<Waiting>, invisible: Duration) -> Vec<ReceivedMessage> {
    let is_stale = |waiting: &Waiting| {
        waiting.invisible != invisible || waiting.since.elapsed() > invisible / STALE_FRACTION
    };
    // The first has waited longest.
    if !taken.first().is_some_and(is_stale) && taken.iter().all(|it| it.invisible == invisible) {
        return taken.into_iter().map(|waiting| waiting.message).collect();
    }
    let renew = |waiting: Waiting| async move {
        if is_stale(&waiting) {
            let renewed = settle::change_invisible(
                run,
                &waiting.message.ticket(),
                invisible,
                Redelivery::NextAttempt,
            )
            .await;
            // The server delivers it again, when its old time is up.
            waiting.message.set_receipt_handle(renewed.ok()?);
        }
        Some(waiting.message)
    };
    join_all(taken.into_iter().map(renew)).await.into_iter().flatten().collect()
}

impl Role for Inbox {
    fn drain(self: Arc<Self>, run: Arc<Run>, deadline: Instant) -> BoxFuture<'static, Result<()>> {
        async move {
            self.closing.cancel();
            self.settling.close();
            let State { waiting, .. } = std::mem::take(&mut *lock(&self.state));
            let tickets = waiting.iter().map(|waiting| waiting.message.ticket()).collect();
            let hand_back = settle::hand_back_all(&run, tickets);
            let _ =
                timeout_at(deadline, async { tokio::join!(hand_back, self.settling.wait()) }).await;
            Ok(())
        }
        .boxed()
    }
}
