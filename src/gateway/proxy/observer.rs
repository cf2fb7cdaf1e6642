//! Observes one RPC's reply without delaying it: for the metrics, and to learn which heartbeats and
//! termination notices the server accepted and which route queries it denied.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;
use prost::Message;
use prost::encoding::decode_varint;
use tonic::body::Body;

use super::context::{Call, ProxyContext};
use super::tally::Tally;
use crate::gateway::clients::{ClientCache, client_info};
use crate::gateway::common::Method;
use crate::gateway::net::{Response, grpc};
use crate::gateway::observe::Series;
use crate::transport::PREFIX_BYTES;
use crate::wire::v1::Client;
use crate::wire::v2::{self, Code};

/// Enough for the prefix, the tag and length of `Status`, and the tag and value of its code.
const PEEK_BYTES: usize = PREFIX_BYTES + 12;

/// Wraps the reply's body, and counts the RPC when it is dropped.
pub(crate) struct Observer {
    call: Call,
    /// Empty until the reply begins.
    body: Body,
    /// The caller of a `QueryRoute`, kept to report a denial.
    route_caller: Option<Box<Client>>,
    series: Option<Arc<Series>>,
    pub(super) tally: Option<Tally>,
    start: [u8; PEEK_BYTES],
    peeked: usize,
    code: Option<i32>,
    grpc_ok: Option<bool>,
}

impl Observer {
    pub(crate) fn begin(call: &Call, headers: &HeaderMap) -> Self {
        let caller = || Box::new(client_info::from_headers(headers, call.peer));
        Self {
            call: call.clone(),
            body: Body::empty(),
            route_caller: (call.method == Method::QueryRoute).then(caller),
            series: call.client.series(),
            tally: None,
            start: [0; PEEK_BYTES],
            peeked: 0,
            code: None,
            grpc_ok: None,
        }
    }

    pub(crate) fn follow(mut self, response: Response) -> Response {
        self.on_status(response.headers());
        response.map(|body| {
            self.body = body;
            Body::new(self)
        })
    }

    fn on_status(&mut self, headers: &HeaderMap) {
        use tonic::Code::{PermissionDenied, Unauthenticated};
        self.grpc_ok = headers.get(tonic::Status::GRPC_STATUS).map(|status| status == "0");
        if let Some(route_caller) = self.route_caller.take_if(|_| self.grpc_ok == Some(false))
            && let Some(status) = grpc::status_in(headers)
            && matches!(status.code(), PermissionDenied | Unauthenticated)
        {
            self.call.context.refusals.report_route(*route_caller, None, status.message());
        }
    }

    /// Reports a denied route query. The reply is in one frame, since the gateway has built or
    /// rewritten it.
    fn on_route(&mut self, packet: &[u8]) {
        let denials = [Code::Unauthorized, Code::Forbidden].map(|code| Some(code.into()));
        if let Some(route_caller) = self.route_caller.take_if(|_| denials.contains(&self.code)) {
            let reply = packet.get(PREFIX_BYTES..).map(v2::QueryRouteResponse::decode);
            let status = reply.and_then(|reply| reply.ok()?.status).unwrap_or_default();
            self.call.context.refusals.report_route(*route_caller, self.code, &status.message);
        }
    }

    fn on_data(&mut self, data: &[u8]) {
        // Only RocketMQ's own replies are known to start with a `Status`.
        if self.code.is_some() || matches!(self.call.method, Method::Other | Method::Control) {
            return;
        }
        let taken = data.len().min(PEEK_BYTES - self.peeked);
        self.start[self.peeked..][..taken].copy_from_slice(&data[..taken]);
        self.peeked += taken;
        self.code = status_code(&self.start[..self.peeked]);
        self.on_route(data);
        let ProxyContext { registry, idle_timeout, .. } = &*self.call.context;
        let client = &mut self.call.client;
        // Anyone can send any client id, so only the server's OK gives an RPC effect here.
        match self.call.method {
            _ if self.code != Some(Code::Ok.into()) => {}
            Method::Heartbeat => client.note_heartbeat(),
            Method::NotifyClientTermination => registry.terminate(&client.id, *idle_timeout),
            // The client has been listed, or has new labels, since the stream began.
            Method::Telemetry => {
                *client = registry.state_of(&client.id, &ClientCache::default());
                self.series = client.series();
            }
            _ => {}
        }
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        let refused = self.code.is_some_and(|code| {
            code >= Code::BadRequest.into() && code != i32::from(Code::MessageNotFound)
        });
        // With no gRPC status the client cancelled, which is normal only for Telemetry.
        let ended_well = self.grpc_ok.unwrap_or(self.call.method == Method::Telemetry);
        let series = self.series.as_ref().unwrap_or(&self.call.context.unlisted);
        series.count(self.call.method, refused || !ended_well);
        self.tally.take().into_iter().for_each(|tally| tally.finish(&self.call.client, self.code));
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

impl http_body::Body for Observer {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<tonic::Result<Frame<Bytes>>>> {
        let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(context)) else {
            return Poll::Ready(None);
        };
        let frame = frame.unwrap_or_else(|error| {
            self.body = Body::empty();
            Frame::trailers(grpc::trailers(&grpc::upstream_lost(&error)))
        });
        if let Some(data) = frame.data_ref() {
            let is_start = self.peeked == 0;
            self.on_data(data);
            let code = self.code;
            self.tally.iter_mut().for_each(|tally| tally.on_reply(data, code, is_start));
        }
        frame.trailers_ref().into_iter().for_each(|trailers| self.on_status(trailers));
        Poll::Ready(Some(Ok(frame)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
