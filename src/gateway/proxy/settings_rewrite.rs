//! Writes `retry-backoff` and `metrics.export` into the Settings that an official SDK gets: into
//! each of the proxy's replies, and into a copy of the last one whenever they change.

use std::sync::Mutex;

use super::context::ProxyContext;
use crate::config::parse_durations;
use crate::gateway::net::Packet;
use crate::gateway::overrides::{METRICS_EXPORT, RETRY_BACKOFF, is_enforceable, value_of};
use crate::runtime::lock;
use crate::settings::wire_duration;
use crate::wire::v2::retry_policy::Strategy;
use crate::wire::v2::telemetry_command::Command;
use crate::wire::v2::{self, TelemetryCommand};

type Values = [Option<String>; 2];

/// For one Telemetry stream.
#[derive(Default)]
pub(super) struct SettingsRewrite(Mutex<State>);

#[derive(Default)]
struct State {
    /// Where the client reaches this gateway.
    access_point: Option<v2::Endpoints>,
    /// The proxy's last reply, and the values that the client got with it.
    reply: Option<Packet>,
    written: Values,
}

impl SettingsRewrite {
    pub(super) fn note_access_point(&self, access_point: Option<v2::Endpoints>) {
        lock(&self.0).access_point = access_point;
    }

    /// What to pass on for the proxy's `reply`. Without such overrides it stays byte for byte.
    pub(super) fn on_reply(&self, context: &ProxyContext, id: &str, reply: Packet) -> Packet {
        let state = &mut *lock(&self.0);
        (state.reply, state.written) =
            (Some(Packet::from_payload(reply.payload())), values(context, id));
        state.rewritten().unwrap_or(reply)
    }

    /// The Settings to push, once the overrides call for others. Cancelling this loses nothing.
    pub(super) async fn changed(&self, context: &ProxyContext, id: &str) -> Packet {
        let mut documents = context.documents.clone();
        loop {
            documents.mark_unchanged();
            if let Some(packet) = self.take_change(values(context, id)) {
                return packet;
            }
            if documents.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    fn take_change(&self, values: Values) -> Option<Packet> {
        let state = &mut *lock(&self.0);
        let original = Packet::from_payload(
            state.reply.as_ref().filter(|_| values != state.written)?.payload(),
        );
        state.written = values;
        Some(state.rewritten().unwrap_or(original))
    }
}

fn values(context: &ProxyContext, id: &str) -> Values {
    let document = context.documents.borrow().clone().unwrap_or_default();
    let keys = [RETRY_BACKOFF, METRICS_EXPORT];
    let has_any = document.overrides.iter().any(|entry| keys.contains(&entry.key.as_str()));
    let Some(client) = has_any.then(|| context.registry.get(id)).flatten() else {
        return Values::default();
    };
    let mut matching = document.matching(&client);
    // A Java SDK on rmqcore applies them itself.
    let control = context.registry.control(id).flatten();
    matching.retain(|key, _| !control.as_ref().is_some_and(|control| control.has_key(key)));
    keys.map(|key| {
        matching.get(key).filter(|_| is_enforceable(key, &client)).map(|it| value_of(it))
    })
}

impl State {
    fn rewritten(&self) -> Option<Packet> {
        let [backoff, export] = Some(&self.written).filter(|it| **it != Values::default())?;
        let mut command: TelemetryCommand = self.reply.as_ref()?.decode().ok()?;
        let Some(Command::Settings(settings)) = &mut command.command else { return None };
        if let Some((steps, policy)) =
            backoff.as_deref().and_then(parse_durations).zip(settings.backoff_policy.as_mut())
        {
            let next = steps.into_iter().map(wire_duration).collect();
            policy.strategy = Some(Strategy::CustomizedBackoff(v2::CustomizedBackoff { next }));
        }
        match export.as_deref().map(|text| text.trim().to_ascii_lowercase()).as_deref() {
            Some("on") => {
                settings.metric =
                    Some(v2::Metric { on: true, endpoints: self.access_point.clone() })
            }
            Some("off") => settings.metric = Some(v2::Metric::default()),
            _ => {}
        }
        Some(Packet::of(&command))
    }
}
