//! One connection to the client port, and the path of each RPC on it: identify, admit, observe, restrict, route.
//!
//! Invariant: every RPC is admitted or refused before it is routed, and is observed either way. One
//! that is refused, or that comes from a client beside the cluster, never goes upstream.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::admission::{admit, check_token};
use super::collector::{Collector, EXPORT_PATH};
use super::context::{Call, ProxyContext};
use super::observer::Observer;
use super::upstream::Relay;
use super::{control_service, drain, restrict, standalone, telemetry};
use crate::gateway::clients::{ClientCache, client_info};
use crate::gateway::common::Method;
use crate::gateway::net::{Handler, Request, Response, Server, Socket, grpc};
use crate::wire::v1::{BESIDE_HEADER, CLIENT_TOKEN_HEADER};
use crate::wire::v2::Status;

/// How many Telemetry streams may be read while their Settings are not yet accepted. Further ones
/// wait, unread.
const MAX_UNACCEPTED_STREAMS: usize = 16;

struct Connection {
    context: Arc<ProxyContext>,
    peer: SocketAddr,
    clients: ClientCache,
    /// `None` in a standalone gateway.
    relay: Option<Box<Relay>>,
    unaccepted: Arc<Semaphore>,
}

pub(crate) async fn serve(context: Arc<ProxyContext>, socket: Box<dyn Socket>, peer: SocketAddr) {
    let relay = context.upstream.clone().map(|upstream| Box::new(Relay::new(upstream, peer)));
    let unaccepted = Arc::new(Semaphore::new(MAX_UNACCEPTED_STREAMS));
    let connection =
        Connection { context, peer, clients: ClientCache::default(), relay, unaccepted };
    let ProxyContext { draining, idle_timeout, .. } = &*connection.context;
    // Boxed, so that this long-lived task does not keep the handshake's memory.
    let handshake = Box::pin(Server::handshake(socket, &connection, *idle_timeout));
    if let Some(Some(mut server)) = draining.run_until_cancelled(handshake).await {
        server.run().await;
    }
}

impl Handler for Connection {
    /// The path of every RPC: identify, admit, observe, restrict, route. A refused RPC takes the later
    /// steps too, so it is counted, and answered in the form that its method needs.
    async fn handle(&self, request: Request) -> Response {
        let call = self.identify(&request);
        let refusal = admit(&call, request.headers()).err();
        let mut observer = Observer::begin(&call, request.headers());
        let response = match restrict::apply(&call, request, &mut observer).await {
            Ok(request) => self.route(&call, refusal, request).await,
            Err(response) => *response,
        };
        observer.follow(response)
    }

    async fn retired(&self) {
        match &self.relay {
            Some(relay) => _ = self.context.draining.run_until_cancelled(relay.retired()).await,
            None => self.context.draining.cancelled().await,
        }
    }
}

impl Connection {
    fn identify(&self, request: &Request) -> Call {
        let headers = request.headers();
        let id = client_info::client_id(headers).unwrap_or_default();
        // A client beside the cluster signs nothing, and its token must not reach the proxy.
        let is_beside =
            headers.contains_key(BESIDE_HEADER) || headers.contains_key(CLIENT_TOKEN_HEADER);
        Call {
            context: self.context.clone(),
            peer: self.peer,
            method: Method::of(request.uri().path()),
            client: self.context.registry.state_of(id, &self.clients),
            is_relayed: self.relay.is_some() && !is_beside,
        }
    }

    /// Each branch is boxed, so that an RPC takes only the memory of its own.
    async fn route(&self, call: &Call, refusal: Option<Status>, request: Request) -> Response {
        let reply = |refusal, request| Box::pin(self.reply(call, refusal, request));
        match call.method {
            Method::Control if refusal.is_none() => control_service::serve(call, request),
            Method::Telemetry => {
                let permit = self.unaccepted.clone().acquire_owned().await.ok();
                let forward = |request| reply(None, request);
                Box::pin(telemetry::relay(call, refusal, request, permit, forward)).await
            }
            Method::ReceiveMessage => {
                Box::pin(drain::poll_until(&self.context.draining, reply(refusal, request))).await
            }
            _ => match self
                .context
                .collector
                .as_ref()
                .filter(|_| request.uri().path() == EXPORT_PATH)
            {
                Some(collector) => Box::pin(export(call, collector, request))
                    .await
                    .unwrap_or_else(tonic::Status::into_http),
                None => reply(refusal, request).await,
            },
        }
    }

    /// The refusal if there is one, or else the upstream's reply or the gateway's own.
    async fn reply(&self, call: &Call, refusal: Option<Status>, request: Request) -> Response {
        let Call { method, client, is_relayed, .. } = call;
        let result = match (refusal, &self.relay) {
            (Some(refusal), _) => Ok(grpc::status_reply(refusal)),
            (None, Some(relay)) if *is_relayed => relay.call(*method, client, request).await,
            (None, _) => Box::pin(standalone::call(call, request)).await,
        };
        result.unwrap_or_else(tonic::Status::into_http)
    }
}

async fn export(call: &Call, collector: &Collector, request: Request) -> tonic::Result<Response> {
    if !call.is_relayed {
        let refused = |status: Status| tonic::Status::unauthenticated(status.message);
        check_token(&call.context, request.headers()).map_err(refused)?;
    }
    let client = call.client.with_listing(|listing| listing.client.clone());
    collector.export(client.as_deref(), request).await
}
