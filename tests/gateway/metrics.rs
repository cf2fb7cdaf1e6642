//! `/metrics`.

use rmqcore::wire::v2::Code;

use crate::fixtures::{HOSTILE, assert_harmless, gateway_with};
use crate::inline::status_reply;
use crate::scripted::Scripted;
use crate::support::raw::{RawClient, producer};
use crate::support::{eventually, http_get, metric};

#[tokio::test]
async fn calls_and_errors_are_counted_by_method_and_property() {
    let mut upstream = Scripted::start().await;
    let gateway = gateway_with(|options| {
        options.upstream = Some(upstream.address.to_string().parse().unwrap());
        options.metric_labels = vec!["app".into(), "k8s.zone".into()];
    })
    .await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    upstream.serve(client.heartbeat(), &status_reply(Code::UnrecognizedClientType)).await;
    let _session = upstream.accept(&client, producer("t", &[("app", "shop"), ("pod", "7")])).await;
    for code in [Code::Ok, Code::MultipleResults, Code::MessageNotFound, Code::TopicNotFound] {
        upstream.serve(client.send("t", b"x"), &status_reply(code)).await.0.unwrap();
    }
    let fail = async { upstream.next().await.finish(tonic::Status::internal("")).await };
    tokio::join!(client.send("t", b"x"), fail).0.unwrap_err();

    let of = async |series: &str| metric(gateway.admin_address(), series).await;
    let sends = r#"{method="SendMessage",client_app="shop",client_k8s_zone=""}"#;
    eventually("five sends", async || of(&format!("requests_total{sends}")).await == 5).await;
    assert_eq!(of(&format!("errors_total{sends}")).await, 2);
    assert_eq!(of(r#"errors_total{method="Heartbeat",client_app="",client_k8s_zone=""}"#).await, 1);
}

#[tokio::test]
async fn hostile_text_stays_inside_its_label() {
    let gateway = gateway_with(|options| options.metric_labels = vec!["app".into()]).await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    let _session = client.session(producer("t", &[("app", HOSTILE)])).await;
    client.heartbeat().await;
    let label = r#"client_app="a\\r\\nforged 1\\u{1b}[2J\\u{9b}0m\\u{2028}\\u{202e}\"}\\""#;
    let series = format!("requests_total{{method=\"Heartbeat\",{label}}}");
    eventually("the series", async || metric(gateway.admin_address(), &series).await == 1).await;
    let page = http_get(gateway.admin_address(), "/metrics", "").await;
    assert_harmless(page.split_once("\r\n\r\n").unwrap().1);
}

#[tokio::test]
async fn label_sets_are_bounded_and_those_of_departed_clients_make_way() {
    let gateway = gateway_with(|options| options.metric_labels = vec!["pod".into()]).await;
    let connection = RawClient::connect(gateway.listen_address(), "").await;
    let beat = async |pod: &str| {
        let client = connection.clone().with("x-mq-client-id", pod);
        let session = client.session(producer("t", &[("pod", pod)])).await;
        client.heartbeat().await;
        session
    };
    let beats = async |pod: &str| {
        let series = format!("requests_total{{method=\"Heartbeat\",client_pod=\"{pod}\"}}");
        metric(gateway.admin_address(), &series).await
    };
    let mut sessions = Vec::new();
    for pod in 0..510 {
        sessions.push(beat(&pod.to_string()).await);
    }
    // Two of the 500 sets are the empty one and the overflow itself.
    eventually("the overflow", async || beats("__overflow__").await == 12).await;
    sessions.remove(0).close().await;
    let _session = beat("new").await;
    eventually("room", async || (beats("0").await, beats("new").await) == (0, 1)).await;
}

#[tokio::test]
async fn a_connection_follows_a_client_whose_session_is_on_another() {
    let gateway = gateway_with(|options| options.metric_labels = vec!["app".into()]).await;
    let (listen, admin) = (gateway.listen_address(), gateway.admin_address());
    let (calls, own) =
        (RawClient::connect(listen, "a").await, RawClient::connect(listen, "a").await);
    let heartbeat_makes = async |count: u64, app: &str| {
        calls.heartbeat().await;
        let series = format!("requests_total{{method=\"Heartbeat\",client_app=\"{app}\"}}");
        eventually(&series, async || metric(admin, &series).await == count).await;
    };
    heartbeat_makes(1, "").await;
    let mut session = own.session(producer("t", &[("app", "joined")])).await;
    heartbeat_makes(1, "joined").await;
    session.update(producer("t", &[("app", "changed")])).await;
    heartbeat_makes(1, "changed").await;
    session.close().await;
    eventually("the client's leaving", async || metric(admin, "clients").await == 0).await;
    heartbeat_makes(2, "").await;
    let _session = own.session(producer("t", &[("app", "back")])).await;
    heartbeat_makes(1, "back").await;
}
