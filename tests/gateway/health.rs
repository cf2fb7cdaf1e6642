//! `/healthz`, `/readyz`, `rmqctl status` and their metrics.

use std::net::SocketAddr;

use rmqcore::gateway::Certificate;
use serde_json::json;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::fixtures::{closed_port, gateway_with, inline, standalone};
use crate::support::certificate::TestCertificate;
use crate::support::rmqctl::{ask, ask_json};
use crate::support::{channel, eventually, http_get, http_status, metric};

async fn grpc_health(admin: SocketAddr) -> ServingStatus {
    let reply = HealthClient::new(channel(admin).await).check(HealthCheckRequest::default()).await;
    reply.unwrap().into_inner().status()
}

#[tokio::test]
async fn readiness_follows_the_upstream_with_no_client_and_health_does_not() {
    let upstream = standalone().await;
    let address = upstream.listen_address();
    let gateway = inline(address).await;
    let (admin, up) = (gateway.admin_address(), format!("upstream_up{{address=\"{address}\"}}"));
    assert_eq!((http_status(admin, "/readyz").await, metric(admin, &up).await), (200, 1));

    upstream.shutdown().await;
    eventually("not ready", async || grpc_health(admin).await == ServingStatus::NotServing).await;
    assert!(http_get(admin, "/readyz", "").await.contains("can reach no upstream"));
    assert_eq!(
        [http_status(admin, "/readyz").await, http_status(admin, "/healthz").await],
        [503, 200]
    );
    assert_eq!([metric(admin, &up).await, metric(admin, "ready").await], [0, 0]);
    let status = &ask_json(admin, &["status"]).await[0];
    assert_eq!([&status["ready"], &status["upstreams"][0]["up"]], [false, false]);
    assert!(ask(admin, &["status"]).await.contains(&format!("down: connecting to {address}")));

    let _back = gateway_with(|options| options.listen = address).await;
    eventually("ready", async || grpc_health(admin).await == ServingStatus::Serving).await;
    assert_eq!(
        [http_status(admin, "/readyz").await.into(), metric(admin, "ready").await],
        [200, 1]
    );
}

#[tokio::test]
async fn one_upstream_of_two_is_enough_and_etcd_never_counts() {
    let (upstream, (dead, _held)) = (standalone().await, closed_port());
    let gateway = gateway_with(|options| {
        options.upstream = format!("{dead},{}", upstream.listen_address()).parse().ok();
        options.etcd = Some(rmqcore::gateway::Etcd::new(dead.to_string().parse().unwrap()));
    })
    .await;
    let admin = gateway.admin_address();
    assert_eq!(http_status(admin, "/readyz").await, 200);
    assert!(http_get(admin, "/metrics", "").await.contains("\nrmq_gateway_etcd_up 0\n"));
    let status =
        crate::support::rmqctl::command(&["status", "--json", "--admin", &admin.to_string()]);
    let status = &crate::support::rmqctl::finish(status).await.json(1)[0];
    assert_eq!([&status["upstreams"][0]["up"], &status["upstreams"][1]["up"]], [false, true]);
    assert_eq!(
        [&status["storage"]["kind"], &status["storage"]["up"]],
        [&json!("etcd"), &json!(false)]
    );
}

#[tokio::test]
async fn probes_need_no_token_and_an_unknown_path_is_no_success() {
    let gateway = gateway_with(|options| options.admin_token = "s3cret".parse().ok()).await;
    let admin = gateway.admin_address();
    let socket = tokio::net::TcpStream::connect(admin).await.unwrap();
    let (mut http2, driver) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(driver);
    for (path, status) in [("/healthz", 200), ("/readyz", 200), ("/health", 404), ("/metrics", 401)]
    {
        assert_eq!(http_status(admin, path).await, status, "{path}");
        let request = http::Request::get(format!("http://localhost{path}")).body(()).unwrap();
        let reply = http2.send_request(request, true).unwrap().0.await.unwrap();
        assert_eq!(reply.status(), status, "{path} over HTTP/2");
    }
}

#[tokio::test]
async fn a_certificates_expiry_is_in_the_status_and_the_metrics() {
    let TestCertificate { cert_file, key_file, .. } = &TestCertificate::generate();
    let gateway =
        gateway_with(|o| o.certificate = Some(Certificate::new(cert_file, key_file))).await;
    let admin = gateway.admin_address();
    // The default of the test's certificate generator.
    let expected = json!([{"port": "client", "expires": "4096-01-01T00:00:00Z"}]);
    assert_eq!(ask_json(admin, &["status"]).await[0]["certificates"], expected);
    let series = "certificate_expiry_timestamp_seconds{port=\"client\"}";
    assert_eq!(metric(admin, series).await, 67_090_118_400);
}
