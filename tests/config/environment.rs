use rmqcore::ClientType::{Producer, SimpleConsumer};

use crate::support::{assert_refused, assert_values, assert_warned, valid};

#[test]
fn variables_match_keys_whatever_their_underscores() {
    let mut builder = valid(SimpleConsumer);
    builder
        .set_default("custom.discount-rate", "1")
        .set_default("namespace", "kept")
        .load_env_from([
            ("ROCKETMQ_SIMPLECONSUMER_CONSUMERGROUP", "narrow"),
            ("ROCKETMQ_CONSUMER_GROUP", "wide"),
            ("ROCKETMQ_PUSH_CONSUMER_TAG", "other"),
            ("ROCKETMQ_TLS_SERVER_NAME", "name\n"),
            ("ROCKETMQ_NAMESPACE", ""),
            ("ROCKETMQ_CUSTOM_DISCOUNT_RATE", "${2}"),
            ("ROCKETMQ_CLIENT_PROPERTIES", "app=orders, Env = a=b,"),
        ]);
    assert_values(
        &builder,
        &[
            ("group", "narrow"),
            ("tag", "*"),
            ("tls.server-name", "name"),
            ("namespace", "kept"),
            ("custom.discount-rate", "${2}"),
            ("properties.app", "orders"),
            ("properties.Env", "a=b"),
        ],
    );
}

#[test]
fn unknown_variables_never_fail_and_only_near_misses_warn() {
    let injected = ["PORT", "PORT_8081_TCP", "SERVICE_HOST", "HOME", "VERSION", "PROXY_PORT", ""];
    let injected = injected.map(|name| (format!("ROCKETMQ_{name}"), "tcp://10.0.0.1:8081"));
    assert_eq!(valid(Producer).load_env_from(injected).check(), rmqcore::Report::default());
    assert_warned(
        valid(Producer).load_env_from([("ROCKETMQ_ENDPOINT", "a:1")]),
        "did you mean ROCKETMQ_ENDPOINTS?",
    );
}

#[test]
fn a_bad_value_names_its_variable() {
    for (name, cause) in [
        ("ROCKETMQ_MAX_ATTEMPTS", "max-attempts"),
        ("ROCKETMQ_CLIENT_PROPERTIES", "expected name=value"),
    ] {
        assert_refused(
            valid(Producer).load_env_from([(name, "x")]),
            &format!("env {name}: {cause}"),
        );
    }
}
