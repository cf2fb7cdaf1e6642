//! The calls of RocketMQ's `MessagingService`, by name.

const SERVICE_PATH: &str = "/apache.rocketmq.v2.MessagingService/";

/// Every name that metrics may carry. The last stands for all calls not known here.
pub(super) const NAMES: [&str; 18] = [
    "SendMessage",
    "AckMessage",
    "ReceiveMessage",
    "Heartbeat",
    "QueryRoute",
    "QueryAssignment",
    "Telemetry",
    "NotifyClientTermination",
    "ChangeInvisibleDuration",
    "EndTransaction",
    "ForwardMessageToDeadLetterQueue",
    "RecallMessage",
    "SyncLiteSubscription",
    "PullMessage",
    "UpdateOffset",
    "GetOffset",
    "QueryOffset",
    "other",
];

/// A position in [`NAMES`].
#[derive(Clone, Copy)]
pub(super) struct Method(usize);

impl Method {
    pub(super) fn of(path: &str) -> Self {
        let name = path.strip_prefix(SERVICE_PATH);
        Self(NAMES.iter().position(|known| Some(*known) == name).unwrap_or(NAMES.len() - 1))
    }

    pub(super) fn index(self) -> usize {
        self.0
    }

    pub(super) fn name(self) -> &'static str {
        NAMES[self.0]
    }

    /// The replies of all known calls have RocketMQ's `Status` as field 1.
    pub(super) fn is_known(self) -> bool {
        self.0 < NAMES.len() - 1
    }
}
