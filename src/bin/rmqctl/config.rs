//! `rmqctl config`.

use rmqcore::gateway::cli::{ConfigTable, escape};
use rmqcore::{Config, Report, UserAgent, encode_settings};
use serde::Deserialize;
use serde_json::Value;

use crate::admin;
use crate::output::{Failure, Output, Result};
use crate::sources::AnyClient;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List every error and warning
    Check(AnyClient),
    /// Show the values in force, and where each came from
    Show(AnyClient),
    /// Write the Settings message that the client would send, as protobuf bytes
    Encode(AnyClient),
}

pub fn run(command: Command, output: Output) -> Result {
    match command {
        Command::Check(client) => check(&client.builder().check(), output),
        Command::Show(client) => show(&client.builder().build()?, output),
        Command::Encode(client) => encode(&client.builder().build()?, output),
    }
}

fn check(report: &Report, output: Output) -> Result {
    let printed = if output.json { output.json_line(report) } else { list(report, output) };
    // The exit status reports errors even if stdout is closed.
    match report.errors().len() {
        0 => printed,
        1 => Err(Failure::Failed("the configuration has 1 error".into())),
        count => Err(Failure::Failed(format!("the configuration has {count} errors"))),
    }
}

fn list(report: &Report, output: Output) -> Result {
    let (errors, warnings, notices) = (report.errors(), report.warnings(), report.notices());
    for (label, found) in [("error", errors), ("warning", warnings), ("notice", notices)] {
        found.iter().try_for_each(|problem| output.line(&format!("{label}: {problem}")))?;
    }
    if report.errors().is_empty() { output.line("ok") } else { Ok(()) }
}

fn show(config: &Config, output: Output) -> Result {
    if !output.json {
        config.notices().iter().for_each(|notice| tracing::info!("{notice}"));
    }
    print(&config.to_json(), output)
}

fn encode(config: &Config, output: Output) -> Result {
    use std::io::IsTerminal;
    if std::io::stdout().is_terminal() {
        return Err(Failure::Failed("the output is binary; send it to a file or a pipe".into()));
    }
    config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    output.bytes(&encode_settings(config, &UserAgent::default()))
}

/// Prints a configuration's JSON, as `config show` and `client show` do.
pub fn print(json: &str, output: Output) -> Result {
    let malformed = |cause: serde_json::Error| {
        Failure::Failed(format!("the client's answer is malformed: {}", escape(&cause.to_string())))
    };
    let whole: Value = serde_json::from_str(json).map_err(malformed)?;
    let table = ConfigTable::deserialize(&whole).map_err(malformed)?;
    if output.json {
        return output.json_line(&whole);
    }
    table.warnings.iter().for_each(|warning| admin::warn(warning));
    output.table(["KEY", "VALUE", "SOURCE", "OVERRIDDEN"], table.rows())
}
