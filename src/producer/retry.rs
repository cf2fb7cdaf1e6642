//! Whether a failed send is tried again. RocketMQ does not deduplicate, so every attempt whose
//! outcome is unknown may add a copy of the message.

use crate::error::{Error, ErrorKind};
use crate::wire::v2::{Code, MessageType};

/// The most attempts that may each store a copy, where a retry cannot reach another broker.
const MAX_COPIES: u32 = 3;
/// The master has the message, but could not flush or replicate it in time.
const STORED_ON_MASTER: [Code; 3] =
    [Code::MasterPersistenceTimeout, Code::SlavePersistenceTimeout, Code::HaNotAvailable];

/// The attempts made so far for one message or batch.
#[derive(Clone, Copy, Default)]
pub(super) struct Attempts {
    pub(super) made: u32,
    pub(super) timed_out: u32,
    maybe_stored: u32,
    stored: u32,
}

impl Attempts {
    /// Counts a failed attempt. `Err` is the send's result, if there is to be no other attempt.
    pub(super) fn record_failure(
        &mut self,
        error: &Error,
        message_type: MessageType,
        max_attempts: Option<u32>,
    ) -> Result<(), Error> {
        self.made += 1;
        if !error.is_retriable() || max_attempts.is_some_and(|max| self.made >= max) {
            return Err(error.clone());
        }
        let has_code = |code: &Code| error.rocketmq_code() == Some((*code).into());
        self.timed_out += u32::from(error.kind() == ErrorKind::Timeout);
        self.maybe_stored += u32::from(error.kind() != ErrorKind::Throttled);
        self.stored += u32::from(STORED_ON_MASTER.iter().any(has_code));
        let is_last = match message_type {
            // A second half message would be a second transaction under the same id.
            MessageType::Transaction => self.maybe_stored > 0,
            // It can only go to the same broker.
            MessageType::Fifo | MessageType::Lite => self.maybe_stored >= MAX_COPIES,
            _ => self.stored >= MAX_COPIES,
        };
        match is_last {
            true => Err(error.clone().hint("it may have been stored, so it is not sent again")),
            false => Ok(()),
        }
    }
}
