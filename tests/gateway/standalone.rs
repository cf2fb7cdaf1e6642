//! A gateway with no upstream, standing in for a proxy.

use rmqcore::gateway::{Gateway, Options};
use rmqcore::wire::v2::settings::PubSub;
use rmqcore::wire::v2::{self, Code};
use serde_json::json;

use crate::support::raw::{RawClient, consumer, endpoints, producer};
use crate::support::rmqctl::{GatewayProcess, ask_json};
use crate::support::{eventually, listed_ids};

#[tokio::test]
async fn rmqctl_lists_a_client_of_its_own_gateway_until_it_goes() {
    let mut gateway = GatewayProcess::start(GatewayProcess::command(&[])).await;
    let client = RawClient::connect(gateway.listen, "a").await;
    let session = client.session(consumer("billing", "orders", &[("app", "shop")])).await;

    let clients = ask_json(gateway.admin, &["clients"]).await;
    let address = clients[0]["address"].as_str().unwrap();
    assert!(address.starts_with("127.0.0.1:"), "{address}");
    let expected = json!([{
        "client_id": "a", "type": "simple-consumer", "language": "go", "version": "1.2.3",
        "address": address, "group": "billing", "topics": ["orders"], "properties": {"app": "shop"},
    }]);
    assert_eq!(clients, expected);

    drop(session);
    eventually("it is gone", async || listed_ids(gateway.admin).await.is_empty()).await;
    gateway.process.signal("INT");
    assert!(gateway.process.exit().await.success());
}

#[tokio::test]
async fn a_route_leads_back_to_the_endpoints_that_the_client_used() {
    let gateway = Gateway::start(Options::ephemeral()).await.unwrap();
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    let route = client.route("orders").await.unwrap();
    let [queue] = &route.message_queues[..] else { panic!("{route:?}") };
    assert_eq!(queue.broker.clone().unwrap().endpoints, Some(endpoints(gateway.listen_address())));
    assert_eq!(queue.permission(), v2::Permission::ReadWrite);
    assert_eq!(client.route("no spaces").await.unwrap().status.unwrap().code(), Code::IllegalTopic);
}

#[tokio::test]
async fn settings_come_back_with_a_stock_proxys_values() {
    let gateway = Gateway::start(Options::ephemeral()).await.unwrap();
    let client = RawClient::connect(gateway.listen_address(), "a").await;

    let reply = client.open(producer("orders", &[("app", "shop")])).await.unwrap().settings().await;
    let Some(PubSub::Publishing(publishing)) = reply.pub_sub else { panic!("{reply:?}") };
    assert_eq!((publishing.max_body_size, publishing.validate_message_type), (4 << 20, true));
    assert_eq!(reply.backoff_policy.unwrap().max_attempts, 3);
    assert_eq!(reply.client_properties["app"], "shop");

    let reply = client.open(consumer("billing", "orders", &[])).await.unwrap().settings().await;
    let Some(PubSub::Subscription(subscription)) = reply.pub_sub else { panic!("{reply:?}") };
    assert_eq!(subscription.receive_batch_size, Some(32));
    assert_eq!(subscription.long_polling_timeout.unwrap().seconds, 20);
    assert_eq!(reply.backoff_policy.unwrap().max_attempts, 17);

    let refused = client.open(consumer("no spaces", "orders", &[])).await.unwrap().next().await;
    assert_eq!(refused.unwrap_err().code(), tonic::Code::InvalidArgument);
}

#[tokio::test]
async fn a_heartbeat_is_recognised_only_between_settings_and_termination() {
    let gateway = Gateway::start(Options::ephemeral()).await.unwrap();
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    assert_eq!(client.heartbeat().await, Code::UnrecognizedClientType);
    let mut session = client.session(producer("orders", &[])).await;
    assert_eq!(client.heartbeat().await, Code::Ok);
    assert_eq!(client.terminate().await, Code::Ok);
    assert_eq!(client.heartbeat().await, Code::UnrecognizedClientType);
    session.update(producer("orders", &[])).await;
    assert_eq!(client.heartbeat().await, Code::Ok);
    session.close().await;
    gateway.shutdown().await;
}

#[tokio::test]
async fn message_calls_are_refused_with_a_hint() {
    let gateway = Gateway::start(Options::ephemeral()).await.unwrap();
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    let status = client.send("orders", b"x").await.unwrap();
    assert_eq!(status.code(), Code::NotImplemented);
    assert!(status.message.contains("--upstream"), "{status:?}");

    let receive = client.request(v2::ReceiveMessageRequest::default());
    let first = client.stub().receive_message(receive).await.unwrap().into_inner().message().await;
    let content = first.unwrap().unwrap().content;
    let Some(v2::receive_message_response::Content::Status(status)) = content else { panic!() };
    assert_eq!(status.code(), Code::NotImplemented);
}
