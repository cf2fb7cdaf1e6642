//! Every option: its name, type, default and documentation. `mod.rs` says how to add one.

use std::time::Duration;

use super::types::Role::{self, Consumer, Producer};
use super::types::{Compression, FilterType, LogLevel};
use super::value::Kind;

/// Who may change an option while the client runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mutability {
    /// Nobody: a change needs a new client.
    Fixed,
    Application,
    /// The application, and also an operator through the gateway.
    Operator,
}

pub(super) struct Spec {
    pub(super) name: &'static str,
    pub(super) alias: Option<&'static str>,
    /// `None` if every client has the option.
    pub(super) role: Option<Role>,
    pub(super) kind: Kind,
    pub(super) default: Option<&'static str>,
    pub(super) required: bool,
    pub(super) mutability: Mutability,
    pub(super) doc: &'static str,
}

const fn option(name: &'static str, kind: Kind, doc: &'static str) -> Spec {
    let mutability = Mutability::Fixed;
    Spec { name, alias: None, role: None, kind, default: None, required: false, mutability, doc }
}

impl Spec {
    const fn alias(self, alias: &'static str) -> Self {
        Self { alias: Some(alias), ..self }
    }

    const fn of(self, role: Role) -> Self {
        Self { role: Some(role), ..self }
    }

