//! What happens to whole connections: GOAWAY, floods and limits.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use h2::client::SendRequest;
use http_body_util::BodyExt;
use rmqcore::wire::v2::Code;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::fixtures::{gateway_with, inline, standalone};
use crate::inline::{SERVICE, status_reply};
use crate::scripted::{NEVER_ANSWERED, Scripted, call_raw, packet};
use crate::support::raw::{RawClient, producer};
use crate::support::{eventually, in_time};

/// A connection that, unlike a channel, never reconnects.
async fn bare(address: SocketAddr) -> SendRequest<Bytes> {
    let socket = TcpStream::connect(address).await.unwrap();
    let (sender, driver) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(driver);
    sender
}

fn post(path: &str) -> http::Request<()> {
    http::Request::post(format!("http://gateway{path}")).body(()).unwrap()
}

#[tokio::test]
async fn an_upstreams_goaway_is_passed_on_at_once_and_open_calls_finish() {
    let mut upstream = Scripted::start().await;
    let gateway = inline(upstream.address).await;
    let mut sender = bare(gateway.listen_address()).await;
    let (reply, _) = sender.send_request(post("/future.Service/Poll"), true).unwrap();
    let (mut reply, call) = (in_time(reply).await.unwrap().into_body(), upstream.next().await);

    upstream.going_away.cancel();
    eventually("GOAWAY", async || {
        let refusal = sender.clone().ready().await.err();
        refusal.is_some_and(|why| why.is_go_away() && why.reason() == Some(h2::Reason::NO_ERROR))
    })
    .await;
    call.finish(tonic::Status::ok("")).await;
    assert_eq!(in_time(reply.trailers()).await.unwrap().unwrap()["grpc-status"], "0");
}

#[tokio::test]
async fn a_frozen_upstream_is_cut_off_and_one_that_is_only_slow_to_answer_is_not() {
    let open = async || {
        let mut upstream = Scripted::start().await;
        let gateway = inline(upstream.address).await;
        let mut sender = bare(gateway.listen_address()).await;
        let (reply, _) = sender.send_request(post("/future.Service/Poll"), true).unwrap();
        let (reply, call) = (in_time(reply).await.unwrap().into_body(), upstream.next().await);
        (sender, reply, call, upstream, gateway)
    };
    let (mut to_slow, mut from_slow, slow_call, _slow, _gateway) = open().await;
    let (mut to_frozen, mut from_frozen, _call, frozen, _other) = open().await;
    frozen.frozen.cancel();
    let mut unanswered = Vec::new();
    let keep_calling = async {
        loop {
            for sender in [&mut to_slow, &mut to_frozen] {
                unanswered.push(sender.send_request(post(NEVER_ANSWERED), true));
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
    };
    let end = tokio::select! {
        end = in_time(from_frozen.trailers()) => end,
        never = keep_calling => never,
    };
    assert_eq!(end.unwrap().unwrap()["grpc-status"], "14");
    // The slow upstream's ping may have left half a second later. No event marks its deadline.
    tokio::time::sleep(Duration::from_secs(1)).await;
    slow_call.finish(tonic::Status::ok("")).await;
    assert_eq!(in_time(from_slow.trailers()).await.unwrap().unwrap()["grpc-status"], "0");
}

#[tokio::test]
async fn a_drain_waits_for_a_client_to_read_the_end_of_a_reply() {
    let mut upstream = Scripted::start().await;
    let gateway = inline(upstream.address).await;
    let mut sender = bare(gateway.listen_address()).await;
    let (reply, _) = sender.send_request(post("/future.Service/Poll"), true).unwrap();
    let (mut reply, call) = (in_time(reply).await.unwrap().into_body(), upstream.next().await);
    // One byte over the client's window. A whole frame more would keep the call itself open.
    let payload = vec![0; 65_536 - packet(b"").len()];
    call.send(&payload).await;
    call.finish(tonic::Status::ok("")).await;
    let read_late = async {
        // Past the two ticks after which a connection with no call is closed.
        tokio::time::sleep(Duration::from_secs(5)).await;
        let mut size = 0;
        while let Some(data) = reply.data().await.transpose().unwrap() {
            size += data.len();
            reply.flow_control().release_capacity(data.len()).unwrap();
        }
        (size, reply.trailers().await.unwrap().unwrap())
    };
    let ((size, trailers), ()) =
        in_time(async { tokio::join!(read_late, gateway.shutdown()) }).await;
    assert_eq!((size, trailers["grpc-status"].as_bytes()), (packet(&payload).len(), &b"0"[..]));
}

#[tokio::test]
async fn calls_that_are_cancelled_together_do_not_cost_the_connection() {
    const CALLS: u32 = 500;
    const HEADERS: u8 = 1;
    const RST_STREAM: u8 = 3;
    const SETTINGS: u8 = 4;
    const GOAWAY: u8 = 7;
    let frame = |kind: u8, flags: u8, stream: u32, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags][..], &stream.to_be_bytes(), payload].concat()
    };
    // POST, http and `/`, from HPACK's fixed table, ending the headers and the stream.
    let call = |stream| frame(HEADERS, 5, stream, &[0x83, 0x86, 0x84]);
    let mut bytes =
        [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &frame(SETTINGS, 0, 0, &[])].concat();
    for stream in (1..2 * CALLS).step_by(2) {
        bytes.extend([call(stream), frame(RST_STREAM, 0, stream, &[0, 0, 0, 8])].concat());
    }
    let last = 2 * CALLS + 1;
    bytes.extend(call(last));

    let gateway = standalone().await;
    let mut socket = TcpStream::connect(gateway.listen_address()).await.unwrap();
    socket.write_all(&bytes).await.unwrap();
    loop {
        let mut head = [0; 9];
        in_time(socket.read_exact(&mut head)).await.unwrap();
        let [_, high, low, kind, _, stream @ ..] = head;
        assert_ne!(kind, GOAWAY);
        if (kind, u32::from_be_bytes(stream)) == (HEADERS, last) {
            break;
        }
        socket.read_exact(&mut vec![0; u16::from_be_bytes([high, low]).into()]).await.unwrap();
    }
}

