//! What a client tells the server, and what it makes of the reply.

use std::time::Duration;

use prost::Message as _;
use rmqcore::ClientType::{Producer, PushConsumer, SimpleConsumer};
use rmqcore::wire::v2::{self, settings::PubSub, telemetry_command::Command};
use rmqcore::{
    Change, ClientType, Event, Filter, Language, Message, Session, UserAgent, encode_settings,
};

use crate::harness::{Fault, Proxy, Wait, endpoints};
use crate::support::*;

const ADDRESS: &str = "127.0.0.1:8081";

fn resource(name: &str) -> v2::Resource {
    v2::Resource { resource_namespace: "shop".into(), name: name.into() }
}

fn seconds(seconds: i64) -> Option<prost_types::Duration> {
    Some(prost_types::Duration { seconds, nanos: 0 })
}

/// The encoded Settings of a client, and the part of them that all types share.
fn encoded_and_common(client_type: ClientType, options: Options) -> (v2::Settings, v2::Settings) {
    let mut builder = builder(client_type, ADDRESS, options);
    builder.set("namespace", "shop").set("request-timeout", "7s").set("properties.app", "till");
    builder.set("custom.batch", "5").set("access-key", "ak").set("secret-key", "sk");
    if client_type != Producer {
        builder.subscribe("refunds", Filter::sql92("total > 5"));
    }
    let user_agent = UserAgent::new(Language::Go, "1.2.3").unwrap();
    let bytes = encode_settings(&builder.build().unwrap(), &user_agent);
    let encoded = v2::Settings::decode(&bytes[..]).unwrap();
    let (os, arch) = (std::env::consts::OS, std::env::consts::ARCH);
    let common = v2::Settings {
        access_point: Some(endpoints(ADDRESS)),
        request_timeout: seconds(7),
        user_agent: Some(v2::Ua {
            language: v2::Language::Golang.into(),
            version: "1.2.3".into(),
            platform: format!("{os} {arch} rmqcore/{}", rmqcore::VERSION),
            hostname: encoded.user_agent.clone().unwrap().hostname,
        }),
        client_properties: [("app".into(), "till".into())].into(),
        ..Default::default()
    };
    (encoded, common)
}

#[test]
fn a_producers_settings_hold_exactly_its_topics_attempts_and_properties() {
    let (encoded, common) =
        encoded_and_common(Producer, &[("topics", "refunds,orders"), ("max-attempts", "5")]);
    let topics = vec![resource("orders"), resource("refunds")];
    let expected = v2::Settings {
        client_type: Some(v2::ClientType::Producer.into()),
        backoff_policy: Some(v2::RetryPolicy { max_attempts: 5, strategy: None }),
        pub_sub: Some(PubSub::Publishing(v2::Publishing { topics, ..Default::default() })),
        ..common
    };
    assert_eq!(encoded, expected);
}

#[test]
fn a_consumers_settings_hold_exactly_its_group_filters_and_properties() {
    let entry = |topic, kind: v2::FilterType, expression: &str| v2::SubscriptionEntry {
        topic: Some(resource(topic)),
        expression: Some(v2::FilterExpression {
            r#type: kind.into(),
            expression: expression.into(),
        }),
    };
    for (client_type, wire_type, long_polling_timeout) in [
        (SimpleConsumer, v2::ClientType::SimpleConsumer, seconds(9)),
        (PushConsumer, v2::ClientType::PushConsumer, None),
    ] {
        let (encoded, common) =
            encoded_and_common(client_type, &[("tag", "paid||sent"), ("await-duration", "9s")]);
        let subscription = v2::Subscription {
            group: Some(resource("billing")),
            subscriptions: vec![
                entry("orders", v2::FilterType::Tag, "paid||sent"),
                entry("refunds", v2::FilterType::Sql, "total > 5"),
            ],
            long_polling_timeout,
            ..Default::default()
        };
        let expected = v2::Settings {
            client_type: Some(wire_type.into()),
            pub_sub: Some(PubSub::Subscription(subscription)),
            ..common
        };
        assert_eq!(encoded, expected);
    }
}

#[test]
fn the_bytes_do_not_depend_on_the_order_of_the_input() {
    let encode = |options: Options| {
        let config = builder(Producer, ADDRESS, options).build().unwrap();
        encode_settings(&config, &UserAgent::default())
    };
    assert_eq!(
        encode(&[("properties.a", "1"), ("properties.z", "2"), ("topics", "x,y")]),
        encode(&[("topics", "y,x"), ("properties.z", "2"), ("properties.a", "1")]),
    );
}

