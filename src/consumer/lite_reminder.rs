//! Has a broker look at a lite topic again after a batch's last ack.
//!
//! A broker (5.5.1) pops a lite topic only after an event for it. An ack raises one while it still
//! holds the lite topic's lock, and a poll that cannot take the lock drops the event. A timer raises
//! another within 100 ms, so an ack that is held up that long loses both. The rest of the lite topic
//! then waits until its next message is sent, which may be never.
//!
//! A change of invisible time starts that timer again, but only for an offset that is not acked yet.
//! So the reminder names the offset after the batch. That is in no lease, and if the broker has
//! popped again since, it only logs the request. Unsubscribing and subscribing would raise an event
//! too, but in an exclusive group could miss an eviction in between.

use std::time::Duration;

use crate::message::{MessageHandle, ReceivedMessage};
use crate::runtime::lock;
use crate::session::Cluster;

/// An ack that the next ack or batch follows within this time costs no reminder.
const DELAY: Duration = Duration::from_secs(2);
/// Places among the words of a stock receipt handle.
const INVISIBLE_MS_FIELD: usize = 2;
const OFFSET_FIELD: usize = 7;
/// The proxy refuses a handle whose invisible time is up, as it may be by the reminder's time.
const EXTRA_INVISIBLE_MS: u64 = 60_000;

/// `messages` are one poll's, in which each lite topic's are adjacent.
pub(super) fn note_arrival(cluster: &Cluster, messages: &mut [ReceivedMessage]) {
    for batch in messages.chunk_by_mut(|one, other| one.lite_topic() == other.lite_topic()) {
        let Some(last) = batch.last() else { continue };
        let Some(name) = last.lite_topic() else { continue };
        lock(&cluster.client.lite.last_acked).remove(&(last.broker().to_owned(), name.to_owned()));
        let end = last.queue_offset().saturating_add(1);
        batch.iter_mut().for_each(|message| message.set_lite_batch_end(end));
    }
}

/// The handle for a reminder, if this is a stock server's lite message. Call it before the ack is
/// sent, since the next batch can arrive ahead of the reply.
pub(super) fn schedule(cluster: &Cluster, acked: &MessageHandle) -> Option<MessageHandle> {
    let end = (acked.lite_batch_end > 0).then_some(acked.lite_batch_end)?;
    let mut fields = Vec::from_iter(acked.token.split(' ').map(str::to_owned));
    *fields.get_mut(OFFSET_FIELD)? = end.to_string();
    let invisible: u64 = fields[INVISIBLE_MS_FIELD].parse().ok()?;
    fields[INVISIBLE_MS_FIELD] = invisible.saturating_add(EXTRA_INVISIBLE_MS).to_string();
    lock(&cluster.client.lite.last_acked).insert(key(acked), acked.message_id.clone());
    Some(MessageHandle { token: fields.join(" "), ..acked.clone() })
}

/// Waits for a scheduled reminder's time. False if another ack or batch has come by then.
pub(super) async fn falls_due(cluster: &Cluster, reminder: &MessageHandle) -> bool {
    tokio::time::sleep(DELAY).await;
    let (mut last_acked, key) = (lock(&cluster.client.lite.last_acked), key(reminder));
    last_acked.get(&key) == Some(&reminder.message_id) && last_acked.remove(&key).is_some()
}

fn key(handle: &MessageHandle) -> (String, String) {
    (handle.origin.broker.clone(), handle.lite_topic.clone())
}
