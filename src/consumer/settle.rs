//! The calls that extend a delivery, or end it without success.

use std::time::Duration;

use futures_util::future::join_all;

use crate::error::{Error, ErrorKind, Result};
use crate::message::Ticket;
use crate::session::Run;
use crate::settings::{self, resource, wire_duration};
use crate::wire::v2;

/// What the next delivery counts as.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Redelivery {
    NextAttempt,
    /// The application never saw this one. FIFO groups, and servers before 5.5, count it anyway.
    SameAttempt,
}

/// Whether the server has refused the message's handle, rather than the client on a redial.
pub(super) fn is_final(error: &Error) -> bool {
    error.kind() == ErrorKind::Rejected && !error.is_unsent()
}

/// Hides the message for `duration` from now, and returns its new receipt handle.
pub(super) async fn change_invisible(
    run: &Run,
    ticket: &Ticket,
    duration: Duration,
    redelivery: Redelivery,
) -> Result<String> {
    let config = run.client.config();
    let request = v2::ChangeInvisibleDurationRequest {
        group: settings::group(config.options()),
        topic: Some(resource(config.options(), &ticket.topic)),
        receipt_handle: ticket.handle.clone(),
        invisible_duration: Some(wire_duration(duration)),
        message_id: ticket.message_id.clone(),
        lite_topic: None,
        suspend: (redelivery == Redelivery::SameAttempt).then_some(true),
    };
    Ok(run.call(&run.links.by_key(&ticket.link), &config, &request).await?.receipt_handle)
}

/// Lets another consumer have a message that the application has not seen.
pub(super) async fn hand_back(run: &Run, ticket: &Ticket) -> Result<()> {
    change_invisible(run, ticket, Duration::ZERO, Redelivery::SameAttempt).await.map(drop)
}

/// Tries each once. Whatever is missed reappears when its invisible time is up.
pub(super) async fn hand_back_all(run: &Run, tickets: Vec<Ticket>) {
    join_all(tickets.iter().map(|ticket| hand_back(run, ticket))).await;
}

/// The proxy also acknowledges the message.
pub(super) async fn dead_letter(run: &Run, ticket: &Ticket, attempt: u32) -> Result<()> {
    let config = run.client.config();
    let request = v2::ForwardMessageToDeadLetterQueueRequest {
        group: settings::group(config.options()),
        topic: Some(resource(config.options(), &ticket.topic)),
        receipt_handle: ticket.handle.clone(),
        message_id: ticket.message_id.clone(),
        delivery_attempt: attempt.try_into().unwrap_or(i32::MAX),
        max_delivery_attempts: run.client.server().max_attempts.try_into().unwrap_or(i32::MAX),
        lite_topic: None,
    };
    run.call(&run.links.by_key(&ticket.link), &config, &request).await?;
    run.client.metrics.totals.dead_lettered.add(1);
    Ok(())
}
