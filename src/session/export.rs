//! Sends metrics by OTLP, when and where the server's Settings say.

use std::sync::Arc;
use std::time::Duration;

use super::Client;
use crate::endpoint::Endpoints;
use crate::error::Result;
use crate::transport::{Dialer, Names};

const EXPORT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn keep_exporting(client: Arc<Client>) {
    let mut changes = client.changes();
    let mut was_failing = false;
    loop {
        // Nothing wakes while metrics are off.
        while client.server().metrics.is_none() {
            let _ = changes.changed().await;
        }
        tokio::time::sleep(client.config().options().metrics_export_interval).await;
        let Some(collector) = client.server().metrics.clone() else { continue };
        let outcome = export(&client, &collector).await;
        if let (Err(error), false) = (&outcome, was_failing) {
            client.reporter.warn(format_args!(
                "cannot export metrics to {collector}, which the server names: {error}"
            ));
        }
        was_failing = outcome.is_err();
    }
}

/// Dials each time: exports are rare, and an idle connection would only have to be supervised.
async fn export(client: &Client, collector: &Endpoints) -> Result<()> {
    let config = client.config();
    let dialer = Dialer::load(config.options().tls.clone(), &Names::COLLECTOR).await?;
    let mut outcome = Ok(());
    for address in collector.addresses() {
        let attempt = async {
            let connection = dialer.dial(address, EXPORT_TIMEOUT).await?;
            let request = client.metrics.to_otlp(client.identity.client_id(), &config);
            connection.call(client.headers(&config)?, &request, EXPORT_TIMEOUT).await
        };
        outcome = attempt.await.map(drop);
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}
