//! The cluster, and not the gateway, decides who gets in.

use ring::hmac;
use rmqcore::wire::v2::Code;
use rmqcore::{ClientType, Config, Session};

use crate::server::{credentials, gateway, variable};
use crate::support::app::{done, states};
use crate::support::raw::{RawClient, consumer, producer};
use crate::support::{listed, listed_ids};

pub const TOPIC: &str = "gateway-normal-1";

pub fn signed(client: RawClient, access_key: &str, secret_key: &str) -> RawClient {
    let time = "20260102T030405Z";
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret_key.as_bytes());
    let signature = hex::encode(hmac::sign(&key, time.as_bytes()));
    let header = format!(
        "MQv2-HMAC-SHA1 Credential={access_key}, SignedHeaders=x-mq-date-time, Signature={signature}"
    );
    client.with("x-mq-date-time", time).with("authorization", &header)
}

pub async fn member(listen: std::net::SocketAddr, id: &str) -> RawClient {
    let (access_key, secret_key) = credentials().unwrap_or_default();
    signed(RawClient::connect(listen, id).await, &access_key, &secret_key)
}

#[tokio::test]
async fn a_wrong_key_is_refused_and_never_listed_exactly_when_the_acl_is_on() {
    let audit = tempfile::NamedTempFile::new().unwrap();
    let mut gateway = gateway(&["--audit-log", audit.path().to_str().unwrap()]).await;
    let stranger = signed(RawClient::connect(gateway.listen, "stranger").await, "app", "wrong");
    let mut stream = stranger.open(producer(TOPIC, &[("app", "trusted")])).await.unwrap();
    let verdict = stream.next().await.unwrap().unwrap().status.unwrap().code();

    let _session = member(gateway.listen, "member").await.session(producer(TOPIC, &[])).await;
    stranger.with("x-mq-client-id", "member").terminate().await;
    let listed = listed_ids(gateway.admin).await;
    gateway.process.signal("TERM");
    gateway.process.exit().await;
    let first_record = std::fs::read_to_string(&audit).unwrap().lines().next().unwrap().to_owned();
    let first_record: serde_json::Value = serde_json::from_str(&first_record).unwrap();

    let expected = match credentials() {
        Some(_) => (Code::Unauthorized, "refusal", "member".to_owned()),
        None => (Code::Ok, "connect", "stranger".to_owned()),
    };
    assert_eq!((verdict, first_record["event"].as_str().unwrap(), listed.concat()), expected);
}

#[tokio::test]
async fn a_wrong_key_that_gets_no_route_is_audited_exactly_when_the_acl_is_on() {
    let audit = tempfile::NamedTempFile::new().unwrap();
    let mut gateway = gateway(&["--audit-log", audit.path().to_str().unwrap()]).await;
    let stranger = signed(RawClient::connect(gateway.listen, "lost-key").await, "app", "wrong");
    stranger.route(TOPIC).await.unwrap();
    gateway.process.signal("TERM");
    gateway.process.exit().await;
    let records = std::fs::read_to_string(&audit).unwrap();
    assert_eq!(records.contains(r#""code":40100"#), credentials().is_some(), "{records}");
}

#[tokio::test]
async fn a_forged_identity_header_gains_nothing() {
    let gateway = gateway(&[]).await;
    let honest = member(gateway.listen, "forger").await;
    let forger = honest.clone().with("x-mq-authorization-ak", "admin");
    let expected = if credentials().is_some() { Code::Unauthorized } else { Code::Ok };
    for client in [honest, forger] {
        assert_eq!(client.send(TOPIC, b"x").await.unwrap().code(), Code::Ok);
        assert_eq!(client.send("forbidden", b"x").await.unwrap().code(), expected);
    }
}

#[tokio::test]
async fn an_unknown_group_is_listed_only_in_the_mode_that_accepts_it() {
    let gateway = gateway(&[]).await;
    let client = member(gateway.listen, "lost").await;
    let outcome = match client.open(consumer("no-such-group", TOPIC, &[])).await {
        Ok(mut stream) => stream.next().await.map(|_| stream),
        Err(refusal) => Err(refusal),
    };
    let accepted = variable("RMQ_TEST_MODE") == "cluster";
    assert_eq!(outcome.is_ok(), accepted, "{:?}", outcome.as_ref().err());
    assert_eq!(listed(gateway.admin).await.len(), usize::from(accepted));
}

#[tokio::test]
async fn a_client_beside_the_cluster_is_steered_by_an_inline_gateway_without_a_signature() {
    let gateway = gateway(&[]).await;
    let (access_key, secret_key) = credentials().unwrap_or_default();
    let mut config = Config::builder(ClientType::Producer);
    config.set("endpoints", format!("http://{}", variable("RMQ_TEST_ENDPOINT")));
    config.set("control.endpoints", format!("http://{}", gateway.listen));
    config.set("access-key", access_key).set("secret-key", secret_key);
    for patience in ["request-timeout", "startup-timeout", "control.startup-wait"] {
        config.set(patience, "60s");
    }
    let session = Session::new(config.build().unwrap()).unwrap();
    session.start().await.unwrap();
    let set = done(gateway.admin, "set send-timeout 9s").await;
    assert_eq!(states(&set), [(session.client_id(), "applied")].into());
}
