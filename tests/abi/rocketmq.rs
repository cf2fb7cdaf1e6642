//! C programs on real RocketMQ. Run it inside `scripts/rocketmq run`: the `local` tests with
//! `--mode local --tls`, and the `acl` tests with `--acl`.

mod compile;
mod process;

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use compile::{ROOT, example};
use process::{SessionExample, command, succeed};

static SESSION: LazyLock<PathBuf> = LazyLock::new(|| example("session"));

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run this through `make test`"))
}

/// The demo's program, with nothing changed but its configuration.
fn session_with(client_type: &str, settings: &str) -> (Command, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let common = format!(
        "endpoints={}\nrequest-timeout=20s\nstartup-timeout=60s\n",
        variable("RMQ_TEST_ENDPOINT")
    );
    fs::write(folder.path().join("client.properties"), common + settings).unwrap();
    let mut command = command(&SESSION);
    command.arg(client_type).arg(folder.path());
    (command, folder)
}

fn start(client_type: &str, settings: &str) -> SessionExample {
    let (mut command, _folder) = session_with(client_type, settings);
    SessionExample::start(&mut command)
}

fn server(arguments: &str) -> String {
    succeed(Command::new(format!("{ROOT}/scripts/rocketmq")).args(arguments.split(' ')))
}

/// mqadmin gives up after a few seconds on a busy machine, and exits 0 all the same.
#[track_caller]
fn assert_listed(session: &SessionExample, command: &str) {
    let is_listed = || server(&format!("admin {command}")).contains(&session.client_id);
    assert!((0..5).any(|_| is_listed()), "{command} does not list {}", session.client_id);
}

#[track_caller]
fn assert_shows(session: &SessionExample, settings: &[&str]) {
    for setting in settings {
        assert!(
            session.server_settings.iter().any(|line| line == setting),
            "{:?}",
            session.server_settings
        );
    }
}

mod local {
    use rmqcore::wire::v2::{self, messaging_service_client::MessagingServiceClient};

    use super::compile::{SANITIZERS, suite};
    use super::process::{command_for, example_config};
    use super::*;

    /// Sends with the generated stubs, as an SDK with a data path of its own would.
    #[tokio::main]
    async fn send_raw(topic: &str, message_type: v2::MessageType) -> String {
        let id = format!("01{:032X}", std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos());
        let message = v2::Message {
            topic: Some(v2::Resource { name: topic.to_owned(), ..Default::default() }),
            system_properties: Some(v2::SystemProperties {
                message_id: id.clone(),
                message_type: message_type.into(),
                // The broker never asks about a transaction that was born in 1970.
                born_timestamp: Some(std::time::SystemTime::now().into()),
                ..Default::default()
            }),
            body: "raw".into(),
            ..Default::default()
        };
        let mut request = tonic::Request::new(v2::SendMessageRequest { messages: vec![message] });
        request.metadata_mut().insert("x-mq-client-id", "raw-sender".parse().unwrap());
        let url = format!("http://{}", variable("RMQ_TEST_ENDPOINT"));
        let channel =
            tonic::transport::Endpoint::from_shared(url).unwrap().connect().await.unwrap();
        let reply = MessagingServiceClient::new(channel).send_message(request).await.unwrap();
        assert_eq!(reply.into_inner().status.unwrap().code(), v2::Code::Ok);
        id
    }

    #[test]
    fn a_plaintext_producer_is_listed_and_answers_an_orphaned_transaction() {
        let session = start("producer", "ssl-enabled=false\ntopics=c-transaction-2");
        assert_shows(&session, &["server.max-body-size=4MB", "server.backoff=10ms x2 up to 1s"]);
        let id = send_raw("c-transaction-2", v2::MessageType::Transaction);
        assert_listed(&session, "producerConnection -t c-transaction-2 -g c-transaction-2");
        assert_eq!(session.next_line(), format!("committed {id}"));

        let mut receive = command_for(&example("receive"), &variable("RMQ_TEST_ENDPOINT"));
        receive.arg(example_config()).envs([
            ("ROCKETMQ_TOPIC", "c-transaction-2"),
            ("ROCKETMQ_GROUP", "c-group-5"),
            ("ROCKETMQ_AWAIT_DURATION", "30s"),
        ]);
        assert_eq!(succeed(&mut receive), format!("received {id}, 3 bytes\n"));
        session.stop();
    }

