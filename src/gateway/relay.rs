//! One client connection's way to the upstream. Calls cross as HTTP/2 streams.

use std::net::SocketAddr;
use std::sync::{Arc, Once};

use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use tokio::sync::{Mutex, SetOnce};
use tonic::Status;
use tonic::body::Body;

use super::grpc::{Request, Response};
use super::method::Method;
use super::pool::Seat;
use super::registry::Registry;
use super::upstream::{ProxyIndex, Upstream};
use super::{identity, routes};
use crate::wire::v1::CONTROL_OFFER_HEADER;

const CHANNEL_ID: HeaderName = HeaderName::from_static("x-mq-channel-id");
const REMOTE_ADDRESS: HeaderName = HeaderName::from_static("rpc-remote-address");

/// The proxy fills these in only when they are absent, and its ACL believes them.
const TRUSTED_HEADERS: [&str; 2] = ["rpc-local-address", "x-mq-authorization-ak"];
const TRUSTED_PREFIX: &str = "proxy_protocol_";

/// It never reconnects. When the upstream connection ends the client's is closed too, so the client
/// sees what it would without a gateway, and sends its Settings first on the next.
pub(super) struct Relay {
    upstream: Arc<Upstream>,
    seat: Arc<SetOnce<tonic::Result<(ProxyIndex, Seat)>>>,
    dial: Once,
    /// For clients on this connection whose sessions are on other proxies. One for each at most.
    other_seats: Mutex<Vec<(ProxyIndex, Arc<Seat>)>>,
    /// The client's address and a channel id.
    own_headers: Vec<(HeaderName, HeaderValue)>,
}

impl Relay {
    pub(super) fn new(upstream: Arc<Upstream>, peer: SocketAddr) -> Self {
        let own = [(REMOTE_ADDRESS, peer.to_string()), (CHANNEL_ID, upstream.new_channel_id())];
        let own = own.into_iter().filter_map(|(name, value)| Some((name, value.parse().ok()?)));
        let (seat, other_seats) = Default::default();
        Self { upstream, seat, dial: Once::new(), other_seats, own_headers: own.collect() }
    }

    /// A Telemetry reply carries its [`ProxyIndex`] as an extension.
    pub(super) async fn call(
        &self,
        method: Method,
        mut request: Request,
        registry: &Registry,
    ) -> tonic::Result<Response> {
        let channel_id = request.headers().get(CHANNEL_ID);
        if channel_id.is_some_and(|id| self.upstream.made_channel_id(id.as_bytes())) {
            return Err(Status::unavailable("the gateway's --upstream leads back to itself"));
        }
        self.vouch(request.headers_mut());
        let reply_is_read = method.name() == "Telemetry" || routes::Kind::of(method).is_some();
        if reply_is_read {
            request.headers_mut().remove("grpc-accept-encoding");
        }
        let id =
            identity::client_id(request.headers()).ok().filter(|_| self.upstream.has_several());
        let session = id.and_then(|id| registry.proxy_of(id));
        let forward = |request| self.forward(request, session);
        match routes::Kind::of(method) {
            None if method.name() == "Telemetry" => {
                Box::pin(self.open_telemetry(request, session)).await
            }
            None => forward(request).await,
            Some(kind) => Box::pin(kind.relay(request, &self.upstream, forward)).await,
        }
    }

    /// Returns once no further call can get through.
    pub(super) async fn spent(&self) {
        if let Ok((_, seat)) = self.seat.wait().await {
            seat.trunk.spent.cancelled().await;
        }
        self.upstream.own_proxy.forget();
    }

    /// Replaces what the client says about itself by what the gateway knows.
    fn vouch(&self, headers: &mut HeaderMap) {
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
        if let Some(id) = headers.get(identity::CLIENT_ID_HEADER).cloned() {
            headers.insert(identity::CLIENT_ID_HEADER, id);
        }
    }

    /// Goes upstream only with its first command. The official Python client opens the stream five
    /// minutes before it sends Settings, and an outage in between would cost it five more.
    async fn open_telemetry(
        &self,
        request: Request,
        session: Option<ProxyIndex>,
    ) -> tonic::Result<Response> {
        let (head, mut body) = request.into_parts();
        let first = body.frame().await.transpose()?;
        let frames = stream::iter(first.map(Ok)).chain(BodyStream::new(body));
        let request = Request::from_parts(head, Body::new(StreamBody::new(frames)));
        let is_spent = |seat: &tonic::Result<(_, Seat)>| {
            seat.as_ref().map_or(true, |(_, seat)| seat.trunk.spent.is_cancelled())
        };
        let (proxy, mut response) = match self.seat.get().is_some_and(is_spent) {
            true => Box::pin(self.call_apart(request, session)).await?,
            false => {
                let (proxy, seat) = self.seat(request.headers(), session).await?;
                (*proxy, seat.call(request).await?)
            }
        };
        response.extensions_mut().insert(proxy);
        Ok(without_offer(response))
    }

    /// An HTTP load balancer puts several clients on one connection. Their calls must still reach
    /// the proxy that has each one's `session`.
    async fn forward(
        &self,
        request: Request,
        session: Option<ProxyIndex>,
    ) -> tonic::Result<Response> {
        let (proxy, seat) = self.seat(request.headers(), session).await?;
        let response = match session {
            Some(other) if other != *proxy && !self.upstream.is_down(other) => {
                Box::pin(self.call_apart(request, session)).await?.1
            }
            _ => seat.call(request).await?,
        };
        Ok(without_offer(response))
    }

    /// The first call has it connected in a task of its own, so that a call which times out
    /// neither ends the attempt nor keeps its failure from being recorded.
    async fn seat(
        &self,
        headers: &HeaderMap,
        session: Option<ProxyIndex>,
    ) -> tonic::Result<&(ProxyIndex, Seat)> {
        self.dial.call_once(|| {
            let (upstream, seat) = (self.upstream.clone(), self.seat.clone());
            let id = identity::client_id(headers).unwrap_or_default().to_owned();
            tokio::spawn(async move { drop(seat.set(upstream.seat(&id, session).await)) });
        });
        self.seat.wait().await.as_ref().map_err(Status::clone)
    }

    /// Makes one call on an upstream connection that is not this client connection's.
    async fn call_apart(
        &self,
        request: Request,
        session: Option<ProxyIndex>,
    ) -> tonic::Result<(ProxyIndex, Response)> {
        let id = identity::client_id(request.headers()).unwrap_or_default();
        let (proxy, seat) = self.other_seat(id, session).await?;
        let response = seat.call(request).await?;
        let keep_seat = move |frame| {
            let _until_the_reply_ends = &seat;
            frame
        };
        Ok((proxy, response.map(|body| Body::new(body.map_frame(keep_seat)))))
    }

    async fn other_seat(
        &self,
        client_id: &str,
        session: Option<ProxyIndex>,
    ) -> tonic::Result<(ProxyIndex, Arc<Seat>)> {
        let mut seats = self.other_seats.lock().await;
        seats.retain(|(_, seat)| !seat.trunk.spent.is_cancelled());
        if let Some(open) = seats.iter().find(|(proxy, _)| Some(*proxy) == session) {
            return Ok(open.clone());
        }
        let (proxy, seat) = self.upstream.seat(client_id, session).await?;
        let seat = Arc::new(seat);
        seats.retain(|(other, _)| *other != proxy);
        seats.push((proxy, seat.clone()));
        Ok((proxy, seat))
    }
}

/// Control streams end here, so an upstream gateway's offer is of no use.
fn without_offer(mut response: Response) -> Response {
    response.headers_mut().remove(CONTROL_OFFER_HEADER);
    response
}
