use rmqcore::ClientType::{Producer, PushConsumer, SimpleConsumer};
use rmqcore::{ConfigBuilder, Report};

use crate::support::{Files, assert_noted, assert_refused, assert_values, assert_warned, valid};

const PROPERTIES: &str = r"
spring.application.name=shop
server.port=${PORT_OF_THE_WEB_SERVER}
logging.file.path=C:\users\logs
shop.mq.host=mq.internal
rocketmq.producer.endpoints=${shop.mq.host}:8081
rocketmq.producer.topic=orders
rocketmq.producer.accessKey=shop
rocketmq.producer.secretKey=0123456
rocketmq.producer.request-timeout=5
rocketmq.producer.ssl-enabled=false
rocketmq.producer.max-attempts=4
rocketmq.producer.namespace=
rocketmq.simple-consumer.endpoints=${rocketmq.producer.endpoints}
rocketmq.simple-consumer.consumerGroup=${spring.application.name}-audit
rocketmq.simple-consumer.topic=orders
rocketmq.simple-consumer.tag=region = 'eu'
rocketmq.simple-consumer.filter-expression-type=sql92
rocketmq.simple-consumer.await-duration=10
rocketmq.push-consumer.endpoints=push:8081
rocketmq.push-consumer.tag=*
";

const YAML: &str = "
sharding: [!SINGLE , !ENCRYPT {tables: []}]
rocketmq:
  producer:
    endpoints: base:8081
    maxAttempts: 2
---
spring.config.activate.on-profile: prod | staging
rocketmq.endpoints: prod:8081
---
spring:
  profiles: ['!prod & !staging']
rocketmq.producer.max-attempts: 9
";

#[test]
fn the_starters_keys_load_unchanged_beside_the_applications_own() {
    let files = Files::new();
    let load = |kind| files.load(kind, "application.properties", PROPERTIES);
    assert_values(
        &load(Producer),
        &[
            ("endpoints", "mq.internal:8081"),
            ("topics", "orders"),
            ("request-timeout", "5s"),
            ("ssl-enabled", "false"),
            ("max-attempts", "4"),
        ],
    );
    assert_values(
        &load(SimpleConsumer),
        &[
            ("endpoints", "mq.internal:8081"),
            ("group", "shop-audit"),
            ("subscriptions.orders.type", "sql92"),
            ("await-duration", "10s"),
            ("access-key", "(none)"),
        ],
    );
    assert_values(&load(PushConsumer), &[("endpoints", "push:8081"), ("topic", "(none)")]);
    assert_values(
        load(Producer).load_env_from([("SHOP_MQ_HOST", "env")]),
        &[("endpoints", "env:8081")],
    );
    for kind in [Producer, SimpleConsumer, PushConsumer] {
        assert_eq!(load(kind).check(), Report::default());
    }
}

#[test]
fn guarded_documents_apply_only_under_their_profile() {
    let files = Files::new();
    let mut builder = files.load(Producer, "application.yml", YAML);
    assert_values(&builder, &[("endpoints", "base:8081"), ("max-attempts", "9")]);
    assert_values(builder.profile("prod"), &[("endpoints", "prod:8081"), ("max-attempts", "2")]);
    let mut builder =
        files.producer("topics=a\n#---\nspring.config.activate.on-profile=prod\ntopics=b");
    assert_values(&builder, &[("topics", "a")]);
    assert_values(builder.profile("prod"), &[("topics", "b")]);
    assert_refused(&files.load(Producer, "a.yml", "spring.profiles: !prod"), "quote the value");
    let mut builder = files.load(Producer, "a.yml", "spring.profiles: a & !(b | c)\ntopics: t");
    assert_values(builder.profile("a"), &[("topics", "t")]);
    assert_values(builder.profile("a,c"), &[("topics", "(none)")]);
    assert_refused(&files.load(Producer, "a.yml", "spring.profiles: a & (b"), "profile expression");
}

#[test]
fn unknown_keys_only_warn_in_an_application_file() {
    let files = Files::new();
    let path = files.write(
        "shop.properties",
        "topics=ignored\nrocketmq.name-server=a:9876\nrocketmq.producer.group=g",
    );
    let mut builder = valid(Producer);
    assert_values(builder.load_application_file(&path), &[("topics", "(none)")]);
    assert_warned(&builder, "RocketMQ 4 key");
    assert_refused(valid(Producer).load_file(&path), "RocketMQ 4 key");
}

