//! The admin service, as any gRPC client sees it.

use rmqcore::wire::v1::watch_clients_response::Kind;
use rmqcore::wire::v1::{self, ListClientsRequest};
use rmqcore::wire::v2::telemetry_command::Command;
use rmqcore::wire::v2::{self, Code, Status};
use tonic_reflection::pb::v1 as reflection;

use crate::fixtures::{join, selector, standalone};
use crate::support::raw::{RawClient, consumer, producer};
use crate::support::rmqctl::{ask_json, command, finish};
use crate::support::{admin, channel, in_time};

#[tokio::test]
async fn a_namespace_tells_two_groups_of_one_name_apart() {
    let gateway = standalone().await;
    let mut settings = consumer("billing", "orders", &[]);
    let _plain = join(gateway.listen_address(), "plain", settings.clone()).await;
    if let Some(v2::settings::PubSub::Subscription(subscription)) = &mut settings.pub_sub {
        subscription.group.as_mut().unwrap().resource_namespace = "eu".into();
    }
    let _named = join(gateway.listen_address(), "named", settings).await;
    let line = ["clients", "--where", "rocketmq.group=billing", "--where", "rocketmq.namespace=eu"];
    let found = ask_json(gateway.admin_address(), &line).await;
    let [only] = &found.as_array().unwrap()[..] else { panic!("{found}") };
    assert_eq!([&only["client_id"], &only["namespace"]], ["named", "eu"]);
}

#[tokio::test]
async fn malformed_status_details_from_an_admin_port_are_ignored() {
    let mut impostor = crate::scripted::Scripted::start().await;
    let line = ["clients", "--admin", &impostor.address.to_string()];
    let answer = async {
        let trailers =
            [("grpc-status", "13"), ("grpc-message", "oops"), ("grpc-status-details-bin", "!")];
        let trailers =
            trailers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let (call, trailers) = (impostor.next().await, http::HeaderMap::from_iter(trailers));
        call.reply.send(http_body::Frame::trailers(trailers)).await.unwrap();
        call
    };
    tokio::join!(finish(command(&line)), answer).0.assert_failed("oops");
}

#[tokio::test]
async fn every_term_of_a_selector_must_hold() {
    let gateway = standalone().await;
    let listen = gateway.listen_address();
    let mut a = join(listen, "a", producer("refunds", &[("app", "old")])).await;
    a.update(producer("orders", &[("app", "shop"), ("env", "prod")])).await;
    let _b =
        join(listen, "b", consumer("billing", "orders", &[("app", "shop"), ("env", "")])).await;
    let _c = join(listen, "c", consumer("audit", "refunds", &[])).await;
    let mut admin = admin(gateway.admin_address()).await;
    for (terms, ids) in [
        (&[][..], "abc"),
        (&[("app", "shop")], "ab"),
        (&[("app", "old")], ""),
        (&[("app", "shop"), ("env", "prod")], "a"),
        (&[("app", "shop"), ("rocketmq.group", "audit")], ""),
        (&[("env", "")], "b"),
        (&[("rocketmq.type", "simple-consumer")], "bc"),
        (&[("rocketmq.topic", "refunds")], "c"),
        (&[("rocketmq.group", "billing"), ("rocketmq.language", "go")], "b"),
        (&[("rocketmq.client-id", "c")], "c"),
    ] {
        let request = ListClientsRequest { selector: selector(terms), ..Default::default() };
        let clients = admin.list_clients(request).await.unwrap().into_inner().clients;
        assert_eq!(String::from_iter(clients.into_iter().map(|c| c.client_id)), ids, "{terms:?}");
    }
    for (terms, cause) in
        [(&[("rocketmq.grup", "x")][..], "rocketmq.group"), (&[("a", ""); 65], "limit is 64")]
    {
        let request = ListClientsRequest { selector: selector(terms), ..Default::default() };
        let fault = admin.list_clients(request).await.unwrap_err();
        assert!(
            fault.code() == tonic::Code::InvalidArgument && fault.message().contains(cause),
            "{fault}"
        );
    }

    let get = |id: &str| v1::GetClientRequest { client_id: id.into() };
    let b = admin.get_client(get("b")).await.unwrap().into_inner().client.unwrap();
    assert_eq!((b.group(), &*b.filters["orders"]), ("billing", "*"));
    assert_eq!(admin.get_client(get("z")).await.unwrap_err().code(), tonic::Code::NotFound);
}

