//! What was last read from the store. Readers use this copy and never wait for the storage.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::gateway::common::escape::escape;
use crate::gateway::overrides::document::Document;
use crate::gateway::overrides::entry::Override;
use crate::wire::v1::GetFleetResponse;

/// A timer does not follow the clock when that is set.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct View {
    pub(super) documents: watch::Sender<Option<Arc<Document>>>,
    pub(super) fleet: watch::Sender<GetFleetResponse>,
    /// The addresses that several replicas claim. `None` until the replicas have been read.
    pub(super) disputed: ArcSwapOption<Vec<String>>,
}

impl View {
    /// Takes each override out as it expires, until it is cancelled.
    pub(super) async fn keep_expiring(self: Arc<Self>) {
        let mut documents = self.documents.subscribe();
        loop {
            let document = documents.borrow_and_update().clone().unwrap_or_default();
            let Some(next) = document.overrides.iter().filter_map(|entry| entry.expires).min()
            else {
                let _ = documents.changed().await;
                continue;
            };
            let left = Timestamp::now().duration_until(next).try_into().unwrap_or(Duration::ZERO);
            let _ = timeout(left.min(CLOCK_CHECK_INTERVAL), documents.changed()).await;
            self.documents.send_if_modified(|document| {
                let Some(document) = document else { return false };
                let now = Timestamp::now();
                let expired = document.overrides.iter().filter(|entry| entry.has_expired(now));
                let log = |it: &&Arc<Override>| {
                    tracing::info!(
                        "{}",
                        escape(&format!("{} for {} has expired", it.key, it.selector))
                    );
                };
                let has_expired = expired.inspect(log).count() > 0;
                *document = Arc::new(Document::clone(document).without_expired());
                has_expired
            });
        }
    }

    pub(super) fn set_replicas(
        &self,
        fleet_id: String,
        others: Vec<String>,
        disputed: Vec<String>,
    ) {
        self.fleet.send_modify(|fleet| {
            (fleet.fleet_id, fleet.other_replicas) = (fleet_id, others);
            self.disputed.store(Some(Arc::new(disputed)));
        });
    }

    /// Notes why the storage cannot be used, or that it can. Only a change is logged.
    pub(super) fn set_error(&self, error: Option<String>) {
        self.fleet.send_modify(|fleet| {
            match &error {
                _ if error == fleet.storage_fault => {}
                Some(error) => tracing::error!("{error}"),
                None => tracing::info!("the overrides are up to date with etcd"),
            }
            fleet.storage_fault = error;
        });
    }
}
