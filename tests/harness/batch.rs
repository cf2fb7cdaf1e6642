//! How the proxy answers a call with several messages.

use std::collections::VecDeque;

use rmqcore::wire::v2::{self, Code};

use super::service::scripted;

/// By default it does as a stock 5.5 proxy does.
#[derive(Default)]
pub struct Batching {
    /// Replies with an entry for each message, and not with one for them all.
    pub entry_for_each: bool,
    /// The statuses of the next messages, which are stored only if theirs is OK.
    pub entry_codes: VecDeque<Code>,
    /// Lacks the methods that came after 5.3.3.
    pub is_old: bool,
    /// Replies with one new id, as for a BatchCQ topic, and as a local-mode proxy always does.
    pub new_id: bool,
}

impl Batching {
    pub(super) fn next_refusal(&mut self) -> Option<v2::SendResultEntry> {
        let code = self.entry_codes.pop_front().filter(|code| *code != Code::Ok)?;
        Some(v2::SendResultEntry { status: Some(scripted(code)), ..Default::default() })
    }

    pub(super) fn reply(&self, mut entries: Vec<v2::SendResultEntry>) -> v2::SendMessageResponse {
        if !self.entry_for_each {
            let ids: Vec<_> = entries.iter().map(|entry| entry.message_id.as_str()).collect();
            let message_id = if self.new_id { "new".to_owned() } else { ids.join(",") };
            entries = vec![v2::SendResultEntry { message_id, ..entries[0].clone() }];
        }
        let status = match entries.iter().all(|entry| entry.status == entries[0].status) {
            true => entries[0].status.clone(),
            false => Some(scripted(Code::MultipleResults)),
        };
        v2::SendMessageResponse { status, entries }
    }
}
