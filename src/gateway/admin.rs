//! `rmqcore.v1.AdminService`: each call joins this gateway's answer with the other replicas'.

use std::sync::Arc;

use futures_util::StreamExt;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Result};

use super::change::{self, Change};
use super::fleet::{Fleet, Peer};
use super::selector::Selector;
use super::status::{invalid, unknown};
use super::{Shared, listing, merge, survey};
use crate::wire::v1;
use crate::wire::v1::admin_service_server::AdminService;

pub(super) struct Admin(pub(super) Arc<Shared>);

impl Admin {
    fn open<'a, T>(&self, request: &'a Request<T>) -> (Fleet, &'a T) {
        (Fleet::of(&self.0, request.metadata()), request.get_ref())
    }

    fn change<T>(&self, request: &Request<T>) -> Change {
        let operator = request.extensions().get().copied();
        Change { shared: self.0.clone(), fleet: self.open(request).0, operator }
    }
}

/// The same call with the same request, for another replica.
macro_rules! again {
    ($call:ident, $request:ident) => {
        |mut peer: Peer| async move { peer.$call($request.clone()).await }
    };
}

#[tonic::async_trait]
impl AdminService for Admin {
    async fn list_clients(
        &self,
        request: Request<v1::ListClientsRequest>,
    ) -> Result<Response<v1::ListClientsResponse>> {
        let (mut fleet, request) = self.open(&request);
        let own = listing::page(&self.0, request)?;
        let page =
            listing::join_pages(request, fleet.gather(own, again!(list_clients, request)).await?);
        Ok(v1::ListClientsResponse { missing_replicas: fleet.missing, ..page }.into())
    }

    async fn get_client(
        &self,
        request: Request<v1::GetClientRequest>,
    ) -> Result<Response<v1::GetClientResponse>> {
        let (fleet, request) = self.open(&request);
        let own =
            self.0.registry.get(&request.client_id).ok_or_else(|| unknown(&request.client_id));
        let own = own.map(|own| v1::GetClientResponse { client: Some(Arc::unwrap_or_clone(own)) });
        fleet.find(own, again!(get_client, request)).await
    }

    async fn watch_clients(
        &self,
        request: Request<v1::WatchClientsRequest>,
    ) -> Result<Response<BoxStream<v1::WatchClientsResponse>>> {
        let mut fleets = self.0.store.fleet();
        let replicas = fleets.borrow().other_replicas.clone();
        let (mut fleet, request) = self.open(&request);
        let others = |mut peer: Peer| async move {
            Ok(peer.watch_clients(request.clone()).await?.map(StreamExt::boxed))
        };
        let watches = fleet.gather(listing::watch(&self.0, request)?, others).await?;
        fleet.require_all()?;
        let outdated = async move {
            let _ = fleets.wait_for(|fleet| fleet.other_replicas != replicas).await;
        };
        Ok(listing::join_watches(watches, outdated).into())
    }

    async fn count_clients(
        &self,
        request: Request<v1::CountClientsRequest>,
    ) -> Result<Response<v1::CountClientsResponse>> {
        let (mut fleet, request) = self.open(&request);
        let own = listing::count(&self.0, request)?;
        let answers = fleet.gather(own, again!(count_clients, request)).await?;
        let counts = merge::counts(answers.into_iter().flat_map(|answer| answer.counts));
        Ok(v1::CountClientsResponse { counts, missing_replicas: fleet.missing }.into())
    }

    async fn get_stack_trace(
        &self,
        request: Request<v1::GetStackTraceRequest>,
    ) -> Result<Response<v1::GetStackTraceResponse>> {
        let (fleet, request) = self.open(&request);
        let own = match self.0.registry.link(&request.client_id) {
            Some(link) => link.ask_for_stack_trace().await,
            None => Err(unknown(&request.client_id)),
        };
        let own = own.map(|stack_trace| v1::GetStackTraceResponse { stack_trace });
        fleet.find(own, again!(get_stack_trace, request)).await
    }

