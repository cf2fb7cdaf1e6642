use rmqcore::ClientType::{Producer, PushConsumer, SimpleConsumer};
use rmqcore::Report;

use crate::support::{Files, assert_refused, assert_values, assert_warned, valid};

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
    assert_refused(&files.load(Producer, "a.yml", "spring.profiles: a & (b | c)"), "no brackets");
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