    #[test]
    fn a_consumer_over_tls_is_listed_and_answers_verify_message() {
        let ca_file = variable("RMQ_TEST_CA_FILE");
        let session = start(
            "push-consumer",
            &format!("tls.ca-file={ca_file}\ngroup=c-group-6\ntopic=c-normal-4"),
        );
        assert_shows(
            &session,
            &[
                "server.max-attempts=17",
                "server.fifo=false",
                "server.receive-batch-size=32",
                "server.long-polling-timeout=20s",
            ],
        );
        assert_listed(&session, "consumerConnection -g c-group-6 -b 127.0.0.1:10911");

        let id = send_raw("c-normal-4", v2::MessageType::Normal);
        let verdict =
            server(&format!("verify-message c-group-6 {} c-normal-4 {id}", session.client_id));
        assert_eq!(verdict.trim(), "CR_SUCCESS");
        assert_eq!(session.next_line(), format!("verified {id}"));
        session.stop();
    }

    #[test]
    fn the_messaging_tests_pass() {
        let program = suite("suite", SANITIZERS);
        let tests = succeed(&mut command(&program));
        let source = include_str!("c/messaging.c");
        let tests: Vec<_> = tests.lines().filter(|test| source.contains(test)).collect();
        assert!(!tests.is_empty());
        std::thread::scope(|scope| {
            for test in tests {
                let mut command = command_for(&program, &variable("RMQ_TEST_ENDPOINT"));
                scope.spawn(move || succeed(command.arg(test)));
            }
        });
    }
}

mod acl {
    use super::*;

    fn signed(secret_key: &str) -> String {
        let access_key = variable("RMQ_TEST_ACCESS_KEY");
        format!(
            "tls.verify=false\naccess-key={access_key}\nsecret-key={secret_key}\ngroup=c-fifo-group-1\ntopic=c-fifo-2"
        )
    }

    #[test]
    fn the_consumer_tests_pass() {
        server("create --topic c-pull:NORMAL:1 --broker broker-b");
        server("create --topic c-lite:LITE:1 --group c-lite:retries:lite=c-lite");
        let sources = ["tests/abi/c/support.c", "tests/abi/c/consumers.c"];
        let flags = [compile::SANITIZERS, &["-DON_CLUSTER"]].concat();
        let program = compile::compile_linked("consumers", &sources, &flags);
        let tests = succeed(&mut command(&program));
        assert_eq!(tests.lines().count(), 3);
        std::thread::scope(|scope| {
            for test in tests.lines() {
                let mut command = process::command_for(&program, &variable("RMQ_TEST_ENDPOINT"));
                command.env("ROCKETMQ_ACCESS_KEY", variable("RMQ_TEST_ACCESS_KEY"));
                command.env("ROCKETMQ_SECRET_KEY", variable("RMQ_TEST_SECRET_KEY"));
                scope.spawn(move || succeed(command.arg(test)));
            }
        });
    }

    #[test]
    fn a_signed_consumer_is_listed() {
        let session = start("simple-consumer", &signed(&variable("RMQ_TEST_SECRET_KEY")));
        assert_shows(&session, &["server.fifo=true"]);
        assert_listed(&session, "consumerConnection -g c-fifo-group-1 -b 127.0.0.1:8080");
        session.stop();
    }

    #[test]
    fn a_wrong_key_is_refused_and_never_printed() {
        let (mut command, _folder) = session_with("simple-consumer", &signed("marker-secret-4711"));
        let output = command.output().unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(
            errors.contains("RMQ_ERR_UNAUTHORIZED") && errors.contains("`secret-key`"),
            "{errors}"
        );
        assert!(!errors.contains("marker-secret"));
    }
}
