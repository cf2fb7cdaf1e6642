//! The typed values that the rest of the core reads.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use super::key::Key;
use super::types::{Compression, Credentials, Filter, LogLevel, Secret};
use super::value::Value;
use crate::endpoint::{Address, Endpoints};

/// A consumer's option is zero or empty in a producer, and the other way round.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Options {
    pub(crate) endpoints: Endpoints,
    pub(crate) namespace: String,
    pub(crate) use_route_endpoints: bool,
    /// `None` is plaintext.
    pub(crate) tls: Option<TlsOptions>,
    pub(crate) http_proxy: Option<HttpProxy>,
    pub(crate) control: ControlOptions,
    pub(crate) credentials: Option<Credentials>,
    pub(crate) request_timeout: Duration,
    pub(crate) startup_timeout: Duration,
    pub(crate) close_timeout: Duration,
    pub(crate) callback_timeout: Duration,
    pub(crate) heartbeat_interval: Duration,
    pub(crate) route_refresh_interval: Duration,
    pub(crate) settings_sync_interval: Duration,
    pub(crate) reload_interval: Duration,
    /// Empty to follow the server.
    pub(crate) retry_backoff: Vec<Duration>,
    pub(crate) metrics_export: MetricsExport,
    pub(crate) metrics_export_interval: Duration,
    pub(crate) metrics_trusted_endpoints: Option<Endpoints>,
    pub(crate) log_level: LogLevel,
    pub(crate) topics: BTreeSet<String>,
    pub(crate) max_attempts: Option<u32>,
    pub(crate) send_timeout: Duration,
    pub(crate) send_rate: usize,
    pub(crate) blocked_topics: BTreeSet<String>,
    pub(crate) buffer_max_messages: usize,
    pub(crate) buffer_max_bytes: usize,
    pub(crate) batch: BatchOptions,
    pub(crate) compression: Compression,
    pub(crate) compression_threshold: usize,
    pub(crate) group: Option<String>,
    pub(crate) subscriptions: BTreeMap<String, Filter>,
    pub(crate) await_duration: Duration,
    pub(crate) invisible_duration: Duration,
    pub(crate) consume_rate: usize,
    pub(crate) paused_topics: BTreeSet<String>,
    pub(crate) max_cache_message_count: usize,
    pub(crate) max_cache_message_size: usize,
    pub(crate) consumption_thread_count: usize,
    pub(crate) listener_batch_size: usize,
    pub(crate) listener_batch_wait: Duration,
    pub(crate) max_inflated_size: usize,
    /// `Some` for a consumer of lite topics, with those to subscribe to at start-up.
    pub(crate) lite_topics: Option<BTreeSet<String>>,
    pub(crate) pull: PullOptions,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum MetricsExport {
    AsServerSays,
    ToGateway,
    Off,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PullOptions {
    pub(crate) endpoints: Option<Endpoints>,
    pub(crate) starts_at_end: bool,
    pub(crate) group: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BatchOptions {
    pub(crate) sends: bool,
    pub(crate) max_messages: usize,
    pub(crate) max_bytes: usize,
    pub(crate) linger: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TlsOptions {
    pub(crate) verify: bool,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) cert_file: Option<PathBuf>,
    pub(crate) key_file: Option<PathBuf>,
    pub(crate) server_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HttpProxy {
    pub(crate) address: Address,
    login: Option<(String, Secret)>,
}

impl HttpProxy {
    /// The user and the password.
    pub(crate) fn login(&self) -> Option<(&str, &str)> {
        self.login.as_ref().map(|(user, password)| (user.as_str(), password.expose()))
    }
}

/// How operators reach this client.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ControlOptions {
    /// A gateway beside the cluster.
    pub(crate) endpoints: Option<Endpoints>,
    pub(crate) tls: Option<TlsOptions>,
    pub(crate) http_proxy: Option<HttpProxy>,
    token: Option<Secret>,
    allow_keys: BTreeSet<String>,
    pub(crate) startup_wait: Duration,
}

impl ControlOptions {
    pub(crate) fn token(&self) -> Option<&str> {
        self.token.as_ref().map(Secret::expose)
    }

    pub(crate) fn is_enabled(&self) -> bool {
        !self.allow_keys.is_empty()
    }

    pub(super) fn allows(&self, key: &str) -> bool {
        self.allow_keys.iter().any(|allowed| match allowed.strip_suffix('*') {
            Some(prefix) => key.starts_with(prefix),
            None => key == allowed,
        })
    }
}

/// The names of the connection options, which exist once for the proxy and once, after `control.`,
/// for the gateway.
pub(super) struct ConnectionKeys {
    pub(super) endpoints: &'static str,
    pub(super) ssl_enabled: &'static str,
    verify: &'static str,
    pub(super) ca_file: &'static str,
    pub(super) cert_file: &'static str,
    key_file: &'static str,
    pub(super) server_name: &'static str,
    http_proxy: &'static str,
}

macro_rules! connection_keys {
    ($prefix:literal) => {
        ConnectionKeys {
            endpoints: concat!($prefix, "endpoints"),
            ssl_enabled: concat!($prefix, "ssl-enabled"),
            verify: concat!($prefix, "tls.verify"),
            ca_file: concat!($prefix, "tls.ca-file"),
            cert_file: concat!($prefix, "tls.cert-file"),
            key_file: concat!($prefix, "tls.key-file"),
            server_name: concat!($prefix, "tls.server-name"),
            http_proxy: concat!($prefix, "http-proxy"),
        }
    };
}

pub(super) const PROXY: ConnectionKeys = connection_keys!("");
pub(super) const GATEWAY: ConnectionKeys = connection_keys!("control.");

impl ConnectionKeys {
    fn http_proxy(&self, values: &Values) -> Option<HttpProxy> {
        let address = values.endpoints(self.http_proxy)?.0.addresses()[0].clone();
        let password = values.text("http-proxy-password").map(Secret::new);
        Some(HttpProxy { address, login: values.text("http-proxy-user").zip(password) })
    }

    fn tls(&self, values: &Values) -> Option<TlsOptions> {
        values.flag(self.ssl_enabled).then(|| TlsOptions {
            verify: values.flag(self.verify),
            ca_file: values.text(self.ca_file).map(PathBuf::from),
            cert_file: values.text(self.cert_file).map(PathBuf::from),
            key_file: values.text(self.key_file).map(PathBuf::from),
            server_name: values.text(self.server_name),
        })
    }
}

impl Options {
    /// `None` if a value that every client needs is missing.
    pub(super) fn new(
        values: &Values,
        subscriptions: BTreeMap<String, Filter>,
        lite_topics: Option<BTreeSet<String>>,
    ) -> Option<Self> {
        let keys = values.text("access-key").zip(values.text("secret-key"));
        let token = values.text("security-token").unwrap_or_default();
        Some(Self {
            endpoints: values.endpoints("endpoints")?.0.clone(),
            namespace: values.text("namespace").unwrap_or_default(),
            use_route_endpoints: values.flag("use-route-endpoints"),
            tls: PROXY.tls(values),
            http_proxy: PROXY.http_proxy(values),
            control: ControlOptions {
                endpoints: values.endpoints(GATEWAY.endpoints).map(|(list, _)| list.clone()),
                tls: GATEWAY.tls(values),
                http_proxy: GATEWAY.http_proxy(values),
                token: values.text("control.token").map(Secret::new),
                allow_keys: values.names("control.allow-keys"),
                startup_wait: values.duration("control.startup-wait"),
            },
            credentials: keys.map(|(id, key)| Credentials::new(id, key).with_security_token(token)),
            request_timeout: values.duration("request-timeout"),
            startup_timeout: values.duration("startup-timeout"),
            close_timeout: values.duration("close-timeout"),
            callback_timeout: values.duration("callback-timeout"),
            heartbeat_interval: values.duration("heartbeat-interval"),
            route_refresh_interval: values.duration("route-refresh-interval"),
            settings_sync_interval: values.duration("settings-sync-interval"),
            reload_interval: values.duration("reload-interval"),
            retry_backoff: match values.get("retry-backoff") {
                Some(Value::Durations(steps)) => steps.clone(),
                _ => Vec::new(),
            },
            metrics_export: [
                MetricsExport::AsServerSays,
                MetricsExport::ToGateway,
                MetricsExport::Off,
            ][values.number("metrics.export")],
            metrics_export_interval: values.duration("metrics.export-interval"),
            metrics_trusted_endpoints: (values.endpoints("metrics.trusted-endpoints"))
                .map(|(list, _)| list.clone()),
            log_level: LogLevel::ALL[values.number("log-level")],
            topics: values.names("topics"),
            max_attempts: u32::try_from(values.number("max-attempts")).ok().filter(|n| *n > 0),
            send_timeout: values.duration("send-timeout"),
            send_rate: values.number("send-rate"),
            blocked_topics: values.names("blocked-topics"),
            buffer_max_messages: values.number("buffer.max-messages"),
            buffer_max_bytes: values.number("buffer.max-bytes"),
            batch: BatchOptions {
                sends: values.flag("batch.sends"),
                max_messages: values.number("batch.max-messages"),
                max_bytes: values.number("batch.max-bytes"),
                linger: values.duration("batch.linger"),
            },
            compression: Compression::ALL[values.number("compression")],
            compression_threshold: values.number("compression-threshold"),
            group: values.text("group"),
            subscriptions,
            await_duration: values.duration("await-duration"),
            invisible_duration: values.duration("invisible-duration"),
            consume_rate: values.number("consume-rate"),
            paused_topics: values.names("paused-topics"),
            max_cache_message_count: values.number("max-cache-message-count"),
            max_cache_message_size: values.number("max-cache-message-size-in-bytes"),
            consumption_thread_count: values.number("consumption-thread-count"),
            listener_batch_size: values.number("listener.batch-size"),
            listener_batch_wait: values.duration("listener.batch-wait"),
            max_inflated_size: values.number("max-inflated-size"),
            lite_topics,
            pull: PullOptions {
                endpoints: values.endpoints("pull.endpoints").map(|(list, _)| list.clone()),
                starts_at_end: values.number("pull.start") == 1,
                group: values.text("pull.group"),
            },
        })
    }
}

/// The parsed value of each key that has one.
#[derive(Default)]
pub(super) struct Values(pub(super) BTreeMap<Key, Value>);

impl Values {
    fn get(&self, name: &'static str) -> Option<&Value> {
        debug_assert!(Key::Option(name).spec().is_some(), "{name} is not in the table");
        self.0.get(&Key::Option(name))
    }

    pub(super) fn flag(&self, name: &'static str) -> bool {
        matches!(self.get(name), Some(Value::Bool(true)))
    }

    pub(super) fn endpoints(&self, name: &'static str) -> Option<(&Endpoints, Option<bool>)> {
        match self.get(name)? {
            Value::Endpoints(list, wants_tls) => Some((list, *wants_tls)),
            _ => None,
        }
    }

    fn number(&self, name: &'static str) -> usize {
        match self.get(name) {
            Some(Value::Number(number) | Value::Choice(number)) => *number,
            _ => 0,
        }
    }

    fn duration(&self, name: &'static str) -> Duration {
        match self.get(name) {
            Some(Value::Duration(duration)) => *duration,
            _ => Duration::ZERO,
        }
    }

    fn text(&self, name: &'static str) -> Option<String> {
        match self.get(name)? {
            Value::Text(text) => Some(text.clone()),
            _ => None,
        }
    }

    pub(super) fn names(&self, name: &'static str) -> BTreeSet<String> {
        match self.get(name) {
            Some(Value::Names(names)) => names.clone(),
            _ => BTreeSet::new(),
        }
    }
}
