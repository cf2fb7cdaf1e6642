//! One request that has been let in, and its calls of the admin service.

use std::sync::{Arc, Mutex};

use tonic::{Code, Request, Result};

use super::lag::Lag;
use super::params::Params;
use crate::gateway::admin::context::Caller;
use crate::gateway::admin::replicas::absence;
use crate::gateway::admin::roles::Role;
use crate::gateway::admin::service::Admin;
use crate::gateway::common::selector::TYPE;
use crate::runtime::lock;
use crate::wire::v1::admin_service_server::AdminService;
use crate::wire::v1::get_override_status_response::Status as OverrideStatus;
use crate::wire::v1::*;

pub(super) struct Visit {
    pub(super) admin: Admin,
    pub(super) caller: Caller,
    pub(super) params: Params,
    pub(super) csrf: String,
    pub(super) lag: Option<Arc<Lag>>,
    /// The replicas whose clients the page lacks. They are not waited for a second time.
    pub(super) missing: Mutex<Vec<MissingReplica>>,
}

impl Visit {
    pub(super) fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.extensions_mut().insert(self.caller.clone());
        request.extensions_mut().insert(lock(&self.missing).clone());
        request
    }

    pub(super) fn may_change(&self) -> bool {
        self.caller.role >= Role::Operator
    }

    pub(super) fn note(&self, missing: &[MissingReplica]) {
        let mut known = lock(&self.missing);
        for replica in missing {
            if !known.contains(replica) {
                known.push(replica.clone());
            }
        }
    }

    pub(super) fn absences(&self) -> Vec<String> {
        lock(&self.missing).iter().map(absence).collect()
    }

    pub(super) async fn traffic(&self, selector: &[Term], by: &[&str]) -> Result<Vec<TrafficRow>> {
        let group_by = by.iter().map(|key| (*key).to_owned()).collect();
        let request = self.request(GetTrafficRequest { selector: selector.to_vec(), group_by });
        let reply = self.admin.get_traffic(request).await?.into_inner();
        self.note(&reply.missing_replicas);
        Ok(reply.rows)
    }

    pub(super) async fn history(&self, client_id: &str) -> Result<Vec<TrafficPoint>> {
        let request = self.request(GetTrafficHistoryRequest { client_id: client_id.to_owned() });
        let reply = self.admin.get_traffic_history(request).await?.into_inner();
        self.note(&reply.missing_replicas);
        Ok(reply.points)
    }

    pub(super) async fn clients(
        &self,
        selector: &[Term],
        page_token: String,
    ) -> Result<ListClientsResponse> {
        let request = ListClientsRequest { selector: selector.to_vec(), page_token, page_size: 0 };
        let reply = self.admin.list_clients(self.request(request)).await?.into_inner();
        self.note(&reply.missing_replicas);
        Ok(reply)
    }

    /// How many of the matching clients have each value of `key`.
    pub(super) async fn counts(
        &self,
        selector: &[Term],
        key: &str,
    ) -> Result<Vec<(Option<String>, u64)>> {
        let request = CountClientsRequest { selector: selector.to_vec(), group_by: key.to_owned() };
        let reply = self.admin.count_clients(self.request(request)).await?.into_inner();
        self.note(&reply.missing_replicas);
        Ok(reply.counts.into_iter().map(|count| (count.value, count.clients)).collect())
    }

    pub(super) async fn count(&self, selector: &[Term]) -> Result<u64> {
        Ok(self.counts(selector, TYPE).await?.iter().map(|count| count.1).sum())
    }

    pub(super) async fn overrides(&self) -> Result<Vec<Override>> {
        let request = self.request(ListOverridesRequest::default());
        Ok(self.admin.list_overrides(request).await?.into_inner().overrides)
    }

    pub(super) async fn status(&self, key: &str, selector: &[Term]) -> Result<Vec<OverrideStatus>> {
        let request = GetOverrideStatusRequest { key: key.to_owned(), selector: selector.to_vec() };
        let reply = self.admin.get_override_status(self.request(request)).await?.into_inner();
        self.note(&reply.missing_replicas);
        Ok(reply.overrides)
    }

    /// Every override, with its clients unless those are too many for one answer.
    pub(super) async fn statuses(&self) -> Result<Vec<(Override, Option<Vec<ClientOutcome>>)>> {
        Ok(match self.status("", &[]).await {
            Err(error) if error.code() == Code::ResourceExhausted => {
                self.overrides().await?.into_iter().map(|entry| (entry, None)).collect()
            }
            all => all?
                .into_iter()
                .map(|it| (it.entry.unwrap_or_default(), Some(it.clients)))
                .collect(),
        })
    }
}
