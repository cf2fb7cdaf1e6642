//! What a message must pass before it leaves, and what then reaches the server.

use std::time::{Duration, SystemTime};

use rmqcore::ErrorKind::*;
use rmqcore::TransactionResolution;
use rmqcore::wire::v2::{self, Code, MessageType, settings::PubSub, telemetry_command::Command};
use rmqcore::{ClientType, Message, Producer};

use crate::harness::{Fault, Proxy, Topic, Wait, eventually};
use crate::support::*;

fn order() -> Message {
    Message::new("orders", "x")
}

#[test]
fn a_message_that_breaks_a_rule_never_leaves() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[("topics", "orders,refunds")]);
    let conflict = Code::MessagePropertyConflictWithType;
    for (message, code, part) in [
        (Message::new("", "x"), Code::IllegalTopic, "`topics`"),
        (Message::new("a b", "x"), Code::IllegalTopic, "a b"),
        (Message::new("t".repeat(128), "x"), Code::IllegalTopic, "127"),
        (Message::new("orders", ""), Code::MessageBodyEmpty, "empty"),
        (Message::new("orders", vec![0; (4 << 20) + 1]), Code::MessageBodyTooLarge, "4194304"),
        (order().with_tag(" "), Code::IllegalMessageTag, "blank"),
        (order().with_tag("a|b"), Code::IllegalMessageTag, "'|'"),
        (order().with_key("a b"), Code::IllegalMessageKey, "' '"),
        (order().with_key("a\u{1}"), Code::IllegalMessageKey, "\\u{1}"),
        (order().with_message_group(""), Code::IllegalMessageGroup, "blank"),
        (order().with_trace_context("a\n"), Code::BadRequest, "trace context"),
        (order().with_property("", "v"), Code::IllegalMessagePropertyKey, "blank"),
        (order().with_property("k", "a\u{2}b"), Code::IllegalMessagePropertyKey, "\"k\""),
        (order().with_property("k", ""), Code::IllegalMessagePropertyKey, "empty value"),
        (order().with_property("TRACE_CONTEXT", "v"), Code::IllegalMessagePropertyKey, "trace"),
        (order().with_property("__SHARDINGKEY", "v"), Code::IllegalMessagePropertyKey, "server"),
        (order().with_message_group("g").with_priority(1), conflict, "FIFO and PRIORITY"),
        (order().with_message_group("g"), conflict, "accepts [Normal]"),
        (order().with_deliver_at(SystemTime::now()), conflict, "Delay"),
    ] {
        let error = assert_fails(producer.send(message).wait(), InvalidMessage, &[part]);
        assert_eq!(error.rocketmq_code(), Some(code.into()), "{error}");
    }
    producer.set_transaction_checker(|_| async { TransactionResolution::Unknown }).unwrap();
    assert_fails(producer.send_in_transaction(order()).wait(), InvalidMessage, &["Transaction"]);
    assert!(proxy.seen::<v2::SendMessageRequest>().is_empty());
    producer.send(Message::new("orders", vec![0; 4 << 20])).wait().unwrap();
}

#[test]
fn the_servers_body_limit_and_type_check_apply_when_they_change() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[]);
    let publishing = v2::Publishing { max_body_size: 2, ..Default::default() };
    let pub_sub = Some(PubSub::Publishing(publishing));
    proxy.command(Command::Settings(v2::Settings { pub_sub, ..Default::default() }));
    eventually("the limit", || value(&producer, "server.max-body-size").unwrap() == "2");
    assert_fails(
        producer.try_enqueue(Message::new("orders", "xyz")),
        InvalidMessage,
        &["limit is 2"],
    );
    // It is now the server that refuses this.
    assert_fails(producer.send(order().with_message_group("g")).wait(), Rejected, &["40014"]);
}

#[test]
fn every_part_of_a_message_reaches_the_server() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[]);
    let message = Message::new("", "订单").with_tag("paid").with_key("k1").with_key("k2");
    let message = message.with_property("region", "eu").with_trace_context("00-ab-cd-01");
    let receipt = producer.send(message).wait().unwrap();
    assert_eq!((receipt.topic.as_str(), receipt.message_id.len()), ("orders", 34));

    let stored = &proxy.seen::<v2::SendMessageRequest>()[0].request.messages[0].clone();
    assert_eq!(text(&stored.body), "订单");
    assert_eq!(stored.user_properties, [("region".into(), "eu".into())].into());
    let expected = v2::SystemProperties {
        tag: Some("paid".into()),
        keys: vec!["k1".into(), "k2".into()],
        message_id: receipt.message_id,
        body_encoding: v2::Encoding::Identity.into(),
        message_type: MessageType::Normal.into(),
        trace_context: Some("00-ab-cd-01".into()),
        born_timestamp: Some(system(stored).born_timestamp.unwrap()),
        born_host: held(&proxy, &producer).user_agent.unwrap().hostname,
        ..Default::default()
    };
    assert_eq!(*system(stored), expected);
}

