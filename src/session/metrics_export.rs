//! Sends metrics by OTLP, when and where the server's Settings or `metrics.export` say.

use std::sync::Arc;
use std::time::Duration;

use super::client::Client;
use super::cluster::Cluster;
use crate::config::{MetricsExport, Options};
use crate::endpoint::{Address, Endpoints};
use crate::error::{ErrorKind, Result};
use crate::transport::{Connector, OptionNames, STAGGER, race};

const EXPORT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn keep_exporting(cluster: Arc<Cluster>) {
    let client = &cluster.client;
    let mut changes = client.changes();
    let mut was_failing = false;
    loop {
        // Nothing wakes while metrics are off.
        while collector(client).is_none() {
            let _ = changes.changed().await;
        }
        tokio::time::sleep(client.config().options().metrics_export_interval).await;
        let Some(collector) = collector(client) else { continue };
        let outcome = export(&cluster, &collector).await;
        if let (Err(error), false) = (&outcome, was_failing) {
            let who = if client.server().metrics.as_ref() == Some(&collector) {
                "the server"
            } else {
                "`metrics.export`"
            };
            client.reporter.warn(format_args!(
                "cannot export metrics to {collector}, which {who} names: {error}"
            ));
        }
        was_failing = outcome.is_err();
    }
}

fn collector(client: &Client) -> Option<Endpoints> {
    let config = client.config();
    let Options { metrics_export, control, endpoints, .. } = config.options();
    match metrics_export {
        MetricsExport::AsServerSays => client.server().metrics.clone(),
        MetricsExport::ToGateway => Some(control.endpoints.as_ref().unwrap_or(endpoints).clone()),
        MetricsExport::Off => None,
    }
}

/// Connects each time: exports are rare, and an idle connection would only have to be supervised.
async fn export(cluster: &Cluster, collector: &Endpoints) -> Result<()> {
    let (client, config) = (&cluster.client, cluster.config());
    let Options { tls, http_proxy, control, .. } = config.options();
    let is_beside = control.endpoints.as_ref() == Some(collector);
    let (tls, http_proxy, names) = match is_beside {
        true => (&control.tls, &control.http_proxy, &OptionNames::CONTROL),
        false => (tls, http_proxy, &OptionNames::COLLECTOR),
    };
    let connector = Connector::load(tls.clone(), http_proxy.clone(), names).await?;
    let attempts =
        collector.addresses().iter().map(|address| connector.connect(address, EXPORT_TIMEOUT));
    let mut failure = Ok(());
    let Some(connection) = race(attempts.collect(), STAGGER, |error| failure = Err(error)).await
    else {
        return failure;
    };
    let is_signed = may_get_signature(cluster, connection.address());
    let headers = match (is_beside, is_signed) {
        (true, _) => client.identity.gateway_headers(control.token()),
        (false, true) => client.headers(&config),
        (false, false) => client.identity.headers(None),
    };
    let request = client.metrics.to_otlp(client.identity.client_id(), &config);
    match connection.call(headers?, &request, EXPORT_TIMEOUT).await {
        Err(error) if error.kind() == ErrorKind::Unauthorized && !is_signed && !is_beside => {
            Err(error
                .hint("if it needs the cluster's signature, add it to `metrics.trusted-endpoints`"))
        }
        outcome => outcome.map(drop),
    }
}

/// A signature covers only a time that the proxy never checks, so whoever has one can act as this
/// client for as long as its key is valid.
fn may_get_signature(cluster: &Cluster, collector: &Address) -> bool {
    let (links, config) = (cluster.links.all(), cluster.config());
    let proxies = links.iter().map(|link| &link.endpoints);
    let mut trusted = proxies.chain(&config.options().metrics_trusted_endpoints);
    trusted.any(|endpoints| endpoints.addresses().contains(collector))
}
