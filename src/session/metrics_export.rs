//! Sends metrics by OTLP, when and where the server's Settings say.

use std::sync::Arc;
use std::time::Duration;

use super::cluster::Cluster;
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
        while client.server().metrics.is_none() {
            let _ = changes.changed().await;
        }
        tokio::time::sleep(client.config().options().metrics_export_interval).await;
        let Some(collector) = client.server().metrics.clone() else { continue };
        let outcome = export(&cluster, &collector).await;
        if let (Err(error), false) = (&outcome, was_failing) {
            client.reporter.warn(format_args!(
                "cannot export metrics to {collector}, which the server names: {error}"
            ));
        }
        was_failing = outcome.is_err();
    }
}

/// Connects each time: exports are rare, and an idle connection would only have to be supervised.
async fn export(cluster: &Cluster, collector: &Endpoints) -> Result<()> {
    let (client, config) = (&cluster.client, cluster.config());
    let (tls, http_proxy) = (config.options().tls.clone(), config.options().http_proxy.clone());
    let connector = Connector::load(tls, http_proxy, &OptionNames::COLLECTOR).await?;
    let attempts =
        collector.addresses().iter().map(|address| connector.connect(address, EXPORT_TIMEOUT));
    let mut failure = Ok(());
    let Some(connection) = race(attempts.collect(), STAGGER, |error| failure = Err(error)).await
    else {
        return failure;
    };
    let is_signed = may_get_signature(cluster, connection.address());
    let headers = if is_signed { client.headers(&config) } else { client.identity.headers(None) };
    let request = client.metrics.to_otlp(client.identity.client_id(), &config);
    match connection.call(headers?, &request, EXPORT_TIMEOUT).await {
        Err(error) if error.kind() == ErrorKind::Unauthorized && !is_signed => Err(error
            .hint("if it needs the cluster's signature, add it to `metrics.trusted-endpoints`")),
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
