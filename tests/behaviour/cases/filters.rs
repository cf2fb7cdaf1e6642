//! Tag and SQL filters.

use super::*;

/// Four messages on one queue, and a fifth that every filter here matches, to show the end.
async fn start() -> (Server, String) {
    let server = Server::with_brokers(1);
    let topic = server.topic("NORMAL", 1).await;
    let message = |body: &'static str, tag: &str, properties: &[(&str, &str)]| {
        let message = Message::new(&topic, body).with_tag(tag);
        properties.iter().fold(message, |message, (key, value)| message.with_property(*key, *value))
    };
    let messages = [
        message("a", "paid", &[("n", "1"), ("s", "it's"), ("flag", "TRUE")]),
        message("b", "shipped", &[("n", "25"), ("m", "3"), ("s", "eu-west")]),
        message("c", "paid2", &[("n", "2.5"), ("big", "1700000000000")]),
        message("d", "other", &[("s", "x")]),
        message("end", "end", &[]),
    ];
    send(&server, messages).await;
    (server, topic)
}

#[tokio::test]
async fn each_group_gets_what_its_filter_matches() {
    let (server, topic) = start().await;
    for (filter, expected) in [
        (Filter::tag("paid || other || end"), &["a", "d", "end"][..]),
        (Filter::sql92("TAGS = 'end' OR n > 2"), &["b", "end"]),
        (Filter::tag("*"), &["a", "b", "c", "d", "end"]),
    ] {
        let consumer = consumer(&server, &server.group("").await, &topic, filter).await;
        assert_eq!(bodies(&take(&consumer, expected.len()).await), expected);
    }
}

#[tokio::test]
async fn sql_treats_nulls_numbers_and_text_as_a_broker_does() {
    let (server, topic) = start().await;
    let group = server.group("").await;
    let expected = [
        ("s = 'it''s'", "a"),
        ("s <> 'x'", "ab"),
        ("NOT (s = 'x')", "ab"),
        ("s IS NULL", "c"),
        ("s IS NOT NULL AND n IS NULL", "d"),
        ("s IN ('x', 'eu-west')", "bd"),
        ("s NOT IN ('x')", "ab"),
        ("s CONTAINS '-' OR s STARTSWITH 'it' OR s ENDSWITH 'y'", "ab"),
        ("s NOT CONTAINS '-'", "ad"),
        ("n = 25", "b"),
        ("n > -1", "ab"),
        ("n >= 2.5", "bc"),
        ("n BETWEEN 1 AND 24", "a"),
        ("n NOT BETWEEN 0.5 AND 2.0", "bc"),
        ("n > m", "b"),
        ("n = 1 OR TAGS = 'paid2'", "a"),
        ("TAGS = 'paid2' OR n = 1", "ac"),
        ("TAGS = 'other' OR TAGS = 'paid' AND n = 25", "d"),
        ("big > 5", ""),
        ("big > 5000000000", "c"),
        ("flag = TRUE", "a"),
        ("flag", ""),
        ("m = nothing", "acd"),
    ];
    let mut found = Vec::new();
    for (condition, _) in expected {
        let filter = Filter::sql92(format!("TAGS = 'end' OR ({condition})"));
        let (consumer, mut matched) =
            (puller(&server, &group, &topic, filter).await, String::new());
        while !matched.ends_with("end") {
            matched += &bodies(&pull(&consumer, 1).await)[0];
        }
        found.push((condition, matched.replace("end", "")));
        consumer.close().await.unwrap();
    }
    assert_eq!(found, expected.map(|(condition, bodies)| (condition, bodies.to_owned())));
}
