//! Every server command gets an answer, whatever the application does.

use std::future::pending;
use std::sync::Arc;

use rmqcore::ClientType::{Producer, PushConsumer};
use rmqcore::wire::v2::{self, Code, TelemetryCommand, telemetry_command::Command};
use rmqcore::{ConsumeResult, Event, ReceivedMessage, TransactionResolution};
use tokio::sync::Semaphore;

use crate::harness::{Proxy, Topic, eventually, message};
use crate::support::*;

const QUICK_CALLBACK: (&str, &str) = ("callback-timeout", "100ms");

fn ask(proxy: &Proxy, command: Command) -> TelemetryCommand {
    let before = proxy.seen::<TelemetryCommand>().len();
    proxy.command(command);
    proxy.wait_for_count::<TelemetryCommand>(before + 1).remove(before).request
}

fn stack_trace(proxy: &Proxy) -> String {
    let request = v2::PrintThreadStackTraceCommand { nonce: "n1".into() };
    let answer = ask(proxy, Command::PrintThreadStackTraceCommand(request));
    assert_eq!(answer.status.unwrap().code(), Code::Ok);
    let Some(Command::ThreadStackTrace(trace)) = answer.command else { panic!("not a trace") };
    assert_eq!(trace.nonce, "n1");
    trace.thread_stack_trace.unwrap()
}

fn verify_command(id: &str) -> Command {
    let message = Some(message("orders", id, "x"));
    Command::VerifyMessageCommand(v2::VerifyMessageCommand { nonce: id.into(), message })
}

fn verify(proxy: &Proxy, id: &str) -> Code {
    let answer = ask(proxy, verify_command(id));
    let result = Command::VerifyMessageResult(v2::VerifyMessageResult { nonce: id.into() });
    assert_eq!(answer.command, Some(result));
    answer.status.unwrap().code()
}

/// Does what the message's id says.
async fn decide<T>(message: ReceivedMessage, yes: T, no: T) -> T {
    match message.message_id() {
        "yes" => yes,
        "no" => no,
        "silence" => pending().await,
        _ => panic!("as the test asks"),
    }
}

#[test]
fn a_stack_trace_has_the_cores_state_and_whatever_the_application_adds() {
    let proxy = Proxy::start();
    let session = session(Producer, &proxy, &[QUICK_CALLBACK]);
    let own = stack_trace(&proxy);
    assert!(own.contains(session.client_id()) && own.contains(&proxy.address()), "{own}");

    session.set_stack_trace_provider(|| async { Some("main()".to_owned()) }).unwrap();
    assert_eq!(stack_trace(&proxy), format!("main()\n\n{own}"));
    session.set_stack_trace_provider(pending).unwrap();
    assert_eq!(stack_trace(&proxy), own);
    session.set_stack_trace_provider(|| async { panic!("as the test asks") }).unwrap();
    assert_eq!(stack_trace(&proxy), own);
    session.set_stack_trace_provider(|| async { Some("订".repeat(1 << 20)) }).unwrap();
    assert_eq!(stack_trace(&proxy).matches('订').count(), (512 << 10) / 3);
}

#[test]
fn verify_message_reports_the_verifiers_result() {
    let proxy = Proxy::start();
    let session = session(PushConsumer, &proxy, &[]);
    assert_eq!(verify(&proxy, "yes"), Code::NotImplemented);
    let verifier = |message| decide(message, ConsumeResult::Success, ConsumeResult::Failure);
    session.set_message_verifier(verifier).unwrap();
    let failed = Code::FailedToConsumeMessage;
    assert_eq!(
        ["yes", "no", "panic", "silence"].map(|id| verify(&proxy, id)),
        [Code::Ok, failed, failed, Code::NotImplemented]
    );
}

