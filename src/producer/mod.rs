//! The producer. A message is checked on the caller's thread, waits in `admission` for room and for
//! its turn, and goes to the server through `sender`, alone or in a batch.

mod admission;
mod batch_guard;
mod completion;
mod fair_queue;
mod in_flight;
mod retry;
mod send_batch;
mod sender;

use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use tokio::sync::oneshot;

pub(crate) use admission::WhenFull;
use admission::{Admission, GroupKey, PreparedMessage, skipped_after};
use completion::SendMany;
pub(crate) use completion::{Completion, SendResults, Sent};
pub use completion::{PendingSend, SendReceipt};
use sender::Sender;

use crate::batching::Batcher;
use crate::config::{ClientType, Config, names::check_topic};
use crate::error::{Error, ErrorKind, Result};
use crate::message::{Message, MessageHandle, MessageIds};
use crate::runtime;
use crate::session::{Client, Session};
use crate::settings::resource;
use crate::sys;
use crate::wire::v2;

/// Sends messages. Clones share one client; start and close it through its [`Session`].
#[derive(Clone)]
pub struct Producer {
    session: Session,
    admission: Arc<Admission>,
    origin: Arc<Origin>,
}

/// What every message of one producer is stamped with.
struct Origin {
    ids: MessageIds,
    host_name: String,
}

impl Producer {
    /// Makes a producer that has not started.
    pub fn new(config: Config) -> Result<Self> {
        Self::from_session(Session::new(config)?)
    }

    /// Adds sending to a producer's bare session.
    pub fn from_session(session: Session) -> Result<Self> {
        let (client, lifecycle) = (session.client()?, session.lifecycle()?);
        let admission =
            Arc::new(Admission::new(client.clone(), Box::new(Batcher::new(Sender::new()))));
        lifecycle.attach(ClientType::Producer, Arc::<Admission>::downgrade(&admission))?;
        let host_name = sys::host_name().replace(char::is_control, "_");
        let origin = Arc::new(Origin { ids: MessageIds::new(), host_name });
        Ok(Self { session, admission, origin })
    }

    /// Sends one message and waits for the result, at most `send-timeout` once it is in the buffer.
    /// Dropping the future withdraws a message that has not left yet.
    pub async fn send(&self, message: Message) -> Result<SendReceipt> {
        self.submit_pending(message, false, WhenFull::Wait)?.0.await
    }

    /// Sends many messages at a time, and gives each one's result, in order. Those of one message
    /// group go one by one, and after one has failed the rest of its group are not sent. Dropping
    /// the future withdraws those that have not left yet.
    #[must_use = "each message has its own result"]
    pub async fn send_many(
        &self,
        messages: impl IntoIterator<Item = Message>,
    ) -> Vec<Result<SendReceipt>> {
        let (messages, (completion, results)) = (Vec::from_iter(messages), oneshot::channel());
        let count = messages.len();
        let results = async {
            self.submit_many(messages, || Ok(Box::new(completion)))?;
            results.await.map_err(|_| Error::closed())
        };
        results.await.unwrap_or_else(|error| vec![Err(error); count])
    }

    /// Puts a message in the buffer, waiting for room behind the earlier messages of its topic. It
    /// is then sent whether or not anyone awaits the result. Messages of one message group leave in
    /// the order enqueued.
    ///
    /// If this is dropped while it waits for room, the message may still be sent.
    pub async fn enqueue(&self, message: Message) -> Result<PendingSend> {
        let (pending, waiting) = self.submit_pending(message, false, WhenFull::Wait)?;
        if let Some(number) = waiting {
            self.admitted(number)?.await?;
        }
        Ok(pending.kept_on_drop())
    }

    /// Like [`enqueue`](Self::enqueue), but fails with [`BufferFull`](crate::ErrorKind::BufferFull)
    /// rather than wait.
    pub fn try_enqueue(&self, message: Message) -> Result<PendingSend> {
        Ok(self.submit_pending(message, false, WhenFull::Fail)?.0.kept_on_drop())
    }

    /// Waits until every earlier send has its result, also those that still wait for room.
    pub async fn flush(&self) -> Result<()> {
        self.flushed()?.await;
        Ok(())
    }

    /// Stores a half message, which consumers see only once it is committed. The producer needs
    /// a [transaction checker](Session::set_transaction_checker).
    pub async fn send_in_transaction(&self, message: Message) -> Result<Transaction> {
        let Sent { receipt, handle } =
            self.submit_pending(message, true, WhenFull::Wait)?.0.sent().await?;
        Ok(Transaction { producer: self.clone(), receipt, handle: *handle.unwrap_or_default() })
    }

    /// Takes back a delayed message before it is due. The broker needs `recallMessageEnable`.
    pub async fn recall(&self, topic: &str, recall_handle: &str) -> Result<()> {
        check_topic(topic)?;
        let cluster = self.session.lifecycle()?.running()?;
        let config = cluster.config();
        let request = v2::RecallMessageRequest {
            topic: Some(resource(config.options(), topic)),
            recall_handle: recall_handle.to_owned(),
        };
        let link = cluster.links.any();
        runtime::run(async move {
            cluster.tasks.until_stopped(cluster.call(&link, &config, &request)).await.map(drop)
        })
        .await
    }

