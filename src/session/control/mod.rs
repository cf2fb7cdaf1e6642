//! The client's side of the gateway: the link to one beside the cluster, and the control stream.
//!
//! A gateway in `control.endpoints` gets a link of its own, and the Settings for its list of
//! clients. It gets no signature and no message, and only start-up ever waits for it. An inline
//! gateway offers its control stream on the link to `endpoints`.

mod overrides;
mod stream;

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::client::Auth;
use super::cluster::Cluster;
use super::events::Event;
use super::link::{Link, LinkConfig, LinkEvent};
use crate::endpoint::Endpoints;
use crate::transport::OptionNames;
use crate::wire::v2::telemetry_command::Command;

/// Joins the gateway, if there is one, and waits up to `control.startup-wait` for its overrides.
pub(super) async fn start(cluster: &Arc<Cluster>, deadline: Instant) {
    let config = cluster.config();
    let options = &config.options().control;
    let beside = options.endpoints.as_ref().map(|endpoints| start_link(cluster, endpoints));
    if !options.is_enabled() {
        return;
    }
    let (link, applied) =
        (beside.as_ref().unwrap_or(&cluster.links.access), CancellationToken::new());
    let (client, offers, done) = (cluster.client.clone(), link.offer.subscribe(), applied.clone());
    let follow = move || stream::follow_offers(client.clone(), offers.clone(), done.clone());
    cluster.tasks.spawn_restarting(follow);
    if beside.is_some() || link.leads_to_gateway() {
        let deadline = deadline.min(Instant::now() + options.startup_wait);
        let _ = timeout_at(deadline, applied.cancelled()).await;
    }
}

fn start_link(cluster: &Arc<Cluster>, endpoints: &Endpoints) -> Arc<Link> {
    let config = LinkConfig {
        tls: cluster.config().options().control.tls.clone(),
        http_proxy: cluster.config().options().control.http_proxy.clone(),
        option_names: &OptionNames::CONTROL,
        auth: |_, config| Auth::GatewayToken(config.options().control.token().map(str::to_owned)),
        add_hint: |error, _| error,
    };
    let link = Link::new(endpoints, &cluster.links.retire_all);
    cluster.supervise(&link, config, on_link_event);
    link
}

fn on_link_event(cluster: &Arc<Cluster>, link: &Arc<Link>, event: LinkEvent) {
    let reporter = &cluster.client.reporter;
    match event {
        LinkEvent::Up(address) => reporter.emit(Event::GatewayConnected { address }),
        LinkEvent::Down(address, Some(reason)) => {
            reporter.emit(Event::GatewayDisconnected { address, reason })
        }
        LinkEvent::Outage(level, error) => {
            reporter.log(level, error.context("the gateway (messaging goes on)"))
        }
        LinkEvent::Command(command) => match command.command {
            Command::PrintThreadStackTraceCommand(_) => {
                (cluster.on_command)(cluster, link, command)
            }
            // A reconnect command from the gateway also reconnects every proxy link.
            Command::ReconnectEndpointsCommand(_) => {
                cluster.links.all().iter().for_each(|link| link.reconnect())
            }
            _ => {}
        },
        // This gateway has no say in messaging.
        LinkEvent::Down(_, None)
        | LinkEvent::Failed(_)
        | LinkEvent::NewStream
        | LinkEvent::SettingsReply(_) => {}
    }
}
