//! The programs in `examples/c`, on the mock cluster.

use rmqcore::wire::v2::{self, TelemetryCommand, telemetry_command::Command};

use crate::compile::example;
use crate::harness::{Proxy, message};
use crate::process::{SessionExample, command_for, example_config, succeed};

#[test]
fn hello_sends_what_receive_gets() {
    let proxy = Proxy::start();
    let run = |name| succeed(command_for(&example(name), &proxy.address()).arg(example_config()));
    let id = run("hello").replace("sent ", "");
    assert_eq!(run("receive"), format!("received {}, 5 bytes\n", id.trim()));
    assert_eq!(proxy.stored(), []);
    assert!(include_str!("../../examples/c/hello.c").lines().count() <= 30);
}

#[test]
fn the_mock_example_needs_no_server() {
    assert_eq!(succeed(&mut crate::process::command(&example("mock"))), "passed\n");
}

#[test]
fn the_session_example_answers_every_server_command() {
    let proxy = Proxy::start();
    let mut command = command_for(&example("session"), &proxy.address());
    command.env("ROCKETMQ_CALLBACK_TIMEOUT", "30s").env("ROCKETMQ_HEARTBEAT_INTERVAL", "100ms");
    let session = SessionExample::start(command.args(["producer", &example_config()]));
    assert!(session.server_settings.contains(&"server.max-body-size=4MB".to_owned()));
    assert_eq!(
        proxy.settings_of(&session.client_id).unwrap().client_properties["app"],
        "order-service"
    );

    let nonce = "n1".to_owned();
    proxy.command(Command::PrintThreadStackTraceCommand(v2::PrintThreadStackTraceCommand {
        nonce: nonce.clone(),
    }));
    let answer = proxy.wait_for_count::<TelemetryCommand>(1).remove(0).request;
    let Some(Command::ThreadStackTrace(trace)) = answer.command else { panic!("{answer:?}") };
    assert!(trace.nonce == nonce && trace.thread_stack_trace().starts_with("main: polling\n"));

    let message = Some(message("orders", "id-1", "x"));
    proxy.command(Command::VerifyMessageCommand(v2::VerifyMessageCommand {
        nonce: nonce.clone(),
        message: message.clone(),
    }));
    assert_eq!(session.next_line(), "verified id-1");
    assert_eq!(
        proxy.wait_for_count::<TelemetryCommand>(2)[1].request.status,
        Some(v2::Status::ok())
    );

    let orphan =
        v2::RecoverOrphanedTransactionCommand { message, transaction_id: "tx-1".to_owned() };
    proxy.command(Command::RecoverOrphanedTransactionCommand(orphan));
    let end = proxy.wait_for_count::<v2::EndTransactionRequest>(1).remove(0).request;
    assert_eq!(
        (end.transaction_id.as_str(), end.resolution()),
        ("tx-1", v2::TransactionResolution::Commit)
    );

    proxy.command(Command::ReconnectEndpointsCommand(v2::ReconnectEndpointsCommand { nonce }));
    proxy.wait_for::<v2::HeartbeatRequest>(|seen| seen.connection == 2);
    session.stop();
    assert_eq!(proxy.seen::<v2::NotifyClientTerminationRequest>().len(), 1);
}

#[test]
fn the_manuals_code_is_in_an_example() {
    let squeeze = |code: &str| String::from_iter(code.split_whitespace());
    let example = squeeze(concat!(
        include_str!("../../examples/c/hello.c"),
        include_str!("../../examples/c/mock.c")
    ));
    let blocks = Vec::from_iter(include_str!("../../docs/c-abi.md").split("```c\n").skip(1));
    assert!(!blocks.is_empty());
    for code in blocks.iter().map(|block| block.split_once("```").unwrap().0) {
        assert!(example.contains(&squeeze(code)), "this is in no example:\n{code}");
    }
}