#[tokio::test]
async fn pages_neither_skip_nor_repeat_when_clients_leave_between_them() {
    let gateway = standalone().await;
    let mut streams = Vec::new();
    for id in ["a", "b", "c", "d", "e", "f"] {
        streams.push(join(gateway.listen_address(), id, producer("t", &[])).await);
    }
    let mut admin = admin(gateway.admin_address()).await;
    let mut request = ListClientsRequest { page_size: 2, ..Default::default() };
    for expected in ["ab", "cd", "ef"] {
        let page = admin.list_clients(request.clone()).await.unwrap().into_inner();
        assert_eq!(String::from_iter(page.clients.into_iter().map(|c| c.client_id)), expected);
        assert_eq!(page.next_page_token.is_empty(), expected == "ef");
        request.page_token = page.next_page_token;
        for stream in streams.drain(..2) {
            stream.close().await;
        }
    }
}

#[tokio::test]
async fn a_page_of_large_clients_fits_a_default_grpc_client() {
    let gateway = standalone().await;
    let mut settings = producer("t", &[]);
    settings.user_agent.as_mut().unwrap().version = "v".repeat(250 << 10);
    let mut streams = Vec::new();
    for n in 0..18 {
        streams.push(join(gateway.listen_address(), &n.to_string(), settings.clone()).await);
    }
    let page =
        admin(gateway.admin_address()).await.list_clients(ListClientsRequest::default()).await;
    assert_ne!(page.unwrap().into_inner().next_page_token, "");
    let all = ask_json(gateway.admin_address(), &["clients"]).await;
    assert_eq!(all.as_array().unwrap().len(), 18);
}

#[tokio::test]
async fn a_watch_follows_clients_into_and_out_of_its_selector() {
    let gateway = standalone().await;
    let labelled = |app, version| producer("t", &[("app", app), ("version", version)]);
    let mut a = join(gateway.listen_address(), "a", labelled("shop", "1")).await;
    let request = v1::WatchClientsRequest { selector: selector(&[("app", "shop")]) };
    let mut watch =
        admin(gateway.admin_address()).await.watch_clients(request).await.unwrap().into_inner();

    let mut b = join(gateway.listen_address(), "b", labelled("other", "1")).await;
    a.update(labelled("shop", "1")).await;
    a.update(labelled("shop", "2")).await;
    b.update(labelled("shop", "1")).await;
    a.update(labelled("other", "2")).await;
    b.close().await;
    use Kind::{Added, Changed, Removed, Synced};
    for expected in
        [(Added, "a"), (Synced, ""), (Changed, "a"), (Added, "b"), (Removed, "a"), (Removed, "b")]
    {
        let event = in_time(watch.message()).await.unwrap().unwrap();
        assert_eq!((event.kind(), &*event.client.unwrap_or_default().client_id), expected);
    }
}

#[tokio::test]
async fn a_stack_trace_may_be_large_declined_or_cut_short() {
    let gateway = standalone().await;
    let client = RawClient::connect(gateway.listen_address(), "a").await;
    let _older = client.session(producer("t", &[])).await;
    let mut stream = client.session(producer("t", &[])).await;
    let admin = admin(gateway.admin_address()).await;
    let ask = async || {
        admin.clone().get_stack_trace(v1::GetStackTraceRequest { client_id: "a".into() }).await
    };
    let large = "at f()\n".repeat(100_000);

    for code in [Code::Ok, Code::Unsupported] {
        let answer = async {
            let question = stream.next().await.unwrap().unwrap();
            assert_eq!(question.status.unwrap().code(), Code::Ok);
            let Some(Command::PrintThreadStackTraceCommand(question)) = question.command else {
                panic!()
            };
            let trace = v2::ThreadStackTrace {
                nonce: question.nonce,
                thread_stack_trace: Some(large.clone()),
            };
            stream.send(Some(Status::new(code, "")), Command::ThreadStackTrace(trace));
        };
        match (tokio::join!(ask(), answer).0, code) {
            (Ok(reply), Code::Ok) => assert!(reply.into_inner().stack_trace == large),
            (Err(fault), Code::Unsupported) => {
                assert!(fault.message().contains("UNSUPPORTED"), "{fault}")
            }
            (other, _) => panic!("{code:?}: {:?}", other.err()),
        }
    }
    let leave = async move { drop(stream.next().await) };
    assert_eq!(tokio::join!(ask(), leave).0.unwrap_err().code(), tonic::Code::NotFound);
}

