//! An open transaction.

use super::{Producer, SendReceipt};
use crate::error::Result;
use crate::message::MessageHandle;

/// A half message: stored, but hidden until it is committed. End it within 30 seconds, after which
/// the proxy forgets it. One that is dropped, or not ended in time, is left to the checker.
#[derive(Debug)]
#[must_use = "commit it or roll it back"]
pub struct Transaction {
    pub(super) producer: Producer,
    pub(super) receipt: SendReceipt,
    pub(super) ticket: MessageHandle,
}

impl Transaction {
    /// The receipt of the hidden message.
    pub fn receipt(&self) -> &SendReceipt {
        &self.receipt
    }

    /// Makes the message visible. Success means that the proxy has passed the commit on.
    pub async fn commit(self) -> Result<()> {
        self.producer.end_transaction(self.ticket, true).await
    }

    /// Discards the message.
    pub async fn rollback(self) -> Result<()> {
        self.producer.end_transaction(self.ticket, false).await
    }
}
