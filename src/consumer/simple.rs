//! The consumer whose application asks for messages and acknowledges them itself.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use super::ack::Acker;
use super::inbox::Inbox;
use super::settle::{self, Redelivery};
use crate::config::{ClientType, Config};
use crate::error::{Error, ErrorKind, Result};
use crate::message::{ReceivedMessage, Ticket};
use crate::runtime;
use crate::session::Session;

/// Receives and acknowledges on request. Clones share one client; start it, close it and change
/// its subscriptions through its [`Session`].
#[derive(Clone)]
pub struct SimpleConsumer {
    session: Session,
    inbox: Arc<Inbox>,
    acker: Acker,
}

impl SimpleConsumer {
    /// Makes a consumer that has not started.
    pub fn new(config: Config) -> Result<Self> {
        Self::from_session(Session::new(config)?)
    }

    /// Adds receiving to a simple consumer's bare session.
    pub fn from_session(session: Session) -> Result<Self> {
        let inbox = Arc::new(Inbox::new());
        session.client()?.attach(ClientType::SimpleConsumer, Arc::<Inbox>::downgrade(&inbox))?;
        Ok(Self { session, inbox, acker: Acker::new() })
    }

    /// Up to `max` messages from whichever topic and broker has some first, or none after
    /// `await-duration`. They stay hidden from other consumers for `invisible-duration`.
    pub async fn receive(&self, max: u32) -> Result<Vec<ReceivedMessage>> {
        self.receive_invisible_for(max, self.config().options().invisible_duration).await
    }

    /// Like [`receive`](Self::receive), with its own invisible duration: 10 seconds to 12 hours on
    /// a stock proxy.
    pub async fn receive_invisible_for(
        &self,
        max: u32,
        invisible: Duration,
    ) -> Result<Vec<ReceivedMessage>> {
        if max == 0 {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                "receive needs room for at least one message",
            ));
        }
        let (run, inbox) = (self.session.client()?.running()?, self.inbox.clone());
        runtime::run(async move { run.until_stopped(inbox.receive(&run, max, invisible)).await })
            .await
    }

    /// Tells the server that the message is done with.
    pub async fn ack(&self, message: &ReceivedMessage) -> Result<()> {
        self.ack_many([message]).await.into_iter().collect()
    }

    /// Acknowledges in as few calls as possible, and gives each message's result, in order.
    #[must_use = "each message has its own result"]
    pub async fn ack_many<'a>(
        &self,
        messages: impl IntoIterator<Item = &'a ReceivedMessage>,
    ) -> Vec<Result<()>> {
        let messages = Vec::from_iter(messages);
        let acknowledged = async {
            self.session.client()?;
            self.ack_tickets(messages.iter().map(|message| message.ticket()).collect()).await
        };
        acknowledged.await.unwrap_or_else(|error| vec![Err(error); messages.len()])
    }

    /// Hides the message for `duration` from now: longer to keep working on it, or short to have
    /// it delivered again soon.
    pub async fn change_invisible_duration(
        &self,
        message: &ReceivedMessage,
        duration: Duration,
    ) -> Result<()> {
        self.session.client()?;
        message.set_receipt_handle(self.renew_ticket(message.ticket(), duration).await?.handle);
        Ok(())
    }

    pub(crate) async fn ack_tickets(&self, tickets: Vec<Ticket>) -> Result<Vec<Result<()>>> {
        let run = self.session.client()?.finishing()?;
        Ok(self.acker.ack(&run, tickets, &self.inbox.settling).await)
    }

    pub(crate) async fn renew_ticket(&self, ticket: Ticket, duration: Duration) -> Result<Ticket> {
        let run = self.session.client()?.finishing()?;
        let renewing = self.inbox.settling.token();
        runtime::run(async move {
            let _close_waits = renewing;
            let handle = run
                .until_stopped(settle::change_invisible(
                    &run,
                    &ticket,
                    duration,
                    Redelivery::NextAttempt,
                ))
                .await?;
            Ok(Ticket { handle, ..ticket })
        })
        .await
    }
}

impl fmt::Debug for SimpleConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SimpleConsumer").field(&self.client_id()).finish()
    }
}

impl Deref for SimpleConsumer {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}
