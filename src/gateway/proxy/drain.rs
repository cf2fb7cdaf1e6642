//! Answers the long polls that are waiting when the gateway stops, so that it need not wait them
//! out.

use std::pin::pin;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http_body::Body as _;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use tokio_util::sync::CancellationToken;
use tonic::body::Body;

use crate::gateway::net::{Response, grpc};
use crate::wire::v2::{Code, Status};

/// A poll that finds a backlog is answered within this. Cancelling it would leave its messages
/// invisible until their time is up.
const GRACE: Duration = Duration::from_millis(400);

/// The reply to `poll`, or an empty one if the gateway stops before the reply's first byte.
pub(crate) async fn poll_until(
    draining: &CancellationToken,
    poll: impl Future<Output = Response>,
) -> Response {
    if draining.is_cancelled() {
        // The pause keeps a consumer from polling in a busy loop until it has reconnected.
        tokio::time::sleep(GRACE).await;
        return empty();
    }
    let Some(response) = unless_stopped(draining, poll).await else { return empty() };
    if response.body().is_end_stream() {
        return response;
    }
    let draining = draining.clone();
    response.map(|mut body| {
        let frames = async move {
            match unless_stopped(&draining, body.frame()).await {
                Some(first) => stream::iter(first).chain(BodyStream::new(body)),
                None => stream::iter(None).chain(BodyStream::new(empty().into_body())),
            }
        };
        Body::new(StreamBody::new(stream::once(frames).flatten()))
    })
}

async fn unless_stopped<T>(
    draining: &CancellationToken,
    work: impl Future<Output = T>,
) -> Option<T> {
    let mut work = pin!(work);
    match draining.run_until_cancelled(&mut work).await {
        None => tokio::time::timeout(GRACE, work).await.ok(),
        done => done,
    }
}

fn empty() -> Response {
    grpc::status_reply(no_message())
}

/// What a proxy answers to a poll that finds nothing.
pub(super) fn no_message() -> Status {
    Status::new(Code::MessageNotFound, "no new message")
}