    async fn reconnect_client(
        &self,
        request: Request<v1::ReconnectClientRequest>,
    ) -> Result<Response<v1::ReconnectClientResponse>> {
        let (fleet, request) = self.open(&request);
        let link =
            self.0.registry.link(&request.client_id).ok_or_else(|| unknown(&request.client_id));
        let own = link.and_then(|link| link.ask_to_reconnect());
        let own = own.map(|()| v1::ReconnectClientResponse {});
        fleet.find(own, again!(reconnect_client, request)).await
    }

    async fn get_client_config(
        &self,
        request: Request<v1::GetClientConfigRequest>,
    ) -> Result<Response<v1::GetClientConfigResponse>> {
        let (fleet, request) = self.open(&request);
        let own = survey::config(&self.0, &request.client_id).await;
        fleet.find(own, again!(get_client_config, request)).await
    }

    async fn get_fleet(
        &self,
        _: Request<v1::GetFleetRequest>,
    ) -> Result<Response<v1::GetFleetResponse>> {
        Ok(self.0.store.fleet().borrow().clone().into())
    }

    async fn get_status(
        &self,
        request: Request<v1::GetStatusRequest>,
    ) -> Result<Response<v1::GetStatusResponse>> {
        let (mut fleet, request) = self.open(&request);
        let own = v1::GetStatusResponse { gateways: vec![self.0.status()], ..Default::default() };
        let answers = fleet.gather(own, |mut peer| async move { peer.get_status(*request).await });
        let gateways = answers.await?.into_iter().flat_map(|answer| answer.gateways).collect();
        Ok(v1::GetStatusResponse { gateways, missing_replicas: fleet.missing }.into())
    }

    async fn set_override(
        &self,
        request: Request<v1::SetOverrideRequest>,
    ) -> Result<Response<v1::SetOverrideResponse>> {
        self.change(&request).set(request.into_inner()).await.map(Response::new)
    }

    async fn delete_override(
        &self,
        request: Request<v1::DeleteOverrideRequest>,
    ) -> Result<Response<v1::DeleteOverrideResponse>> {
        self.change(&request).delete(request.into_inner()).await.map(Response::new)
    }

    async fn list_overrides(
        &self,
        request: Request<v1::ListOverridesRequest>,
    ) -> Result<Response<v1::ListOverridesResponse>> {
        let wanted = Selector::new(request.into_inner().selector).map_err(invalid)?;
        let document = self.0.store.current()?;
        let overrides = document.overrides.iter().filter(|entry| entry.selector.includes(&wanted));
        let overrides = overrides.map(|entry| entry.to_wire()).collect();
        Ok(v1::ListOverridesResponse { overrides }.into())
    }

    async fn get_override_status(
        &self,
        mut request: Request<v1::GetOverrideStatusRequest>,
    ) -> Result<Response<v1::GetOverrideStatusResponse>> {
        request.get_mut().key = change::canonical(request.get_ref().key.clone());
        let (mut fleet, request) = self.open(&request);
        let own = survey::status(&self.0, request)?;
        let answers = fleet.gather(own, again!(get_override_status, request)).await?;
        let overrides = merge::statuses(answers.into_iter().flat_map(|answer| answer.overrides));
        Ok(v1::GetOverrideStatusResponse { overrides, missing_replicas: fleet.missing }.into())
    }

    async fn list_dynamic_keys(
        &self,
        request: Request<v1::ListDynamicKeysRequest>,
    ) -> Result<Response<v1::ListDynamicKeysResponse>> {
        let (mut fleet, request) = self.open(&request);
        let own = survey::keys(&self.0, request)?;
        let answers = fleet.gather(own, again!(list_dynamic_keys, request)).await?;
        let keys = merge::keys(answers.into_iter().flat_map(|answer| answer.keys));
        Ok(v1::ListDynamicKeysResponse { keys, missing_replicas: fleet.missing }.into())
    }

    async fn poll_clients(
        &self,
        request: Request<v1::PollClientsRequest>,
    ) -> Result<Response<v1::PollClientsResponse>> {
        survey::poll(&self.0, request.get_ref()).await.map(Response::new)
    }
}
