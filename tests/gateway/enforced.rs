//! What an inline gateway does for a client that applies no overrides and reports no figures.

use std::time::Duration;

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use prost::Message;
use rmqcore::wire::v2::receive_message_response::Content;
use rmqcore::wire::v2::retry_policy::Strategy;
use rmqcore::wire::v2::telemetry_command::Command;
use rmqcore::wire::v2::{self, Code, Status};
use serde_json::json;

use crate::fixtures::{gateway_with, inline};
use crate::inline::status_reply;
use crate::scripted::{Scripted, call_raw, field, packet};
use crate::support::app::{App, config, done, states};
use crate::support::raw::{RawClient, consumer, endpoints, producer, resource};
use crate::support::rmqctl::{Running, command, operate};
use crate::support::{eventually, http_get, metric};

fn seconds(seconds: i64) -> prost_types::Duration {
    prost_types::Duration { seconds, nanos: 0 }
}

/// The code of a poll of `orders`, and its number of messages.
async fn poll(client: &RawClient, poll_seconds: i64) -> (Code, usize) {
    let mut request = client.request(v2::ReceiveMessageRequest {
        message_queue: Some(v2::MessageQueue {
            topic: Some(resource("orders")),
            ..Default::default()
        }),
        batch_size: 32,
        long_polling_timeout: Some(seconds(poll_seconds)),
        ..Default::default()
    });
    request.set_timeout(Duration::from_secs(poll_seconds as u64 + 2));
    let mut replies = client.stub().receive_message(request).await.unwrap().into_inner();
    let mut outcome = (Code::Unspecified, 0);
    while let Some(reply) = replies.message().await.unwrap() {
        match reply.content {
            Some(Content::Status(status)) => outcome.0 = status.code(),
            _ => outcome.1 += 1,
        }
    }
    outcome
}

#[tokio::test]
async fn sends_are_counted_blocked_and_refused_over_the_rate_without_reaching_the_proxy() {
    let mut upstream = Scripted::start().await;
    let gateway = inline(upstream.address).await;
    let (client, admin) =
        (RawClient::connect(gateway.listen_address(), "a").await, gateway.admin_address());
    let _session = upstream.accept(&client, producer("orders", &[("app", "old")])).await;
    let blocked = operate(admin, "block --where app=old --topic orders --reason INC-42").await;
    assert_eq!(states(&blocked.json(0))["a"], "enforced");
    let refusal = client.send("orders", b"x").await.unwrap();
    assert_eq!(
        (refusal.code(), &*refusal.message),
        (Code::Forbidden, "topic orders is blocked by 127.0.0.1: INC-42")
    );

    operate(admin, "limit --where app=old --send-rate 1").await.json(0);
    let (sent, _) =
        upstream.serve(client.send("other", &[7; 100_000]), &status_reply(Code::Ok)).await;
    assert_eq!(sent.unwrap().code(), Code::Ok);
    let hurried = client.clone().with("grpc-timeout", "900m");
    let sends = async { tokio::join!(hurried.send("other", b"x"), hurried.send("other", b"x")) };
    // On a slow machine one of the two may have its turn by now, and wait for the proxy.
    let codes = <[_; 2]>::from(sends.await).map(|reply| reply.ok().map(|status| status.code()));
    assert!(codes.contains(&Some(Code::TooManyRequests)), "{codes:?}");

    let top =
        async || operate(admin, "top --once --by app,rocketmq.topic --sort clients").await.json(0);
    eventually("the figures", async || top().await[0]["failures"] == 2).await;
    let other = &top().await[0];
    assert_eq!(
        [&other["by"], &other["sent"]],
        [&json!({"app": "old", "rocketmq.topic": "other"}), &json!(1)]
    );
    assert!((100_000..100_100).contains(&other["sent_bytes"].as_u64().unwrap()));
    assert!(
        ["retries_per_s", "buffered", "consumed_per_s"]
            .iter()
            .all(|name| other.get(name).is_none()),
        "{other}"
    );
    assert_eq!(metric(admin, "failed_messages_total{topic=\"orders\"}").await, 1);
}

#[tokio::test]
async fn a_poll_is_held_by_a_pause_and_then_passed_on_with_the_time_and_the_batch_that_are_left() {
    let mut upstream = Scripted::start().await;
    let gateway = inline(upstream.address).await;
    let (client, admin) =
        (RawClient::connect(gateway.listen_address(), "a").await, gateway.admin_address());
    let _session = upstream.accept(&client, consumer("workers", "orders", &[])).await;
    for line in ["pause --all", "limit --all --consume-rate 50"] {
        assert_eq!(states(&operate(admin, line).await.json(0))["a"], "enforced");
    }
    let started = std::time::Instant::now();
    assert_eq!(poll(&client, 1).await, (Code::MessageNotFound, 0));
    assert!(started.elapsed() >= Duration::from_secs(1));

    let server = async {
        tokio::time::sleep(Duration::from_millis(1500)).await;
        operate(admin, "resume --all").await.json(0);
        let mut call = upstream.next().await;
        let asked = v2::ReceiveMessageRequest::decode(&call.read().await[..]).unwrap();
        let left: i64 =
            call.headers["grpc-timeout"].to_str().unwrap().trim_end_matches('m').parse().unwrap();
        for reply in [status_reply(Code::Ok), field(2, b""), field(2, b"")] {
            call.send(&reply).await;
        }
        call.finish(tonic::Status::ok("")).await;
        (asked, left)
    };
    let (outcome, (asked, left)) = tokio::join!(poll(&client, 50), server);
    assert_eq!((outcome, asked.batch_size), ((Code::Ok, 2), 10));
    assert!(
        left < 51_000 && asked.long_polling_timeout.unwrap().seconds * 1000 < left,
        "{left} {asked:?}"
    );
    eventually("the count", async || {
        operate(admin, "top --once").await.json(0)[0]["received"] == 2
    })
    .await;
}

