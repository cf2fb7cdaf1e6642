//! Clients on one upstream connection: each keeps its identity, and none can hold up another.

use std::collections::BTreeMap;

use bytes::Bytes;
use http_body::Frame;
use rmqcore::gateway::Gateway;
use rmqcore::wire::v2::Code;

use crate::fixtures::gateway_with;
use crate::inline::status_reply;
use crate::scripted::{Call, Scripted, call_raw, packet};
use crate::support::raw::{RawClient, producer};
use crate::support::{eventually, in_time, listed_ids};

async fn sharing_after(count: usize, upstream: &Scripted) -> Gateway {
    gateway_with(|options| {
        options.upstream = Some(upstream.address.to_string().parse().unwrap());
        options.share_upstream_after = count;
    })
    .await
}

/// The upstream's view of a heartbeat that got through.
async fn beat(upstream: &mut Scripted, client: &RawClient) -> Call {
    let (code, call) = upstream.serve(client.heartbeat(), &status_reply(Code::Ok)).await;
    assert_eq!(code, Code::Ok);
    call
}

/// Two clients that the upstream sees on one connection.
async fn neighbours(upstream: &mut Scripted) -> (Gateway, RawClient, RawClient) {
    let gateway = sharing_after(0, upstream).await;
    let a = RawClient::connect(gateway.listen_address(), "a").await;
    let b = RawClient::connect(gateway.listen_address(), "b").await;
    assert_eq!(beat(upstream, &a).await.peer, beat(upstream, &b).await.peer);
    (gateway, a, b)
}

#[tokio::test]
async fn clients_beyond_the_count_share_as_far_as_the_upstreams_call_limit_allows() {
    for (max_calls, expected) in
        [(None, vec![1, 1, 2, 16]), (Some(1000), vec![1, 1, 4, 7, 7]), (Some(100), vec![1; 20])]
    {
        let mut upstream = Scripted::allowing(max_calls).await;
        let gateway = sharing_after(2, &upstream).await;
        let (mut clients, mut seen) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for n in 0..20 {
            let client = RawClient::connect(gateway.listen_address(), &format!("c{n}")).await;
            let (first, again) =
                (beat(&mut upstream, &client).await, beat(&mut upstream, &client).await);
            assert_eq!(first.peer, again.peer);
            seen.entry(first.peer).or_default().push(first.headers);
            clients.push(client);
        }
        let mut sizes = Vec::from_iter(seen.values().map(Vec::len));
        sizes.sort();
        assert_eq!(sizes, expected);
        for header in ["x-mq-channel-id", "rpc-remote-address"] {
            let values = seen.values().flatten().map(|headers| &headers[header]);
            assert_eq!(std::collections::HashSet::<_>::from_iter(values).len(), 20, "{header}");
        }
    }
}

#[tokio::test]
async fn a_client_that_reads_none_of_its_replies_does_not_hold_up_its_neighbour() {
    // Together far more than the window of an unshared connection.
    const FLOODS: usize = 200;
    let mut upstream = Scripted::start().await;
    let (_gateway, deaf, neighbour) = neighbours(&mut upstream).await;
    let mut floods = Vec::new();
    for _ in 0..FLOODS {
        let unread = call_raw(&deaf, "/future.Service/Flood", packet(b"")).await;
        floods.push((unread, upstream.next().await));
    }
    let chunk = Bytes::from(vec![0; 512 << 10]);
    for (_, flood) in &floods {
        flood.reply.send(Frame::data(chunk.clone())).await.unwrap();
        beat(&mut upstream, &neighbour).await;
    }
}

