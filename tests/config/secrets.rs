use rmqcore::ClientType::Producer;
use rmqcore::{ConfigBuilder, Credentials};

use crate::support::{Files, assert_refused, assert_values, valid};

const MARKER: &str = "MARKERs3cret";

#[track_caller]
fn assert_unseen(builder: &ConfigBuilder) {
    let (report, built) = (builder.check(), builder.build());
    let views = built.as_ref().ok().map(|config| (config.to_json(), config.entries()));
    let shown = format!("{builder:?}{report:?}{built:?}{views:?}").to_uppercase();
    assert!(!shown.contains("MARKER"), "{shown}");
}

#[test]
fn a_secret_is_in_no_output_however_it_is_given_or_mistyped() {
    let files = Files::new();
    files.write("secret", MARKER);
    for lines in [
        "secret-key=@\nsecurity-token=@2",
        "secret-key=@\nproducer.secret-key=other",
        "secret-key=${file:secret}\ncustom.url=a:${secret-key}\ncustom.b=${file:secret}",
        "secret-key=${SECRET}\nproperties.a=x${SECRET}",
        "secret-key=@\nproperties.a=@\nproducer.properties.a=fine",
        "secret-key=@\nmax-attempts=@\nendpoints=@\nnamespace=@",
        "consumer.secret-key=@\ntopics=${consumer.secret-key}",
        "secret-key=@\ncustom.a=${file:${secret-key}}",
        "secret-key=@\\n",
        "secret-key=\"@\" # note",
        "secret-key=a${@}b",
        "secret-key=@\\u12",
        "security-token=@ x",
        "secret-kye=@",
        "secret-key=s\nconsumer.secret-key=@\ncustom.a=@",
        "secret-key：@",
        "secret-key\u{a0}@",
        "secret-key-@",
        "secret-key=\n  @",
        "secret-key=\n@+/x==",
        "secret-key=\n@==",
        "endpoints=https://user:@@host:1",
    ] {
        let lines = lines.replacen("@@", "@\0", 1).replace('@', MARKER).replace('\0', "@");
        let mut builder = files.producer(format!("access-key=a\n{lines}"));
        assert_unseen(builder.load_env_from([("SECRET", MARKER)]));
    }
    for yaml in [
        "secret-key:@",
        "secret-key: *@",
        "secret-key: !@",
        "secret-key: \"@",
        "secret-key: {@}",
        "secret-key: [@]",
        "secret-key: @: x",
        "secret-key: {@: x}",
    ] {
        assert_unseen(&files.load(Producer, "a.yaml", yaml.replace('@', MARKER)));
    }
    assert_unseen(valid(Producer).set("secretkey", MARKER).set("secret", MARKER));
    assert_unseen(valid(Producer).load_env_from([("ROCKETMQ_SECRET_KY", MARKER)]));
    assert!(
        !format!("{:?}", Credentials::new("a", MARKER).with_security_token(MARKER))
            .contains(MARKER)
    );
}

#[test]
fn a_secret_is_masked_where_it_stays_and_refused_where_it_would_leave() {
    let files = Files::new();
    let with = |line: &str| files.producer(format!("access-key=a\nsecret-key={MARKER}\n{line}"));
    assert_values(
        &with("custom.a=u:${secret-key}"),
        &[("custom.a", "******"), ("secret-key", "******"), ("access-key", "a")],
    );
    assert_refused(&with("properties.a=${secret-key}"), "holds a secret");
    assert_refused(&with(&format!("properties.a=is {MARKER}")), "holds a secret");
    assert_refused(&with("namespace=${secret-key}"), "built from a secret");
    assert_values(with("properties.a=tasks").set("secret-key", "sk"), &[("properties.a", "tasks")]);
}
