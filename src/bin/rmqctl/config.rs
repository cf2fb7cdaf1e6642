//! `rmqctl config`.

use rmqcore::{Config, Entry, Report, UserAgent, encode_settings};

use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::sources::AnyClient;

pub const COLUMNS: [&str; 4] = ["KEY", "VALUE", "SOURCE", "OVERRIDES"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List every error and warning
    Check(AnyClient),
    /// Show the values in force, and where each came from
    Show(AnyClient),
    /// Write the Settings message that the client would send, as protobuf bytes
    Encode(AnyClient),
}

pub fn run(command: Command, output: Output) -> Outcome {
    match command {
        Command::Check(client) => check(&client.builder().check(), output),
        Command::Show(client) => show(&client.builder().build()?, output),
        Command::Encode(client) => encode(&client.builder().build()?, output),
    }
}

fn check(report: &Report, output: Output) -> Outcome {
    let printed = if output.json { output.json_line(report) } else { list(report, output) };
    // The exit status gives the verdict, even when nobody reads the list.
    match report.errors().len() {
        0 => printed,
        1 => Err(Failure::Failed("the configuration has 1 error".into())),
        count => Err(Failure::Failed(format!("the configuration has {count} errors"))),
    }
}

fn list(report: &Report, output: Output) -> Outcome {
    for (label, found) in [("error", report.errors()), ("warning", report.warnings())] {
        found.iter().try_for_each(|problem| output.line(&format!("{label}: {problem}")))?;
    }
    if report.errors().is_empty() { output.line("ok") } else { Ok(()) }
}

fn show(config: &Config, output: Output) -> Outcome {
    if output.json {
        let shown: serde_json::Value = serde_json::from_str(&config.to_json())
            .map_err(|cause| Failure::Failed(cause.to_string()))?;
        return output.json_line(&shown);
    }
    log_warnings(config);
    output.table(COLUMNS, config.entries().iter().map(row))
}

fn row(entry: &Entry) -> [String; 4] {
    let lost =
        entry.overridden().iter().map(|lost| format!("{} ({})", lost.value(), lost.source()));
    let lost = Vec::from_iter(lost).join(", ");
    [entry.key().to_owned(), entry.value().to_owned(), entry.source().to_string(), lost]
}

fn encode(config: &Config, output: Output) -> Outcome {
    use std::io::IsTerminal;
    if std::io::stdout().is_terminal() {
        return Err(Failure::Failed("the output is binary; send it to a file or a pipe".into()));
    }
    log_warnings(config);
    output.bytes(&encode_settings(config, &UserAgent::default()))
}

fn log_warnings(config: &Config) {
    config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
}
