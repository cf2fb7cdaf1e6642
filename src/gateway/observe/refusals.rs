//! Reports the clients that the gateway or the upstream has refused, in the log and the audit log.

use std::sync::Arc;

use super::audit::{Audit, Event};
use crate::error::printable;
use crate::gateway::common::LogThrottle;
use crate::wire::v1::Client;

/// How many of a refused client's properties, topics and filters are kept.
const MAX_ITEMS: usize = 64;
const MAX_TEXT_CHARS: usize = 512;
const MAX_STREAM_REPORTS_PER_SECOND: u32 = 50;
const MAX_ROUTE_REPORTS_PER_SECOND: u32 = 10;

pub(crate) struct Refusals {
    audit: Audit,
    streams: LogThrottle,
    routes: LogThrottle,
}

impl Refusals {
    pub(crate) fn new(audit: Audit) -> Self {
        let streams = LogThrottle::new(MAX_STREAM_REPORTS_PER_SECOND);
        Self { audit, streams, routes: LogThrottle::new(MAX_ROUTE_REPORTS_PER_SECOND) }
    }

    pub(crate) fn report_stream(&self, client: Client, code: Option<i32>, reason: &str) {
        if self.streams.allows() {
            self.report(client, code, reason);
        }
    }

    /// The official SDKs ask for a route first, so with a wrong key they never reach Telemetry.
    pub(crate) fn report_route(&self, client: Client, code: Option<i32>, reason: &str) {
        if self.routes.allows() {
            self.report(client, code, reason);
        }
    }

    fn report(&self, mut client: Client, code: Option<i32>, reason: &str) {
        let (id, reason) = (printable(&client.client_id), printable(reason));
        tracing::warn!("refused client \"{id}\" from {}: {reason}", client.address);
        let cut = |text: &str| text.chars().take(MAX_TEXT_CHARS).collect::<String>();
        for map in [&mut client.properties, &mut client.filters] {
            let kept = map.iter().take(MAX_ITEMS);
            *map = kept.map(|(key, value)| (cut(key), cut(value))).collect();
        }
        client.topics.truncate(MAX_ITEMS);
        let texts = [&mut client.client_id, &mut client.language, &mut client.version];
        let names = client.group.iter_mut().chain(&mut client.namespace).chain(&mut client.topics);
        for text in texts.into_iter().chain(names) {
            *text = cut(text);
        }
        self.audit.record(Event::Refusal { code, reason }, Arc::new(client));
    }
}
