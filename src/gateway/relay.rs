//! One client connection's way to the upstream. Calls cross as HTTP/2 streams.

use std::net::SocketAddr;
use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::grpc::{Request, Response};
use super::method::Method;
use super::pool::Seat;
use super::upstream::Upstream;
use super::{identity, routes};
use crate::wire::v1::{CLIENT_TOKEN_HEADER, CONTROL_OFFER_HEADER};

const CHANNEL_ID: HeaderName = HeaderName::from_static("x-mq-channel-id");
const REMOTE_ADDRESS: HeaderName = HeaderName::from_static("rpc-remote-address");

/// The proxy fills these in only when they are absent, and its ACL believes them.
const TRUSTED_HEADERS: [&str; 2] = ["rpc-local-address", "x-mq-authorization-ak"];
const TRUSTED_PREFIX: &str = "proxy_protocol_";

/// It never redials. When the upstream connection ends the client's is closed too, so the client
/// sees what it would without a gateway, and sends its Settings first on the next.
pub(super) struct Relay {
    upstream: Arc<Upstream>,
    seat: OnceCell<tonic::Result<Seat>>,
    /// The client's address and a channel id.
    own_headers: Vec<(HeaderName, HeaderValue)>,
    dialled: CancellationToken,
}

impl Relay {
    pub(super) fn new(upstream: Arc<Upstream>, peer: SocketAddr) -> Self {
        let own = [(REMOTE_ADDRESS, peer.to_string()), (CHANNEL_ID, upstream.new_channel_id())];
        let own = own.into_iter().filter_map(|(name, value)| Some((name, value.parse().ok()?)));
        Self {
            upstream,
            seat: OnceCell::new(),
            own_headers: own.collect(),
            dialled: CancellationToken::new(),
        }
    }

    pub(super) async fn call(
        &self,
        method: Method,
        mut request: Request,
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
        match routes::Kind::of(method) {
            None => self.forward(request).await,
            Some(kind) => {
                Box::pin(kind.relay(request, &self.upstream, |request| self.forward(request))).await
            }
        }
    }

    /// Returns once no further call can get through.
    pub(super) async fn spent(&self) {
        self.dialled.cancelled().await;
        if let Some(Ok(seat)) = self.seat.get() {
            seat.trunk.spent.cancelled().await;
        }
    }

    /// Replaces what the client says about itself by what the gateway knows.
    fn vouch(&self, headers: &mut HeaderMap) {
        let is_trusted = |name: &&HeaderName| {
            TRUSTED_HEADERS.contains(&name.as_str()) || name.as_str().starts_with(TRUSTED_PREFIX)
        };
        for name in Vec::from_iter(headers.keys().filter(is_trusted).cloned()) {
            headers.remove(name);
        }
        headers.remove(CLIENT_TOKEN_HEADER);
        headers.remove(CONTROL_OFFER_HEADER);
        for (name, value) in &self.own_headers {
            headers.insert(name, value.clone());
        }
        // Of several ids the gateway reads the first, and the proxy would read the last.
        if let Some(id) = headers.get(identity::CLIENT_ID_HEADER).cloned() {
            headers.insert(identity::CLIENT_ID_HEADER, id);
        }
    }

    async fn forward(&self, request: Request) -> tonic::Result<Response> {
        let seat = match self.seat.get() {
            Some(seat) => seat,
            None => Box::pin(self.take_seat(request.headers())).await,
        };
        let mut response = seat.as_ref().map_err(Status::clone)?.call(request).await?;
        // Control streams end here, so an upstream gateway's offer is of no use.
        response.headers_mut().remove(CONTROL_OFFER_HEADER);
        Ok(response)
    }

    async fn take_seat(&self, headers: &HeaderMap) -> &tonic::Result<Seat> {
        let id = identity::client_id(headers).unwrap_or_default();
        let seat = self.seat.get_or_init(|| self.upstream.seat(id)).await;
        self.dialled.cancel();
        seat
    }
}
