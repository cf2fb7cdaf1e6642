//! Values that would be accepted, and then not do what they say.

use rmqcore::ClientType::{Producer, SimpleConsumer};
use rmqcore::{Config, ConfigBuilder, Filter};

use crate::support::{Files, assert_noted, assert_refused, assert_values, assert_warned, valid};

fn consumer(files: &Files, lines: &str) -> ConfigBuilder {
    files.load(SimpleConsumer, "consumer.properties", format!("topic=t\n{lines}"))
}

#[test]
fn a_tag_filter_that_matches_no_tag_is_refused_unless_escaped() {
    for (filter, fix) in [
        ("new,old", "join tags with `||`"),
        ("new || old; gone", "join tags with `||`"),
        ("new|old", "join tags with `||`"),
        ("新，旧", "join tags with `||`"),
        ("new OR old", "join tags with `||`"),
        ("new && old", "join tags with `||`"),
        ("zone = 'eu'", "sql92"),
        ("total>5", "sql92"),
        ("TAGS in ('a')", "sql92"),
        ("order-*", "no patterns"),
        ("new || *", "no patterns"),
        ("!old", "negation"),
        ("\"*\"", "remove the quotes"),
        ("new # for now", "a line of its own"),
        ("||", "name a tag"),
    ] {
        let files = Files::new();
        assert_refused(&consumer(&files, &format!("tag={filter}")), fix);
        assert_refused(valid(SimpleConsumer).subscribe("t", Filter::tag(filter)), fix);
        consumer(&files, &format!("tag=literal:{filter}")).build().unwrap();
    }
    for filter in ["*", "new||old ||", "order created", "zone=eu", "a.b:c/d#1", "me@host", "新"] {
        let builder = valid(SimpleConsumer).subscribe("t", Filter::tag(filter)).clone();
        assert_values(&builder, &[("subscriptions.t.expression", filter)]);
    }
    valid(SimpleConsumer).subscribe("t", Filter::sql92("a in ('x', 'y')")).build().unwrap();
}

#[test]
fn the_server_gets_an_escaped_filter_without_its_escape() {
    let config = valid(SimpleConsumer).subscribe("t", Filter::tag("literal:a,b")).build().unwrap();
    let settings = rmqcore::encode_settings(&config, &rmqcore::UserAgent::default());
    let settings = String::from_utf8_lossy(&settings);
    assert!(settings.contains("a,b") && !settings.contains("literal"), "{settings:?}");
}

#[test]
fn an_unfilled_option_is_refused_unless_escaped_or_set_in_code() {
    let files = Files::new();
    for (value, named) in [
        ("@mq.tenant@", "@mq.tenant@"),
        ("shop-@env@", "@env@"),
        ("{{.Values.tenant}}", "{{.Values.tenant}}"),
        ("$(TENANT)", "$(TENANT)"),
        ("#{Tenant}#", "#{Tenant}"),
        ("$TENANT", "$TENANT"),
        ("%TENANT%", "%TENANT%"),
        ("<your-tenant>", "<your-tenant>"),
    ] {
        let cause = format!("`{named}` is a placeholder that was not filled in");
        assert_refused(&files.producer(format!("namespace={value}")), &cause);
        assert_refused(&consumer(&files, &format!("tag={value}")), &cause);
        assert_refused(valid(Producer).load_pairs("host", [("Namespace", value)]), &cause);
        let lines = format!("namespace=literal:{value}\ncustom.a={value}");
        assert_values(&files.producer(lines), &[("namespace", value), ("custom.a", value)]);
        assert_values(valid(Producer).set("namespace", value), &[("namespace", value)]);
    }
    let variable = |value| valid(Producer).load_env_from([("ROCKETMQ_NAMESPACE", value)]).clone();
    assert_refused(&variable("${TENANT}"), "not filled in");
    assert_values(&variable("literal:${TENANT}"), &[("namespace", "${TENANT}")]);
    assert_values(&files.producer("namespace=$${TENANT}"), &[("namespace", "${TENANT}")]);
    assert_values(&files.producer("topics=%DLQ%g"), &[("topics", "%DLQ%g")]);
}

#[test]
fn a_secret_that_is_encrypted_or_unfilled_is_refused_unseen() {
    let files = Files::new();
    let with = |secret: &str| files.producer(format!("access-key=a\nsecret-key={secret}"));
    for (secret, cause) in [
        ("ENC(MARKER)", "still encrypted"),
        ("{cipher}MARKER", "still encrypted"),
        ("ENC[AES256_GCM,data:MARKER]", "still encrypted"),
        ("@MARKER@", "not filled in"),
    ] {
        let error = with(secret).build().unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("MARKER"), "{error}");
        with(&format!("literal:{secret}")).build().unwrap();
        with(secret).set("secret-key", "overridden").build().unwrap();
    }
    with("x-@random@{{y}}").build().unwrap();
}

