//! Tells operators whom the gateway or the upstream has turned away, in the log and the audit log.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::audit::{Audit, Event};
use crate::error::printable;
use crate::runtime::lock;
use crate::wire::v1::Client;

/// How many of a refused client's properties, topics and filters are kept.
const MAX_ITEMS: usize = 64;
const MAX_TEXT_CHARS: usize = 512;
/// A fleet with a wrong key asks for its routes again and again.
const MAX_ROUTE_REPORTS_PER_SECOND: u32 = 10;

pub(super) struct Refusals {
    audit: Audit,
    /// When the current second began, and the route refusals reported in it.
    routes: Mutex<(Instant, u32)>,
}

impl Refusals {
    pub(super) fn new(audit: Audit) -> Self {
        Self { audit, routes: Mutex::new((Instant::now(), 0)) }
    }

    pub(super) fn report(&self, mut client: Client, code: Option<i32>, reason: &str) {
        let (id, reason) = (printable(&client.client_id), printable(reason));
        tracing::warn!("refused client \"{id}\" from {}: {reason}", client.address);
        let cut = |text: &str| text.chars().take(MAX_TEXT_CHARS).collect::<String>();
        for map in [&mut client.properties, &mut client.filters] {
            let kept = map.iter().take(MAX_ITEMS);
            *map = kept.map(|(key, value)| (cut(key), cut(value))).collect();
        }
        client.topics.truncate(MAX_ITEMS);
        let texts = [&mut client.client_id, &mut client.language, &mut client.version];
        for text in texts.into_iter().chain(&mut client.group).chain(&mut client.topics) {
            *text = cut(text);
        }
        self.audit.record(Event::Refusal { code, reason }, Arc::new(client));
    }

    /// The official SDKs ask for a route first, so with a wrong key they never reach Telemetry.
    pub(super) fn report_route(&self, client: Client, code: Option<i32>, reason: &str) {
        let mut routes = lock(&self.routes);
        if routes.0.elapsed() >= Duration::from_secs(1) {
            *routes = (Instant::now(), 0);
        }
        if routes.1 < MAX_ROUTE_REPORTS_PER_SECOND {
            routes.1 += 1;
            drop(routes);
            self.report(client, code, reason);
        }
    }
}
