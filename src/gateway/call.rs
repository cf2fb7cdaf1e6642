//! Follows one call to its end without holding its reply back: for the metrics, and to learn
//! which heartbeats and goodbyes the server accepted and which routes it denied.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;
use prost::Message;
use prost::encoding::decode_varint;
use tonic::body::Body;

use super::grpc::{self, Response};
use super::method::Method;
use super::metrics::Series;
use super::{Shared, identity};
use crate::transport::PREFIX_BYTES;
use crate::wire::v1::Client;
use crate::wire::v2::{self, Code};

/// Enough for the prefix, the tag and length of `Status`, and the tag and value of its code.
const PEEK_BYTES: usize = PREFIX_BYTES + 12;

/// Counts the call when it is dropped.
pub(super) struct Call {
    shared: Arc<Shared>,
    method: Method,
    client_id: String,
    /// Who is asking, if this is `QueryRoute`.
    asker: Option<Box<Client>>,
    series: Option<Arc<Series>>,
    start: [u8; PEEK_BYTES],
    peeked: usize,
    code: Option<i32>,
    grpc_ok: Option<bool>,
}

impl Call {
    pub(super) fn begin(
        shared: Arc<Shared>,
        method: Method,
        headers: &HeaderMap,
        peer: SocketAddr,
    ) -> Self {
        let client_id = identity::client_id(headers).unwrap_or_default().to_owned();
        let asks = method.name() == "QueryRoute";
        let asker = asks.then(|| Box::new(identity::from_headers(headers, peer)));
        let series = shared.registry.series(&client_id);
        let start = [0; PEEK_BYTES];
        Self {
            shared,
            method,
            client_id,
            asker,
            series,
            start,
            peeked: 0,
            code: None,
            grpc_ok: None,
        }
    }

    pub(super) fn follow(mut self, response: Response) -> Response {
        self.see_status(response.headers());
        response.map(|body| Body::new(Followed { body, call: self }))
    }

    fn see_status(&mut self, headers: &HeaderMap) {
        use tonic::Code::{PermissionDenied, Unauthenticated};
        self.grpc_ok = headers.get(tonic::Status::GRPC_STATUS).map(|status| status == "0");
        if let Some(asker) = self.asker.take_if(|_| self.grpc_ok == Some(false))
            && let Some(status) = grpc::status_in(headers)
            && matches!(status.code(), PermissionDenied | Unauthenticated)
        {
            self.shared.refusals.report_route(*asker, None, status.message());
        }
    }

    /// A route comes here whole, since the gateway has either made it or edited it.
    fn see_route(&mut self, packet: &[u8]) {
        let denials = [Code::Unauthorized, Code::Forbidden].map(|code| Some(code.into()));
        if let Some(asker) = self.asker.take_if(|_| denials.contains(&self.code)) {
            let reply = packet.get(PREFIX_BYTES..).map(v2::QueryRouteResponse::decode);
            let status = reply.and_then(|reply| reply.ok()?.status).unwrap_or_default();
            self.shared.refusals.report_route(*asker, self.code, &status.message);
        }
    }

    fn see_data(&mut self, data: &[u8]) {
        if self.code.is_some() || !self.method.is_known() {
            return;
        }
        let taken = data.len().min(PEEK_BYTES - self.peeked);
        self.start[self.peeked..][..taken].copy_from_slice(&data[..taken]);
        self.peeked += taken;
        self.code = status_code(&self.start[..self.peeked]);
        self.see_route(data);
        let registry = &self.shared.registry;
        // Anyone can send any client id, so only the server's OK gives a call effect here.
        match (self.code == Some(Code::Ok.into()), self.method.name()) {
            (true, "Heartbeat") => registry.touch(&self.client_id),
            (true, "NotifyClientTermination") => {
                registry.terminate(&self.client_id, self.shared.idle_timeout)
            }
            (true, "Telemetry") => self.series = registry.series(&self.client_id),
            _ => {}
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let refused = self.code.is_some_and(|code| {
            code >= Code::BadRequest.into() && code != i32::from(Code::MessageNotFound)
        });
        // Clients end Telemetry by cancelling it; any other call was given up on.
        let ended_well = self.grpc_ok.unwrap_or(self.method.name() == "Telemetry");
        let series = self.series.as_ref().unwrap_or(&self.shared.metrics.unlisted);
        series.count(self.method, refused || !ended_well);
    }
}

/// The code of a reply that starts with its `Status`, as every protobuf library writes them.
fn status_code(start: &[u8]) -> Option<i32> {
    const STATUS_TAG: u8 = 0x0a;
    const CODE_TAG: u8 = 0x08;
    let &[0, _, _, _, _, STATUS_TAG, ref rest @ ..] = start else { return None };
    let mut rest = rest;
    decode_varint(&mut rest).ok()?;
    decode_varint(&mut rest.strip_prefix(&[CODE_TAG])?).ok()?.try_into().ok()
}

struct Followed {
    body: Body,
    call: Call,
}

impl http_body::Body for Followed {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<tonic::Result<Frame<Bytes>>>> {
        let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(context)) else {
            return Poll::Ready(None);
        };
        let frame = frame.unwrap_or_else(|fault| {
            self.body = Body::empty();
            Frame::trailers(grpc::trailers(&grpc::upstream_lost(&fault)))
        });
        frame.data_ref().into_iter().for_each(|data| self.call.see_data(data));
        frame.trailers_ref().into_iter().for_each(|trailers| self.call.see_status(trailers));
        Poll::Ready(Some(Ok(frame)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
