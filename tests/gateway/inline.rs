//! Relaying: what must cross unchanged, what must not cross, and an upstream that fails.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use http_body::Frame;
use http_body_util::BodyExt;
use prost::Message;
use rmqcore::wire::v2::{self, Code, Status};

use crate::fixtures::{closed_port, gateway_with, inline, join, standalone};
use crate::scripted::{Scripted, call_raw, field, packet};
use crate::support::raw::{RawClient, endpoints, producer};
use crate::support::{eventually, in_time, listed_ids};

pub const SERVICE: &str = "/apache.rocketmq.v2.MessagingService";

pub fn status_reply(code: Code) -> Vec<u8> {
    field(1, &Status::new(code, "scripted").encode_to_vec())
}

async fn scene() -> (Scripted, rmqcore::gateway::Gateway, RawClient) {
    let upstream = Scripted::start().await;
    let gateway = inline(upstream.address).await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    (upstream, gateway, client)
}

#[tokio::test]
async fn an_unknown_call_crosses_with_its_bytes_deadline_headers_and_trailers() {
    let (mut upstream, _gateway, client) = scene().await;
    let client =
        client.with("grpc-timeout", "1H").with("authorization", "signed").with("x-new", "1");
    let not_protobuf = vec![0xff; 5 << 20];
    let caller = async {
        let (head, body) =
            call_raw(&client, "/future.Service/Call", packet(&not_protobuf)).await.into_parts();
        (head, body.collect().await.unwrap())
    };
    let server = async {
        let mut call = upstream.next().await;
        assert_eq!(call.path, "/future.Service/Call");
        for (name, value) in [("grpc-timeout", "1H"), ("authorization", "signed"), ("x-new", "1")] {
            assert_eq!(call.headers[name], value);
        }
        assert!(call.read().await == not_protobuf);
        call.send(&not_protobuf).await;
        call.finish(tonic::Status::data_loss("as given")).await;
    };
    let ((head, body), ()) = tokio::join!(caller, server);
    assert_eq!(head.headers["x-from-upstream"], "head");
    let trailers = body.trailers().unwrap();
    assert_eq!(trailers["x-from-upstream"], "tail");
    let status = tonic::Status::from_header_map(trailers).unwrap();
    assert_eq!((status.code(), status.message()), (tonic::Code::DataLoss, "as given"));
    assert!(body.to_bytes() == packet(&not_protobuf));
}

#[tokio::test]
async fn cancelling_a_call_cancels_it_upstream() {
    let (mut upstream, _gateway, client) = scene().await;
    let mut request = client.request(v2::ReceiveMessageRequest::default());
    request.set_timeout(Duration::from_secs(3600));
    let poll = client.stub().receive_message(request).await.unwrap();
    let call = upstream.next().await;
    assert!(!call.reply.is_closed());
    drop(poll);
    in_time(call.reply.closed()).await;
}

#[tokio::test]
async fn a_client_that_does_not_read_holds_the_upstream_back() {
    const CHUNK: usize = 256 << 10;
    let (mut upstream, _gateway, client) = scene().await;
    let unread = call_raw(&client, "/future.Service/Flood", packet(b"")).await;
    let flood = upstream.next().await;
    let mut sent = 0;
    // Each heartbeat's round trip gives the flood time to move, and shows that it blocks no other call.
    for _ in 0..100 {
        if flood.reply.try_send(Frame::data(Bytes::from(vec![0; CHUNK]))).is_ok() {
            sent += CHUNK;
        }
        assert_eq!(upstream.serve(client.heartbeat(), &status_reply(Code::Ok)).await.0, Code::Ok);
    }
    assert!((1 << 20..10 << 20).contains(&sent), "{sent} of {} bytes were taken", 100 * CHUNK);
    let (body, ()) =
        tokio::join!(unread.into_body().collect(), flood.finish(tonic::Status::ok("")));
    assert_eq!(body.unwrap().to_bytes().len(), sent);
}