/// A document for each of the profiles `a`, `b` and `c`, which sets `custom.<profile>`.
const GUARDED: &str = "
---
{spring.config.activate.on-profile: a, rocketmq.custom.a: set}
---
{spring.config.activate.on-profile: b, rocketmq.custom.b: set}
---
{spring.config.activate.on-profile: c, rocketmq.custom.c: set}
";

fn application(files: &Files, content: impl AsRef<[u8]>) -> ConfigBuilder {
    files.load(Producer, "application.yml", content)
}

fn active(builder: &ConfigBuilder) -> String {
    let entries = builder.build().unwrap().entries();
    entries.iter().filter_map(|entry| entry.key().strip_prefix("custom.")).collect()
}

#[test]
fn springs_keys_choose_the_profiles_and_the_client_says_why() {
    let files = Files::new();
    for (lines, expected, why) in [
        ("spring.profiles.active: a, c", "ac", "profiles: a (spring.profiles.active at /"),
        ("spring: {profiles: {active: [b]}}", "b", "application.yml:1)"),
        ("spring.profiles.active: ${STAGE:${stage}}\nstage: c", "c", "profiles: c"),
        ("spring.profiles: {active: a, include: b}", "ab", "b (spring.profiles.include"),
        (
            "spring.profiles: {active: a, group: {a: b, b: [a, c]}}",
            "abc",
            "c (spring.profiles.group.b",
        ),
        ("spring.profiles.default: b", "b", "b (spring.profiles.default"),
        ("server.port: 1", "", "no profile is active"),
    ] {
        let builder = application(&files, format!("{lines}{GUARDED}"));
        assert_eq!(active(&builder), expected, "{lines}");
        assert_noted(&builder, why);
    }
}

#[test]
fn our_profile_wins_over_springs_variable_which_wins_over_the_file() {
    let files = Files::new();
    let lines = "spring.profiles.active: a\nrocketmq.properties.env: n${spring.profiles.active}";
    let mut builder = application(&files, format!("{lines}{GUARDED}"));
    let springs = ("SPRING_PROFILES_ACTIVE", "b");
    assert_eq!(active(builder.load_env_from([springs])), "b");
    assert_noted(&builder, "b (from env SPRING_PROFILES_ACTIVE)");
    assert_eq!(active(builder.load_env_from([springs, ("ROCKETMQ_PROFILE", "c")])), "c");
    assert_values(&builder, &[("properties.env", "nc")]);
    assert_eq!(active(builder.profile("a,c")), "ac");
    assert_eq!(active(builder.profile("")), "");
}

#[test]
fn springs_profiles_reach_a_directory_only_beside_a_spring_file() {
    let files = Files::new();
    files.write("client.properties", "#");
    files.write("client-a.properties", "custom.a=set\nnamespace=a");
    files.write("client-b.properties", "namespace=b");
    let mut builder = valid(Producer);
    builder.load_dir(&files.0).load_env_from([("SPRING_PROFILES_ACTIVE", "a,other")]);
    assert_eq!(active(&builder), "");
    assert_eq!(active(builder.load_file(files.write("application.yml", "#"))), "a");
    assert_eq!(builder.check().warnings(), []);
    assert_values(builder.profile("b,a"), &[("namespace", "a")]);
}

#[test]
fn a_profile_that_is_not_filled_in_is_an_error_where_profiles_matter() {
    let files = Files::new();
    for name in ["'@stage@'", "${STAGE}", "${spring.profiles.active}"] {
        let line = format!("spring.profiles.active: {name}");
        assert_warned(&application(&files, &line), "not filled in");
        let mut builder = application(&files, format!("{line}{GUARDED}"));
        assert_refused(&builder, ":1: spring.profiles.active: profile");
        assert_eq!(active(builder.profile("a")), "a");
    }
    files.write("application-a.yml", "#");
    assert_refused(&application(&files, "spring.profiles.active: ../a"), "may hold only");
}

