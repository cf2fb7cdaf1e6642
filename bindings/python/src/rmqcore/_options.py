# Generated from the option table by tools/generate_options.py; `make generate` rewrites it.
# ruff: noqa: E501
# fmt: off

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Literal, TypedDict

from ._values import Filter, Option, Path


class PullOptions(TypedDict, total=False):
    """Dotted keys."""

    endpoints: Sequence[str] | None
    """The proxy's remoting port, for a pull consumer; without it, the hosts of `endpoints` at 8080."""
    start: Literal["beginning", "end"] | None
    """Where a pull consumer starts a queue that has no committed offset."""
    group: str | None
    """The group that pulls name; without it `group`, or else the brokers' own TOOLS_CONSUMER."""


class ListenerOptions(TypedDict, total=False):
    """Dotted keys."""

    batch_size: int | None
    """The most messages in one call of a batch listener."""
    batch_wait: timedelta | str | None
    """How long a message waits for a batch listener's batch to fill."""


class BufferOptions(TypedDict, total=False):
    """Dotted keys."""

    max_messages: int | None
    """The most messages that wait for their result."""
    max_bytes: int | str | None
    """The size at which the buffer is full."""


class ControlTlsOptions(TypedDict, total=False):
    """Dotted keys."""

    verify: bool | None
    """As `tls.verify`, for that gateway."""
    ca_file: Path | None
    """As `tls.ca-file`, for that gateway."""
    cert_file: Path | None
    """As `tls.cert-file`, for that gateway."""
    key_file: Path | None
    """As `tls.key-file`, for that gateway."""
    server_name: str | None
    """As `tls.server-name`, for that gateway."""


class ControlOptions(TypedDict, total=False):
    """Dotted keys."""

    endpoints: Sequence[str] | None
    """The addresses of a gateway beside the cluster, as host:port."""
    token: str | None
    """That gateway's client token."""
    ssl_enabled: bool | None
    """As `ssl-enabled`, for that gateway."""
    tls: ControlTlsOptions | None
    """The keys under `control.tls.`."""
    http_proxy: str | None
    """As `http-proxy`, for that gateway."""
    allow_keys: Sequence[str] | None
    """Narrows the keys that an operator may set; empty turns remote control off."""
    startup_wait: timedelta | str | None
    """How long start-up waits for a gateway's overrides."""


class BatchOptions(TypedDict, total=False):
    """Dotted keys."""

    max_messages: int | None
    """The most separate acks, and with `batch.sends` messages, put into one RPC; 1 is off."""
    sends: bool | None
    """Send waiting messages in one RPC; needs brokers from 5.4.0, and no BatchCQ or compaction topic."""
    max_bytes: int | str | None
    """The most in one batch of sends, counting 512 bytes more for each message."""
    linger: timedelta | str | None
    """How long a batch of sends that is not full waits for more messages."""


class MetricsOptions(TypedDict, total=False):
    """Dotted keys."""

    export: Literal["server", "on", "off"] | None
    """Whether to export metrics: when and where the server says, to the gateway, or never."""
    export_interval: timedelta | str | None
    """The time between exports of metrics."""
    trusted_endpoints: Sequence[str] | None
    """Collectors that may get the cluster's signature, as its proxies do; a signature can be replayed."""


class TlsOptions(TypedDict, total=False):
    """Dotted keys."""

    verify: bool | None
    """Check the server's certificate."""
    ca_file: Path | None
    """The certificates to trust, as PEM."""
    cert_file: Path | None
    """The client's certificate chain for mutual TLS, as PEM."""
    key_file: Path | None
    """The private key of `tls.cert-file`, as PEM."""
    server_name: str | None
    """The name expected in the server's certificate, if it is not the host connected to."""


class ClientOptions(TypedDict, total=False):
    """The keywords that every client takes."""

    endpoints: Sequence[str] | None
    """The addresses of the RocketMQ proxy, as host:port."""
    namespace: str | None
    """The namespace of topics and groups."""
    use_route_endpoints: bool | None
    """Connect to the addresses that routes advertise; false always connects to `endpoints`, as behind NAT."""
    ssl_enabled: bool | None
    """Connect with TLS; `http://` or `https://` in `endpoints` changes the default."""
    tls: TlsOptions | None
    """The keys under `tls.`."""
    http_proxy: str | None
    """An HTTP proxy to connect through, by its CONNECT method."""
    http_proxy_user: str | None
    """The user for an HTTP proxy's basic authentication."""
    http_proxy_password: str | None
    """That user's password."""
    access_key: str | None
    """The ACL user."""
    secret_key: str | None
    """The secret that signs RPCs."""
    security_token: str | None
    """The token that comes with short-lived keys."""
    request_timeout: timedelta | str | int | None
    """The deadline of one RPC."""
    startup_timeout: timedelta | str | None
    """The deadline of the whole start-up."""
    close_timeout: timedelta | str | None
    """The deadline of the whole shutdown."""
    callback_timeout: timedelta | str | None
    """How long the client waits for one of the application's callbacks, such as a validator."""
    heartbeat_interval: timedelta | str | None
    """The time between heartbeats."""
    route_refresh_interval: timedelta | str | None
    """The time between route queries."""
    settings_sync_interval: timedelta | str | None
    """The time between resends of unchanged Settings, which keep a load balancer from ending a quiet session."""
    reload_interval: timedelta | str | None
    """The time between checks of the files for changes."""
    metrics: MetricsOptions | None
    """The keys under `metrics.`."""
    max_inflated_size: int | str | None
    """The most that a compressed body may inflate to."""
    batch: BatchOptions | None
    """The keys under `batch.`."""
    log_level: Literal["off", "error", "warn", "info", "debug", "trace"] | None
    """How much the client logs."""
    control: ControlOptions | None
    """The keys under `control.`."""
    properties: Mapping[str, Option] | None
    """The labels that the server and the gateway are told."""
    custom: Mapping[str, Option] | None
    """The application's own keys."""


