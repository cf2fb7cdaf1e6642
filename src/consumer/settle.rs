//! The calls that end or extend a delivery.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;

use crate::error::Result;
use crate::message::Ticket;
use crate::session::Run;
use crate::settings::{self, resource, wire_duration};
use crate::wire::v2;

const MAX_ACKS_PER_CALL: usize = 256;

/// One result for each ticket, in order. Tickets of one proxy and topic share calls.
pub(super) async fn ack(run: &Run, tickets: &[Ticket]) -> Vec<Result<()>> {
    let mut batches: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (index, ticket) in tickets.iter().enumerate() {
        batches.entry((&ticket.link, &ticket.topic)).or_default().push(index);
    }
    let mut calls = Vec::new();
    for indexes in batches.values() {
        calls.push(ack_batch(run, tickets, indexes));
    }
    let mut results: Vec<_> = join_all(calls).await.into_iter().flatten().collect();
    results.sort_by_key(|(index, _)| *index);
    run.client
        .metrics
        .totals
        .acked
        .add(results.iter().filter(|(_, result)| result.is_ok()).count());
    results.into_iter().map(|(_, result)| result).collect()
}

async fn ack_batch(run: &Run, tickets: &[Ticket], indexes: &[usize]) -> Vec<(usize, Result<()>)> {
    let config = run.client.config();
    let mut results = Vec::with_capacity(indexes.len());
    for chunk in indexes.chunks(MAX_ACKS_PER_CALL) {
        let first = &tickets[chunk[0]];
        let entry = |index: &usize| v2::AckMessageEntry {
            message_id: tickets[*index].message_id.clone(),
            receipt_handle: tickets[*index].handle.clone(),
            lite_topic: None,
        };
        let request = v2::AckMessageRequest {
            group: settings::group(config.options()),
            topic: Some(resource(config.options(), &first.topic)),
            entries: chunk.iter().map(entry).collect(),
        };
        let reply = run.call(&run.links.by_key(&first.link), &config, request).await;
        results.extend(chunk.iter().map(|index| {
            (
                *index,
                reply
                    .as_ref()
                    .map_err(Clone::clone)
                    .and_then(|reply| verdict(reply, &tickets[*index])),
            )
        }));
    }
    results
}

/// Entries need not be in order, and a proxy that has renewed a handle reports the new one.
fn verdict(reply: &v2::AckMessageResponse, ticket: &Ticket) -> Result<()> {
    if reply.status.as_ref().is_some_and(|status| status.code() == v2::Code::Ok) {
        return Ok(());
    }
    let entry = (reply.entries.iter().find(|entry| entry.receipt_handle == ticket.handle))
        .or_else(|| reply.entries.iter().find(|entry| entry.message_id == ticket.message_id));
    v2::Status::check(entry.and_then(|entry| entry.status.as_ref()))
}

/// What the next delivery counts as.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Redelivery {
    NextAttempt,
    /// The application never saw this one. Servers before 5.5 count it all the same.
    SameAttempt,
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
    Ok(run.call(&run.links.by_key(&ticket.link), &config, request).await?.receipt_handle)
}

/// Lets another consumer have a message that the application has not seen.
pub(super) async fn hand_back(run: &Run, ticket: &Ticket) -> Result<()> {
    change_invisible(run, ticket, Duration::ZERO, Redelivery::SameAttempt).await.map(drop)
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
    run.call(&run.links.by_key(&ticket.link), &config, request).await?;
    run.client.metrics.totals.dead_lettered.add(1);
    Ok(())
}