#[tokio::test]
async fn questions_to_a_client_that_ignores_them_time_out_and_are_bounded() {
    let gateway = standalone().await;
    let _deaf = join(gateway.listen_address(), "a", producer("t", &[])).await;
    let admin = admin(gateway.admin_address()).await;
    let ask = async |_| {
        let request = v1::GetStackTraceRequest { client_id: "a".into() };
        admin.clone().get_stack_trace(request).await.unwrap_err().code()
    };
    let codes = futures_util::future::join_all((0..9).map(ask)).await;
    let count = |wanted| codes.iter().filter(|code| **code == wanted).count();
    assert_eq!(
        (count(tonic::Code::DeadlineExceeded), count(tonic::Code::ResourceExhausted)),
        (8, 1)
    );
}

#[tokio::test]
async fn reflection_names_the_services_of_the_admin_port_and_describes_them() {
    use reflection::server_reflection_request::MessageRequest::{
        FileContainingSymbol, ListServices,
    };
    use reflection::server_reflection_response::MessageResponse;
    let gateway = standalone().await;
    let mut client = reflection::server_reflection_client::ServerReflectionClient::new(
        channel(gateway.admin_address()).await,
    );
    let questions =
        [ListServices(String::new()), FileContainingSymbol("rmqcore.v1.AdminService".into())].map(
            |question| reflection::ServerReflectionRequest {
                message_request: Some(question),
                host: String::new(),
            },
        );
    let mut answers =
        client.server_reflection_info(tokio_stream::iter(questions)).await.unwrap().into_inner();
    let mut next = async || answers.message().await.unwrap().unwrap().message_response.unwrap();

    let MessageResponse::ListServicesResponse(list) = next().await else { panic!() };
    let names = Vec::from_iter(list.service.into_iter().map(|service| service.name));
    assert_eq!(names, ["rmqcore.v1.AdminService", "grpc.health.v1.Health"]);
    assert!(matches!(next().await, MessageResponse::FileDescriptorResponse(_)));
}

#[tokio::test]
async fn counts_of_the_whole_fleet_follow_each_change_and_agree_with_a_selectors() {
    let gateway = standalone().await;
    let expect = async |key: &str, expected: &[(Option<&str>, u64)]| {
        for terms in [&[][..], &[("rocketmq.type", "producer")]] {
            let request =
                v1::CountClientsRequest { selector: selector(terms), group_by: key.into() };
            let reply = admin(gateway.admin_address()).await.count_clients(request).await;
            let counts = reply.unwrap().into_inner().counts;
            let counts = Vec::from_iter(counts.iter().map(|c| (c.value.as_deref(), c.clients)));
            assert_eq!(counts, expected, "{key} where {terms:?}");
        }
    };
    let mut two_topics = producer("t", &[("v", "1")]);
    if let Some(v2::settings::PubSub::Publishing(publishing)) = &mut two_topics.pub_sub {
        publishing.topics.push(crate::support::raw::resource("u"));
    }
    let a = join(gateway.listen_address(), "a", two_topics).await;
    let mut b = join(gateway.listen_address(), "b", producer("t", &[("v", "1")])).await;
    expect("v", &[(Some("1"), 2)]).await;
    expect("rocketmq.topic", &[(Some("t"), 2), (Some("u"), 1)]).await;
    for (properties, value) in [(&[("v", "0")][..], Some("0")), (&[], None)].repeat(4) {
        b.update(producer("t", properties)).await;
        expect("v", &[(value, 1), (Some("1"), 1)]).await;
    }
    a.close().await;
    expect("v", &[(None, 1)]).await;
    expect("rocketmq.topic", &[(Some("t"), 1)]).await;
}
