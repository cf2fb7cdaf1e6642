//! What needs local mode, a certificate from a CA, or a metrics collector.

mod metrics;

use rmqcore::{ClientType, ConsumeResult, ErrorKind, PullConsumer, ReceivedMessage};

use crate::support::*;

#[tokio::test]
async fn an_unknown_group_fails_start_up_and_names_its_option() {
    let place = Place::of("rust-normal-1", "rust-absent");
    for client_type in [ClientType::SimpleConsumer, ClientType::PushConsumer] {
        let words = ["rust-absent", "updateSubGroup", "`group`"];
        assert_start_fails(&place.config(client_type), ErrorKind::GroupNotFound, &words).await;
    }
}

#[tokio::test]
async fn pulls_need_the_brokers_port_and_the_error_says_so() {
    let place = Place::of("rust-normal-4", "rust-group-4");
    place.send(["pulled"]).await;
    let mut config = place.config(ClientType::PullConsumer);
    let error = PullConsumer::new(config.build().unwrap()).unwrap().start().await.unwrap_err();
    assert_error(&error, ErrorKind::Unsupported, &["`pull.endpoints`", "local mode", "10911"]);

    let config = config.set("pull.endpoints", "127.0.0.1:10911").build().unwrap();
    let consumer = PullConsumer::new(config).unwrap();
    consumer.start().await.unwrap();
    assert_eq!(sorted_bodies(&consumer.poll_for(9, PATIENCE).await.unwrap()), ["pulled"]);
    consumer.commit().await.unwrap();
}

#[tokio::test]
async fn tls_works_once_the_servers_ca_is_trusted() {
    let place = Place::of("rust-normal-2", "rust-group-2");
    let mut config = place.config(ClientType::Producer);
    config.set("ssl-enabled", "true");
    assert_start_fails(&config, ErrorKind::Tls, &["tls.ca-file"]).await;
    let producer = producer(config.set("tls.ca-file", variable("RMQ_TEST_CA_FILE"))).await;
    producer.send(place.message("private")).await.unwrap();
    assert_eq!(sorted_bodies(&take(&place.consumer().await, 1).await), ["private"]);
}

#[tokio::test]
async fn verify_message_runs_a_push_consumers_listener() {
    let place = Place::new("rust-verify");
    // Under another tag, so that nothing but the command can bring them to the listener.
    let ids = Place { tag: "unsubscribed".into(), ..place.clone() }.send(["good", "bad"]).await;
    let judge = |message: &ReceivedMessage| match &*text(message) {
        "good" => ConsumeResult::Success,
        _ => ConsumeResult::Failure,
    };
    let mut listening = Listening::start(&place.config(ClientType::PushConsumer), judge).await;
    let client_id = listening.consumer.client_id().to_owned();
    for (id, expected) in ids.iter().zip(["CR_SUCCESS", "CR_LATER"]) {
        let result = server(&["verify-message", &place.group, &client_id, &place.topic, id]).await;
        assert_eq!(result.trim(), expected);
        assert_eq!(listening.next_call().await.0.message_id(), id);
    }
    assert_eq!(listening.consumer.statistics().acked, 0);
    listening.close().await;
}

#[tokio::test]
async fn a_body_that_a_remoting_client_compressed_is_inflated() {
    let place = Place::new("rust-compressed");
    // mqadmin's producer compresses a body of 4 KiB or more.
    let body = "compress me ".repeat(1000) + "now";
    let send = ["admin", "sendMessage", "-t", &place.topic, "-c", &place.tag, "-p", &body];
    // It gives up after three seconds on a busy machine, and exits 0 all the same.
    let mut attempts = 1;
    while !server(&send).await.contains("SEND_OK") {
        attempts += 1;
        assert!(attempts <= 10, "mqadmin could not send");
    }
    assert_eq!(sorted_bodies(&take(&place.consumer().await, 1).await)[0], body);
}
