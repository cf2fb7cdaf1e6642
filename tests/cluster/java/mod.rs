//! The official Java client runs the same scenarios, and sets the bar.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;

use futures_util::future::{join, join_all};

use crate::scenario::*;
use crate::support::*;

/// Runs each consumer in a JVM of its own. Dropping it kills that, and shows its stderr.
struct Java<'a> {
    /// Holds the compiled Consumer.java, and the client's logs.
    home: &'a Path,
    running: Option<(Child, JoinHandle<()>)>,
}

fn compile(home: &Path) {
    let mut javac = Command::new("javac");
    javac.args(["--release", "17", "-proc:none", "-Xlint:all,-path,-classfile", "-Werror"]);
    javac.args(["-cp", &variable("RMQ_JAVA_CLIENT_JAR"), "-d"]).arg(home);
    javac.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/java/Consumer.java"));
    assert!(javac.status().unwrap().success());
}

impl Client for Java<'_> {
    async fn start(&mut self, job: Job) {
        let (kind, size) = match job.kind {
            Kind::Simple { batch } => ("simple", batch),
            Kind::Push { slots } => ("push", slots),
        };
        let mut java = official_java(self.home);
        java.arg("Consumer")
            .args([kind, &size.to_string(), &job.topic, &job.group])
            .args([job.work, NACK_DELAY].map(|time| time.as_millis().to_string()));
        // A FIFO push consumer prints stack traces at every close.
        java.stderr(File::options().create(true).append(true).open(self.home.join("err")).unwrap());
        let mut child = java.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let reader = std::thread::spawn(move || {
            for line in lines.map(Result::unwrap) {
                if let ["delivery", body, attempt] = line.split('\t').collect::<Vec<_>>()[..] {
                    job.log.record(body.into(), attempt.parse().unwrap());
                }
            }
        });
        self.running = Some((child, reader));
    }

    async fn close(&mut self) {
        let (child, _) = self.running.as_mut().unwrap();
        drop(child.stdin.take());
        eventually("Java's exit", async || child.try_wait().unwrap().is_some()).await;
        assert!(child.wait().unwrap().success(), "the Java consumer failed");
        let (_, reader) = self.running.take().unwrap();
        reader.join().unwrap();
    }
}

impl Drop for Java<'_> {
    fn drop(&mut self) {
        if let Some((child, _)) = &mut self.running {
            let _ = child.kill();
            let _ = child.wait();
            eprintln!("{}", fs::read_to_string(self.home.join("err")).unwrap_or_default());
        }
    }
}

/// Messages lost, repeats and attempts spent.
///
/// A message is lost if the application never saw it. A repeat is any delivery after a message's
/// first. A dead letter has spent every attempt, and any other message those up to its last.
fn costs(outcome: &Outcome) -> [u32; 3] {
    let (mut lost, mut repeats, mut spent) = (0, 0, 0);
    for (body, attempts) in outcome.attempts() {
        lost += u32::from(attempts.is_empty());
        repeats += attempts.len().saturating_sub(1) as u32;
        let exhausted = outcome.dead_letters.contains(body).then_some(MAX_ATTEMPTS);
        spent += attempts.into_iter().chain(exhausted).max().unwrap();
    }
    [lost, repeats, spent]
}

#[tokio::test]
async fn we_are_no_worse_than_the_java_client_in_losses_repeats_or_attempts() {
    let home = tempfile::tempdir().unwrap();
    compile(home.path());
    let compare = async |scenario: Scenario| {
        let (mut ours, mut java) = (Ours::default(), Java { home: home.path(), running: None });
        let (ours, java) = join(scenario.run(&mut ours), scenario.run(&mut java)).await;
        (scenario.name, ours.sent.len(), costs(&ours), costs(&java))
    };
    let scenarios = [
        FIFO_POISON,
        SLOW_FIFO_SIMPLE,
        FIFO_PUSH_RESTARTS,
        SLOW_PUSH,
        PUSH_POISON,
        FIFO_PUSH_POISON,
    ];
    let rows = join_all(scenarios.map(compare)).await;

    println!(
        "\n{:38}{:>6}{:>12}{:>12}{:>12}",
        "Ours / Java", "Sent", "Lost", "Repeats", "Attempts"
    );
    let mut worse = Vec::new();
    for (name, sent, ours, java) in rows {
        let cells = [0, 1, 2].map(|n| format!("{:>12}", format!("{} / {}", ours[n], java[n])));
        println!("{name:38}{sent:>6}{}", cells.concat());
        if ours.iter().zip(java).any(|(ours, java)| *ours > java) {
            worse.push(name);
        }
    }
    assert!(worse.is_empty(), "worse than Java in {worse:?}");
}
