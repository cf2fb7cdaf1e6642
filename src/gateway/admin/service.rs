//! `rmqcore.v1.AdminService`: each RPC joins this gateway's answer with the other replicas'.

use std::sync::Arc;

use futures_util::StreamExt;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Result};

use super::context::{AdminContext, invalid, unknown};
use super::edit_override::{self, Editor};
use super::replicas::{ReplicaClient, Replicas};
use super::{list_clients, merge, poll_clients};
use crate::gateway::common::Selector;
use crate::wire::v1;
use crate::wire::v1::admin_service_server::AdminService;

pub(crate) struct Admin(pub(crate) Arc<AdminContext>);

impl Admin {
    fn open<'a, T>(&self, request: &'a Request<T>) -> (Replicas, &'a T) {
        (Replicas::of(&self.0, request.metadata()), request.get_ref())
    }

    fn editor<T>(&self, request: &Request<T>) -> Editor {
        let operator = request.extensions().get().copied();
        Editor { context: self.0.clone(), replicas: self.open(request).0, operator }
    }
}

/// A closure that sends the same RPC to another replica.
macro_rules! same_rpc {
    ($call:ident, $request:ident) => {
        |mut replica: ReplicaClient| async move { replica.$call($request.clone()).await }
    };
}

#[tonic::async_trait]
impl AdminService for Admin {
    async fn list_clients(
        &self,
        request: Request<v1::ListClientsRequest>,
    ) -> Result<Response<v1::ListClientsResponse>> {
        let (mut replicas, request) = self.open(&request);
        let own = list_clients::page(&self.0, request)?;
        let page = list_clients::join_pages(
            request,
            replicas.gather(own, same_rpc!(list_clients, request)).await?,
        );
        Ok(v1::ListClientsResponse { missing_replicas: replicas.missing, ..page }.into())
    }

    async fn get_client(
        &self,
        request: Request<v1::GetClientRequest>,
    ) -> Result<Response<v1::GetClientResponse>> {
        let (replicas, request) = self.open(&request);
        let own =
            self.0.registry.get(&request.client_id).ok_or_else(|| unknown(&request.client_id));
        let own = own.map(|own| v1::GetClientResponse { client: Some(Arc::unwrap_or_clone(own)) });
        replicas.find(own, same_rpc!(get_client, request)).await
    }

    async fn watch_clients(
        &self,
        request: Request<v1::WatchClientsRequest>,
    ) -> Result<Response<BoxStream<v1::WatchClientsResponse>>> {
        let mut membership = self.0.store.fleet();
        let known = membership.borrow().other_replicas.clone();
        let (mut replicas, request) = self.open(&request);
        let others = |mut replica: ReplicaClient| async move {
            Ok(replica.watch_clients(request.clone()).await?.map(StreamExt::boxed))
        };
        let watches = replicas.gather(list_clients::watch(&self.0, request)?, others).await?;
        replicas.require_all()?;
        let outdated = async move {
            let _ = membership.wait_for(|fleet| fleet.other_replicas != known).await;
        };
        Ok(list_clients::join_watches(watches, outdated).into())
    }

    async fn count_clients(
        &self,
        request: Request<v1::CountClientsRequest>,
    ) -> Result<Response<v1::CountClientsResponse>> {
        let (mut replicas, request) = self.open(&request);
        let own = list_clients::count(&self.0, request)?;
        let answers = replicas.gather(own, same_rpc!(count_clients, request)).await?;
        let counts = merge::counts(answers.into_iter().flat_map(|answer| answer.counts));
        Ok(v1::CountClientsResponse { counts, missing_replicas: replicas.missing }.into())
    }

    async fn get_stack_trace(
        &self,
        request: Request<v1::GetStackTraceRequest>,
    ) -> Result<Response<v1::GetStackTraceResponse>> {
        let (replicas, request) = self.open(&request);
        let own = match self.0.registry.commands(&request.client_id) {
            Some(commands) => commands.ask_for_stack_trace().await,
            None => Err(unknown(&request.client_id)),
        };
        let own = own.map(|stack_trace| v1::GetStackTraceResponse { stack_trace });
        replicas.find(own, same_rpc!(get_stack_trace, request)).await
    }

    async fn reconnect_client(
        &self,
        request: Request<v1::ReconnectClientRequest>,
    ) -> Result<Response<v1::ReconnectClientResponse>> {
        let (replicas, request) = self.open(&request);
        let commands =
            self.0.registry.commands(&request.client_id).ok_or_else(|| unknown(&request.client_id));
        let own = commands.and_then(|commands| commands.ask_to_reconnect());
        let own = own.map(|()| v1::ReconnectClientResponse {});
        replicas.find(own, same_rpc!(reconnect_client, request)).await
    }

    async fn get_client_config(
        &self,
        request: Request<v1::GetClientConfigRequest>,
    ) -> Result<Response<v1::GetClientConfigResponse>> {
        let (replicas, request) = self.open(&request);
        let own = poll_clients::config(&self.0, &request.client_id).await;
        replicas.find(own, same_rpc!(get_client_config, request)).await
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
        let (mut replicas, request) = self.open(&request);
        let own = v1::GetStatusResponse { gateways: vec![self.0.status()], ..Default::default() };
        let answers =
            replicas.gather(own, |mut replica| async move { replica.get_status(*request).await });
        let gateways = answers.await?.into_iter().flat_map(|answer| answer.gateways).collect();
        Ok(v1::GetStatusResponse { gateways, missing_replicas: replicas.missing }.into())
    }

    async fn set_override(
        &self,
        request: Request<v1::SetOverrideRequest>,
    ) -> Result<Response<v1::SetOverrideResponse>> {
        self.editor(&request).set(request.into_inner()).await.map(Response::new)
    }

    async fn delete_override(
        &self,
        request: Request<v1::DeleteOverrideRequest>,
    ) -> Result<Response<v1::DeleteOverrideResponse>> {
        self.editor(&request).delete(request.into_inner()).await.map(Response::new)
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
        request.get_mut().key = edit_override::canonical(request.get_ref().key.clone());
        let (mut replicas, request) = self.open(&request);
        let own = poll_clients::status(&self.0, request)?;
        let answers = replicas.gather(own, same_rpc!(get_override_status, request)).await?;
        let overrides = merge::statuses(answers.into_iter().flat_map(|answer| answer.overrides));
        Ok(v1::GetOverrideStatusResponse { overrides, missing_replicas: replicas.missing }.into())
    }

    async fn list_dynamic_keys(
        &self,
        request: Request<v1::ListDynamicKeysRequest>,
    ) -> Result<Response<v1::ListDynamicKeysResponse>> {
        let (mut replicas, request) = self.open(&request);
        let own = poll_clients::keys(&self.0, request)?;
        let answers = replicas.gather(own, same_rpc!(list_dynamic_keys, request)).await?;
        let keys = merge::keys(answers.into_iter().flat_map(|answer| answer.keys));
        Ok(v1::ListDynamicKeysResponse { keys, missing_replicas: replicas.missing }.into())
    }

    async fn poll_clients(
        &self,
        request: Request<v1::PollClientsRequest>,
    ) -> Result<Response<v1::PollClientsResponse>> {
        poll_clients::poll(&self.0, request.get_ref()).await.map(Response::new)
    }
}
