//! The consumer that fetches by itself and calls the application's listener.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::{BoxFuture, FutureExt};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::dispatch::Dispatcher;
use super::lease::{self, Holding};
use super::poll::{self, Demand, MAX_POLLS, Poller, Source, SourceKey};
use crate::callback::Decider;
use crate::config::{ClientType, Config};
use crate::error::{Error, ErrorKind, Result};
use crate::message::ReceivedMessage;
use crate::metrics::Counter;
use crate::runtime::{self, lock};
use crate::session::{ConsumeResult, Role, Run, Session};

/// Calls a listener with each message, at most `consumption-thread-count` at a time, and for a
/// FIFO consumer group one at a time per message group. Clones share one client; start it, close
/// it and change its subscriptions through its [`Session`].
#[derive(Clone, Debug)]
pub struct PushConsumer(Session);

impl PushConsumer {
    /// Makes a consumer that has not started. A listener that panics has failed that message. It
    /// runs on the thread that all clients share, so hand blocking or heavy work to your own runtime.
    pub fn new<F>(
        config: Config,
        listener: impl Fn(ReceivedMessage) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = ConsumeResult> + Send + 'static,
    {
        Self::from_session(Session::new(config)?, listener)
    }

    /// Adds a listener to a push consumer's bare session.
    pub fn from_session<F>(
        session: Session,
        listener: impl Fn(ReceivedMessage) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = ConsumeResult> + Send + 'static,
    {
        let client = session.client()?.clone();
        let listener = Decider::new(listener);
        let dispatcher = Arc::new(Dispatcher::new(client.clone(), listener.clone()));
        let runtime = runtime::handle()?;
        client.attach(ClientType::PushConsumer, Arc::<Dispatcher>::downgrade(&dispatcher))?;
        lock(&client.deciders).verify.get_or_insert(listener);
        runtime.spawn(async move {
            if let Some(run) = client.started().await {
                let fetcher =
                    Fetcher { run: run.clone(), dispatcher, sources: AtomicUsize::new(1) };
                let fetcher = Arc::new(fetcher);
                let dispatcher = fetcher.dispatcher.clone();
                run.spawn_lasting(move |_| fetcher.clone().follow_sources());
                run.spawn_lasting(move |run| {
                    let dispatcher = dispatcher.clone();
                    async move { dispatcher.leases.keep_renewing(&run).await }
                });
            }
        });
        Ok(Self(session))
    }
}

impl Deref for PushConsumer {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.0
    }
}

struct Fetcher {
    run: Arc<Run>,
    dispatcher: Arc<Dispatcher>,
    sources: AtomicUsize,
}

impl Fetcher {
    /// Keeps one fetch loop for each source, until the run stops.
    async fn follow_sources(self: Arc<Self>) {
        let slots = Arc::new(Semaphore::new(MAX_POLLS));
        let mut loops: BTreeMap<SourceKey, (Source, DropGuard)> = BTreeMap::new();
        let mut changes = self.run.client.changes();
        loop {
            let sources = poll::sources(&self.run);
            self.sources.store(sources.len().max(1), Ordering::Relaxed);
            self.dispatcher
                .pace
                .set_limit(self.run.client.config().options().consumption_thread_count);
            loops.retain(|key, (source, _)| sources.get(key) == Some(source));
            for (key, source) in sources {
                loops.entry(key).or_insert_with(|| {
                    let dropped = self.dispatcher.closing.child_token();
                    self.start_fetching(source.clone(), slots.clone(), dropped.clone());
                    (source, dropped.drop_guard())
                });
            }
            let _ = changes.changed().await;
        }
    }

    fn start_fetching(
        self: &Arc<Self>,
        source: Source,
        slots: Arc<Semaphore>,
        dropped: CancellationToken,
    ) {
        // A close waits for it, since a poll that is being read still delivers.
        let (fetcher, under_way) = (self.clone(), self.dispatcher.deliveries.token());
        self.run.spawn_lasting(move |run| {
            let _until_the_task_ends = &under_way;
            fetcher.clone().fetch(Poller::new(run, source.clone(), slots.clone()), dropped.clone())
        });
    }

    async fn fetch(self: Arc<Self>, mut poller: Poller, dropped: CancellationToken) {
        let holding = Holding::new();
        while let Some(batch_size) = dropped.run_until_cancelled(self.room(&holding.messages)).await
        {
            let wait = self.run.client.server().long_polling_timeout;
            let invisible = lease::term(&self.run.client.config());
            match poller.poll(Demand { batch_size, wait, invisible }, &dropped).await {
                Ok(messages) => messages.into_iter().for_each(|message| {
                    self.dispatcher.dispatch(&self.run, message, invisible, &holding)
                }),
                Err(_) => drop(dropped.run_until_cancelled(poller.back_off()).await),
            }
        }
    }

    /// Waits until the listener and the cache can take more from a source that has `held` there.
    /// Each source has an equal share, so polls that return together cannot overfill the cache.
    async fn room(&self, held: &Counter) -> u32 {
        let (client, pace) = (&self.run.client, &self.dispatcher.pace);
        loop {
            let eased = pin!(pace.eased.notified());
            let config = client.config();
            let share = (config.options().max_cache_message_count
                / self.sources.load(Ordering::Relaxed))
            .max(1);
            let room = pace.appetite().min(share.saturating_sub(held.get() as usize));
            // While the listener has more than that to go on with, room for a full poll will come.
            let batch_size = client.server().receive_batch_size;
            if room > pace.backlog().min(batch_size as usize - 1)
                && client.metrics.totals.cached_bytes.get()
                    < config.options().max_cache_message_size as u64
            {
                return batch_size.min(room as u32);
            }
            eased.await;
        }
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.dispatcher.forget_lanes();
    }
}

impl Role for Dispatcher {
    fn drain(self: Arc<Self>, run: Arc<Run>, deadline: Instant) -> BoxFuture<'static, Result<()>> {
        async move {
            self.closing.cancel();
            self.deliveries.close();
            timeout_at(deadline, self.deliveries.wait()).await.map_err(|_| {
                let left = run.client.metrics.totals.cached_messages.get();
                let message = format!("closed with {left} messages unfinished, as `close-timeout` ran out; they will be delivered again");
                Error::new(ErrorKind::Timeout, message).permanent()
            })?;
            let _ = timeout_at(deadline, self.hand_back_lanes(&run)).await;
            Ok(())
        }
        .boxed()
    }
}