#[tokio::test]
async fn the_headers_that_a_proxy_trusts_are_the_gateways_own() {
    let (mut upstream, gateway, mut forger) = scene().await;
    let dropped = ["x-mq-authorization-ak", "rpc-local-address", "proxy_protocol_addr"];
    for name in dropped.into_iter().chain(["rpc-remote-address", "x-mq-channel-id"]) {
        forger.headers.append(name, "forged".parse().unwrap());
        forger.headers.append(name, "forged again".parse().unwrap());
    }
    forger.headers.append("x-mq-client-id", "forged".parse().unwrap());
    let (_session, first) = upstream.accept(&forger, producer("orders", &[])).await;
    let (_, again) = upstream.serve(forger.heartbeat(), &status_reply(Code::Ok)).await;
    let other = RawClient::connect(gateway.listen_address(), "b").await;
    let (_, other) = upstream.serve(other.heartbeat(), &status_reply(Code::Ok)).await;

    for call in [&first, &again] {
        assert!(!format!("{:?}", call.headers).contains("forged"), "{:?}", call.headers);
        assert!(dropped.iter().all(|name| !call.headers.contains_key(*name)));
    }
    let listed = crate::support::listed(gateway.admin_address()).await;
    assert_eq!(first.headers["rpc-remote-address"], listed[0].address);
    assert_ne!(listed[0].address, first.peer.to_string());
    let identity =
        |call: &crate::scripted::Call| (call.peer, call.headers["x-mq-channel-id"].clone());
    assert_eq!(identity(&first), identity(&again));
    assert_ne!(identity(&first).0, identity(&other).0);
    assert_ne!(identity(&first).1, identity(&other).1);
}

/// A `MessageQueue` on a broker at `at`, with a field from the future at each level.
fn queue(broker_name: &str, at: &v2::Endpoints) -> Vec<u8> {
    let broker =
        [field(1, broker_name.as_bytes()), field(3, &at.encode_to_vec()), field(90, b"new")];
    [field(91, b"new"), field(4, &broker.concat()), vec![2 << 3, 7]].concat()
}

fn route(at: [&v2::Endpoints; 2]) -> Vec<u8> {
    let queues = [field(2, &queue("a", at[0])), field(2, &queue("b", at[1]))].concat();
    [status_reply(Code::Ok), queues, field(92, b"new")].concat()
}

fn assignment(at: [&v2::Endpoints; 2]) -> Vec<u8> {
    let one = |name, at| field(2, &[field(1, &queue(name, at)), field(93, b"new")].concat());
    [status_reply(Code::Ok), one("a", at[0]), one("b", at[1])].concat()
}

fn at(address: &str) -> v2::Endpoints {
    endpoints(address.parse::<SocketAddr>().unwrap())
}

#[tokio::test]
async fn routes_and_assignments_name_the_gateway_and_keep_every_other_byte() {
    let (proxy, connected_to) = (at("127.0.0.9:8081"), at("127.0.0.77:18091"));
    for advertise in [None, Some("127.0.0.200:443")] {
        let mut upstream = Scripted::start().await;
        let gateway = gateway_with(|options| {
            options.upstream = Some(upstream.address.to_string().parse().unwrap());
            options.advertise = advertise.map(|address| address.parse().unwrap());
        })
        .await;
        let client = RawClient::connect(gateway.listen_address(), "a").await;
        let own = advertise.map_or(connected_to.clone(), at);
        let calls = [
            ("QueryRoute", 2, route([&proxy; 2]), route([&own; 2])),
            ("QueryAssignment", 3, assignment([&proxy; 2]), assignment([&own; 2])),
        ];
        for (name, endpoints_field, given, expected) in calls {
            let question = packet(&field(endpoints_field, &connected_to.encode_to_vec()));
            let caller = async {
                let response = call_raw(&client, &format!("{SERVICE}/{name}"), question).await;
                response.into_body().collect().await.unwrap()
            };
            let (reply, _) = upstream.serve(caller, &given).await;
            assert_eq!(reply.trailers().unwrap()["x-from-upstream"], "tail");
            assert_eq!(reply.to_bytes(), packet(&expected), "{name}");
        }
    }
}

#[tokio::test]
async fn a_route_to_several_proxies_is_refused_with_the_way_out() {
    let (mut upstream, _gateway, client) = scene().await;
    let local_mode = route([&at("127.0.0.8:8081"), &at("127.0.0.9:8081")]);
    let reply = upstream.serve(client.route("orders"), &local_mode).await.0.unwrap();
    assert_eq!(reply.message_queues, []);
    let status = reply.status.unwrap();
    assert_eq!(status.code(), Code::Unsupported);
    assert!(status.message.contains("control.endpoints"), "{status:?}");

    let cut_short = &local_mode[..local_mode.len() - 1];
    let fault = upstream.serve(client.route("orders"), cut_short).await.0.unwrap_err();
    assert!(fault.message().contains("bad route"), "{fault}");
}

