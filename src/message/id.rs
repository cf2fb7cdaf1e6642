//! Message ids, in the layout that RocketMQ's tools can decode.

use std::fmt::Write;
use std::process;
use std::sync::atomic::{AtomicU32, Ordering};

use jiff::Timestamp;

use crate::transport::random;

const VERSION: u8 = 1;
const ID_LENGTH: usize = 34;
/// 2021-01-01T00:00:00Z.
const EPOCH_SECONDS: i64 = 1_609_459_200;

/// Version, machine (6 bytes), pid (2), seconds (4) and a counter (4), in upper-case hex. Random
/// bytes stand in for the MAC address, which containers share or lack.
pub(crate) struct MessageIds {
    prefix: String,
    counter: AtomicU32,
}

impl MessageIds {
    pub(crate) fn new() -> Self {
        let mut prefix = [VERSION; 9];
        prefix[1..7].copy_from_slice(&random().to_be_bytes()[..6]);
        prefix[7..].copy_from_slice(&process::id().to_be_bytes()[2..]);
        Self { prefix: hex::encode_upper(prefix), counter: AtomicU32::new(0) }
    }

    pub(crate) fn next(&self) -> String {
        let seconds = (Timestamp::now().as_second() - EPOCH_SECONDS) as u32;
        let count = self.counter.fetch_add(1, Ordering::Relaxed);
        let mut id = String::with_capacity(ID_LENGTH);
        id.push_str(&self.prefix);
        let _ = write!(id, "{:016X}", u64::from(seconds) << 32 | u64::from(count));
        id
    }
}