#[tokio::test]
async fn a_client_cannot_take_its_neighbours_part_of_the_upstreams_call_limit() {
    let mut upstream = Scripted::allowing(Some(256)).await;
    let (_gateway, greedy, neighbour) = neighbours(&mut upstream).await;
    let mut polls = tokio::task::JoinSet::new();
    for greedy in std::iter::repeat_n(greedy.clone(), 128) {
        polls.spawn(async move {
            let _open = call_raw(&greedy, "/future.Service/Poll", packet(b"")).await;
            std::future::pending::<()>().await;
        });
    }
    let mut open = Vec::new();
    while open.len() < 128 {
        open.push(upstream.next().await);
    }
    let fault = in_time(greedy.route("t")).await.unwrap_err();
    assert_eq!(fault.code(), tonic::Code::ResourceExhausted);
    assert_eq!(beat(&mut upstream, &neighbour).await.headers["x-mq-client-id"], "b");
}

#[tokio::test]
async fn a_lease_that_a_client_has_given_up_is_taken_again() {
    let mut upstream = Scripted::allowing(Some(512)).await;
    let (gateway, stayer, _neighbour) = neighbours(&mut upstream).await;
    let shared = beat(&mut upstream, &stayer).await.peer;
    for n in 0..6 {
        let visitor = RawClient::connect(gateway.listen_address(), &format!("v{n}")).await;
        let (session, call) = upstream.accept(&visitor, producer("t", &[])).await;
        assert_eq!(call.peer, shared, "visitor {n}");
        drop((visitor, session));
        in_time(call.reply.closed()).await;
        eventually("it is gone", async || listed_ids(gateway.admin_address()).await.is_empty())
            .await;
    }
}

#[tokio::test]
async fn malformed_status_details_from_the_upstream_end_only_their_call() {
    let mut upstream = Scripted::start().await;
    let (_gateway, client, _neighbour) = neighbours(&mut upstream).await;
    let (mut session, telemetry) = upstream.accept(&client, producer("t", &[])).await;
    let refuse = async {
        let route = upstream.next().await;
        let trailers = [("grpc-status", "7"), ("grpc-status-details-bin", "!")]
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        route.reply.send(Frame::trailers(trailers.into_iter().collect())).await.unwrap();
    };
    let path = "/apache.rocketmq.v2.MessagingService/QueryRoute";
    let (reply, ()) = tokio::join!(call_raw(&client, path, packet(b"")), refuse);
    in_time(http_body_util::BodyExt::collect(reply.into_body())).await.unwrap();
    telemetry.finish(tonic::Status::aborted("still served")).await;
    assert_eq!(session.error().await.message(), "still served");
}

#[tokio::test]
async fn headers_that_would_close_a_shared_connection_stop_at_the_gateway() {
    let mut upstream = Scripted::start().await;
    let (_gateway, client, neighbour) = neighbours(&mut upstream).await;
    for value in ["x".repeat(11 << 10), "\\".repeat(5 << 10)] {
        let fault = in_time(client.clone().with("x-large", &value).route("t")).await.unwrap_err();
        assert_eq!(fault.code(), tonic::Code::ResourceExhausted);
    }
    beat(&mut upstream, &neighbour).await;
}

#[tokio::test]
async fn a_client_leaves_alone_and_a_lost_connection_sends_all_its_clients_away() {
    let mut upstream = Scripted::start().await;
    let (gateway, a, b) = neighbours(&mut upstream).await;
    let c = RawClient::connect(gateway.listen_address(), "c").await;
    let (mut first, _call) = upstream.accept(&a, producer("t", &[])).await;
    let (mut second, _call) = upstream.accept(&b, producer("t", &[])).await;
    let (third, call) = upstream.accept(&c, producer("t", &[])).await;
    drop((c, third));
    in_time(call.reply.closed()).await;
    eventually("c is gone", async || listed_ids(gateway.admin_address()).await == ["a", "b"]).await;

    let address = upstream.address;
    drop(upstream);
    for session in [&mut first, &mut second] {
        assert_eq!(session.error().await.code(), tonic::Code::Unavailable);
    }
    let _back = gateway_with(|options| options.listen = address).await;
    for client in [a, b] {
        eventually("a route", async || client.route("t").await.is_ok()).await;
    }
}
