//! Compares our reading of Spring files with Spring Boot's own, on generated combinations of
//! profiles, files and variables. `SPRING_SEED` and `SPRING_CASES` choose others.

mod case;

use std::path::Path;
use std::process::{Command, Stdio};

use case::{Case, KEYS};
use rmqcore::{ClientType, Config, Entry};

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/spring");
/// An entry remembers itself and 16 values that it overrode.
const MAX_DOCUMENTS: usize = 17;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

fn output(command: &mut Command, needs: &str) -> String {
    let output = command.stderr(Stdio::inherit()).output().expect(needs);
    assert!(output.status.success(), "{command:?} failed; it needs {needs}");
    String::from_utf8(output.stdout).unwrap()
}

/// A line for each case, as `Reference.java` describes.
fn springs_readings(folder: &Path, count: u64) -> String {
    let jars = output(&mut Command::new(format!("{HERE}/fetch")), "Maven");
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-cp", &format!("{}/*", jars.trim_end())]);
    java.arg(format!("{HERE}/Reference.java")).arg(folder).arg(count.to_string()).args(KEYS);
    output(&mut java, "a JDK, 17 or later")
}

fn our_config(case: &Case) -> rmqcore::Result<Config> {
    let mut builder = Config::builder(ClientType::Producer);
    builder.set_default("endpoints", "127.0.0.1:1").load_file(&case.main_file);
    if let Some(profile) = &case.profile {
        builder.profile(profile);
    }
    builder.load_env_from(case.variables.clone()).build()
}

fn agrees(config: &Config, reading: &str) -> Result<(), String> {
    let entry = |key| config.get(key).unwrap();
    let winner = entry("custom.document");
    let documents = winner.iter().chain(winner.iter().flat_map(Entry::overridden));
    let documents = Vec::from_iter(documents.map(Entry::value));
    let values = KEYS.map(|key| entry(key).map_or("(none)".into(), |e| e.value().to_owned()));
    let mut fields = reading.split('\t');
    let expected = fields.next().unwrap().split_whitespace().take(MAX_DOCUMENTS);
    match expected.eq(documents.iter().copied()) && fields.eq(&values) {
        true => Ok(()),
        false => Err(format!("{}\t{}", documents.join(" "), values.join("\t"))),
    }
}

#[test]
fn spring_files_give_the_values_that_spring_boot_gives() {
    let (seed, count) = (setting("SPRING_SEED", 1), setting("SPRING_CASES", 1000));
    let root = tempfile::tempdir().unwrap();
    let generate = |n: u64| Case::generate(&root.path().join(n.to_string()), seed << 32 | n);
    let cases = Vec::from_iter((0..count).map(generate));
    let readings = springs_readings(root.path(), count);
    assert_eq!(readings.lines().count(), cases.len());

    let (mut refused, mut disagreements) = (0, Vec::new());
    for (case, reading) in cases.iter().zip(readings.lines()) {
        let is_refused = reading.starts_with("refused ");
        refused += u64::from(is_refused);
        let verdict = match our_config(case) {
            Err(_) if is_refused => Ok(()),
            Err(error) => Err(error.to_string()),
            Ok(config) => agrees(&config, reading),
        };
        if let Err(ours) = verdict {
            disagreements.push(format!("{}\nSpring: {reading}\nours:   {ours}\n", case.listing));
        }
    }
    println!("{count} cases, {refused} refused by Spring, {} disagreements", disagreements.len());
    let shortest = disagreements.iter().min_by_key(|text| text.len());
    assert!(shortest.is_none(), "the shortest disagreement:\n{}", shortest.unwrap());
    assert!((1..count / 5).contains(&refused), "the cases should be mostly, but not all, valid");
}
