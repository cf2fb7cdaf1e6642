//! Inline, the upstream alone decides who is listed.

use std::time::Duration;

use prost::Message;
use rmqcore::wire::v1::GetStackTraceRequest;
use rmqcore::wire::v2::telemetry_command::Command;
use rmqcore::wire::v2::{self, Code, Status, TelemetryCommand};

use crate::fixtures::{closed_port, gateway_with, inline};
use crate::inline::{SERVICE, status_reply};
use crate::scripted::{Scripted, call_raw, field, packet};
use crate::support::raw::{RawClient, producer};
use crate::support::{admin, eventually, in_time, listed, listed_ids};

#[tokio::test]
async fn a_client_is_listed_only_once_the_upstream_accepts_it() {
    let mut upstream = Scripted::start().await;
    let gateway = inline(upstream.address).await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    let is_listed = async || !listed_ids(gateway.admin_address()).await.is_empty();

    let (mut stream, call) = upstream.offer(&client, producer("orders", &[])).await;
    call.command(Status::new(Code::Unauthorized, "wrong key"), None).await;
    assert_eq!(stream.refusal().await, Status::new(Code::Unauthorized, "wrong key"));
    assert!(!is_listed().await);
    call.accept_settings().await;
    stream.settings().await;
    assert!(!is_listed().await, "pushed Settings revived refused ones");

    let (mut stream, call) = upstream.offer(&client, producer("orders", &[])).await;
    call.finish(tonic::Status::invalid_argument("group not found")).await;
    assert_eq!(stream.error().await.message(), "group not found");
    assert!(!is_listed().await);

    let (mut stream, call) = upstream.offer(&client, producer("orders", &[])).await;
    assert!(!is_listed().await);
    call.accept_settings().await;
    stream.settings().await;
    assert!(is_listed().await);

    drop(stream);
    in_time(call.reply.closed()).await;
    eventually("it is gone", async || !is_listed().await).await;
}

#[tokio::test]
async fn settings_do_not_ride_on_the_acceptance_of_earlier_ones() {
    let mut upstream = Scripted::start().await;
    let gateway = inline(upstream.address).await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    let (mut stream, mut call) = upstream.accept(&client, producer("orders", &[])).await;
    for topic in ["orders", "forbidden"] {
        stream.send(None, Command::Settings(producer(topic, &[])));
        call.read().await;
    }
    call.accept_settings().await;
    stream.settings().await;
    assert_eq!(listed(gateway.admin_address()).await[0].topics, ["orders"]);
    call.command(Status::new(Code::Unauthorized, "denied"), None).await;
    stream.refusal().await;
    assert_eq!(listed(gateway.admin_address()).await[0].topics, ["orders"]);
}

#[tokio::test]
async fn a_caller_that_the_upstream_refuses_cannot_unlist_or_relabel_a_client() {
    let mut upstream = Scripted::start().await;
    let gateway = inline(upstream.address).await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    let _session = upstream.accept(&client, producer("orders", &[("app", "shop")])).await;
    let before = listed(gateway.admin_address()).await;

    let impostor = RawClient::connect(gateway.listen_address(), "a").await;
    upstream.serve(impostor.terminate(), &status_reply(Code::Unauthorized)).await;
    let (mut stream, call) = upstream.offer(&impostor, producer("orders", &[("app", "x")])).await;
    call.finish(tonic::Status::unauthenticated("no")).await;
    stream.error().await;
    assert_eq!(listed(gateway.admin_address()).await, before);

    upstream.serve(client.terminate(), &status_reply(Code::Ok)).await;
    assert_eq!(listed(gateway.admin_address()).await, []);
}

#[tokio::test]
async fn commands_cross_as_the_bytes_that_came() {
    let mut upstream = Scripted::start().await;
    let gateway = inline(upstream.address).await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    let settings = [producer("orders", &[("app", "")]).encode_to_vec(), field(80, b"new")].concat();
    let commands = [field(2, &settings), field(81, b"a command from the future")];
    let both: bytes::Bytes = commands.iter().flat_map(|command| packet(command)).collect();

    let response = call_raw(&client, &format!("{SERVICE}/Telemetry"), both.clone()).await;
    assert_eq!(response.headers()["x-from-upstream"], "head");
    let mut call = upstream.next().await;
    for command in &commands {
        assert_eq!(&call.read().await, command);
        call.send(command).await;
    }
    call.finish(tonic::Status::ok("")).await;
    let echoed = http_body_util::BodyExt::collect(response.into_body()).await.unwrap();
    assert_eq!(echoed.trailers().unwrap()["x-from-upstream"], "tail");
    assert_eq!(echoed.to_bytes(), both);
}

#[tokio::test]
async fn bad_properties_and_answers_to_the_gateway_never_reach_the_upstream() {
    let mut upstream = Scripted::start().await;
    let gateway = inline(upstream.address).await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    let (mut stream, mut call) = upstream.accept(&client, producer("orders", &[])).await;
    let trace =
        |nonce| Command::ThreadStackTrace(v2::ThreadStackTrace { nonce, thread_stack_trace: None });

    let mut admin = admin(gateway.admin_address()).await;
    let asked = admin.get_stack_trace(GetStackTraceRequest { client_id: "a".into() });
    let answered = async {
        let command = stream.next().await.unwrap().unwrap().command;
        let Some(Command::PrintThreadStackTraceCommand(question)) = command else { panic!() };
        stream.send(None, trace(question.nonce.clone()));
        stream.send(None, trace(question.nonce));
    };
    tokio::join!(asked, answered).0.unwrap();
    stream.send(None, trace("the upstream's".into()));
    let next = TelemetryCommand::decode(&call.read().await[..]).unwrap();
    assert_eq!(next.command, Some(trace("the upstream's".into())));

    stream.send(None, Command::Settings(producer("orders", &[("9", "")])));
    assert_eq!(stream.refusal().await.code(), Code::InvalidClientProperties);
    let rest = in_time(http_body_util::BodyExt::frame(&mut call.body)).await;
    assert!(!matches!(rest, Some(Ok(_))), "{rest:?}");
}

/// As the official Python client does after a proxy's restart.
#[tokio::test]
async fn settings_may_come_long_after_their_stream_and_after_an_outage() {
    let (address, held) = closed_port();
    let gateway = gateway_with(|options| {
        options.upstream = address.to_string().parse().ok();
        options.idle_timeout = Duration::from_millis(500);
    })
    .await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    let (commands, outgoing) = tokio::sync::mpsc::channel(1);
    let request = client.request(tokio_stream::wrappers::ReceiverStream::new(outgoing));
    let mut stub = client.stub();
    let late = async {
        client.route("orders").await.unwrap_err();
        tokio::time::sleep(Duration::from_secs(2)).await;
        drop(held);
        let upstream = gateway_with(|options| options.listen = address).await;
        let command = Some(Command::Settings(producer("orders", &[])));
        commands.send(TelemetryCommand { status: None, command }).await.unwrap();
        upstream
    };
    let (reply, upstream) = in_time(async { tokio::join!(stub.telemetry(request), late) }).await;
    let mut replies = reply.unwrap().into_inner();
    let accepted = replies.message().await.unwrap().unwrap();
    assert!(matches!(accepted.command, Some(Command::Settings(_))), "{accepted:?}");
    assert_eq!(listed_ids(upstream.admin_address()).await, ["a"]);
}
