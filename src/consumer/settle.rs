//! The RPCs that extend a delivery, or end it without success.

use std::time::Duration;

use crate::error::{Error, ErrorKind, Result};
use crate::message::{MessageHandle, ReceivedMessage};
use crate::session::Run;
use crate::settings::{self, resource, wire_duration};
use crate::wire::v2;

/// Whether the server has refused the message's handle, rather than the client as it reconnects.
pub(super) fn is_final(error: &Error) -> bool {
    error.kind() == ErrorKind::Rejected && !error.is_unsent()
}

/// Makes the message invisible for `duration` from now, and returns its new receipt handle. This
/// is both the renewal and the nack.
pub(super) async fn change_invisible(
    run: &Run,
    ticket: &MessageHandle,
    duration: Duration,
) -> Result<String> {
    send_change(run, ticket, duration, None).await
}

/// Lets another consumer have a message that the application has not seen. It asks that this not
/// count as an attempt, which FIFO groups and servers before 5.5 ignore. If it fails, the message
/// reappears when its invisible time is up.
pub(super) async fn release(run: &Run, ticket: &MessageHandle) {
    let _ = send_change(run, ticket, Duration::ZERO, Some(true)).await;
}

async fn send_change(
    run: &Run,
    ticket: &MessageHandle,
    duration: Duration,
    suspend: Option<bool>,
) -> Result<String> {
    let config = run.client.config();
    let request = v2::ChangeInvisibleDurationRequest {
        group: settings::group(config.options()),
        topic: Some(resource(config.options(), &ticket.topic)),
        receipt_handle: ticket.handle.clone(),
        invisible_duration: Some(wire_duration(duration)),
        message_id: ticket.message_id.clone(),
        lite_topic: None,
        suspend,
    };
    Ok(run.call(&run.links.by_key(&ticket.link), &config, &request).await?.receipt_handle)
}

/// The proxy also acknowledges the message.
pub(super) async fn dead_letter(run: &Run, message: &ReceivedMessage) -> Result<()> {
    let (config, ticket) = (run.client.config(), message.ticket());
    let request = v2::ForwardMessageToDeadLetterQueueRequest {
        group: settings::group(config.options()),
        topic: Some(resource(config.options(), &ticket.topic)),
        receipt_handle: ticket.handle.clone(),
        message_id: ticket.message_id.clone(),
        delivery_attempt: message.delivery_attempt().try_into().unwrap_or(i32::MAX),
        max_delivery_attempts: run.client.server().max_attempts.try_into().unwrap_or(i32::MAX),
        lite_topic: None,
    };
    run.call(&run.links.by_key(&ticket.link), &config, &request).await?;
    run.client.metrics.totals.dead_lettered.add(1);
    Ok(())
}
