//! What the gateway refuses, standalone and inline alike.

use std::collections::BTreeMap;

use prost::Message;
use rmqcore::wire::v2::telemetry_command::Command;
use rmqcore::wire::v2::{Code, Settings, TelemetryCommand};

use crate::fixtures::{inline, join, standalone};
use crate::inline::SERVICE;
use crate::scripted::{call_raw, field, packet};
use crate::support::raw::{RawClient, producer};
use crate::support::{listed, listed_ids};

#[derive(serde::Deserialize)]
struct Vector {
    name: String,
    properties: BTreeMap<String, String>,
    violation: Option<String>,
}

#[tokio::test]
async fn each_kind_of_bad_properties_gets_40021_and_leaves_no_entry() {
    let (alone, upstream) = (standalone().await, standalone().await);
    for gateway in [alone, inline(upstream.listen_address()).await] {
        for line in include_str!("../vectors/client-properties.jsonl").lines() {
            let Vector { name, properties, violation } = serde_json::from_str(line).unwrap();
            let client = RawClient::connect(gateway.listen_address(), "a").await;
            let settings = Settings { client_properties: properties.clone(), ..producer("t", &[]) };
            let mut stream = client.open(settings).await.unwrap();
            if violation.is_some() {
                let refusal = stream.refusal().await;
                assert_eq!(refusal.code, 40021, "{name}");
                let end = stream.error().await;
                assert_eq!(
                    (end.code(), end.message()),
                    (tonic::Code::InvalidArgument, &*refusal.message)
                );
            } else {
                stream.settings().await;
                assert_eq!(
                    listed(gateway.admin_address()).await[0].properties,
                    properties,
                    "{name}"
                );
                stream.close().await;
            }
            assert_eq!(listed(gateway.admin_address()).await, [], "{name}");
        }
    }
}

#[tokio::test]
async fn a_bad_update_ends_the_stream_and_unlists_the_client() {
    let gateway = standalone().await;
    let mut stream = join(gateway.listen_address(), "a", producer("t", &[("app", "x")])).await;
    stream.send(None, Command::Settings(producer("t", &[("app", "y"), ("no good", "z")])));
    assert_eq!(stream.refusal().await.code, 40021);
    assert_eq!(listed(gateway.admin_address()).await, []);
}

#[tokio::test]
async fn a_missing_blank_or_huge_client_id_gets_40017() {
    let upstream = standalone().await;
    let gateway = inline(upstream.listen_address()).await;
    let client = RawClient::connect(gateway.listen_address(), "").await;
    let mut nameless = client.clone();
    nameless.headers.remove("x-mq-client-id");
    for client in [nameless, client.clone().with("x-mq-client-id", &"x".repeat(513)), client] {
        let mut stream = client.open(producer("t", &[])).await.unwrap();
        assert_eq!(stream.refusal().await.code, 40017);
        assert_eq!(stream.error().await.code(), tonic::Code::InvalidArgument);
        assert_eq!(client.heartbeat().await, Code::ClientIdRequired);
    }
}

#[tokio::test]
async fn a_command_that_is_too_large_or_unreadable_ends_only_its_own_stream() {
    let gateway = standalone().await;
    let _bystander = join(gateway.listen_address(), "b", producer("t", &[])).await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    let unreadable_agent = field(2, &field(7, &field(2, &[0xff])));
    for (body, cause) in [
        (vec![0, 0xff, 0xff, 0xff, 0xff].into(), "limit of 262144"),
        (vec![1, 0, 0, 0, 0].into(), "compress"),
        (vec![0, 0, 0, 0, 9, 1].into(), "inside a message"),
        (packet(&unreadable_agent), "user_agent"),
    ] {
        let response = call_raw(&client, &format!("{SERVICE}/Telemetry"), body).await;
        let body = http_body_util::BodyExt::collect(response.into_body()).await.unwrap();
        let status = tonic::Status::from_header_map(body.trailers().unwrap()).unwrap();
        assert!(status.message().contains(cause), "{status}");
    }

    let mut accepted = client.session(producer("t", &[])).await;
    accepted.send(None, Command::Settings(producer(&"t".repeat(300 << 10), &[])));
    assert_eq!(accepted.error().await.code(), tonic::Code::ResourceExhausted);
    assert_eq!(listed_ids(gateway.admin_address()).await, ["b"]);
}

#[tokio::test]
async fn a_property_that_is_not_utf8_gets_40021() {
    let gateway = standalone().await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    for (key, value) in [(&b"app"[..], &b"\xff"[..]), (b"app\xff", b"x")] {
        let entry = field(9, &[field(1, key), field(2, value)].concat());
        let command = field(2, &[producer("t", &[]).encode_to_vec(), entry].concat());
        let response = call_raw(&client, &format!("{SERVICE}/Telemetry"), packet(&command)).await;
        let body = http_body_util::BodyExt::collect(response.into_body()).await.unwrap();
        let end = tonic::Status::from_header_map(body.trailers().unwrap()).unwrap();
        assert_eq!(end.code(), tonic::Code::InvalidArgument);
        let refusal = TelemetryCommand::decode(&body.to_bytes()[5..]).unwrap().status.unwrap();
        assert_eq!(refusal.code, 40021);
        assert!(refusal.message.contains("\"app"), "{refusal:?}");
    }
    assert_eq!(listed(gateway.admin_address()).await, []);
}