#[test]
fn the_profiles_files_and_imports_are_read_and_named() {
    let files = Files::new();
    files.write("application-a.properties", "rocketmq.namespace=beside");
    files.write("mq/base.yml", "spring.config.import: ../application.yml\nrocketmq.topics: base");
    files.write("mq/base-a.yml", "rocketmq.topics: variant");
    files.write(".env", "ATTEMPTS=7");
    let mut builder = application(
        &files,
        "spring.config.import: mq/base.yml, optional:gone.yml, classpath:.env[.properties]\n\
         rocketmq: {namespace: main, topics: main, max-attempts: '${ATTEMPTS}'}",
    );
    assert_values(&builder, &[("namespace", "main"), ("topics", "base"), ("max-attempts", "7")]);
    assert_noted(&builder, "base.yml: imported at /");
    assert_values(builder.profile("a"), &[("namespace", "beside"), ("topics", "variant")]);
    assert_noted(&builder, "application-a.properties: read for the profile a");
    assert_eq!(builder.check().warnings(), []);
    assert_refused(
        &application(&files, "spring.config.import: gone.yml"),
        "gone.yml does not exist",
    );
}

#[test]
fn a_later_document_wins_over_a_profiles_with_a_warning() {
    let files = Files::new();
    let content = "spring.profiles: a\nrocketmq.namespace: guarded\n---\nrocketmq.namespace: later";
    let mut builder = application(&files, content);
    assert_values(builder.profile("a"), &[("namespace", "later")]);
    assert_warned(&builder, ":4: rocketmq.namespace: comes later than the profile's value");
}

#[test]
fn a_document_for_a_platform_applies_only_there() {
    let files = Files::new();
    let mut builder = application(
        &files,
        "spring.config.activate.on-cloud-platform: kubernetes\nrocketmq.custom.a: set",
    );
    assert_eq!(active(&builder), "");
    assert_noted(&builder, "skipped; the platform is none");
    builder.load_env_from([("KUBERNETES_SERVICE_HOST", "h"), ("KUBERNETES_SERVICE_PORT", "1")]);
    assert_eq!(active(&builder), "a");
}

#[test]
fn placeholders_and_variables_take_springs_relaxed_spellings() {
    let files = Files::new();
    let mut builder =
        application(&files, "mq.tenantId: file\nrocketmq.namespace: ${mq.tenant-id:x}");
    assert_values(&builder, &[("namespace", "file")]);
    assert_noted(&builder, "${mq.tenant-id} is mq.tenantId");
    for name in ["MQ_TENANTID", "MQ_TENANT_ID", "rocketmq.producer.namespace", "rocketmq_namespace"]
    {
        assert_values(builder.load_env_from([(name, "variable")]), &[("namespace", "variable")]);
    }
}

#[test]
fn what_is_not_followed_is_named_without_its_secrets() {
    let files = Files::new();
    for (lines, named) in [
        ("spring.config.import: 'configserver:http://u:MARKER@cfg?k=MARKER'", "http://cfg is not"),
        ("spring.config.import: optional:configtree:/run/secrets/", "configtree:/run/secrets/"),
        ("spring.config.import: file:conf/*/", "conf/*/"),
        ("spring.config.import: optional:file:${user.home}/mq.yml", "${user.home}"),
        ("spring.config.import: classpath:mq.yml", "class path"),
        ("spring.cloud.nacos.config.password: MARKER", "spring.cloud.nacos.config: is not"),
        ("spring.config.activate.on-cloud-platform: k8s", "expected one of none,"),
        ("spring.profiles: default\nspring.profiles.include: a", "include: is ignored"),
    ] {
        let builder = application(&files, lines);
        assert_warned(&builder, named);
        assert!(!format!("{:?}", builder.check()).contains("MARKER"), "{lines}");
    }
    let mut builder = application(&files, "spring.cloud.config.enabled: false");
    assert_eq!(builder.check(), Report::default());
    for name in ["SPRING_APPLICATION_JSON", "SPRING_CONFIG_ADDITIONALLOCATION", "JAVA_OPTS"] {
        let variables = [(name, "-Dspring.profiles.active=a")];
        assert_warned(builder.load_env_from(variables), &format!("env {name}: is not followed"));
        assert_eq!(valid(Producer).load_env_from(variables).check(), Report::default());
    }
    let other = files.write("application.properties", "#");
    assert_warned(&application(&files, "#"), "application.properties: is not read");
    assert_eq!(application(&files, "#").load_file(other).check(), Report::default());
}