#[test]
fn a_shells_default_is_refused_where_it_reaches_an_option() {
    let files = Files::new();
    for lines in
        ["namespace=${NS:-a}", "namespace=x${NS:=a}", "custom.n=${NS:-a}\nnamespace=${custom.n}"]
    {
        assert_refused(&files.producer(lines), "write ${NAME:default}");
        files.producer(lines).load_env_from([("NS", "set")]).build().unwrap();
    }
    assert_refused(&consumer(&files, "tag=${TAG:-*}"), "`:-`");
    assert_warned(&files.producer("properties.env=${ENV:-dev}"), "`:-`");
    assert_values(
        &files.producer("custom.limit=${N:-1}\nnamespace=literal:app${SUFFIX:-dev}"),
        &[("custom.limit", "-1"), ("namespace", "app-dev")],
    );
}

#[test]
fn a_variable_in_a_placeholder_is_not_also_an_override() {
    let files = Files::new();
    let with = |lines: &str, name: &str, value: &str| {
        consumer(&files, lines).load_env_from([(name, value)]).clone()
    };
    let builder = with("group=${ROCKETMQ_GROUP}-audit", "ROCKETMQ_GROUP", "web");
    assert_values(&builder, &[("group", "web-audit")]);
    assert_noted(&builder, "env ROCKETMQ_GROUP: group: not overridden");

    let builder = with("properties.image=${ROCKETMQ_TAG}", "ROCKETMQ_TAG", "v7");
    assert_values(&builder, &[("tag", "*"), ("properties.image", "v7")]);
    assert_warned(&builder, "env ROCKETMQ_TAG: tag: not set");

    let builder = with("custom.a=$${ROCKETMQ_TAG}", "ROCKETMQ_TAG", "new");
    assert_values(&builder, &[("tag", "new")]);
    let builder = with("endpoints=${ROCKETMQ_ENDPOINT}", "ROCKETMQ_ENDPOINT", "a:1");
    assert_eq!(builder.check().warnings(), []);
}

#[test]
fn a_variable_in_a_placeholder_still_gives_what_a_client_needs() {
    let files = Files::new();
    let secret = [("ROCKETMQ_SECRET_KEY", "from-a-secret\n"), ("ROCKETMQ_ENDPOINTS", "b:2")];
    let mut builder = files.producer("access-key=a\nsecret-key=${ROCKETMQ_SECRET_KEY}");
    builder.load_env_from(secret).build().unwrap();
    let mut builder = files
        .producer("access-key=a\ncustom.a=${ROCKETMQ_SECRET_KEY}\ncustom.b=${ROCKETMQ_ENDPOINTS}");
    assert_values(builder.load_env_from(secret), &[("endpoints", "b:2"), ("custom.a", "******")]);
}

#[test]
fn an_error_about_a_missing_value_carries_its_hint() {
    let files = Files::new();
    let bare = || Config::builder(Producer);
    let file = |content| bare().load_file(files.write("application.yml", content)).clone();
    assert_refused(
        bare().load_env_from([("ROCKETMQ_ENDPOINT", "a:1")]),
        "mean ROCKETMQ_ENDPOINTS?",
    );
    assert_refused(bare().load_env_from([("ROCKETMQ_NAMESRV_ADDR", "a:1")]), "RocketMQ 4 key");
    assert_refused(bare().load_dir(&files.0), "has no client or producer");
    assert_refused(&file("rocketmq.producer.endpiont: a:1"), "did you mean `endpoints`?");
    assert_refused(&file("spring.profiles: prod\nrocketmq.endpoints: a:1"), "no profile is active");
    assert_refused(
        &file("spring.config.import: 'nacos:mq.yml'\nrocketmq.endpoints: ${mq.address}"),
        "nacos:mq.yml is not followed",
    );
    let keys = [("ROCKETMQ_ACCESS_KEY", "a"), ("ROCKETMQ_SECRET_KY", "s")];
    assert_refused(valid(Producer).load_env_from(keys), "mean ROCKETMQ_SECRET_KEY?");
    let unrelated = bare().load_env_from([("ROCKETMQ_LOG_LEVL", "info")]).build().unwrap_err();
    assert!(!unrelated.message().contains("hint"), "{unrelated}");
}

#[test]
fn other_sdks_names_are_understood_or_answered() {
    for (level, ours) in [("WARNING", "warn"), ("Information", "info"), ("CRITICAL", "error")] {
        assert_values(valid(Producer).set("log-level", level), &[("log-level", ours)]);
    }
    for (key, ours) in [("enableSsl", "`ssl-enabled`"), ("accessSecret", "`secret-key`")] {
        assert_refused(valid(Producer).set(key, "x"), ours);
    }
    assert_warned(valid(Producer).load_env_from([("ROCKETMQ_ENABLE_SSL", "no")]), "`ssl-enabled`");
}
