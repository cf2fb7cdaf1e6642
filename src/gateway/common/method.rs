//! The RPCs that the client port tells apart.

const MESSAGING_SERVICE: &str = "/apache.rocketmq.v2.MessagingService/";
const CONTROL_PATH: &str = "/rmqcore.v1.ControlService/Control";

/// Defines [`Method`] from one list, so that a variant, its path and its metric label agree.
macro_rules! messaging_methods {
    ($($name:ident,)*) => {
        /// An RPC of RocketMQ's `MessagingService`, or one of the last two.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(crate) enum Method {
            $($name,)*
            /// Any path that this version does not know. An inline gateway still relays it.
            Other,
            /// rmqcore's own control stream, which is neither relayed nor counted.
            Control,
        }

        impl Method {
            /// The `method` labels of the metrics, indexed by `Method as usize`.
            pub(crate) const LABELS: &[&str] = &[$(stringify!($name),)* "other"];

            pub(crate) fn of(path: &str) -> Self {
                match path.strip_prefix(MESSAGING_SERVICE) {
                    $(Some(stringify!($name)) => Self::$name,)*
                    _ if path == CONTROL_PATH => Self::Control,
                    _ => Self::Other,
                }
            }
        }
    };
}

messaging_methods! {
    SendMessage,
    AckMessage,
    ReceiveMessage,
    Heartbeat,
    QueryRoute,
    QueryAssignment,
    Telemetry,
    NotifyClientTermination,
    ChangeInvisibleDuration,
    EndTransaction,
    ForwardMessageToDeadLetterQueue,
    RecallMessage,
    SyncLiteSubscription,
    PullMessage,
    UpdateOffset,
    GetOffset,
    QueryOffset,
}
