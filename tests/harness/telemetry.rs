//! Telemetry streams.

use rmqcore::wire::v2::{self, TelemetryCommand, settings::PubSub, telemetry_command::Command};
use tokio::sync::mpsc;
use tonic::Streaming;

use super::Fault;
use super::ledger::Caller;
use super::service::{Service, lost_reply, scripted};

fn with_ok(command: Command) -> TelemetryCommand {
    TelemetryCommand { status: Some(v2::Status::ok()), command: Some(command) }
}

pub(super) async fn serve(
    service: Service,
    caller: Caller,
    mut inbound: Streaming<TelemetryCommand>,
    outbound: mpsc::Sender<tonic::Result<TelemetryCommand>>,
) {
    let ended = service.shared.state().streams.clone();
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
                let mock = &service.shared.mock;
                if let Some(PubSub::Subscription(subscription)) = &settings.pub_sub {
                    state.script.declare_group(mock, &subscription.group.clone().unwrap().name);
                }
                let reply = mock.proxy().accept(caller.client_id(), settings, outbound.downgrade());
                if fault.is_none() {
                    let reply = Command::Settings(state.script.amend(reply.unwrap()));
                    let _ = outbound.try_send(Ok(with_ok(reply)));
                    continue;
                }
                Err(lost_reply())
            }
        };
        let _ = outbound.try_send(last_words);
        return;
    }
}
