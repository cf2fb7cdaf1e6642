//! Relays one client connection's RPCs to the upstream, as HTTP/2 streams.
//!
//! A relay is *idle* until its first RPC, then *connecting*, then holds one *lease* on an upstream
//! connection. It is *retired* when that fails or ends. Invariant: it never replaces that lease.
//! The client's connection is closed instead, so the client sees what it would without a gateway,
//! and sends its Settings first on its next connection.

use std::net::SocketAddr;
use std::sync::{Arc, Once};

use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use tokio::sync::{Mutex, SetOnce};
use tonic::body::Body;
use tonic::{Result, Status};

use super::balancer::Upstream;
use super::pool::ConnectionLease;
use super::route_rewrite::RouteQuery;
use crate::gateway::clients::{ClientState, ProxyIndex, client_info};
use crate::gateway::common::Method;
use crate::gateway::net::{Request, Response};
use crate::wire::v1::CONTROL_OFFER_HEADER;

const CHANNEL_ID: HeaderName = HeaderName::from_static("x-mq-channel-id");
const REMOTE_ADDRESS: HeaderName = HeaderName::from_static("rpc-remote-address");

/// The proxy fills these in only when they are absent, and its ACL believes them.
const TRUSTED_HEADERS: [&str; 2] = ["rpc-local-address", "x-mq-authorization-ak"];
const TRUSTED_PREFIX: &str = "proxy_protocol_";

/// One client connection's way to the upstream.
pub(crate) struct Relay {
    upstream: Arc<Upstream>,
    lease: Arc<SetOnce<Result<Leased>>>,
    connecting: Once,
    /// For clients on this connection whose sessions are on other proxies. One for each at most.
    other_leases: Mutex<Vec<Arc<Leased>>>,
    /// The client's address and a channel id.
    own_headers: Vec<(HeaderName, HeaderValue)>,
}

/// The client of one RPC, and the proxy that had its session when the RPC began.
#[derive(Clone, Copy)]
struct Caller<'a> {
    id: &'a str,
    session: Option<ProxyIndex>,
}

/// A lease, and the proxy that it is on.
type Leased = (ProxyIndex, ConnectionLease);

impl Relay {
    pub(crate) fn new(upstream: Arc<Upstream>, peer: SocketAddr) -> Self {
        let own = [(REMOTE_ADDRESS, peer.to_string()), (CHANNEL_ID, upstream.new_channel_id())];
        let own = own.into_iter().filter_map(|(name, value)| Some((name, value.parse().ok()?)));
        let (lease, other_leases) = Default::default();
        Self { upstream, lease, connecting: Once::new(), other_leases, own_headers: own.collect() }
    }

    /// A Telemetry reply carries its [`ProxyIndex`] as an extension.
    pub(crate) async fn call(
        &self,
        method: Method,
        client: &ClientState,
        mut request: Request,
    ) -> Result<Response> {
        let channel_id = request.headers().get(CHANNEL_ID);
        if channel_id.is_some_and(|id| self.upstream.made_channel_id(id.as_bytes())) {
            return Err(Status::unavailable("the gateway's --upstream leads back to itself"));
        }
        self.set_trusted_headers(request.headers_mut());
        let route_query = RouteQuery::of(method);
        // The gateway reads these replies, so they must not be compressed.
        if method == Method::Telemetry || route_query.is_some() {
            request.headers_mut().remove("grpc-accept-encoding");
        }
        let session = client.proxy().filter(|_| self.upstream.has_several());
        let caller = Caller { id: &client.id, session };
        let forward = |request| self.forward(request, caller);
        let mut response = match route_query {
            None if method == Method::Telemetry => {
                Box::pin(self.open_telemetry(request, caller)).await
            }
            None => forward(request).await,
            Some(query) => Box::pin(query.relay(request, &self.upstream.routes, forward)).await,
        }?;
        // Control streams are never relayed, so an upstream gateway's offer of one is of no use.
        response.headers_mut().remove(CONTROL_OFFER_HEADER);
        Ok(response)
    }

    /// Returns once no further RPC can get through.
    pub(crate) async fn retired(&self) {
        if let Ok((_, lease)) = self.lease.wait().await {
            lease.connection.retired.cancelled().await;
        }
        self.upstream.routes.forget_broker();
    }