    /// Gives a number for [`Self::admitted`] if the message has to wait for room. `completion` is
    /// made only for a message that is taken, and is then called exactly once.
    pub(crate) fn submit(
        &self,
        message: Message,
        transactional: bool,
        when_full: WhenFull,
        completion: impl FnOnce() -> Result<Box<dyn Completion>>,
    ) -> Result<Option<u64>> {
        let cluster = self.session.lifecycle()?.running()?;
        let prepared = self.prepare(&cluster.client, message, transactional)?;
        self.admission.submit(&cluster, prepared, when_full, completion)
    }

    fn submit_pending(
        &self,
        message: Message,
        transactional: bool,
        when_full: WhenFull,
    ) -> Result<(PendingSend, Option<u64>)> {
        let (completion, pending) = PendingSend::new();
        Ok((pending, self.submit(message, transactional, when_full, || Ok(completion))?))
    }

    /// As for [`Self::submit`], `completion` is made only if the messages are taken.
    pub(crate) fn submit_many(
        &self,
        messages: Vec<Message>,
        completion: impl FnOnce() -> Result<Box<dyn Completion<SendResults>>>,
    ) -> Result<()> {
        let cluster = self.session.lifecycle()?.running()?;
        let config = cluster.config();
        let (mut results, mut all_prepared) = (Vec::new(), Vec::new());
        // For each group, how many of its messages came before, or why one of them is invalid.
        let mut groups = HashMap::<GroupKey, Result<usize>>::new();
        for (index, message) in messages.into_iter().enumerate() {
            let group = message.ordering_key().zip(message.destination(config.options()).ok());
            let group = group.map(|(group, topic)| (topic.into(), group.to_owned()));
            let mut ungrouped = Ok(0);
            let earlier = group.map_or(&mut ungrouped, |key| groups.entry(key).or_insert(Ok(0)));
            let outcome = earlier.clone().map_err(skipped_after).and_then(|rank| {
                let prepared = self.prepare(&cluster.client, message, false);
                *earlier = prepared.as_ref().map(|_| rank + 1).map_err(Error::clone);
                prepared.map(|prepared| all_prepared.push((rank, index, prepared)))
            });
            // An error without text costs no allocation, and the message's own result replaces it.
            results.push(Err(outcome.err().unwrap_or_else(|| Error::new(ErrorKind::Closed, ""))));
        }
        // Groups take turns, or the first few would fill the buffer and leave one by one.
        all_prepared.sort_by_key(|(rank, ..)| *rank);
        let all_prepared =
            all_prepared.into_iter().map(|(_, index, prepared)| (index, prepared)).collect();
        self.admission
            .submit_many(&cluster, all_prepared, || Ok(SendMany::new(results, completion()?)))
    }

    fn prepare(
        &self,
        client: &Client,
        message: Message,
        transactional: bool,
    ) -> Result<PreparedMessage> {
        let (config, size) = (client.config(), message.size());
        let topic: Arc<str> = message.destination(config.options())?.into();
        let metrics = client.metrics.topic(&topic);
        client
            .check_not_blocked(&config, &topic)
            .inspect_err(|it| metrics.count_failure(it.clone()))?;
        let group = message.ordering_key().map(|group| (topic.clone(), group.to_owned()));
        let max_body_size = client.server().max_body_size;
        let mut message =
            Box::new(message.into_wire(config.options(), max_body_size, transactional)?);
        if transactional && !client.has_transaction_checker() {
            return Err(Error::new(
                ErrorKind::InvalidState,
                "a transaction needs a transaction checker, as the broker asks it when a commit \
                 is lost; set one on this producer first",
            ));
        }
        let system = message.system_properties.get_or_insert_default();
        system.message_id = self.origin.ids.next();
        system.born_host.clone_from(&self.origin.host_name);
        Ok(PreparedMessage { topic, metrics, size, group, message })
    }

    pub(crate) fn admitted(&self, number: u64) -> Result<impl Future<Output = Result<()>> + use<>> {
        self.session.client()?;
        Ok(self.admission.admitted(number))
    }

    /// Covers the sends made before this call, whenever the future is polled.
    pub(crate) fn flushed(&self) -> Result<impl Future<Output = ()> + use<>> {
        self.session.client()?;
        Ok(self.admission.clone().flushed())
    }

    /// Waits until the buffer is not full, for at most `send-timeout`.
    pub(crate) async fn wait_for_room(&self) -> Result<()> {
        self.session.lifecycle()?.running()?;
        runtime::run(self.admission.clone().room()).await
    }

    pub(crate) async fn end_transaction(&self, handle: MessageHandle, commit: bool) -> Result<()> {
        let cluster = self.session.lifecycle()?.finishing()?;
        let source = v2::TransactionSource::SourceClient;
        runtime::run(async move {
            cluster.tasks.until_stopped(cluster.end_transaction(handle, commit, source)).await
        })
        .await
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

/// A half message: stored, but invisible to consumers until it is committed. End it within 30
/// seconds, after which the proxy forgets it. One that is dropped, or not ended in time, is left to
/// the checker.
#[derive(Debug)]
#[must_use = "commit it or roll it back"]
pub struct Transaction {
    producer: Producer,
    receipt: SendReceipt,
    handle: MessageHandle,
}

impl Transaction {
    /// The receipt of the half message.
    pub fn receipt(&self) -> &SendReceipt {
        &self.receipt
    }

    /// Makes the message visible. Success means that the proxy has passed the commit on.
    pub async fn commit(self) -> Result<()> {
        self.producer.end_transaction(self.handle, true).await
    }

    /// Discards the message.
    pub async fn rollback(self) -> Result<()> {
        self.producer.end_transaction(self.handle, false).await
    }
}
