//! `rmqctl config`, and the flags that every client command shares.

use prost::Message;
use rmqcore::wire::v2;
use serde_json::{Value, json};

use crate::support::*;

async fn shown(mut command: std::process::Command) -> Value {
    command.arg("--json");
    serde_json::from_str(&expect(command, 0, &[]).await.stdout).unwrap()
}

#[tokio::test]
async fn each_flag_adds_its_layer() {
    let files = folder(&[
        (
            "client.properties",
            "endpoints=127.0.0.1:1\nproperties.a=dir\nproperties.b=dir\nproperties.c=dir\n",
        ),
        ("client-prod.properties", "properties.b=profile\n"),
        ("one.properties", "properties.c=one\nproperties.d=one\nproducers.pay.max-attempts=7\n"),
        ("two.yaml", "properties: {d: two, e: two}\ncustom: {rate: 2}\n"),
    ]);
    let line = "config show --type producer --config-dir . --profile prod --name pay \
                -f one.properties -f two.yaml --set properties.f=x=y";
    let mut command = within(&files, rmqctl(line));
    command.env("ROCKETMQ_CLIENT_PROPERTIES", "e=env,f=env");
    let shown = shown(command).await;
    let properties =
        json!({"a": "dir", "b": "profile", "c": "one", "d": "two", "e": "env", "f": "x=y"});
    assert_eq!(shown["properties"], properties);
    assert_eq!((&shown["custom"], &shown["warnings"]), (&json!({"rate": "2"}), &json!([])));
    let attempts = &shown["options"]["max-attempts"];
    assert_eq!(attempts["value"], "7");
    assert!(attempts["source"].as_str().unwrap().ends_with("one.properties:3"), "{attempts}");
    assert_eq!(shown["options"]["request-timeout"]["value"], "3s");
}

#[tokio::test]
async fn the_environment_can_name_the_directory() {
    let files = folder(&[("consumer.properties", "endpoints=127.0.0.1:1\ngroup=g\n")]);
    let mut command = rmqctl("config show --type push-consumer");
    command.env("ROCKETMQ_CONFIG_DIR", files.path());
    assert_eq!(shown(command).await["options"]["group"]["value"], "g");
}

#[tokio::test]
async fn every_command_says_which_profile_is_active_and_why() {
    let gateway = gateway().await;
    let files = folder(&[("application.yml", "spring.profiles.active: dev\n")]);
    let run = |line: &str| {
        let line = format!("{line} --type producer -f application.yml");
        let mut command = fed(within(&files, client(&gateway, &line)), b"");
        command.env("SPRING_PROFILES_ACTIVE", "prod");
        command
    };
    let notice = "active profiles: prod (from env SPRING_PROFILES_ACTIVE)";
    assert_eq!(shown(run("config show")).await["notices"], json!([notice]));
    assert_eq!(expect(run("config check"), 0, &[]).await.stdout, format!("notice: {notice}\nok\n"));
    expect(run("config show"), 0, &[notice]).await;
    expect(run("send --topic t"), 0, &[notice]).await;
}

#[tokio::test]
async fn the_table_has_origins_and_no_control_character() {
    let mut command = rmqctl("config show --type producer --set endpoints=127.0.0.1:1");
    command.args(["--set", "send-timeout=5s", "--set", "custom.note=a\x1b[2J\nb"]);
    let table = expect(command, 0, &[]).await.stdout;
    let rows = Vec::from_iter(table.lines().map(|row| Vec::from_iter(row.split_whitespace())));
    assert!(rows.contains(&vec!["send-timeout", "5s", "code", "30s", "(default)"]), "{table}");
    assert!(rows.contains(&vec!["custom.note", r"a\u{1b}[2J\nb", "code"]), "{table}");
}

