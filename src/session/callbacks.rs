//! The application's functions that the session calls, and what they answer.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::callback::AsyncCallback;
use crate::config::Credentials;
use crate::message::ReceivedMessage;

#[derive(Default)]
pub(crate) struct Callbacks {
    pub(super) credentials: Option<AsyncCallback<(), Result<ProvidedCredentials, String>>>,
    pub(crate) stack_trace: Option<AsyncCallback<(), Option<String>>>,
    pub(crate) verify: Option<AsyncCallback<ReceivedMessage, ConsumeResult>>,
    pub(crate) check_transaction: Option<AsyncCallback<ReceivedMessage, TransactionResolution>>,
}

/// A listener's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConsumeResult {
    /// Ack the message.
    Success,
    /// Nack the message: it is delivered again, by the consumer group's retry policy.
    Failure,
    /// A failure that is delivered again after this long, from 10 ms to 12 hours. On the last
    /// attempt it becomes a dead letter, like any other.
    RetryAfter(Duration),
    /// No failure: it is delivered again after this long, without using up its attempts. Its lite
    /// topic or FIFO message group waits for it.
    Suspend(Duration),
    /// Move it to the dead-letter queue now.
    DeadLetter,
}

/// Tells a listener that its client has begun to close. It does not keep the client alive.
#[derive(Clone, Debug)]
pub struct CloseSignal(pub(super) CancellationToken);

impl CloseSignal {
    /// Whether a close has begun, or the client has ended.
    pub fn has_begun(&self) -> bool {
        self.0.is_cancelled()
    }

    /// Waits for that.
    pub async fn begun(&self) {
        self.0.cancelled().await;
    }
}

/// What should become of a transactional message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransactionResolution {
    /// Deliver it.
    Commit,
    /// Discard it.
    Rollback,
    /// Not known yet; the server asks again.
    Unknown,
}

/// A credential provider's answer.
#[derive(Clone, Debug)]
pub struct ProvidedCredentials {
    pub(super) credentials: Credentials,
    pub(super) lifetime: Option<Duration>,
}

impl ProvidedCredentials {
    /// The provider is asked again when three quarters of `lifetime` have passed.
    pub fn expiring_in(credentials: Credentials, lifetime: Duration) -> Self {
        Self { credentials, lifetime: Some(lifetime) }
    }
}

impl From<Credentials> for ProvidedCredentials {
    /// Credentials that hold until the server refuses them, or for an hour.
    fn from(credentials: Credentials) -> Self {
        Self { credentials, lifetime: None }
    }
}
