//! What a test can do with the mock, and its bounds.

use std::net::{TcpListener, TcpStream};
use std::time::{Duration, SystemTime};

use rmqcore::mock::{Fault, GroupOptions, MockCluster, MockOptions, TopicOptions};
use rmqcore::{ErrorKind, Filter, HealthStatus, Message, MessageType, Session};

use crate::cases::*;
use crate::server::Server;

fn start() -> Server {
    Server(MockCluster::start().unwrap())
}

async fn until(mut holds: impl FnMut() -> bool) {
    in_time(async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await
}

#[tokio::test]
async fn a_topic_that_was_not_declared_takes_every_type_and_lists_what_was_sent() {
    let server = start();
    let to = |body: &'static str| Message::new("orders", body);
    let in_an_hour = || SystemTime::now() + seconds(3600);
    let messages = [
        to("delay").with_deliver_at(in_an_hour()),
        to("plain"),
        to("fifo").with_message_group("g"),
        to("urgent").with_priority(3),
        to("lite").with_lite_topic("room"),
    ];
    send(&server, messages).await;
    assert_eq!(
        bodies(&server.0.messages("orders").unwrap()),
        ["plain", "fifo", "urgent", "lite", "delay"]
    );

    let consumer = consumer(&server, "billing", "orders", Filter::tag("*")).await;
    take(&consumer, 4).await;
    assert_eq!(bodies(&server.0.backlog("orders", "billing").unwrap()), ["delay"]);
    server.0.advance(seconds(3600)).unwrap();
    // A delay counts from now, though the clock is ahead.
    send(&server, [to("next").with_deliver_at(in_an_hour()), to("now")]).await;
    assert_eq!(bodies(&take(&consumer, 2).await), ["delay", "now"]);
    assert_eq!(bodies(&server.0.backlog("orders", "billing").unwrap()), ["next"]);
    assert_eq!(server.0.backlog("orders", "another").unwrap().len(), 7);
}

#[tokio::test]
async fn a_fault_meets_only_its_rpc_and_topic_and_a_lost_reply_makes_a_duplicate() {
    let server = start();
    let (producer, sends) = (producer(&server).await, || Fault::on("SendMessage"));
    let send = async |topic: &str| producer.send(Message::new(topic, "x")).await;
    server.0.inject(sends().with_topic("refunds").with_code(40300)).unwrap();
    server.0.inject(sends().with_lost_reply().with_times(1)).unwrap();
    assert_eq!(send("refunds").await.unwrap_err().rocketmq_code(), Some(40300));
    let receipt = send("orders").await.unwrap();
    let stored = server.0.messages("orders").unwrap();
    assert_eq!(Vec::from_iter(stored.iter().map(|it| it.message_id())), [&receipt.message_id; 2]);

    server.0.inject(sends().with_delay(seconds(3600))).unwrap();
    let mut held = producer.enqueue(Message::new("orders", "held")).await.unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(100), &mut held).await.is_err());
    server.0.clear_faults().unwrap();
    held.await.unwrap();
    send("refunds").await.unwrap();

    server.0.inject(Fault::on("PullMessage").with_code(40300)).unwrap();
    let puller = puller(&server, "billing", "orders", Filter::tag("*")).await;
    assert_eq!(puller.poll(1).await.unwrap_err().kind(), ErrorKind::Unauthorized);
    assert_eq!(puller.health().status, HealthStatus::Degraded);
}

#[tokio::test]
async fn clients_outlive_a_restart_and_their_health_follows_it() {
    let server = start();
    let idle = Session::new(server.config(rmqcore::ClientType::Producer).build().unwrap()).unwrap();
    assert_eq!(
        (idle.health().status, &*idle.health().reason),
        (HealthStatus::Unhealthy, "the client has not started")
    );
    let consumer = consumer(&server, "billing", "orders", Filter::tag("*")).await;
    send(&server, [Message::new("orders", "kept")]).await;
    assert_eq!((consumer.health().status, &*consumer.health().reason), (HealthStatus::Healthy, ""));
    server.0.stop_proxy().unwrap();
    until(|| consumer.health().status == HealthStatus::Unhealthy).await;
    assert!(
        consumer.health().reason.contains(&server.0.address().to_string()),
        "{:?}",
        consumer.health()
    );
    server.0.resume_proxy().unwrap();
    until(|| consumer.health().status == HealthStatus::Healthy).await;
    assert_eq!(bodies(&take(&consumer, 1).await), ["kept"]);
}

#[tokio::test]
async fn past_its_memory_the_oldest_expire_and_delayed_messages_are_refused() {
    let server =
        Server(MockCluster::start_with(MockOptions::default().with_max_bytes(1 << 20)).unwrap());
    let large = |n: u8| Message::new("orders", vec![n; 100 << 10]);
    send(&server, (0..30).map(large)).await;
    let firsts = |messages: Vec<rmqcore::ReceivedMessage>| {
        Vec::from_iter(messages.iter().map(|it| it.body()[0]))
    };
    assert_eq!(firsts(server.0.messages("orders").unwrap()), Vec::from_iter(20..30));
    let consumer = consumer(&server, "billing", "orders", Filter::tag("*")).await;
    assert_eq!(firsts(take(&consumer, 10).await), Vec::from_iter(20..30));

    let (producer, later) = (producer(&server).await, SystemTime::now() + seconds(3600));
    let results = producer.send_many((0..11).map(|n| large(n).with_deliver_at(later))).await;
    let [refusal] = &Vec::from_iter(results.into_iter().filter_map(Result::err))[..] else {
        panic!("not one refusal")
    };
    assert!(refusal.message().contains("fill the mock cluster's memory"), "{refusal}");
}