#[tokio::test]
async fn check_lists_every_problem_and_fails_only_on_errors() {
    let files = folder(&[
        ("bad.properties", "endpoints=127.0.0.1:9876\nmax-attemps=2\nsend-timeout=soon\n"),
        ("odd.properties", "endpoints=127.0.0.1:9876\n"),
    ]);
    let check = |flags| within(&files, rmqctl(&format!("config check --type producer {flags}")));
    let listed = expect(check("-f bad.properties"), 1, &["2 errors"]).await.stdout;
    let expected = [
        ("error: ", ":2: ", "max-attempts"),
        ("error: ", ":3: ", "soon"),
        ("warning: ", ":1: ", "name server"),
    ];
    assert_eq!(listed.lines().count(), expected.len(), "{listed}");
    for (line, (label, place, word)) in listed.lines().zip(expected) {
        assert!(line.starts_with(label) && line.contains(place) && line.contains(word), "{line}");
    }
    let report = expect(check("-f bad.properties --json"), 1, &[]).await.stdout;
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(
        (&report["errors"][1]["key"], &report["errors"][1]["line"]),
        (&json!("send-timeout"), &json!(3))
    );

    let listed = expect(check("-f odd.properties"), 0, &[]).await.stdout;
    assert!(listed.starts_with("warning: ") && listed.ends_with("\nok\n"), "{listed}");
    expect(unread(check("-f bad.properties")), 1, &["2 errors"]).await;
}

#[tokio::test]
async fn encode_writes_the_same_settings_each_time() {
    let line = "config encode --type simple-consumer --set endpoints=127.0.0.1:1 --set group=g \
                --set topic=t --set properties.b=2 --set properties.a=1";
    let [first, second] = [(); 2].map(|()| rmqctl(line).output().unwrap());
    assert!(first.status.success());
    assert_eq!(first.stdout, second.stdout);
    let settings = v2::Settings::decode(&*first.stdout).unwrap();
    assert_eq!(settings.client_type(), v2::ClientType::SimpleConsumer);
    assert_eq!(
        settings.client_properties,
        [("a".into(), "1".into()), ("b".into(), "2".into())].into()
    );
}

#[tokio::test]
async fn a_bad_configuration_exits_1_and_prints_no_result() {
    for command in ["config show", "config encode", "connect", "send"] {
        let line = format!("{command} --type producer -f absent.properties");
        assert_eq!(expect(rmqctl(&line), 1, &["error: ", "absent.properties"]).await.stdout, "");
    }
    expect(rmqctl("receive"), 1, &["ROCKETMQ_ENDPOINTS", "ROCKETMQ_GROUP"]).await;
}

#[tokio::test]
async fn wrong_usage_exits_2() {
    for (line, word) in [
        ("config show", "--type"),
        ("connect --type consumer", "push-consumer"),
        ("config check --type producer --set endpoints", "KEY=VALUE"),
        ("send --type simple-consumer", "producer"),
        ("send --delay 5", "unit"),
        ("send --delay=-5s", "unit"),
        ("send --priority 1 --message-group g", "cannot be used with"),
        ("receive --type producer", "simple-consumer"),
        ("receive --count many", "--count"),
    ] {
        assert_eq!(expect(rmqctl(line), 2, &[word]).await.stdout, "");
    }
}

#[tokio::test]
async fn a_closed_stdout_is_not_an_error() {
    for command in ["check", "show", "show --json", "encode"] {
        let line = format!("config {command} --type producer --set endpoints=127.0.0.1:1");
        assert_eq!(expect(unread(rmqctl(&line)), 0, &[]).await.stderr, "");
    }
}

#[tokio::test]
async fn a_secret_appears_in_no_output() {
    let gateway = gateway().await;
    let secrets = format!("access-key=app\nsecret-key={MARKER}\nsecurity-token={MARKER}\n");
    let files = folder(&[("client.properties", &(secrets + "log-level=trace\n"))]);
    let commands = [
        "config check --type producer",
        "config show --type producer",
        "config encode --type producer",
        "send --topic t",
        "receive --topic t --group g",
    ];
    let variants = [
        String::new(),
        "--json".to_owned(),
        format!("--set secret-key={MARKER}-2"),
        format!("--set secrt-key={MARKER}"),
        format!("--set secret-key:{MARKER}"),
        format!("--set properties.note={MARKER}"),
    ];
    for line in commands.iter().flat_map(|c| variants.iter().map(move |v| format!("{c} {v}"))) {
        let mut command = fed(within(&files, client(&gateway, &line)), b"x\n");
        command.args(["-f", "client.properties"]);
        let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
        let printed = [output.stdout, output.stderr].concat();
        let printed = String::from_utf8_lossy(&printed);
        assert!(!printed.is_empty() && !printed.contains(MARKER), "{line}: {printed}");
    }
}
