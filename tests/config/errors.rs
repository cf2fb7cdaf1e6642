use rmqcore::ClientType::Producer;
use rmqcore::{Config, ErrorKind};

use crate::support::{Files, assert_refused, valid};

#[test]
fn all_errors_come_at_once_in_the_order_of_the_file() {
    let files = Files::new();
    let path = files.write("client.properties", "max-attempts=0\nrequest-timout=1\nproperties.1=x");
    let mut builder = Config::builder(Producer);
    let report = builder.load_file(&path).check();
    let places = Vec::from_iter(report.errors().iter().map(|e| (e.line(), e.key().unwrap())));
    assert_eq!(
        places,
        [
            (Some(1), "max-attempts"),
            (Some(2), "request-timout"),
            (Some(3), "properties.1"),
            (None, "endpoints")
        ]
    );
    let message = "request-timout: unknown key; did you mean `request-timeout`?";
    assert_eq!(
        serde_json::to_value(&report).unwrap()["errors"][1],
        serde_json::json!({"message": message, "key": "request-timout", "file": path, "line": 2})
    );
    let error = builder.build().unwrap_err();
    assert_eq!((error.kind(), error.message().lines().count()), (ErrorKind::Config, 4));
}

#[test]
fn an_unknown_key_comes_with_advice() {
    let files = Files::new();
    for (key, advice) in [
        ("endpoint", "did you mean `endpoints`?"),
        ("rocketmq.consumer.grop", "did you mean `group`?"),
        ("request.timeout", "did you mean `request-timeout`?"),
        ("propertes.app", "did you mean `properties.app`?"),
        ("prodcuer.topics", "did you mean `producer.topics`?"),
        ("subscriptions.orders", "`subscriptions.<topic>.expression`"),
        ("bootstrap.servers", "Kafka key; set `endpoints`"),
        ("rocketmq.name-server", "RocketMQ 4 key; set `endpoints`"),
        ("discount", "start with `custom.`"),
    ] {
        assert_refused(&files.producer(format!("{key}=1")), advice);
        let error = valid(Producer).build().unwrap().get(key).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.message().contains(advice));
    }
}

#[test]
fn properties_are_checked_after_merging_and_refused_with_their_own_code() {
    let files = Files::new();
    let mut builder =
        files.producer(String::from_iter((0..32).map(|n| format!("properties.p{n}=\n"))));
    builder.set_property("p0", "merged").unwrap().build().unwrap();
    let error = builder.set_property("extra", "").unwrap().build().unwrap_err();
    assert_eq!((error.kind(), error.rocketmq_code()), (ErrorKind::InvalidProperties, Some(40021)));
    assert!(error.message().contains("the limit is 32"));
}

#[test]
fn text_from_a_file_cannot_break_a_line_or_drive_a_terminal() {
    let files = Files::new();
    let content =
        "a\\n\\u001b=1\ntopics=\\u001b[2J\\nx\nproperties.\\u001b=1\ncustom.\\n=${\\u001b}";
    let error = files.load(Producer, "a\n.properties", content).build().unwrap_err();
    assert!(error.message().lines().count() == 4 && !error.message().contains('\x1b'), "{error}");
}
