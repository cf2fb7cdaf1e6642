//! Has a broker look at a lite topic again after a batch's last ack.
//!
//! A broker (5.5.1) pops a lite topic only after an event for it. An ack raises one while it still
//! holds the lite topic's lock, and a poll that cannot take the lock drops the event. A timer raises
//! another within 100 ms, so an ack that is held up that long loses both. The rest of the lite topic
//! then waits until its next message is sent, which may be never.
//!
//! A change of invisible time starts that timer again, but only for an offset that is not acked yet.
//! So the reminder names the offset after the batch. That is in no lease, and if the broker has
//! popped again since, it ignores the request. Subscribing again would raise an event too, but in an
//! exclusive group it could miss an eviction.

use std::time::Duration;

use crate::message::{MessageHandle, ReceivedMessage};
use crate::runtime::lock;
use crate::session::Cluster;
use crate::wire::v2;

/// A lite topic whose next batch comes within this time costs no reminder.
const DELAY: Duration = Duration::from_secs(2);
/// The place of the offset among the words of a stock receipt handle.
const OFFSET_FIELD: usize = 7;

/// `messages` are one poll's, in which each lite topic's are adjacent. `next` is the first of the
/// reply that was not decoded.
pub(super) fn note_arrival(
    cluster: &Cluster,
    messages: &mut [ReceivedMessage],
    next: Option<&v2::Message>,
) {
    let goes_on = next.and_then(|it| it.system_properties.as_ref()?.lite_topic.as_deref());
    for batch in messages.chunk_by_mut(|one, other| one.lite_topic() == other.lite_topic()) {
        let [.., last] = batch else { continue };
        let Some(name) = last.lite_topic() else { continue };
        lock(&cluster.client.lite.reminders).remove(name);
        if goes_on != Some(name) {
            last.mark_end_of_lite_batch();
        }
    }
}

/// The handle for a reminder, if this ack calls for one. Call it before the ack is sent, since the
/// next batch can arrive ahead of the reply.
pub(super) fn schedule(cluster: &Cluster, acked: &MessageHandle) -> Option<MessageHandle> {
    let token = acked.ends_lite_batch.then(|| at_next_offset(&acked.token))??;
    lock(&cluster.client.lite.reminders).insert(acked.lite_topic.clone(), token.clone());
    Some(MessageHandle { token, ..acked.clone() })
}

/// Waits for a scheduled reminder's time. False if the next batch has come by then.
pub(super) async fn falls_due(cluster: &Cluster, reminder: &MessageHandle) -> bool {
    tokio::time::sleep(DELAY).await;
    let mut reminders = lock(&cluster.client.lite.reminders);
    reminders.get(&reminder.lite_topic) == Some(&reminder.token)
        && reminders.remove(&reminder.lite_topic).is_some()
}

/// `None` for the handle of another kind of server.
fn at_next_offset(token: &str) -> Option<String> {
    let mut fields = Vec::from_iter(token.split(' '));
    let next = fields.get(OFFSET_FIELD)?.parse::<u64>().ok()?.checked_add(1)?.to_string();
    fields[OFFSET_FIELD] = &next;
    Some(fields.join(" "))
}