    const fn default(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    const fn required(self) -> Self {
        Self { required: true, ..self }
    }

    const fn dynamic(self) -> Self {
        Self { mutability: Mutability::Application, ..self }
    }

    const fn operator(self) -> Self {
        Self { mutability: Mutability::Operator, ..self }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        [self.name].into_iter().chain(self.alias)
    }

    pub(super) fn applies_to(&self, role: Role) -> bool {
        self.role.is_none_or(|own| own == role)
    }
}

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = HOUR.saturating_mul(24);
const TIMEOUT: Kind = Kind::Duration(ms(1), HOUR);
const INTERVAL: Kind = Kind::Duration(ms(10), DAY);
const RATE: Kind = Kind::Count(0, 10_000_000);
pub(super) const FILTER_TYPE: Kind = Kind::Choice(&FilterType::NAMES);

#[rustfmt::skip]
pub(super) static OPTIONS: &[Spec] = &[
    option("endpoints", Kind::Endpoints,
        "The addresses of the RocketMQ proxy, as host:port").required(),
    option("namespace", Kind::HeaderText,
        "The namespace of topics and groups"),
    option("use-route-endpoints", Kind::Bool,
        "Connect to the addresses that routes advertise; false always connects to `endpoints`, as behind NAT")
        .default("true"),
    option("ssl-enabled", Kind::Bool,
        "Connect with TLS; `http://` or `https://` in `endpoints` changes the default")
        .default("true"),
    option("tls.verify", Kind::Bool,
        "Check the server's certificate").default("true"),
    option("tls.ca-file", Kind::Path,
        "The certificates to trust, as PEM"),
    option("tls.cert-file", Kind::Path,
        "The client's certificate chain for mutual TLS, as PEM"),
    option("tls.key-file", Kind::Path,
        "The private key of `tls.cert-file`, as PEM"),
    option("tls.server-name", Kind::HeaderText,
        "The name expected in the server's certificate, if it is not the host connected to"),
    option("http-proxy", Kind::HttpProxy,
        "An HTTP proxy to connect through, by its CONNECT method"),
    option("http-proxy-user", Kind::HeaderText,
        "The user for an HTTP proxy's basic authentication"),
    option("http-proxy-password", Kind::Secret,
        "That user's password"),
    option("access-key", Kind::HeaderText,
        "The ACL user").dynamic(),
    option("secret-key", Kind::Secret,
        "The secret that signs RPCs").dynamic(),
    option("security-token", Kind::SecretHeaderText,
        "The token that comes with short-lived keys").dynamic(),
    option("request-timeout", Kind::DurationOrSeconds(ms(1), HOUR),
        "The deadline of one RPC").default("3s").operator(),
    option("startup-timeout", TIMEOUT,
        "The deadline of the whole start-up").default("10s"),
    option("close-timeout", TIMEOUT,
        "The deadline of the whole shutdown").default("10s"),
    option("callback-timeout", TIMEOUT,
        "How long the client waits for one of the application's callbacks, such as a validator").default("3s"),
    option("heartbeat-interval", INTERVAL,
        "The time between heartbeats").default("10s"),
    option("route-refresh-interval", INTERVAL,
        "The time between route queries").default("30s"),
    option("settings-sync-interval", INTERVAL,
        "The time between resends of unchanged Settings, which keep a load balancer from ending a quiet session")
        .default("25s"),
    option("reload-interval", Kind::DurationOrOff(ms(10), DAY),
        "The time between checks of the files for changes").default("0s"),
    option("metrics.export", Kind::Choice(&["server", "on", "off"]),
        "Whether to export metrics: when and where the server says, to the gateway, or never")
        .default("server").operator(),
    option("metrics.export-interval", INTERVAL,
        "The time between exports of metrics").default("1m"),
    option("metrics.trusted-endpoints", Kind::Endpoints,
        "Collectors that may get the cluster's signature, as its proxies do; a signature can be replayed"),
    option("max-inflated-size", Kind::Size(1, 2 << 30),
        "The most that a compressed body may inflate to").default("64MB"),
    option("batch.max-messages", Kind::Count(1, 1024),
        "The most separate acks, and with `batch.sends` messages, put into one RPC; 1 is off")
        .default("128").operator(),
    option("log-level", Kind::Choice(&LogLevel::NAMES),
        "How much the client logs").default("info").operator(),
    option("control.endpoints", Kind::Endpoints,
        "The addresses of a gateway beside the cluster, as host:port"),
    option("control.token", Kind::SecretHeaderText,
        "That gateway's client token").dynamic(),
    option("control.ssl-enabled", Kind::Bool,
        "As `ssl-enabled`, for that gateway").default("true"),
    option("control.tls.verify", Kind::Bool,
        "As `tls.verify`, for that gateway").default("true"),
    option("control.tls.ca-file", Kind::Path,
        "As `tls.ca-file`, for that gateway"),
    option("control.tls.cert-file", Kind::Path,
        "As `tls.cert-file`, for that gateway"),
    option("control.tls.key-file", Kind::Path,
        "As `tls.key-file`, for that gateway"),
    option("control.tls.server-name", Kind::HeaderText,
        "As `tls.server-name`, for that gateway"),
    option("control.http-proxy", Kind::HttpProxy,
        "As `http-proxy`, for that gateway"),
    option("control.allow-keys", Kind::OperatorKeys,
        "Narrows the keys that an operator may set; empty turns remote control off").default("*"),
    option("control.startup-wait", Kind::Duration(ms(0), HOUR),
        "How long start-up waits for a gateway's overrides").default("500ms"),

    option("topics", Kind::Topics,
        "The topics whose routes are fetched at start-up").of(Producer).alias("topic").dynamic(),
    option("max-attempts", Kind::Count(1, 100),
        "The most attempts for one send; without it, a send is retried until `send-timeout`")
        .of(Producer).operator(),
    option("send-timeout", TIMEOUT,
        "The deadline of one message, over all attempts and any wait for a connection")
        .of(Producer).default("30s").operator(),
    option("send-rate", RATE,
        "The most messages a second that enter the buffer; 0 is no limit").of(Producer).default("0").operator(),
    option("blocked-topics", Kind::TopicsOrAll,
        "The topics to which sends fail at once").of(Producer).operator(),
    option("buffer.max-messages", Kind::Count(1, 500_000),
        "The most messages that wait for their result").of(Producer).default("10000"),
    option("buffer.max-bytes", Kind::Size(1, 2 << 30),
        "The size at which the buffer is full").of(Producer).default("64MB"),
    option("batch.sends", Kind::Bool,
        "Send waiting messages in one RPC; needs brokers from 5.4.0, and no BatchCQ or compaction topic")
        .of(Producer).default("false").operator(),
    option("batch.max-bytes", Kind::Size(1, 2 << 20),
        "The most in one batch of sends, counting 512 bytes more for each message")
        .of(Producer).default("256KB").operator(),
    option("batch.linger", Kind::Duration(ms(0), ms(1000)),
        "How long a batch of sends that is not full waits for more messages")
        .of(Producer).default("0s").operator(),
    option("compression", Kind::Choice(&Compression::NAMES),
        "How bodies are compressed; the classic (remoting) clients read only zlib")
        .of(Producer).default("none").dynamic(),
    option("compression-threshold", Kind::Size(1, 2 << 30),
        "The smallest body that is compressed").of(Producer).default("4KB").dynamic(),

    option("group", Kind::Group,
        "The consumer group; a pull consumer needs one only to commit")
        .of(Consumer).alias("consumer-group").required(),
    option("topic", Kind::Topic,
        "A topic to subscribe to, filtered by `tag`").of(Consumer),
    option("tag", Kind::Expression,
        "The filter expression for `topic`").of(Consumer).default("*").dynamic(),
    option("filter-expression-type", FILTER_TYPE,
        "The language of `tag`").of(Consumer).default("tag").dynamic(),
    option("await-duration", Kind::DurationOrSeconds(ms(0), HOUR),
        "How long a simple consumer's receive, or a pull consumer's poll, waits for messages")
        .of(Consumer).default("5s").operator(),
    option("invisible-duration", Kind::Duration(ms(10), HOUR.saturating_mul(12)),
        "How long a received message is invisible to other consumers")
        .of(Consumer).default("30s").operator(),
    option("retry-backoff", Kind::Durations,
        "The waits before a push listener's retries, in place of `server.backoff`; the last repeats")
        .of(Consumer).operator(),
    option("consume-rate", RATE,
        "The most messages a second that it takes; 0 is no limit").of(Consumer).default("0").operator(),
    option("paused-topics", Kind::TopicsOrAll,
        "The topics from which nothing more is fetched").of(Consumer).operator(),
    option("max-cache-message-count", Kind::Count(1, 1_000_000),
        "The most messages that a push or pull consumer holds")
        .of(Consumer).default("4096").operator(),
    option("max-cache-message-size-in-bytes", Kind::Size(1, 2 << 30),
        "The most body bytes that a push or pull consumer holds")
        .of(Consumer).default("64MB").operator(),
    option("consumption-thread-count", Kind::Count(1, 10_000),
        "The most calls of a push consumer's listener that run at once")
        .of(Consumer).default("20").operator(),
    option("listener.batch-size", Kind::Count(1, 1024),
        "The most messages in one call of a batch listener").of(Consumer).default("32").operator(),
    option("listener.batch-wait", Kind::Duration(ms(0), ms(10_000)),
        "How long a message waits for a batch listener's batch to fill")
        .of(Consumer).default("100ms").operator(),
    option("lite", Kind::Bool,
        "Consume lite topics, of which `topic` is the parent").of(Consumer).default("false"),
    option("lite-topics", Kind::LiteTopics,
        "The lite topics to subscribe to at start-up; setting it implies `lite`").of(Consumer),
    option("pull.endpoints", Kind::Endpoints,
        "The proxy's remoting port, for a pull consumer; without it, the hosts of `endpoints` at 8080")
        .of(Consumer),
    option("pull.start", Kind::Choice(&["beginning", "end"]),
        "Where a pull consumer starts a queue that has no committed offset")
        .of(Consumer).default("beginning"),
    option("pull.group", Kind::Group,
        "The group that pulls name; without it `group`, or else the brokers' own TOOLS_CONSUMER")
        .of(Consumer),
];

/// What the server decides. These can be read and listened to, but not set.
pub(super) static SERVER_KEYS: &[&str] = &[
    "server.max-attempts",
    "server.backoff",
    "server.max-body-size",
    "server.validate-message-type",
    "server.fifo",
    "server.receive-batch-size",
    "server.long-polling-timeout",
    "server.metrics-enabled",
    "server.metrics-endpoints",
];
