//! `rmqcore.v1.AdminService`: each RPC joins this gateway's answer with the other replicas'.

use std::sync::Arc;

use futures_util::StreamExt;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Result, Status};

use super::context::{AdminContext, Caller, invalid, unknown};
use super::edit_override::{self, Editor};
use super::replicas::{ReplicaClient, Replicas};
use super::{list_clients, merge, poll_clients, traffic};
use crate::gateway::clients::CommandChannel;
use crate::gateway::common::Selector;
use crate::wire::v1::admin_service_server::AdminService;
use crate::wire::v1::*;

type Reply<T> = Result<Response<T>>;

pub(crate) struct Admin(pub(crate) Arc<AdminContext>);

impl Admin {
    fn open<'a, T>(&self, request: &'a Request<T>) -> (Replicas, &'a T) {
        let mut replicas = Replicas::of(&self.0.store, &self.0.access, request.metadata());
        // The console names those that have already been silent for its page.
        for silent in request.extensions().get::<Vec<MissingReplica>>().into_iter().flatten() {
            replicas.mark_missing(&silent.address, &silent.reason);
        }
        (replicas, request.get_ref())
    }

    fn commands(&self, id: &str) -> Result<Arc<CommandChannel>> {
        self.0.registry.commands(id).ok_or_else(|| unknown(id))
    }

    fn editor<T>(
        &self,
        request: &Request<T>,
        wait: Option<prost_types::Duration>,
    ) -> Result<Editor> {
        let operator = caller(request)?.operator;
        Ok(Editor { context: self.0.clone(), replicas: self.open(request).0, operator, wait })
    }
}

fn caller<T>(request: &Request<T>) -> Result<Caller> {
    request.extensions().get().cloned().ok_or_else(|| Status::internal("the caller is unknown"))
}

/// A closure that sends the same RPC to another replica.
macro_rules! same_rpc {
    ($call:ident, $request:ident) => {
        |mut replica: ReplicaClient| async move { replica.$call($request.clone()).await }
    };
}

#[tonic::async_trait]
impl AdminService for Admin {
    async fn list_clients(&self, rpc: Request<ListClientsRequest>) -> Reply<ListClientsResponse> {
        let (mut replicas, request) = self.open(&rpc);
        let own = list_clients::page(&self.0.registry, request)?;
        let page = list_clients::join_pages(
            request,
            replicas.gather(own, same_rpc!(list_clients, request)).await?,
        );
        Ok(ListClientsResponse { missing_replicas: replicas.missing, ..page }.into())
    }

    async fn get_client(&self, rpc: Request<GetClientRequest>) -> Reply<GetClientResponse> {
        let (replicas, request) = self.open(&rpc);
        let id = &request.client_id;
        let own = self.0.registry.get(id).ok_or_else(|| unknown(id));
        let own = own.map(|own| GetClientResponse { client: Some(Arc::unwrap_or_clone(own)) });
        replicas.find(own, same_rpc!(get_client, request)).await
    }

    async fn watch_clients(
        &self,
        rpc: Request<WatchClientsRequest>,
    ) -> Reply<BoxStream<WatchClientsResponse>> {
        let mut membership = self.0.store.fleet();
        let known = membership.borrow().other_replicas.clone();
        let (mut replicas, request) = self.open(&rpc);
        let others = |mut replica: ReplicaClient| async move {
            Ok(replica.watch_clients(request.clone()).await?.map(StreamExt::boxed))
        };
        let watches = replicas.gather(list_clients::watch(&self.0, request)?, others).await?;
        replicas.require_all()?;
        let (context, caller) = (self.0.clone(), caller(&rpc)?);
        let end = async move {
            tokio::select! {
                _ = membership.wait_for(|fleet| fleet.other_replicas != known) => {
                    Status::aborted("a replica has joined or left; start the watch again")
                }
                () = context.revoked(caller) => Status::unauthenticated("the token has been revoked"),
            }
        };
        Ok(list_clients::join_watches(watches, end).into())
    }

    async fn count_clients(
        &self,
        rpc: Request<CountClientsRequest>,
    ) -> Reply<CountClientsResponse> {
        let (mut replicas, request) = self.open(&rpc);
        let counts = list_clients::count(&self.0.registry, request)?;
        let own = CountClientsResponse { counts, missing_replicas: Vec::new() };
        let answers = replicas.gather(own, same_rpc!(count_clients, request)).await?;
        let counts = merge::counts(answers.into_iter().flat_map(|answer| answer.counts));
        Ok(CountClientsResponse { counts, missing_replicas: replicas.missing }.into())
    }

    async fn get_stack_trace(
        &self,
        rpc: Request<GetStackTraceRequest>,
    ) -> Reply<GetStackTraceResponse> {
        let (replicas, request) = self.open(&rpc);
        let own = async { self.commands(&request.client_id)?.ask_for_stack_trace().await }.await;
        let own = own.map(|stack_trace| GetStackTraceResponse { stack_trace });
        replicas.find(own, same_rpc!(get_stack_trace, request)).await
    }

    async fn reconnect_client(
        &self,
        rpc: Request<ReconnectClientRequest>,
    ) -> Reply<ReconnectClientResponse> {
        let (replicas, request) = self.open(&rpc);
        let own = self.commands(&request.client_id).and_then(|it| it.ask_to_reconnect());
        let own = own.map(|()| ReconnectClientResponse {});
        replicas.find(own, same_rpc!(reconnect_client, request)).await
    }

    async fn get_client_config(
        &self,
        rpc: Request<GetClientConfigRequest>,
    ) -> Reply<GetClientConfigResponse> {
        let (replicas, request) = self.open(&rpc);
        let own = poll_clients::config(&self.0.registry, &request.client_id).await;
        replicas.find(own, same_rpc!(get_client_config, request)).await
    }

