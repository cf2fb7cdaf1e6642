//! The RPCs that extend a delivery, or end it without success.

use std::time::Duration;

use crate::error::{Error, ErrorKind, Result};
use crate::message::{MessageHandle, ReceivedMessage};
use crate::session::Cluster;
use crate::settings::{self, resource, wire_duration};
use crate::wire::v2;

/// Whether the server has refused the message's handle, rather than the client as it reconnects.
pub(super) fn is_final(error: &Error) -> bool {
    error.kind() == ErrorKind::Rejected && !error.is_unsent()
}

/// Makes the message invisible for `duration` from now, and returns its new receipt handle. This
/// is both the renewal and the nack.
pub(super) async fn change_invisible(
    cluster: &Cluster,
    handle: &MessageHandle,
    duration: Duration,
) -> Result<String> {
    send_change(cluster, handle, duration, None).await
}

/// Lets another consumer have a message that the application has not seen. It asks that this not
/// count as an attempt, which FIFO groups and servers before 5.5 ignore. If it fails, the message
/// reappears when its invisible time is up.
pub(super) async fn release(cluster: &Cluster, handle: &MessageHandle) {
    let _ = send_change(cluster, handle, Duration::ZERO, Some(true)).await;
}

async fn send_change(
    cluster: &Cluster,
    handle: &MessageHandle,
    duration: Duration,
    suspend: Option<bool>,
) -> Result<String> {
    let config = cluster.config();
    let request = v2::ChangeInvisibleDurationRequest {
        group: settings::group(config.options()),
        topic: Some(resource(config.options(), &handle.topic)),
        receipt_handle: handle.token.clone(),
        invisible_duration: Some(wire_duration(duration)),
        message_id: handle.message_id.clone(),
        lite_topic: None,
        suspend,
    };
    Ok(cluster.call(&cluster.links.by_key(&handle.link), &config, &request).await?.receipt_handle)
}

/// The proxy also acknowledges the message.
pub(super) async fn dead_letter(cluster: &Cluster, message: &ReceivedMessage) -> Result<()> {
    let (config, handle) = (cluster.config(), message.handle());
    let request = v2::ForwardMessageToDeadLetterQueueRequest {
        group: settings::group(config.options()),
        topic: Some(resource(config.options(), &handle.topic)),
        receipt_handle: handle.token.clone(),
        message_id: handle.message_id.clone(),
        delivery_attempt: message.delivery_attempt().try_into().unwrap_or(i32::MAX),
        max_delivery_attempts: cluster.client.server().max_attempts.try_into().unwrap_or(i32::MAX),
        lite_topic: None,
    };
    cluster.call(&cluster.links.by_key(&handle.link), &config, &request).await?;
    cluster.client.metrics.totals.dead_lettered.add(1);
    Ok(())
}
