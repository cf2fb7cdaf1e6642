//! Start-up errors, and updates that the server refuses.

use rmqcore::{ClientType, ErrorKind, Filter, Update};

use crate::support::*;

#[tokio::test]
async fn the_name_servers_port_is_named_with_and_without_tls() {
    for (tls, verify) in [("true", "true"), ("true", "false"), ("false", "true")] {
        let mut config = config(ClientType::Producer);
        config.set("endpoints", "127.0.0.1:9876").set("ssl-enabled", tls).set("tls.verify", verify);
        let words = ["127.0.0.1:9876", "name server", "`endpoints`", "8081"];
        assert_start_fails(&config, ErrorKind::Unavailable, &words).await;
    }
}

#[tokio::test]
async fn an_unknown_topic_fails_start_up_and_names_its_option() {
    let place = Place::of("rust-absent", "rust-group-1");
    for (client_type, option) in
        [(ClientType::Producer, "`topics`"), (ClientType::SimpleConsumer, "`topic`")]
    {
        let words = ["rust-absent", "updateTopic", option];
        assert_start_fails(&place.config(client_type), ErrorKind::TopicNotFound, &words).await;
    }
}

#[tokio::test]
async fn a_refused_update_changes_nothing_and_the_session_goes_on() {
    let place = Place::new("rust-update");
    let consumer = place.consumer().await;
    let before = consumer.settings().unwrap();
    let subscribe = async |topic: &str, filter| {
        consumer.dynamic().update([Update::subscribe(topic, filter)]).await
    };
    // The escape gets it past our own check, to the proxy's.
    let refusal = subscribe(&place.topic, Filter::tag("literal:||")).await.unwrap_err();
    assert_error(&refusal, ErrorKind::Rejected, &["Settings", "subscriptions"]);
    let refusal = subscribe("rust-absent", Filter::tag("*")).await.unwrap_err();
    assert_error(&refusal, ErrorKind::TopicNotFound, &["rust-absent"]);
    assert_eq!(consumer.settings().unwrap(), before);

    consumer.dynamic().set("properties.version", "2").await.unwrap();
    place.send(["after"]).await;
    assert_eq!(sorted_bodies(&take(&consumer, 1).await), ["after"]);
    assert_eq!(consumer.statistics().disconnects, 0);
    consumer.close().await.unwrap();
}
