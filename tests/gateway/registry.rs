//! When a client enters the list, and each way in which it leaves.

use std::time::Duration;

use rmqcore::wire::v2::{Code, Language};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::fixtures::{gateway_with, join, standalone};
use crate::support::raw::{RawClient, producer};
use crate::support::{eventually, in_time, listed, listed_ids};

#[tokio::test]
async fn a_client_stays_while_any_of_its_streams_is_open() {
    let gateway = standalone().await;
    let clients = async || listed(gateway.admin_address()).await;
    for closes_first in [0, 1] {
        let old = join(gateway.listen_address(), "a", producer("t", &[("v", "1")])).await;
        let [first] = clients().await.try_into().unwrap();
        let new = join(gateway.listen_address(), "a", producer("t", &[("v", "2")])).await;
        let mut streams = vec![old, new];
        streams.remove(closes_first).close().await;

        let [now] = clients().await.try_into().unwrap();
        assert_eq!((&*now.properties["v"], now.connect_time), ("2", first.connect_time));
        assert_eq!(
            now.address == first.address,
            closes_first == 1,
            "the address of the open stream"
        );
        streams.remove(0).close().await;
        assert_eq!(clients().await, []);
    }
}

#[tokio::test]
async fn a_stream_from_before_a_termination_cannot_remove_the_next_entry() {
    let gateway = standalone().await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    let old = client.session(producer("t", &[])).await;
    client.terminate().await;
    let _new = client.session(producer("t", &[])).await;
    old.close().await;
    assert_eq!(listed_ids(gateway.admin_address()).await, ["a"]);
}

#[tokio::test]
async fn a_client_whose_connection_is_cut_leaves() {
    let gateway = standalone().await;
    let (cable, target) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), gateway.listen_address());
    let address = cable.local_addr().unwrap();
    let carrying = tokio::spawn(async move {
        let (mut near, _) = cable.accept().await?;
        tokio::io::copy_bidirectional(&mut near, &mut TcpStream::connect(target).await?).await
    });
    let _stream = join(address, "a", producer("t", &[])).await;
    assert_eq!(listed_ids(gateway.admin_address()).await, ["a"]);
    carrying.abort();
    eventually("it is gone", async || listed_ids(gateway.admin_address()).await.is_empty()).await;
}

#[tokio::test]
async fn a_silent_client_expires_and_one_that_sends_heartbeats_does_not() {
    let gateway = gateway_with(|options| options.idle_timeout = Duration::from_secs(3)).await;
    let lively = RawClient::connect(gateway.listen_address(), "lively").await;
    let _stream = lively.session(producer("t", &[])).await;
    let mut silent = join(gateway.listen_address(), "silent", producer("t", &[])).await;
    eventually("the silent one is gone", async || {
        assert_eq!(lively.heartbeat().await, Code::Ok);
        listed_ids(gateway.admin_address()).await == ["lively"]
    })
    .await;
    assert!(silent.error().await.message().contains("no heartbeat"));
}

#[tokio::test]
async fn streams_and_connections_that_never_get_going_are_closed() {
    let gateway = gateway_with(|options| options.idle_timeout = Duration::from_millis(500)).await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    let mut mute = client.open_with(None).await.unwrap();
    assert!(mute.error().await.message().contains("no Settings"));

    let mut stalled = TcpStream::connect(gateway.listen_address()).await.unwrap();
    stalled.write_all(b"PRI").await.unwrap();
    in_time(stalled.read_to_end(&mut Vec::new())).await.unwrap();
}

#[tokio::test]
async fn a_full_registry_refuses_new_ids_but_serves_those_it_has() {
    let gateway = gateway_with(|options| options.max_clients = 1).await;
    let mut first = join(gateway.listen_address(), "a", producer("t", &[])).await;
    let second = RawClient::connect(gateway.listen_address(), "b").await;
    let refusal = second.open(producer("t", &[])).await.unwrap().refusal().await;
    assert_eq!(refusal.code(), Code::TooManyRequests);
    assert!(refusal.message.contains("--max-clients"), "{refusal:?}");

    first.update(producer("other", &[])).await;
    first.close().await;
    let _room = second.session(producer("t", &[])).await;
    assert_eq!(listed_ids(gateway.admin_address()).await, ["b"]);
}

#[tokio::test]
async fn a_ninth_stream_of_one_id_displaces_the_oldest() {
    let gateway = standalone().await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    let mut streams = Vec::new();
    for _ in 0..9 {
        streams.push(client.session(producer("t", &[])).await);
    }
    assert_eq!(streams[0].error().await.code(), tonic::Code::ResourceExhausted);
    streams[1].update(producer("t", &[])).await;
}

#[tokio::test]
async fn a_language_has_one_name_in_the_header_and_the_user_agent() {
    let gateway = standalone().await;
    for (header, language, name) in [
        ("CPP", Language::Cpp, "cpp"),
        ("DOTNET", Language::DotNet, "csharp"),
        ("GO", Language::Golang, "go"),
        ("NODE_JS", Language::NodeJs, "nodejs"),
    ] {
        for (header, language) in [(header, Language::Unspecified), ("OTHER", language)] {
            let client = RawClient::connect(gateway.listen_address(), "a").await;
            let mut settings = producer("t", &[]);
            settings.user_agent.as_mut().unwrap().set_language(language);
            let _stream = client.with("x-mq-language", header).session(settings).await;
            assert_eq!(listed(gateway.admin_address()).await[0].language, name);
        }
    }
}
