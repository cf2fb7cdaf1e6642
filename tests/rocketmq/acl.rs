//! What needs ACL, cluster mode or the stock self-signed certificate.

use rmqcore::{
    ClientType, Credentials, ErrorKind, Filter, Message, PullConsumer, TopicQueue, Update,
};

use crate::support::*;

const WRONG_SECRET: &str = "marker-7f3a9c";

#[tokio::test]
async fn the_self_signed_certificate_is_refused_with_the_ways_out() {
    let place = Place::of("rust-normal-2", "rust-group-2");
    let mut config = place.config(ClientType::Producer);
    config.set("ssl-enabled", "true");
    let words = ["127.0.0.1:8081", "self-signed", "tls.verify", "tls.ca-file", "ssl-enabled"];
    assert_start_fails(&config, ErrorKind::Tls, &words).await;
    let producer = producer(config.set("tls.verify", "false")).await;
    producer.send(place.message("unverified")).await.unwrap();
    assert_eq!(sorted_bodies(&take(&place.consumer().await, 1).await), ["unverified"]);
}

#[tokio::test]
async fn bad_or_missing_credentials_fail_start_up_without_showing_the_secret() {
    let user = variable("RMQ_TEST_ACCESS_KEY");
    for (access_key, secret_key) in [(&*user, WRONG_SECRET), ("nobody", WRONG_SECRET), ("", "")] {
        let mut config = Place::new("rust-denied").config(ClientType::Producer);
        config.set("access-key", access_key).set("secret-key", secret_key);
        let words = ["127.0.0.1:8081", "`access-key`", "`secret-key`"];
        let error = assert_start_fails(&config, ErrorKind::Unauthorized, &words).await;
        assert!(!error.message().contains(WRONG_SECRET));
    }
}

#[tokio::test]
async fn a_pull_consumer_is_refused_a_forbidden_topic_and_takes_new_credentials() {
    let mut config = config(ClientType::PullConsumer);
    let consumer = PullConsumer::new(config.set("topic", "orders").build().unwrap()).unwrap();
    consumer.start().await.unwrap();
    let queue = &consumer.assignment().unwrap()[0];
    let forbidden = consumer.assign(&[TopicQueue::new("forbidden", &queue.broker, 0)]).await;
    assert_error(&forbidden.unwrap_err(), ErrorKind::Unauthorized, &["forbidden"]);

    let provide = |secret: &'static str| {
        let provider = move || std::future::ready(Ok(Credentials::new("app", secret).into()));
        consumer.set_credential_provider(provider).unwrap();
    };
    provide(WRONG_SECRET);
    eventually("a refusal", async || consumer.bounds(queue).await.is_err()).await;
    let error = consumer.bounds(queue).await.unwrap_err();
    assert_error(&error, ErrorKind::Unauthorized, &["`secret-key`", "TOOLS_CONSUMER"]);
    assert!(!error.message().contains(WRONG_SECRET));
    provide("app-secret");
    eventually("the new key", async || consumer.bounds(queue).await.is_ok()).await;
}

#[tokio::test]
async fn a_forbidden_topic_fails_start_up() {
    for client_type in [ClientType::Producer, ClientType::SimpleConsumer] {
        let config = Place::of("forbidden", "rust-group-3").config(client_type);
        assert_start_fails(&config, ErrorKind::Unauthorized, &["forbidden", "ACL"]).await;
    }
}

#[tokio::test]
async fn a_forbidden_topic_or_a_wrong_key_does_not_poison_a_running_client() {
    let place = Place::new("rust-denied");
    let (producer, consumer) = tokio::join!(place.producer(), place.consumer());
    let wrong_key = Credentials::new(variable("RMQ_TEST_ACCESS_KEY"), WRONG_SECRET);
    let forbidden = Update::subscribe("forbidden", Filter::tag("*"));
    let refusals = [
        producer.send(Message::new("forbidden", "x")).await.unwrap_err(),
        producer.dynamic().update([Update::Credentials(wrong_key)]).await.unwrap_err(),
        consumer.dynamic().update([forbidden]).await.unwrap_err(),
    ];
    for refusal in &refusals {
        assert_error(refusal, ErrorKind::Unauthorized, &["ACL"]);
    }
    producer.send(place.message("allowed")).await.unwrap();
    assert_eq!(sorted_bodies(&take(&consumer, 1).await), ["allowed"]);
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn new_credentials_take_effect_without_a_restart() {
    let producer = Place::new("rust-denied").producer().await;
    let admin = Credentials::new("admin", "admin-secret");
    producer.dynamic().update([Update::Credentials(admin)]).await.unwrap();
    assert_eq!(producer.send(Message::new("forbidden", "x")).await.unwrap().topic, "forbidden");
}