#[tokio::test]
async fn a_held_poll_of_a_client_that_has_left_is_not_passed_on() {
    let mut upstream = Scripted::start().await;
    let gateway = inline(upstream.address).await;
    let (client, admin) =
        (RawClient::connect(gateway.listen_address(), "a").await, gateway.admin_address());
    let session = upstream.accept(&client, consumer("workers", "orders", &[])).await;
    operate(admin, "pause --all").await.json(0);
    let leave = async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        drop(session);
    };
    // Passed on, it would wait for the upstream, which never answers.
    assert_eq!(tokio::join!(poll(&client, 50), leave).0, (Code::MessageNotFound, 0));
}

#[tokio::test]
async fn only_java_gets_a_backoff_and_a_collector_in_its_settings_and_the_proxys_again_afterwards()
{
    let mut upstream = Scripted::start().await;
    let gateway = inline(upstream.address).await;
    let (listen, admin) = (gateway.listen_address(), gateway.admin_address());
    let own = v2::Settings {
        client_type: Some(v2::ClientType::PushConsumer.into()),
        access_point: Some(endpoints(listen)),
        user_agent: None,
        ..consumer("workers", "orders", &[])
    };
    let _go = upstream.accept(&RawClient::connect(listen, "go").await, own.clone()).await;
    let java = RawClient::connect(listen, "java").await.with("x-mq-language", "JAVA");
    let (mut telemetry, call) = upstream.offer(&java, own).await;
    let policy = v2::RetryPolicy { max_attempts: 17, strategy: None };
    let reply = v2::Settings { backoff_policy: Some(policy), ..Default::default() };
    let answer = async || call.command(Status::ok(), Some(Command::Settings(reply.clone()))).await;
    answer().await;
    assert_eq!(telemetry.settings().await, reply);

    let report = done(admin, "set retry-backoff 1s,2s").await;
    assert_eq!(states(&report), [("go", "no-control"), ("java", "enforced")].into());
    let steps =
        Strategy::CustomizedBackoff(v2::CustomizedBackoff { next: vec![seconds(1), seconds(2)] });
    let pushed = telemetry.settings().await;
    assert_eq!(
        pushed.backoff_policy,
        Some(v2::RetryPolicy { max_attempts: 17, strategy: Some(steps) })
    );
    answer().await;
    assert_eq!(telemetry.settings().await, pushed);
    done(admin, "delete retry-backoff").await;
    assert_eq!(telemetry.settings().await, reply);
    done(admin, "set metrics.export on").await;
    assert_eq!(
        telemetry.settings().await.metric,
        Some(v2::Metric { on: true, endpoints: Some(endpoints(listen)) })
    );
}

#[tokio::test]
async fn a_listed_clients_metrics_reach_the_collector_with_its_labels_and_without_its_signature() {
    const EXPORT: &str = "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export";
    let mut collector = Scripted::start().await;
    let gateway =
        gateway_with(|options| options.otlp = collector.address.to_string().parse().ok()).await;
    let stranger = RawClient::connect(gateway.listen_address(), "nobody").await;
    let refused = call_raw(&stranger, EXPORT, packet(&field(1, b""))).await;
    assert_eq!(
        tonic::Status::from_header_map(refused.headers()).unwrap().code(),
        tonic::Code::FailedPrecondition
    );

    let mut config =
        config(gateway.listen_address(), rmqcore::ClientType::Producer, &[("app", "orders")]);
    config.set("metrics.export-interval", "50ms").set("access-key", "me").set("secret-key", "hush");
    let _app = App::with(config, |_| Ok(())).await;
    done(gateway.admin_address(), "set metrics.export on").await;
    let mut call = collector.next().await;
    let export = ExportMetricsServiceRequest::decode(&call.read().await[..]).unwrap();
    let labels = &export.resource_metrics[0].resource.as_ref().unwrap().attributes;
    assert!(
        labels.iter().any(|it| it.key == "app" && format!("{:?}", it.value).contains("orders")),
        "{labels:?}"
    );
    assert_eq!(call.path, EXPORT);
    assert!(
        call.headers.keys().all(|name| name != "authorization" && !name.as_str().starts_with("x-")),
        "{:?}",
        call.headers
    );
}

#[tokio::test]
async fn a_pull_consumer_is_not_taken_for_a_producer() {
    let mut mock = Running::start(command(&["mock", "--json", "--listen", "127.0.0.1:0"]));
    let upstream = mock.json_line().await["listen"].as_str().unwrap().to_owned();
    let gateway = inline(upstream.parse().unwrap()).await;
    let mut config = config(gateway.listen_address(), rmqcore::ClientType::PullConsumer, &[]);
    config.set("pull.endpoints", format!("http://{upstream}"));
    let (app, admin) = (App::with(config, |_| Ok(())).await, gateway.admin_address());
    for (line, state) in [("pause --all", "applied"), ("block --all", "no-key")] {
        assert_eq!(states(&operate(admin, line).await.json(0))[app.id()], state, "{line}");
    }
    let page = http_get(admin, &format!("/client?id={}", app.id()), "").await;
    assert!(page.contains("Pause…") && page.contains(r#"<li class="consumed">"#), "{page}");
}