#[tokio::test]
async fn topics_on_different_local_mode_brokers_are_refused_but_a_broker_may_move() {
    let (mut upstream, _gateway, client) = scene().await;
    for (name, address, expected) in [
        ("a", "127.0.0.8:8081", Code::Ok),
        ("a", "127.0.0.7:8081", Code::Ok),
        ("b", "127.0.0.9:8081", Code::Unsupported),
        // As in cluster mode: the host that the client asked with.
        ("c", "127.0.0.1:8081", Code::Ok),
    ] {
        let endpoints = Some(endpoints(address.parse().unwrap()));
        let broker = Some(v2::Broker { name: name.to_owned(), id: 0, endpoints });
        let message_queues = vec![v2::MessageQueue { broker, ..Default::default() }];
        let route = v2::QueryRouteResponse { status: Some(v2::Status::ok()), message_queues };
        let reply = upstream.serve(client.route("orders"), &route.encode_to_vec()).await.0.unwrap();
        assert_eq!(reply.status.unwrap().code(), expected, "{name} at {address}");
    }
}

#[tokio::test]
async fn an_upstream_that_is_closed_or_silent_gives_unavailable() {
    let (closed, _held) = closed_port();
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    for upstream in [closed, silent.local_addr().unwrap()] {
        let gateway = inline(upstream).await;
        let connect = async || RawClient::connect(gateway.listen_address(), "a").await;
        let (first, second) = (connect().await, connect().await);
        let (route, stream) =
            in_time(async { tokio::join!(first.route("t"), second.open(producer("t", &[]))) })
                .await;
        for fault in [route.unwrap_err(), stream.err().unwrap()] {
            assert_eq!(fault.code(), tonic::Code::Unavailable);
            assert!(fault.message().contains(&upstream.to_string()), "{fault}");
            assert!(
                fault.message().contains("--upstream") && !fault.message().contains('`'),
                "{fault}"
            );
        }
    }
}

#[tokio::test]
async fn losing_the_upstream_fails_open_calls_and_the_client_gets_through_once_it_is_back() {
    let (mut upstream, gateway, client) = scene().await;
    let (mut session, _telemetry) = upstream.accept(&client, producer("orders", &[])).await;
    let poll = client.stub().receive_message(client.request(Default::default())).await;
    let (address, _polled) = (upstream.address, upstream.next().await);
    drop(upstream);

    assert_eq!(session.error().await.code(), tonic::Code::Unavailable);
    let fault = in_time(poll.unwrap().into_inner().message()).await.unwrap_err();
    assert_eq!(fault.code(), tonic::Code::Unavailable);
    assert_eq!(listed_ids(gateway.admin_address()).await, [""; 0]);

    let _back = gateway_with(|options| options.listen = address).await;
    eventually("a route", async || client.route("orders").await.is_ok()).await;
}

#[tokio::test]
async fn a_client_id_keeps_to_one_proxy_and_a_dead_proxy_is_passed_over() {
    let (proxies, (dead, _held)) = ([standalone().await, standalone().await], closed_port());
    let list = format!("{},{dead};{}", proxies[0].listen_address(), proxies[1].listen_address());
    let gateway = gateway_with(|options| options.upstream = Some(list.parse().unwrap())).await;
    let mut sessions = Vec::new();
    for n in (0..32).chain(0..32) {
        sessions.push(join(gateway.listen_address(), &format!("c{n}"), producer("t", &[])).await);
    }
    let first = listed_ids(proxies[0].admin_address()).await.len();
    let second = listed_ids(proxies[1].admin_address()).await.len();
    assert!(first > 0 && second > 0 && first + second == 32, "{first} and {second}");
}

#[tokio::test]
async fn a_gateway_that_is_its_own_upstream_says_so() {
    let address = closed_port().0;
    let gateway = gateway_with(|options| {
        options.listen = address;
        options.upstream = Some(address.to_string().parse().unwrap());
    })
    .await;
    let fault =
        RawClient::connect(gateway.listen_address(), "a").await.route("t").await.unwrap_err();
    assert!(fault.message().contains("leads back to itself"), "{fault}");
}

#[tokio::test]
async fn a_local_mode_broker_may_be_replaced_by_one_of_another_name() {
    let (mut upstream, gateway, client) = scene().await;
    let on =
        |name, address| [status_reply(Code::Ok), field(2, &queue(name, &at(address)))].concat();
    upstream.serve(client.route("orders"), &on("old", "127.0.0.8:8081")).await.0.unwrap();
    let address = upstream.address;
    drop(upstream);
    eventually("the loss is noticed", async || client.route("orders").await.is_err()).await;

    let mut upstream = Scripted::at(address, None).await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    let reply = upstream.serve(client.route("orders"), &on("new", "127.0.0.9:8081")).await.0;
    assert_eq!(reply.unwrap().status.unwrap().code(), Code::Ok);
}