#[test]
fn a_push_consumer_verifies_with_its_listener_and_acknowledges_nothing() {
    let proxy = Proxy::start();
    let listener = |message| decide(message, ConsumeResult::Success, ConsumeResult::Failure);
    let session = session(PushConsumer, &proxy, &[]);
    let _consumer = rmqcore::PushConsumer::from_session(session, listener).unwrap();
    assert_eq!(
        ["yes", "no"].map(|id| verify(&proxy, id)),
        [Code::Ok, Code::FailedToConsumeMessage]
    );
    assert!(proxy.seen::<v2::AckMessageRequest>().is_empty());
}

#[test]
fn an_orphaned_transaction_is_settled_where_it_was_asked_or_left_open() {
    let (access, asking) = (Proxy::start(), Proxy::start());
    access.script(|script| script.add_topic("orders", Topic::on(&[("b", &asking.address())])));
    let session = session(Producer, &access, &[QUICK_CALLBACK, QUICK_HEARTBEAT]);
    let logs = logs(&session);
    let recover = |id: &str| {
        let (message, transaction_id) = (Some(message("orders", id, "x")), format!("t-{id}"));
        let request = v2::RecoverOrphanedTransactionCommand { message, transaction_id };
        asking.command(Command::RecoverOrphanedTransactionCommand(request));
    };
    recover("yes");
    logs.wait_for(|log| log.message.contains("no transaction checker"));

    use TransactionResolution::{Commit, Rollback};
    session.set_transaction_checker(|message| decide(message, Commit, Rollback)).unwrap();
    ["silence", "panic", "yes", "no"].into_iter().for_each(recover);
    asking.wait_for_count::<v2::EndTransactionRequest>(2);
    pass_heartbeats(&asking, 8);
    let mut ended: Vec<_> = (asking.seen::<v2::EndTransactionRequest>().iter())
        .map(|e| {
            format!("{} {} {:?} {:?}", e.message_id, e.transaction_id, e.resolution(), e.source())
        })
        .collect();
    ended.sort();
    assert_eq!(ended, ["no t-no Rollback SourceServerCheck", "yes t-yes Commit SourceServerCheck"]);
}

#[test]
fn reconnect_replaces_the_connection() {
    let proxy = Proxy::start();
    let session = session(Producer, &proxy, &[]);
    let events = events(&session);
    proxy.command(Command::ReconnectEndpointsCommand(Default::default()));
    events.wait_for(
        |event| matches!(event, Event::Command { command, .. } if command == "reconnect"),
    );
    proxy.wait_for::<v2::Settings>(|seen| seen.connection == 2);
    eventually("the old connection to close", || proxy.open_connections() == 1);
}

#[test]
fn commands_that_are_not_a_servers_to_send_are_ignored() {
    let proxy = Proxy::start();
    let session = session(Producer, &proxy, &[]);
    proxy.command(Command::NotifyUnsubscribeLiteCommand(Default::default()));
    proxy.command(Command::ThreadStackTrace(Default::default()));
    assert!(stack_trace(&proxy).contains(session.client_id()));
    assert_eq!(proxy.connections(), 1);
}

#[test]
fn a_flood_is_bounded_and_every_command_that_was_taken_on_is_answered() {
    let proxy = Proxy::start();
    let session = session(PushConsumer, &proxy, &[("callback-timeout", "1h")]);
    let (asked, gate) = (Record::new(), Arc::new(Semaphore::new(0)));
    let (record, held) = (asked.clone(), gate.clone());
    let verifier = move |_| {
        record.push(());
        let held = held.clone();
        async move { held.acquire().await.map_or(ConsumeResult::Success, |_| ConsumeResult::Failure) }
    };
    session.set_message_verifier(verifier).unwrap();
    (0..1000).for_each(|_| proxy.command(verify_command("flood")));
    // Its reply queues behind the flood.
    set(&session, "properties.version", "2");
    assert_eq!(asked.wait_for_count(64).len(), 64);

    gate.close();
    let count = |code| {
        let answers = proxy.seen::<TelemetryCommand>();
        answers.iter().filter(|answer| answer.status.as_ref().unwrap().code() == code).count()
    };
    eventually("the answers", || count(Code::Ok) == 64);
    assert!(count(Code::TooManyRequests) > 0);
    assert_eq!(proxy.connections(), 1);
}
