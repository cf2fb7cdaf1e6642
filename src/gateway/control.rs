//! `rmqcore.v1.ControlService` on the client port. It is never relayed.

use std::time::Duration;

use futures_util::stream;
use http_body::Frame;
use http_body_util::StreamBody;
use tonic::Status;
use tonic::body::Body;

use super::channel::{Channel, Held};
use super::grpc::{self, Packet, Reader, Request, Response};
use super::store::Documents;
use super::{Shared, identity};
use crate::wire::v1::{CONTROL_OFFER_HEADER, ControlRequest, ControlResponse};

pub(super) const PATH: &str = "/rmqcore.v1.ControlService/Control";
/// A client's configuration may be 3 MiB.
const MAX_REQUEST_BYTES: usize = 4 << 20;
/// A load balancer ends a stream on which the server sends nothing for a minute.
const KEEP_ALIVE: Duration = Duration::from_secs(25);

pub(super) fn serve(shared: &Shared, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let id = identity::client_id(&head.headers).unwrap_or_default();
    let token = head.headers.get(CONTROL_OFFER_HEADER).map(|token| token.as_bytes());
    let documents = shared.store.documents();
    let Some((link, channel)) = shared.registry.open_control(id, token, documents.clone()) else {
        let why = "a control stream needs the offer of a session that this gateway has accepted";
        return Status::unauthenticated(why).into_http();
    };
    let held = Held(channel.clone());
    tokio::spawn(async move {
        let ending = link.unless_ended(attend(&channel, Reader::new(body), documents)).await;
        channel.end(ending.unwrap_or_else(|_| Status::unavailable("the session has ended")));
    });
    let frames = stream::unfold(Some(held), async |held| {
        let held = held?;
        let next = tokio::time::timeout(KEEP_ALIVE, held.0.next_to_send()).await;
        let (frame, held) = match next.ok().transpose() {
            Ok(content) => (Packet::of(&ControlResponse { content }).into_frame(), Some(held)),
            Err(ending) => (Frame::trailers(grpc::trailers(&ending)), None),
        };
        Some((Ok::<_, Status>(frame), held))
    });
    grpc::response(Body::new(StreamBody::new(frames)))
}

/// Tells `channel` of each change and of what its client says, until the stream is to end.
async fn attend(channel: &Channel, mut reader: Reader, mut documents: Documents) -> Status {
    let listen = async {
        while let Some(packet) = reader.next(|| MAX_REQUEST_BYTES).await? {
            let request: ControlRequest = packet.decode()?;
            request.content.map(|heard| channel.hear(heard)).transpose()?;
        }
        Ok(())
    };
    let follow = async {
        channel.refresh();
        while documents.changed().await.is_ok() {
            channel.refresh();
        }
    };
    tokio::select! {
        read = listen => read.err().unwrap_or_else(|| Status::ok("")),
        () = follow => Status::unavailable("the gateway is shutting down"),
        () = channel.ended() => Status::ok(""),
    }
}