class ProducerOptions(ClientOptions, total=False):
    """A producer's keywords."""

    topics: Sequence[str] | None
    """The topics whose routes are fetched at start-up."""
    topic: Sequence[str] | None
    """The topics whose routes are fetched at start-up."""
    max_attempts: int | None
    """The most attempts for one send; without it, a send is retried until `send-timeout`."""
    send_timeout: timedelta | str | None
    """The deadline of one message, over all attempts and any wait for a connection."""
    send_rate: int | None
    """The most messages a second that enter the buffer; 0 is no limit."""
    blocked_topics: Sequence[str] | None
    """The topics to which sends fail at once."""
    buffer: BufferOptions | None
    """The keys under `buffer.`."""
    compression: Literal["none", "gzip", "zlib"] | None
    """How bodies are compressed; the classic (remoting) clients read only zlib."""
    compression_threshold: int | str | None
    """The smallest body that is compressed."""


class ConsumerOptions(ClientOptions, total=False):
    """A consumer's keywords."""

    group: str | None
    """The consumer group; a pull consumer needs one only to commit."""
    consumer_group: str | None
    """The consumer group; a pull consumer needs one only to commit."""
    topic: str | None
    """A topic to subscribe to, filtered by `tag`."""
    tag: str | None
    """The filter expression for `topic`."""
    filter_expression_type: Literal["tag", "sql92"] | None
    """The language of `tag`."""
    await_duration: timedelta | str | int | None
    """How long a simple consumer's receive, or a pull consumer's poll, waits for messages."""
    invisible_duration: timedelta | str | None
    """How long a received message is invisible to other consumers."""
    retry_backoff: Sequence[str] | None
    """The waits before a push listener's retries, in place of `server.backoff`; the last repeats."""
    consume_rate: int | None
    """The most messages a second that it takes; 0 is no limit."""
    paused_topics: Sequence[str] | None
    """The topics from which nothing more is fetched."""
    max_cache_message_count: int | None
    """The most messages that a push or pull consumer holds."""
    max_cache_message_size_in_bytes: int | str | None
    """The most body bytes that a push or pull consumer holds."""
    consumption_thread_count: int | None
    """The most calls of a push consumer's listener that run at once."""
    lite: bool | None
    """Consume lite topics, of which `topic` is the parent."""
    lite_topics: Sequence[str] | None
    """The lite topics to subscribe to at start-up; setting it implies `lite`."""
    pull: PullOptions | None
    """The keys under `pull.`."""
    subscriptions: Mapping[str, Filter | str] | None
    """The filter of each topic to subscribe to."""


class Options(ClientOptions, total=False):
    """The keywords of `ConfigBuilder.options`."""

    group: str | None
    """The consumer group; a pull consumer needs one only to commit."""
    consumer_group: str | None
    """The consumer group; a pull consumer needs one only to commit."""
    topic: Sequence[str] | None
    """The topics whose routes are fetched at start-up."""
    tag: str | None
    """The filter expression for `topic`."""
    filter_expression_type: Literal["tag", "sql92"] | None
    """The language of `tag`."""
    await_duration: timedelta | str | int | None
    """How long a simple consumer's receive, or a pull consumer's poll, waits for messages."""
    invisible_duration: timedelta | str | None
    """How long a received message is invisible to other consumers."""
    retry_backoff: Sequence[str] | None
    """The waits before a push listener's retries, in place of `server.backoff`; the last repeats."""
    consume_rate: int | None
    """The most messages a second that it takes; 0 is no limit."""
    paused_topics: Sequence[str] | None
    """The topics from which nothing more is fetched."""
    max_cache_message_count: int | None
    """The most messages that a push or pull consumer holds."""
    max_cache_message_size_in_bytes: int | str | None
    """The most body bytes that a push or pull consumer holds."""
    consumption_thread_count: int | None
    """The most calls of a push consumer's listener that run at once."""
    listener: ListenerOptions | None
    """The keys under `listener.`."""
    lite: bool | None
    """Consume lite topics, of which `topic` is the parent."""
    lite_topics: Sequence[str] | None
    """The lite topics to subscribe to at start-up; setting it implies `lite`."""
    pull: PullOptions | None
    """The keys under `pull.`."""
    subscriptions: Mapping[str, Filter | str] | None
    """The filter of each topic to subscribe to."""
    topics: Sequence[str] | None
    """The topics whose routes are fetched at start-up."""
    max_attempts: int | None
    """The most attempts for one send; without it, a send is retried until `send-timeout`."""
    send_timeout: timedelta | str | None
    """The deadline of one message, over all attempts and any wait for a connection."""
    send_rate: int | None
    """The most messages a second that enter the buffer; 0 is no limit."""
    blocked_topics: Sequence[str] | None
    """The topics to which sends fail at once."""
    buffer: BufferOptions | None
    """The keys under `buffer.`."""
    compression: Literal["none", "gzip", "zlib"] | None
    """How bodies are compressed; the classic (remoting) clients read only zlib."""
    compression_threshold: int | str | None
    """The smallest body that is compressed."""
