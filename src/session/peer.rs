//! What is at the far end of a link, and so what it is told and what it may decide.

use tokio::sync::Mutex;

use super::client::Auth;
use super::telemetry::advise;
use super::{Client, Event, Link, Run};
use crate::config::{Config, HttpProxy, TlsOptions};
use crate::error::{Error, ErrorKind};
use crate::runtime::lock;
use crate::transport::OptionNames;
use crate::wire::v2::{self, telemetry_command::Command};

/// The default methods are those of a peer that has no say in messaging.
pub(super) trait Peer: Send + Sync {
    fn tls(&self, config: &Config) -> Option<TlsOptions>;

    fn http_proxy(&self, config: &Config) -> Option<HttpProxy>;

    /// The options that say how to reach it.
    fn names(&self) -> &'static OptionNames;

    fn proof(&self, client: &Client, config: &Config) -> Auth;

    /// Whether the client answers this command from it.
    fn may_send(&self, command: &Command) -> bool;

    fn connected(&self, client: &Client, address: String);

    /// Without a reason, the client itself has let go.
    fn disconnected(&self, run: &Run, link: &Link, address: String, reason: Option<String>);

    /// Makes a refusal or a fault of its Telemetry stream fit to show.
    fn explain(&self, client: &Client, error: Error) -> Error;

    /// The same for the log record of an outage.
    fn explain_outage(&self, error: Error) -> Error {
        error
    }

    /// Held from sending it Settings to its reply.
    fn exchange_lock<'a>(&self, _: &'a Run) -> Option<&'a Mutex<()>> {
        None
    }

    fn accepted(&self, _: &Run, _ours: &v2::Settings) {}

    fn replied(&self, _: &Client, _its: &v2::Settings) {}

    /// Whether its refusal of the Settings may be about a topic.
    fn checks_topics(&self) -> bool {
        false
    }

    fn call_failed(&self, _: &Client, _: &Error) {}

    /// Its own link is replaced in any case.
    fn asked_to_reconnect(&self, _: &Run) {}
}

/// A proxy, or a gateway in front of one.
pub(super) struct Proxy;

impl Peer for Proxy {
    fn tls(&self, config: &Config) -> Option<TlsOptions> {
        config.options().tls.clone()
    }

    fn http_proxy(&self, config: &Config) -> Option<HttpProxy> {
        config.options().http_proxy.clone()
    }

    fn names(&self) -> &'static OptionNames {
        &OptionNames::OPTIONS
    }

    fn proof(&self, client: &Client, config: &Config) -> Auth {
        Auth::Signature(client.credentials(config))
    }

    fn may_send(&self, _: &Command) -> bool {
        true
    }

    fn connected(&self, client: &Client, address: String) {
        client.metrics.totals.connections.add(1);
        client.reporter.emit(Event::Connected { address });
    }

    fn disconnected(&self, run: &Run, link: &Link, address: String, reason: Option<String>) {
        run.client.metrics.totals.connections.subtract(1);
        run.links.reclaim_commands(link);
        if let Some(reason) = reason {
            run.client.metrics.totals.disconnects.add(1);
            run.client.reporter.emit(Event::Disconnected { address, reason });
        }
    }

    fn explain(&self, client: &Client, error: Error) -> Error {
        self.call_failed(client, &error);
        advise(error, &client.config())
    }

    fn exchange_lock<'a>(&self, run: &'a Run) -> Option<&'a Mutex<()>> {
        Some(&run.exchange)
    }

    fn accepted(&self, run: &Run, ours: &v2::Settings) {
        *lock(&run.last_accepted) = Some(ours.clone());
    }

    fn replied(&self, client: &Client, its: &v2::Settings) {
        client.merge_server_settings(its);
    }

    fn checks_topics(&self) -> bool {
        true
    }

    fn call_failed(&self, client: &Client, error: &Error) {
        if error.kind() == ErrorKind::Unauthorized {
            client.credentials_wanted.notify_one();
        }
    }
}

/// The gateway in `control.endpoints`. It gets the Settings for its registry, but no signature and
/// no message, and nothing ever waits for it.
pub(super) struct GatewayBeside;

impl Peer for GatewayBeside {
    fn tls(&self, config: &Config) -> Option<TlsOptions> {
        config.options().control.tls.clone()
    }

    fn http_proxy(&self, config: &Config) -> Option<HttpProxy> {
        config.options().control.http_proxy.clone()
    }

    fn names(&self) -> &'static OptionNames {
        &OptionNames::CONTROL
    }

    fn proof(&self, _: &Client, config: &Config) -> Auth {
        Auth::GatewayToken(config.options().control.token().map(str::to_owned))
    }

    fn may_send(&self, command: &Command) -> bool {
        matches!(command, Command::PrintThreadStackTraceCommand(_))
    }

    fn connected(&self, client: &Client, address: String) {
        client.reporter.emit(Event::GatewayConnected { address });
    }

    fn disconnected(&self, run: &Run, _: &Link, address: String, reason: Option<String>) {
        if let Some(reason) = reason {
            run.client.reporter.emit(Event::GatewayDisconnected { address, reason });
        }
    }

    fn explain(&self, _: &Client, error: Error) -> Error {
        error
    }

    fn explain_outage(&self, error: Error) -> Error {
        error.context("the gateway (messaging goes on)")
    }

    /// The operator means the connections that carry messages.
    fn asked_to_reconnect(&self, run: &Run) {
        run.links.all().iter().for_each(|link| link.reconnect_wanted.notify_waiters());
    }
}
