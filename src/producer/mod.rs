//! The producer.

mod buffer;
mod deliver;
mod parcel;
mod pending;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use futures_util::future::{TryFutureExt, join, join_all};
use tokio::time::Instant;

use buffer::Buffer;
pub(crate) use buffer::{Completion, Sent};
pub use pending::PendingSend;

use crate::config::{ClientType, Config, names::check_topic};
use crate::error::Result;
use crate::message::{Message, Ticket};
use crate::runtime;
use crate::session::Session;
use crate::settings::resource;
use crate::wire::v2;

/// The server's confirmation that it has stored a message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SendReceipt {
    /// The id that consumers see.
    pub message_id: String,
    /// The topic that it went to.
    pub topic: String,
    /// Its position in its queue.
    pub offset: i64,
    /// For a delayed message, what [`Producer::recall`] takes.
    pub recall_handle: Option<String>,
}

/// Sends messages. Clones share one client; start and close it through its [`Session`].
#[derive(Clone)]
pub struct Producer {
    session: Session,
    buffer: Arc<Buffer>,
}

impl Producer {
    /// Makes a producer that has not started.
    pub fn new(config: Config) -> Result<Self> {
        Self::from_session(Session::new(config)?)
    }

    /// Adds sending to a producer's bare session.
    pub fn from_session(session: Session) -> Result<Self> {
        let client = session.client()?;
        let buffer = Arc::new(Buffer::new(client.clone()));
        client.attach(ClientType::Producer, Arc::<Buffer>::downgrade(&buffer))?;
        Ok(Self { session, buffer })
    }

    /// Sends one message and waits for the result, at most `send-timeout` once it is in the buffer.
    /// Dropping the future withdraws a message that has not left yet.
    pub async fn send(&self, message: Message) -> Result<SendReceipt> {
        self.enqueue_as(message, false).await?.withdrawn_on_drop().await
    }