#[test]
fn a_delayed_message_can_be_recalled_and_a_priority_is_kept() {
    let proxy = Proxy::start();
    proxy.script(|script| {
        script.add_topic("later", Topic::of(MessageType::Delay));
        script.add_topic("urgent", Topic::of(MessageType::Priority));
    });
    let (producer, due) = (producer(&proxy, &[]), SystemTime::now() + Duration::from_secs(60));
    let receipt = producer.send(Message::new("later", "x").with_deliver_at(due)).wait().unwrap();
    producer.send(Message::new("urgent", "x").with_priority(3)).wait().unwrap();
    let stored = proxy.stored();
    assert_eq!(system(&stored[0]).delivery_timestamp, Some(due.into()));
    assert_eq!(system(&stored[1]).priority, Some(3));

    let handle = receipt.recall_handle.unwrap();
    proxy.fail_next::<v2::RecallMessageRequest>(Fault::Status(Code::BadRequest));
    assert_fails(producer.recall("later", &handle).wait(), Rejected, &[&proxy.address()]);
    producer.recall("later", &handle).wait().unwrap();
    assert_eq!(proxy.stored(), stored[1..]);
}

#[test]
fn a_transaction_is_sent_once_and_ended_on_the_proxy_that_took_it() {
    let (access, taker) = (Proxy::start(), Proxy::start());
    let mut topic = Topic::on(&[("b", &taker.address())]);
    topic.message_type = MessageType::Transaction;
    for proxy in [&access, &taker] {
        proxy.script(|script| script.add_topic("orders", topic.clone()));
    }
    let producer = producer(&access, &[]);
    producer.set_transaction_checker(|_| async { TransactionResolution::Unknown }).unwrap();
    let begin = || producer.send_in_transaction(order()).wait();
    begin().unwrap().commit().wait().unwrap();
    begin().unwrap().rollback().wait().unwrap();
    let ended: Vec<_> = (taker.seen::<v2::EndTransactionRequest>().iter())
        .map(|end| format!("{:?} {:?}", end.resolution(), end.source()))
        .collect();
    assert_eq!(ended, ["Commit SourceClient", "Rollback SourceClient"]);

    taker.fail_next::<v2::EndTransactionRequest>(Fault::Status(Code::InternalServerError));
    assert_fails(begin().unwrap().commit().wait(), Server, &[&taker.address()]);
    taker.fail_next::<v2::SendMessageRequest>(Fault::LoseReply);
    assert_fails(begin(), Unavailable, &[]);
    assert_eq!((taker.seen::<v2::SendMessageRequest>().len(), taker.stored().len()), (4, 1));
}

#[test]
fn a_topic_is_announced_once_before_its_first_message_and_a_refused_one_fails_alone() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[]);
    let send = |topic| producer.send(Message::new(topic, "x")).wait();
    assert_fails(send("nowhere"), TopicNotFound, &["nowhere"]);
    let results = producer.send_many(vec![Message::new("refunds", "x"); 20]).wait();
    assert!(results.iter().all(Result::is_ok));
    let settings = proxy.seen::<v2::Settings>();
    assert_eq!(
        (settings.len(), topics(&settings[1])),
        (2, vec!["orders".into(), "refunds".into()])
    );
    assert!(settings[1].order < proxy.seen::<v2::SendMessageRequest>()[0].order);

    proxy.script(|script| script.add_topic("payroll", Topic::of(MessageType::Normal)));
    proxy.fail_next::<v2::Settings>(Fault::Status(Code::Forbidden));
    assert_fails(send("payroll"), Unauthorized, &["ACL"]);
    send("orders").unwrap();
    assert_eq!(topics(&held(&proxy, &producer)), ["orders", "refunds"]);
}

#[test]
fn a_refusal_of_the_credentials_does_not_make_a_producer_forget_its_topics() {
    let proxy = Proxy::start();
    let producer = producer(&proxy, &[]);
    producer.send(Message::new("refunds", "x")).wait().unwrap();
    let events = events(&producer);
    // It offers its Settings with that topic, and then without.
    (0..2).for_each(|_| proxy.fail_next::<v2::Settings>(Fault::Status(Code::Unauthorized)));
    proxy.restart();
    wait_for_connections(&events, 1);
    assert_eq!(topics(&held(&proxy, &producer)), ["orders", "refunds"]);
}

#[test]
fn a_producer_needs_a_producers_configuration_and_a_start() {
    let proxy = Proxy::start();
    let wrong = Producer::new(config(ClientType::PushConsumer, &proxy, &[]));
    assert_fails(wrong, InvalidState, &["push-consumer"]);
    let producer = Producer::new(config(ClientType::Producer, &proxy, &[])).unwrap();
    assert_fails(producer.send(order()).wait(), InvalidState, &["not started"]);
}

#[test]
fn producers_that_start_together_share_no_message_id() {
    let proxy = Proxy::start();
    let producers = Vec::from_iter((0..8).map(|_| producer(&proxy, &[])));
    let sends = Vec::from_iter(producers.iter().map(|it| it.try_enqueue(Message::new("", "x"))));
    let ids = sends.into_iter().map(|send| send.unwrap().wait().unwrap().message_id);
    assert_eq!(std::collections::BTreeSet::from_iter(ids).len(), 8);
}