#[tokio::test]
async fn a_requests_trailers_never_reach_the_upstream() {
    let mut upstream = Scripted::start().await;
    let gateway = inline(upstream.address).await;
    let mut sender = bare(gateway.listen_address()).await;
    let (_reply, mut request) = sender.send_request(post("/future.Service/Call"), false).unwrap();
    request.send_data(packet(b"x"), false).unwrap();
    let forged = ("x-mq-authorization-ak".parse().unwrap(), "admin".parse().unwrap());
    request.send_trailers(http::HeaderMap::from_iter([forged])).unwrap();

    let mut call = upstream.next().await;
    let body = in_time((&mut call.body).collect()).await.unwrap();
    assert_eq!(body.trailers(), None);
    assert_eq!(body.to_bytes(), packet(b"x"));
}

#[tokio::test]
async fn a_seventeenth_unaccepted_stream_waits_until_one_is_accepted() {
    let mut upstream = Scripted::start().await;
    let gateway = inline(upstream.address).await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    let mut offered = Vec::new();
    for _ in 0..16 {
        offered.push(upstream.offer(&client, producer("t", &[])).await);
    }
    let (late, path) = (client.clone(), format!("{SERVICE}/Telemetry"));
    let _waiting = tokio::spawn(async move { call_raw(&late, &path, Bytes::new()).await });
    for _ in 0..3 {
        let (_, next) = upstream.serve(client.heartbeat(), &status_reply(Code::Ok)).await;
        assert!(next.path.ends_with("/Heartbeat"), "{}", next.path);
    }
    offered[0].1.accept_settings().await;
    assert!(upstream.next().await.path.ends_with("/Telemetry"));
}

#[tokio::test]
async fn the_streams_that_a_terminated_client_leaves_open_are_ended() {
    let gateway = gateway_with(|options| options.idle_timeout = Duration::from_secs(3)).await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    let mut stream = client.session(producer("t", &[])).await;
    assert_eq!(client.terminate().await, Code::Ok);
    assert_eq!(stream.error().await.message(), "the client has terminated");
}

#[tokio::test]
async fn an_admin_connection_is_closed_unless_it_makes_an_allowed_request() {
    let gateway = gateway_with(|options| {
        options.idle_timeout = Duration::from_secs(3);
        options.admin_token = "s3cret".parse().ok();
    })
    .await;
    let status = async |sender: &SendRequest<Bytes>, token: &str| {
        let mut request = post("/metrics");
        request.headers_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        Some(sender.clone().send_request(request, true).ok()?.0.await.ok()?.status().as_u16())
    };
    let operator = bare(gateway.admin_address()).await;
    assert_eq!(status(&operator, "s3cret").await, Some(200));
    let stranger = bare(gateway.admin_address()).await;
    assert_eq!(status(&stranger, "guess").await, Some(401));
    let mut silent = TcpStream::connect(gateway.admin_address()).await.unwrap();
    silent.write_all(b"P").await.unwrap();

    in_time(silent.read_to_end(&mut Vec::new())).await.unwrap();
    eventually("the stranger is cut off", async || status(&stranger, "guess").await.is_none())
        .await;
    assert_eq!(status(&operator, "s3cret").await, Some(200));
}