#[test]
fn the_server_gets_those_bytes_and_a_language_header_that_it_knows() {
    for (language, header, wire) in [
        (Language::Cpp, "CPP", v2::Language::Cpp),
        (Language::CSharp, "DOTNET", v2::Language::DotNet),
        (Language::Go, "GO", v2::Language::Golang),
        (Language::Python, "PYTHON", v2::Language::Python),
        (Language::Rust, "RUST", v2::Language::Rust),
    ] {
        let proxy = Proxy::start();
        let user_agent = UserAgent::new(language, "4.5.6").unwrap();
        let config = config(Producer, &proxy, &[("namespace", "shop")]);
        let session = Session::with_user_agent(config.clone(), user_agent.clone()).unwrap();
        session.start().wait().unwrap();
        let sent = &proxy.seen::<v2::Settings>()[0];
        assert_eq!(sent.encode_to_vec(), encode_settings(&config, &user_agent));
        assert_eq!(sent.encode_to_vec(), session.settings().unwrap());
        assert_eq!(sent.user_agent.as_ref().unwrap().language(), wire);
        assert_eq!(
            ["language", "client-version", "client-id", "namespace"]
                .map(|name| sent.header(&format!("x-mq-{name}"))),
            [header, "4.5.6", session.client_id(), "shop"]
        );
    }
}

fn consumer_values(session: &Session) -> [String; 5] {
    ["max-attempts", "backoff", "fifo", "receive-batch-size", "long-polling-timeout"]
        .map(|key| value(session, &format!("server.{key}")).unwrap())
}

fn with_subscription(reply: &mut v2::Settings, batch_size: i32, poll_seconds: i64) {
    reply.pub_sub = Some(PubSub::Subscription(v2::Subscription {
        receive_batch_size: Some(batch_size),
        long_polling_timeout: seconds(poll_seconds),
        ..Default::default()
    }));
}

fn with_backoff(reply: &mut v2::Settings, max_attempts: i32, wait_seconds: i64) {
    let (initial, max) = (seconds(wait_seconds), seconds(wait_seconds));
    let backoff = v2::ExponentialBackoff { initial, max, multiplier: f32::NAN };
    let strategy = Some(v2::retry_policy::Strategy::ExponentialBackoff(backoff));
    reply.backoff_policy = Some(v2::RetryPolicy { max_attempts, strategy });
}

#[test]
fn the_reply_is_readable_as_server_values_and_is_announced() {
    let proxy = Proxy::start();
    proxy.script(|script| {
        (script.fifo, script.max_attempts) = (true, 5);
        script.backoff = [1, 120].map(Duration::from_secs).into();
    });
    let session = Session::new(config(PushConsumer, &proxy, &[])).unwrap();
    let events = events(&session);
    session.start().wait().unwrap();
    assert_eq!(consumer_values(&session), ["5", "1s,2m", "true", "32", "20s"]);
    events.wait_for(|event| {
        matches!(event, Event::ServerSettings { values, .. } if values["server.fifo"] == "true")
    });
}

#[test]
fn absent_zero_and_negative_fields_keep_their_values_and_absurd_ones_are_capped() {
    let defaults = ["17", "1s x2 up to 2h", "false", "32", "20s"];
    let cases: [(fn(&mut v2::Settings), _); 4] = [
        (|reply| *reply = v2::Settings::default(), defaults),
        (
            |reply| {
                with_subscription(reply, 0, 0);
                with_backoff(reply, 0, 0)
            },
            defaults,
        ),
        (
            |reply| {
                with_subscription(reply, -1, i64::MIN);
                with_backoff(reply, -1, -1)
            },
            defaults,
        ),
        (
            |reply| {
                with_subscription(reply, i32::MAX, i64::MAX);
                with_backoff(reply, 9, i64::MAX)
            },
            ["9", "12h x1 up to 12h", "false", "1024", "5m"],
        ),
    ];
    for (edit, expected) in cases {
        let proxy = Proxy::start();
        proxy.script(|script| script.edit_reply = edit);
        assert_eq!(consumer_values(&session(PushConsumer, &proxy, &[])), expected);
    }
}

#[test]
fn pushed_settings_change_only_what_they_name_and_reach_listeners() {
    let proxy = Proxy::start();
    let session = session(PushConsumer, &proxy, &[]);
    let changes = Record::<Change>::new();
    let _listening = session.dynamic().listen("server.receive-batch-size", changes.listener());
    for batch_size in [8, 8, 9] {
        let mut pushed = v2::Settings::default();
        with_subscription(&mut pushed, batch_size, 0);
        proxy.command(Command::Settings(pushed));
    }
    let heard: Vec<_> = (changes.wait_for_count(2).into_iter())
        .map(|change| format!("{} {}", change.old.unwrap(), change.new.unwrap()))
        .collect();
    assert_eq!(heard, ["32 8", "8 9"]);
    assert_eq!(consumer_values(&session), ["3", "10ms", "false", "9", "20s"]);
}

#[test]
fn the_server_leaves_the_users_attempt_limit_alone() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[("max-attempts", "5")]);
    assert_eq!(value(&producer, "server.max-attempts").unwrap(), "3");
    proxy.fail_all::<v2::SendMessageRequest>(Fault::Status(v2::Code::InternalServerError));
    producer.send(Message::new("orders", "x")).wait().unwrap_err();
    assert_eq!(proxy.seen::<v2::SendMessageRequest>().len(), 5);
}
