use rmqcore::ClientType::{Producer, PushConsumer};
use rmqcore::ConfigBuilder;

use crate::support::{assert_refused, assert_values, assert_warned, valid};

fn with(key: &str, value: &str) -> ConfigBuilder {
    valid(PushConsumer).set(key, value).clone()
}

#[test]
fn values_have_many_spellings_and_one_canonical_text() {
    for (key, text, canonical) in [
        ("request-timeout", "3", "3s"),
        ("REQUEST_TIMEOUT", "1500 ms", "1500ms"),
        ("rocketmq.consumer.awaitDuration", "PT1M", "1m"),
        ("heartbeat-interval", "1m 30S", "90s"),
        ("reload-interval", "0", "0s"),
        ("ssl-enabled", "OFF", "false"),
        ("tls.verify", "Yes", "true"),
        ("max-cache-message-size-in-bytes", "1048576", "1MB"),
        ("max-cache-message-size-in-bytes", "1536 kb", "1536KB"),
        ("log-level", "DEBUG", "debug"),
        ("endpoints", " A:1 , [::1]:2; ", "a:1;[::1]:2"),
        ("consumerGroup", "g-1", "g-1"),
        ("tag", "", "*"),
        ("namespace", "", "(none)"),
        ("secret-key", "", "(none)"),
    ] {
        assert_values(&with(key, text), &[(key, canonical)]);
    }
}

#[test]
fn a_wrong_value_says_what_was_expected() {
    for (key, text, cause) in [
        ("request-timeout", "3000", "write 3000ms"),
        ("request-timeout", "0", "from 1ms to 1h"),
        ("request-timeout", "-1s", "from 1ms to 1h"),
        ("request-timeout", "", "expected a duration"),
        ("close-timeout", "10", "needs a unit"),
        ("reload-interval", "1ms", "or 0s for off"),
        ("ssl-enabled", "maybe", "true or false"),
        ("log-level", "loud", "one of off, error"),
        ("max-cache-message-size-in-bytes", "99999999999999999GB", "expected a size"),
        ("endpoints", "proxy", "no port"),
        ("endpoints", "", "is required"),
        ("group", "", "is required"),
        ("group", &"g".repeat(121), "1 to 120"),
        ("group", "CID_RMQ_SYS_x", "keeps for itself"),
        ("topic", &"t".repeat(128), "1 to 127"),
        ("topic", "a,b", "subscriptions.<topic>"),
        ("namespace", "a\r\nb: c", r#"without spaces or commas, found "a\r\nb: c""#),
        ("access-key", "a,b", "without spaces or commas"),
        ("access-key", "a", "needs `secret-key`"),
        ("security-token", "t", "needs `access-key`"),
        ("tls.cert-file", "c.pem", "needs `tls.key-file`"),
        ("server.fifo", "true", "only the server"),
    ] {
        assert_refused(&with(key, text), cause);
    }
}

#[test]
fn a_scheme_sets_the_default_of_ssl_enabled() {
    let mut builder = with("endpoints", "http://a:1");
    assert_values(&builder, &[("ssl-enabled", "false")]);
    assert_values(builder.set("ssl-enabled", "true"), &[("ssl-enabled", "true")]);
    assert_warned(&builder, "wins over the http://");
    assert_values(
        with("endpoints", "https://a:1").set_default("ssl-enabled", "no"),
        &[("ssl-enabled", "true")],
    );
}

#[test]
fn doubtful_values_warn() {
    assert_warned(&with("endpoints", "a:9876"), "name server");
    assert_warned(with("tls.ca-file", "a").set("ssl-enabled", "0"), "no effect");
    assert_warned(&with("properties.db-password", "x"), "named like a secret");
    assert_warned(&with("properties.requestTimeout", "x"), "only a label");
    assert_warned(valid(PushConsumer).load_env_from([("ROCKETMQ_NAMESPACE", "\"n\"")]), "quotes");
}

#[test]
fn typed_options_and_custom_keys_never_become_properties() {
    let config = valid(Producer).set("max-attempts", "5").set("custom.a", "b").build().unwrap();
    assert!(config.properties().as_map().is_empty());
}

#[test]
fn an_empty_list_is_shown_where_it_differs_from_no_value() {
    for empty in ["", " ; "] {
        let mut builder = valid(Producer);
        builder.set("control.allow-keys", empty).set("topics", empty);
        assert_values(&builder, &[("control.allow-keys", ""), ("topics", "(none)")]);
    }
}
