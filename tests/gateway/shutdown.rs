//! Draining.

use std::time::Duration;

use rmqcore::wire::v2::receive_message_response::Content;
use rmqcore::wire::v2::{Code, ReceiveMessageRequest};
use tokio::net::TcpStream;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::fixtures::{gateway_with, join, standalone};
use crate::inline::status_reply;
use crate::scripted::Scripted;
use crate::support::raw::{RawClient, producer};
use crate::support::rmqctl::GatewayProcess;
use crate::support::{channel, eventually, http_status, in_time};

#[tokio::test]
async fn sigterm_sends_clients_away_and_lets_a_call_in_flight_finish() {
    let mut upstream = Scripted::start().await;
    let flags = ["--upstream", &upstream.address.to_string(), "--drain-timeout", "1h"];
    let mut gateway = GatewayProcess::start(GatewayProcess::command(&flags)).await;
    let mut health = HealthClient::new(channel(gateway.admin).await);
    let mut health =
        async || health.check(HealthCheckRequest::default()).await.unwrap().into_inner().status();
    assert_eq!(health().await, ServingStatus::Serving);
    let client = RawClient::connect(gateway.listen, "a").await;
    let (mut session, _telemetry) = upstream.accept(&client, producer("t", &[])).await;

    let drain = async {
        let send = upstream.next().await;
        gateway.process.signal("TERM");
        assert_eq!(session.error().await.code(), tonic::Code::Unavailable);
        assert_eq!(health().await, ServingStatus::NotServing);
        let probes = [
            http_status(gateway.admin, "/readyz").await,
            http_status(gateway.admin, "/healthz").await,
        ];
        assert_eq!(probes, [503, 200]);
        eventually("a closed port", async || TcpStream::connect(gateway.listen).await.is_err())
            .await;
        send.send(&status_reply(Code::Ok)).await;
        send.finish(tonic::Status::ok("")).await;
        send
    };
    assert_eq!(tokio::join!(client.send("t", b"x"), drain).0.unwrap().code(), Code::Ok);
    assert!(gateway.process.exit().await.success());
}

#[tokio::test]
async fn a_stop_answers_a_waiting_poll_as_empty_and_lets_a_begun_reply_finish() {
    let mut upstream = Scripted::start().await;
    let gateway = gateway_with(|options| {
        options.upstream = upstream.address.to_string().parse().ok();
        options.drain_timeout = Duration::from_secs(3600);
    })
    .await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    let mut poll = async || {
        let replies =
            client.stub().receive_message(client.request(ReceiveMessageRequest::default())).await;
        (replies.unwrap().into_inner(), upstream.next().await)
    };
    let ((mut waiting, unanswered), (mut begun, answered)) = (poll().await, poll().await);
    answered.send(&status_reply(Code::Ok)).await;
    begun.message().await.unwrap().unwrap();
    let observe = async {
        let Some(Content::Status(status)) = waiting.message().await.unwrap().unwrap().content
        else {
            panic!()
        };
        assert_eq!(
            (status.code(), waiting.message().await.unwrap()),
            (Code::MessageNotFound, None)
        );
        unanswered.reply.closed().await;
        answered.send(&crate::scripted::field(2, b"")).await;
        answered.finish(tonic::Status::ok("")).await;
        assert!(matches!(
            begun.message().await.unwrap().unwrap().content,
            Some(Content::Message(_))
        ));
    };
    in_time(async { tokio::join!(gateway.shutdown(), observe) }).await;
}

#[tokio::test]
async fn a_call_that_never_ends_is_cut_at_the_drain_timeout() {
    let mut upstream = Scripted::start().await;
    let gateway = gateway_with(|options| {
        options.upstream = Some(upstream.address.to_string().parse().unwrap());
        options.drain_timeout = Duration::from_millis(50);
    })
    .await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    let drain = async {
        let send = upstream.next().await;
        gateway.shutdown().await;
        send.reply.closed().await;
    };
    in_time(async { tokio::join!(client.send("t", b"x"), drain) }).await.0.unwrap_err();
}

#[tokio::test]
async fn dropping_a_gateway_ends_its_streams_and_closes_its_ports() {
    let gateway = standalone().await;
    let ports = [gateway.listen_address(), gateway.admin_address()];
    let mut session = join(ports[0], "a", producer("t", &[])).await;
    drop(gateway);
    session.error().await;
    for port in ports {
        eventually("a closed port", async || TcpStream::connect(port).await.is_err()).await;
    }
}