#[tokio::test]
async fn a_restarted_proxy_cannot_end_a_transaction_and_every_open_one_is_checked() {
    let server = start();
    let mut config = server.config(rmqcore::ClientType::Producer);
    let producer = rmqcore::Producer::new(config.set("topics", "orders").build().unwrap()).unwrap();
    producer.set_transaction_checker(async |_| rmqcore::TransactionResolution::Commit).unwrap();
    producer.start().await.unwrap();
    let mut open = Vec::new();
    for _ in 0..100 {
        open.push(producer.send_in_transaction(Message::new("orders", "x")).await.unwrap());
    }
    server.0.restart_proxy().unwrap();
    until(|| producer.statistics().disconnects > 0 && producer.statistics().connections > 0).await;
    // A slow machine may have had the first ones checked by now, but not the last.
    let refusal = open.pop().unwrap().commit().await.unwrap_err();
    assert!(refusal.message().contains("forgotten"), "{refusal}");
    server.0.advance(seconds(6)).unwrap();
    until(|| server.0.messages("orders").unwrap().len() == 100).await;
}

#[tokio::test]
async fn an_invalid_message_leaves_a_producer_healthy_and_a_used_group_stays_as_it_is() {
    let server = start();
    let producer = producer(&server).await;
    producer.send(Message::new("orders", "x").with_property("TAGS", "x")).await.unwrap_err();
    assert_eq!(producer.health().status, HealthStatus::Healthy);
    server.0.create_group("billing", GroupOptions::default().with_fifo(true)).unwrap();
    producer.send(Message::new("orders", "x")).await.unwrap();
    take(&consumer(&server, "billing", "orders", Filter::tag("*")).await, 1).await;
    let refusal = server.0.create_group("billing", GroupOptions::default()).unwrap_err();
    assert!(refusal.message().contains("cannot change to or from FIFO"), "{refusal}");
}

#[test]
fn bad_arguments_are_named() {
    let (mock, taken) = (MockCluster::start().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let start = |options| MockCluster::start_with(options).map(drop);
    let (options, sends) = (MockOptions::default, || Fault::on("SendMessage"));
    for (result, words) in [
        (start(options().with_brokers(0)), "brokers: 0 is not from 1 to 26"),
        (start(options().with_listen("0.0.0.0:0".parse().unwrap())), "not on loopback"),
        (
            start(options().with_listen(taken.local_addr().unwrap())),
            "cannot start a mock cluster on 127.0.0.1:",
        ),
        (mock.create_topic("my orders", TopicOptions::default()), "topic \"my orders\""),
        (mock.create_topic("orders", TopicOptions::default().with_queues(0)), "queues: 0"),
        (
            mock.create_group("billing", GroupOptions::default().with_backoff(Duration::ZERO)),
            "backoff",
        ),
        (mock.inject(Fault::on("send").with_code(50001)), "name one of QueryRoute"),
        (mock.inject(sends()), "does nothing"),
        (
            mock.inject(Fault::on("Heartbeat").with_topic("orders").with_code(50001)),
            "names no topic",
        ),
        (mock.inject(sends().with_code(500)), "code: 500"),
        (mock.advance(Duration::MAX), "days advanced"),
        ("ordered".parse::<MessageType>().map(drop), "`fifo`"),
    ] {
        let error = result.unwrap_err();
        assert!(error.message().contains(words), "no {words:?} in: {error}");
    }
}

#[test]
fn a_dropped_mock_frees_its_port() {
    let address = MockCluster::start().unwrap().address();
    assert!(TcpStream::connect(address).is_err());
}

#[tokio::test]
async fn a_group_that_reads_its_own_dead_letters_does_not_stop_the_mock() {
    let server = start();
    server.0.create_group("billing", GroupOptions::default().with_max_attempts(1)).unwrap();
    send(&server, [Message::new("orders", "poison")]).await;
    let first = consumer(&server, "billing", "orders", Filter::tag("*")).await;
    first.dead_letter(&in_time(first.receive(1)).await.unwrap()[0]).await.unwrap();

    let again = consumer(&server, "billing", "%DLQ%billing", Filter::tag("*")).await;
    let spent = until(|| server.0.backlog("%DLQ%billing", "billing").unwrap().is_empty());
    tokio::select! {
        received = again.receive(1) => panic!("it has had its attempts: {received:?}"),
        () = spent => assert_eq!(server.0.messages("%DLQ%billing").unwrap().len(), 1),
    }
}

#[tokio::test]
async fn a_retry_beyond_an_offset_that_was_moved_back_skips_nothing() {
    let server = start();
    let topic = server.topic("NORMAL", 1).await;
    for body in ["0", "1", "2", "3"] {
        send(&server, [Message::new(&topic, body)]).await;
    }
    let member = consumer(&server, "billing", &topic, Filter::tag("*")).await;
    take(&member, 3).await;
    let unacked = in_time(member.receive(1)).await.unwrap().remove(0);
    server.pass(seconds(60)).await;
    let reader = puller(&server, "billing", &topic, Filter::tag("*")).await;
    reader.commit_offsets(&[(unacked.queue(), 0)]).await.unwrap();
    let replayed = [take(&member, 2).await, take(&member, 2).await].concat();
    assert_eq!(bodies(&replayed), ["0", "1", "2", "3"]);
}
