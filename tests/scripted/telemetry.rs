//! Telemetry streams, and the Settings that came on them.

use std::collections::HashMap;

use rmqcore::wire::v2::{self, TelemetryCommand, telemetry_command::Command};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tonic::Streaming;

use super::Fault;
use super::ledger::Caller;
use super::service::{Service, lost_reply, scripted};

pub(super) type Outbound = mpsc::UnboundedSender<tonic::Result<TelemetryCommand>>;

#[derive(Default)]
pub(super) struct Streams {
    /// By client id.
    pub(super) settings: HashMap<String, v2::Settings>,
    latest: HashMap<String, mpsc::WeakUnboundedSender<tonic::Result<TelemetryCommand>>>,
    ended: CancellationToken,
}

impl Streams {
    /// Whether any stream took it.
    pub(super) fn send(&self, command: &Command) -> bool {
        let open = self.latest.values().filter_map(|stream| stream.upgrade());
        open.filter(|stream| stream.send(Ok(with_ok(command.clone()))).is_ok()).count() > 0
    }

    pub(super) fn end(&mut self) {
        std::mem::take(&mut self.ended).cancel();
    }
}

fn with_ok(command: Command) -> TelemetryCommand {
    TelemetryCommand { status: Some(v2::Status::ok()), command: Some(command) }
}

pub(super) async fn serve(
    service: Service,
    caller: Caller,
    mut inbound: Streaming<TelemetryCommand>,
    outbound: Outbound,
) {
    let ended = service.shared.state().streams.ended.clone();
    while let Some(Ok(Some(command))) = ended.run_until_cancelled(inbound.message()).await {
        let mut state = service.shared.state();
        let Some(Command::Settings(settings)) = command.command else {
            state.ledger.record(&caller, command);
            continue;
        };
        let last_words = match state.admit(&caller, &settings) {
            Some(Fault::Silence) => continue,
            Some(Fault::Status(code)) => {
                Ok(TelemetryCommand { status: Some(scripted(code)), command: None })
            }
            Some(Fault::Grpc(code, text)) => Err(tonic::Status::new(code, text)),
            fault => {
                let id = caller.client_id();
                state.streams.settings.insert(id.to_owned(), settings.clone());
                state.streams.latest.insert(id.to_owned(), outbound.downgrade());
                if fault.is_none() {
                    let reply = Command::Settings(state.script.reply_to(settings));
                    let _ = outbound.send(Ok(with_ok(reply)));
                    continue;
                }
                Err(lost_reply())
            }
        };
        let _ = outbound.send(last_words);
        return;
    }
}