    async fn get_fleet(&self, _: Request<GetFleetRequest>) -> Reply<GetFleetResponse> {
        Ok(self.0.store.fleet().borrow().clone().into())
    }

    async fn get_status(&self, rpc: Request<GetStatusRequest>) -> Reply<GetStatusResponse> {
        let (mut replicas, request) = self.open(&rpc);
        let own = GetStatusResponse { gateways: vec![self.0.status()], ..Default::default() };
        let answers =
            replicas.gather(own, |mut replica| async move { replica.get_status(*request).await });
        let gateways = answers.await?.into_iter().flat_map(|answer| answer.gateways).collect();
        Ok(GetStatusResponse { gateways, missing_replicas: replicas.missing }.into())
    }

    async fn set_override(&self, rpc: Request<SetOverrideRequest>) -> Reply<SetOverrideResponse> {
        self.editor(&rpc, rpc.get_ref().wait)?.set(rpc.into_inner()).await.map(Response::new)
    }

    async fn delete_override(
        &self,
        rpc: Request<DeleteOverrideRequest>,
    ) -> Reply<DeleteOverrideResponse> {
        self.editor(&rpc, rpc.get_ref().wait)?.delete(rpc.into_inner()).await.map(Response::new)
    }

    async fn undo_change(&self, rpc: Request<UndoChangeRequest>) -> Reply<UndoChangeResponse> {
        self.editor(&rpc, rpc.get_ref().wait)?.undo(rpc.into_inner()).await.map(Response::new)
    }

    async fn list_changes(&self, _: Request<ListChangesRequest>) -> Reply<ListChangesResponse> {
        let changes = self.0.store.current()?.history.iter().map(|it| it.to_wire()).collect();
        Ok(ListChangesResponse { changes }.into())
    }

    async fn list_refusals(
        &self,
        rpc: Request<ListRefusalsRequest>,
    ) -> Reply<ListRefusalsResponse> {
        let (mut replicas, request) = self.open(&rpc);
        let own = ListRefusalsResponse { refusals: self.0.audit.refusals(), ..Default::default() };
        let answers = replicas
            .gather(own, |mut replica| async move { replica.list_refusals(*request).await });
        let refusals =
            merge::refusals(answers.await?.into_iter().flat_map(|answer| answer.refusals));
        Ok(ListRefusalsResponse { refusals, missing_replicas: replicas.missing }.into())
    }

    async fn get_traffic(&self, rpc: Request<GetTrafficRequest>) -> Reply<GetTrafficResponse> {
        let (mut replicas, request) = self.open(&rpc);
        let own = GetTrafficResponse {
            rows: traffic::rows(&self.0.registry, request)?,
            ..Default::default()
        };
        let answers = replicas.gather(own, same_rpc!(get_traffic, request)).await?;
        let rows = merge::traffic(answers.into_iter().flat_map(|answer| answer.rows));
        Ok(GetTrafficResponse { rows, missing_replicas: replicas.missing }.into())
    }

    async fn get_traffic_history(
        &self,
        rpc: Request<GetTrafficHistoryRequest>,
    ) -> Reply<GetTrafficHistoryResponse> {
        let (mut replicas, request) = self.open(&rpc);
        let own = traffic::history(&self.0, &request.client_id);
        let own = own.map(|points| GetTrafficHistoryResponse { points, ..Default::default() });
        if !request.client_id.is_empty() {
            return replicas.find(own, same_rpc!(get_traffic_history, request)).await;
        }
        let answers = replicas.gather(own?, same_rpc!(get_traffic_history, request)).await?;
        let points = merge::history(answers.into_iter().flat_map(|answer| answer.points));
        Ok(GetTrafficHistoryResponse { points, missing_replicas: replicas.missing }.into())
    }

    async fn list_overrides(
        &self,
        rpc: Request<ListOverridesRequest>,
    ) -> Reply<ListOverridesResponse> {
        let wanted = Selector::new(rpc.into_inner().selector).map_err(invalid)?;
        let document = self.0.store.current()?;
        let overrides = document.overrides.iter().filter(|entry| entry.selector.includes(&wanted));
        let overrides = overrides.map(|entry| entry.to_wire()).collect();
        Ok(ListOverridesResponse { overrides }.into())
    }

    async fn get_override_status(
        &self,
        mut rpc: Request<GetOverrideStatusRequest>,
    ) -> Reply<GetOverrideStatusResponse> {
        rpc.get_mut().key = edit_override::canonical(rpc.get_ref().key.clone());
        let (mut replicas, request) = self.open(&rpc);
        let own = poll_clients::status(&self.0, request)?;
        let answers = replicas.gather(own, same_rpc!(get_override_status, request)).await?;
        let overrides = merge::statuses(answers.into_iter().flat_map(|answer| answer.overrides));
        Ok(GetOverrideStatusResponse { overrides, missing_replicas: replicas.missing }.into())
    }

    async fn list_dynamic_keys(
        &self,
        rpc: Request<ListDynamicKeysRequest>,
    ) -> Reply<ListDynamicKeysResponse> {
        let (mut replicas, request) = self.open(&rpc);
        let own = poll_clients::keys(&self.0.registry, request)?;
        let answers = replicas.gather(own, same_rpc!(list_dynamic_keys, request)).await?;
        let keys = merge::keys(answers.into_iter().flat_map(|answer| answer.keys));
        Ok(ListDynamicKeysResponse { keys, missing_replicas: replicas.missing }.into())
    }

    async fn poll_clients(&self, rpc: Request<PollClientsRequest>) -> Reply<PollClientsResponse> {
        poll_clients::poll(&self.0, rpc.get_ref()).await.map(Response::new)
    }
}
