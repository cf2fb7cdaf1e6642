//! `rmqcore.v1.ControlService` on the client port. It is never relayed.

use std::pin::pin;
use std::time::Duration;

use futures_util::stream;
use tonic::Status;

use super::context::Call;
use crate::gateway::clients::ClientState;
use crate::gateway::net::{Packet, Reader, Request, Response, grpc};
use crate::gateway::overrides::{ControlGuard, ControlStream, Documents};
use crate::wire::v1::control_request::Content;
use crate::wire::v1::{CONTROL_OFFER_HEADER, ControlRequest, ControlResponse};

/// A client's configuration may be 3 MiB.
const MAX_REQUEST_BYTES: usize = 4 << 20;
/// A load balancer ends a stream on which the server sends nothing for a minute.
const KEEP_ALIVE: Duration = Duration::from_secs(25);

pub(crate) fn serve(Call { context, client, .. }: &Call, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let token = head.headers.get(CONTROL_OFFER_HEADER).map(|token| token.as_bytes());
    let documents = context.documents.clone();
    let opened = context.registry.open_control(&client.id, token, documents.clone());
    let Some((commands, control)) = opened else {
        let why = "a control stream needs the offer of a session that this gateway has accepted";
        return Status::unauthenticated(why).into_http();
    };
    let guard = ControlGuard(control.clone());
    let client = client.clone();
    tokio::spawn(async move {
        let driving = pin!(drive(&control, &client, Reader::new(body), documents));
        let ending = commands.unless_ended(driving).await;
        control.end(ending.unwrap_or_else(|_| Status::unavailable("the session has ended")));
        client.with_listing(|listing| listing.forget_control(&control));
    });
    grpc::stream_reply(stream::try_unfold(guard, async |guard| {
        let next = tokio::time::timeout(KEEP_ALIVE, guard.0.next_to_send()).await;
        Ok(Some((Packet::of(&ControlResponse { content: next.ok().transpose()? }), guard)))
    }))
}

/// Feeds `control` the client's messages and each change of the overrides. Returns the status with
/// which the stream ends.
async fn drive(
    control: &ControlStream,
    client: &ClientState,
    mut reader: Reader,
    mut documents: Documents,
) -> Status {
    let listen = async {
        let mut is_first_report = true;
        while let Some(packet) = reader.next(|| MAX_REQUEST_BYTES).await? {
            match packet.decode::<ControlRequest>()?.content {
                Some(Content::Traffic(report)) => {
                    let is_first = std::mem::take(&mut is_first_report);
                    client.with_listing(|listing| listing.traffic.take_report(report, is_first));
                }
                Some(keys @ Content::Keys(_)) => {
                    control.receive(keys)?;
                    client.with_listing(|listing| listing.forget_restrictions());
                }
                Some(message) => control.receive(message)?,
                None => {}
            }
        }
        Ok(())
    };
    let follow = async {
        control.refresh();
        while documents.changed().await.is_ok() {
            control.refresh();
        }
    };
    tokio::select! {
        read = listen => read.err().unwrap_or_else(|| Status::ok("")),
        () = follow => Status::unavailable("the gateway is shutting down"),
        () = control.ended() => Status::ok(""),
    }
}