    /// Sets the headers that the proxy trusts, and removes those that a client could forge.
    fn set_trusted_headers(&self, headers: &mut HeaderMap) {
        let is_trusted = |name: &&HeaderName| {
            TRUSTED_HEADERS.contains(&name.as_str()) || name.as_str().starts_with(TRUSTED_PREFIX)
        };
        for name in Vec::from_iter(headers.keys().filter(is_trusted).cloned()) {
            headers.remove(name);
        }
        headers.remove(CONTROL_OFFER_HEADER);
        for (name, value) in &self.own_headers {
            headers.insert(name, value.clone());
        }
        // Of several ids the gateway reads the first, and the proxy would read the last.
        if let Some(id) = headers.get(client_info::CLIENT_ID_HEADER).cloned() {
            headers.insert(client_info::CLIENT_ID_HEADER, id);
        }
    }

    /// Opens Telemetry upstream only when its first command arrives. The official Python client
    /// opens the stream five minutes before it sends Settings, and an outage in between would cost
    /// it five more.
    async fn open_telemetry(&self, request: Request, caller: Caller<'_>) -> Result<Response> {
        let (head, mut body) = request.into_parts();
        let first = body.frame().await.transpose()?;
        let frames = stream::iter(first.map(Ok)).chain(BodyStream::new(body));
        let request = Request::from_parts(head, Body::new(StreamBody::new(frames)));
        let is_retired = |lease: &Result<(_, ConnectionLease)>| {
            lease.as_ref().map_or(true, |(_, lease)| lease.connection.retired.is_cancelled())
        };
        let (proxy, mut response) = match self.lease.get().is_some_and(is_retired) {
            true => Box::pin(self.call_on_other_lease(request, caller)).await?,
            false => {
                let (proxy, lease) = self.lease(caller).await?;
                (*proxy, lease.call(request).await?)
            }
        };
        response.extensions_mut().insert(proxy);
        Ok(response)
    }

    /// An HTTP load balancer puts several clients on one connection. Their RPCs must still reach
    /// the proxy that has each one's `session`.
    async fn forward(&self, request: Request, caller: Caller<'_>) -> Result<Response> {
        let (proxy, lease) = self.lease(caller).await?;
        match caller.session {
            Some(other) if other != *proxy && !self.upstream.is_down(other) => {
                Ok(Box::pin(self.call_on_other_lease(request, caller)).await?.1)
            }
            _ => lease.call(request).await,
        }
    }

    /// This connection's lease. The first RPC starts the connect in its own task, so that an RPC's
    /// timeout neither cancels the attempt nor keeps its failure from being recorded.
    async fn lease(&self, caller: Caller<'_>) -> Result<&Leased> {
        self.connecting.call_once(|| {
            let (upstream, lease) = (self.upstream.clone(), self.lease.clone());
            let (id, session) = (caller.id.to_owned(), caller.session);
            tokio::spawn(async move { drop(lease.set(upstream.lease(&id, session).await)) });
        });
        self.lease.wait().await.as_ref().map_err(Status::clone)
    }

    /// Sends one RPC on a secondary lease, to the proxy that has the `session` if that can be
    /// reached.
    async fn call_on_other_lease(
        &self,
        request: Request,
        caller: Caller<'_>,
    ) -> Result<(ProxyIndex, Response)> {
        let leased = self.other_lease(caller).await?;
        let (proxy, response) = (leased.0, leased.1.call(request).await?);
        let keep_lease = move |frame| {
            let _until_the_reply_ends = &leased;
            frame
        };
        Ok((proxy, response.map(|body| Body::new(body.map_frame(keep_lease)))))
    }

    async fn other_lease(&self, caller: Caller<'_>) -> Result<Arc<Leased>> {
        let mut leases = self.other_leases.lock().await;
        leases.retain(|leased| !leased.1.connection.retired.is_cancelled());
        if let Some(open) = leases.iter().find(|leased| Some(leased.0) == caller.session) {
            return Ok(open.clone());
        }
        let new = Arc::new(self.upstream.lease(caller.id, caller.session).await?);
        leases.retain(|leased| leased.0 != new.0);
        leases.push(new.clone());
        Ok(new)
    }
}
