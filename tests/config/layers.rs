use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rmqcore::ClientType::{Producer, PushConsumer, SimpleConsumer};
use rmqcore::{ErrorKind, Filter};
use serde_json::json;

use crate::support::{Files, assert_refused, assert_values, assert_warned, valid};

const SCOPES: [&str; 4] = ["", "consumer.", "push-consumer.", "consumers.audit."];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Places: a default, two files, a profile file loaded before them, the environment, code.
    #[test]
    fn the_layer_decides_then_the_scope_then_the_later_file(
        given in prop::sample::subsequence(Vec::from_iter(0..24_usize), 1..8).prop_shuffle(),
    ) {
        const LAYERS: [u8; 6] = [0, 1, 1, 2, 3, 4];
        let (files, mut builder) = (Files::new(), valid(PushConsumer));
        let (mut texts, mut variables) = ([const { String::new() }; 6], Vec::new());
        for n in &given {
            let (place, key, value) = (n / 4, format!("{}namespace", SCOPES[n % 4]), format!("v{n}"));
            match place {
                0 => _ = builder.set_default(key, value),
                4 => variables.push((format!("ROCKETMQ_{}", key.replace(['.', '-'], "_").to_uppercase()), value)),
                5 => _ = builder.set(key, value),
                _ => texts[place] += &format!("{key}={value}\n"),
            }
        }
        for (name, place) in [("x-prod", 3), ("b", 1), ("a", 2)] {
            builder.load_file(files.write(&format!("{name}.properties"), &texts[place]));
        }
        builder.set("producer.namespace", "no").set("consumers.other.namespace", "no");
        let config = builder.name("audit").profile("prod").load_env_from(variables).build().unwrap();

        let mut expected = given;
        expected.sort_by_key(|n| std::cmp::Reverse((LAYERS[n / 4], n % 4, n / 4)));
        let entry = config.get("namespace").unwrap().unwrap();
        let found = [&entry].into_iter().chain(entry.overridden()).map(|e| e.value().to_owned());
        prop_assert_eq!(Vec::from_iter(found), Vec::from_iter(expected.iter().map(|n| format!("v{n}"))));
    }
}

#[test]
fn a_directory_gives_the_client_role_and_profile_files() {
    let files = Files::new();
    files.write("client.properties", "namespace=client\ncustom.a=client\ncustom.b=client\ntopic=t");
    files.write("producer.yaml", "custom: {a: producer, b: producer}");
    files.write("consumer.properties", "custom.a=consumer");
    files.write("client-prod.yml", "custom.b: prod");
    files.write("other.properties", "not read");
    let directory = files.0.path().to_str().unwrap();
    let variables = [("ROCKETMQ_CONFIG_DIR", directory), ("ROCKETMQ_PROFILE", "prod")];
    let external = |kind| valid(kind).load_external_from(variables).clone();
    assert_values(
        &external(Producer),
        &[("custom.a", "producer"), ("custom.b", "prod"), ("topics", "t")],
    );
    assert_values(
        &external(SimpleConsumer),
        &[("custom.a", "consumer"), ("topic", "t"), ("topics", "(none)")],
    );
    assert_values(external(Producer).profile(""), &[("custom.b", "producer")]);
    assert_warned(external(Producer).profile("prd"), "has no client-prd or producer-prd");
    assert_refused(external(Producer).profile("../x"), "profile \"../x\"");
    assert_values(external(Producer).load_dir(&Files::new().0), &[("namespace", "(none)")]);
    assert_values(valid(Producer).load_env_from(variables), &[("namespace", "(none)")]);
}

#[test]
fn a_file_is_the_profiles_by_the_end_of_its_name() {
    let files = Files::new();
    let mut builder = files.load(Producer, "my-app-eu-prod.yaml", "namespace: profile");
    builder.load_file(files.write("my-app.yaml", "namespace: later"));
    for (profile, winner) in [("eu-prod", "profile"), ("prod", "profile"), ("rod", "later")] {
        assert_values(builder.profile(profile), &[("namespace", winner)]);
    }
}

#[test]
fn the_other_roles_option_is_an_error_only_in_a_roles_scope() {
    let files = Files::new();
    assert_values(
        &files.producer("tag=a\nconsumer.namespace=n"),
        &[("tag", "(none)"), ("namespace", "(none)")],
    );
    assert_refused(&files.load(Producer, "producer.properties", "group=g"), "only a consumer");
    assert_refused(&files.producer("push-consumer.max-attempts=1"), "only a producer");
}

#[test]
fn property_calls_act_on_the_values_set_in_code() {
    let files = Files::new();
    let mut builder = files.producer("properties.app=file\nproperties.env=file");
    builder
        .set("properties.app", "set")
        .set_property("app", "code")
        .unwrap()
        .set("properties.b", "1");
    assert_eq!(builder.set_property("1st", "x").unwrap_err().kind(), ErrorKind::InvalidProperties);
    builder.replace_properties([("ok", ""), ("rocketmq.x", "")]).unwrap_err();
    assert_values(
        &builder,
        &[("properties.app", "code"), ("properties.b", "1"), ("properties.ok", "(none)")],
    );
    assert_values(builder.remove_property("app"), &[("properties.app", "file")]);
    builder.replace_properties([("App", "new")]).unwrap();
    assert_values(&builder, &[("properties.App", "new"), ("properties.b", "(none)")]);
    let config = builder.clear_properties().build().unwrap();
    assert_eq!(Vec::from_iter(config.properties().iter()), [("app", "file"), ("env", "file")]);
}

#[test]
fn topic_and_subscriptions_merge_by_layer() {
    let files = Files::new();
    let content = "topic=a\ntag=file\nsubscriptions.b.type=tag\nsubscriptions.%DLQ%g.expression=x";
    let mut builder = files.load(PushConsumer, "consumer.properties", content);
    assert_values(
        &builder,
        &[
            ("subscriptions.a.expression", "file"),
            ("subscriptions.b.expression", "*"),
            ("subscriptions.%DLQ%g.type", "tag"),
        ],
    );
    builder.subscribe("a", Filter::sql92("n > 1"));
    assert_values(
        &builder,
        &[("subscriptions.a.expression", "n > 1"), ("subscriptions.a.type", "sql92")],
    );
    assert_refused(
        builder.clone().subscribe("a.b", Filter::tag("*")),
        "topic \"a.b\" may hold only",
    );
    assert_refused(builder.set("subscriptions.b.type", "SQL92"), "needs a condition");
}

#[test]
fn json_shows_each_value_with_its_origin_and_what_it_overrode() {
    let files = Files::new();
    let mut builder = files.producer("properties.app=a\nrequest-timeout=4\ncustom.n=1");
    builder.load_env_from([("ROCKETMQ_REQUEST_TIMEOUT", "PT0.5S")]);
    let shown: serde_json::Value = builder.build().unwrap().to_json().parse().unwrap();
    let file = files.0.path().join("client.properties").display().to_string();
    let overrides = json!([{"value": "4", "source": format!("{file}:2")}, {"value": "3s", "source": "default"}]);
    assert_eq!(
        shown["options"]["request-timeout"],
        json!({"value": "500ms", "source": "env ROCKETMQ_REQUEST_TIMEOUT", "overridden": overrides})
    );
    assert_eq!(
        [&shown["properties"], &shown["custom"], &shown["warnings"]],
        [&json!({"app": "a"}), &json!({"n": "1"}), &json!([])]
    );
    assert_eq!(shown["sources"]["properties.app"]["source"], format!("{file}:1"));
}
