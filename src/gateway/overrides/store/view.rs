//! What was last read from the store. Readers use this copy and never wait for the storage.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use tokio::sync::watch;

use crate::gateway::overrides::document::Document;
use crate::wire::v1::GetFleetResponse;

pub(super) struct View {
    pub(super) documents: watch::Sender<Option<Arc<Document>>>,
    pub(super) fleet: watch::Sender<GetFleetResponse>,
    /// The addresses that several replicas claim. `None` until the replicas have been read.
    pub(super) disputed: ArcSwapOption<Vec<String>>,
}

impl View {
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