    /// Sends many messages at a time, and gives each one's result, in order. Those of one FIFO group
    /// go one by one, and after one has failed the rest of its group are not sent.
    #[must_use = "each message has its own result"]
    pub async fn send_many(
        &self,
        messages: impl IntoIterator<Item = Message>,
    ) -> Vec<Result<SendReceipt>> {
        let (config, mut lanes) = (self.config(), BTreeMap::<_, Vec<_>>::new());
        for (index, message) in messages.into_iter().enumerate() {
            lanes.entry(message.lane(config.options())).or_default().push((index, message));
        }
        let unordered = self.send_unordered(lanes.remove(&None).unwrap_or_default());
        let mut ordered = Vec::new();
        for lane in lanes.into_values() {
            ordered.push(self.send_in_order(lane));
        }
        let (mut results, ordered) = join(unordered, join_all(ordered)).await;
        results.extend(ordered.into_iter().flatten());
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    async fn send_unordered(
        &self,
        messages: Vec<(usize, Message)>,
    ) -> Vec<(usize, Result<SendReceipt>)> {
        let mut accepted = Vec::with_capacity(messages.len());
        for (index, message) in messages {
            accepted.push((index, self.enqueue(message).await.map(PendingSend::withdrawn_on_drop)));
        }
        let mut results = Vec::with_capacity(accepted.len());
        for (index, pending) in accepted {
            results.push((index, async { pending?.await }.await));
        }
        results
    }

    async fn send_in_order(
        &self,
        messages: Vec<(usize, Message)>,
    ) -> Vec<(usize, Result<SendReceipt>)> {
        let (mut results, mut failure) = (Vec::with_capacity(messages.len()), None);
        for (index, message) in messages {
            let result = match failure.clone() {
                Some(cause) => Err(buffer::skipped_after(cause)),
                None => self.send(message).await.inspect_err(|cause| failure = Some(cause.clone())),
            };
            results.push((index, result));
        }
        results
    }

    /// Puts a message in the buffer, waiting up to `send-timeout` for room. It is then sent whether
    /// or not anyone awaits the result. Messages of one FIFO group leave in the order enqueued.
    ///
    /// If this is dropped while it waits for room, the message may still be sent.
    pub async fn enqueue(&self, message: Message) -> Result<PendingSend> {
        self.enqueue_as(message, false).await
    }

    /// Like [`enqueue`](Self::enqueue), but fails with [`BufferFull`](crate::ErrorKind::BufferFull)
    /// rather than wait.
    pub fn try_enqueue(&self, message: Message) -> Result<PendingSend> {
        let (completion, pending) = PendingSend::new();
        self.submit(message, false, || Ok(completion))?;
        Ok(pending)
    }

    /// Waits until every message that is in the buffer now has its result.
    pub async fn flush(&self) -> Result<()> {
        self.session.client()?;
        self.buffer.flushed().await;
        Ok(())
    }

    /// Stores a message that stays hidden until the transaction is committed. It is tried once.
    pub async fn send_in_transaction(&self, message: Message) -> Result<Transaction> {
        let Sent { receipt, ticket } =
            self.enqueue_as(message, true).await?.withdrawn_on_drop().sent().await?;
        Ok(Transaction { producer: self.clone(), receipt, ticket: *ticket.unwrap_or_default() })
    }

    /// Takes back a delayed message before it is due. The broker needs `recallMessageEnable`.
    pub async fn recall(&self, topic: &str, recall_handle: &str) -> Result<()> {
        check_topic(topic)?;
        let run = self.session.client()?.running()?;
        let config = run.client.config();
        let request = v2::RecallMessageRequest {
            topic: Some(resource(config.options(), topic)),
            recall_handle: recall_handle.to_owned(),
        };
        let link = run.links.any();
        runtime::run(async move {
            run.until_stopped(run.call(&link, &config, &request)).await.map(drop)
        })
        .await
    }

    /// `completion` is made only for a message that is accepted, and is then called exactly once.
    pub(crate) fn submit(
        &self,
        message: Message,
        transactional: bool,
        completion: impl FnOnce() -> Result<Box<dyn Completion>>,
    ) -> Result<()> {
        let run = self.session.client()?.running()?;
        self.buffer.accept(&run, &mut self.buffer.draft(message, transactional)?, completion)
    }

    /// Waits until the buffer is not full, for at most `send-timeout`.
    pub(crate) async fn wait_for_room(&self) -> Result<()> {
        self.session.client()?.running()?;
        runtime::run(self.buffer.clone().room(self.room_deadline())).await
    }

    fn room_deadline(&self) -> Instant {
        Instant::now() + self.config().options().send_timeout
    }

    pub(crate) async fn end_transaction(&self, ticket: Ticket, commit: bool) -> Result<()> {
        let run = self.session.client()?.finishing()?;
        let source = v2::TransactionSource::SourceClient;
        runtime::run(
            async move { run.until_stopped(run.end_transaction(ticket, commit, source)).await },
        )
        .await
    }

    pub(crate) async fn enqueue_as(
        &self,
        message: Message,
        transactional: bool,
    ) -> Result<PendingSend> {
        self.session.client()?.running()?;
        let mut draft = self.buffer.draft(message, transactional)?;
        if self.buffer.line.is_empty()
            && let Some(outcome) = self.buffer.offer(&mut draft).transpose()
        {
            return outcome;
        }
        // On the core's thread: a future that its owner stops polling must not hold up the line.
        let waiting = self.buffer.clone().offer_in_turn(draft, self.room_deadline());
        let waiting = waiting.map_ok(PendingSend::withdrawn_on_drop);
        Ok(runtime::run(self.buffer.line.track_future(waiting)).await?.kept_on_drop())
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Producer").field(&self.client_id()).finish()
    }
}

impl Deref for Producer {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

/// A stored message that waits for its verdict. End it within 30 seconds, after which the proxy
/// forgets it. One that is dropped, or not ended in time, is left to the transaction checker.
#[derive(Debug)]
#[must_use = "commit it or roll it back"]
pub struct Transaction {
    producer: Producer,
    receipt: SendReceipt,
    ticket: Ticket,
}

impl Transaction {
    /// The receipt of the hidden message.
    pub fn receipt(&self) -> &SendReceipt {
        &self.receipt
    }

    /// Makes the message visible. Success means that the proxy has passed the verdict on.
    pub async fn commit(self) -> Result<()> {
        self.producer.end_transaction(self.ticket, true).await
    }

    /// Discards the message.
    pub async fn rollback(self) -> Result<()> {
        self.producer.end_transaction(self.ticket, false).await
    }
}
