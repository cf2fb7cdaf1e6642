//! `rmqctl config`.

use std::collections::BTreeMap;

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
    let table = ConfigTable::parse(&config.to_json());
    table.map_err(|cause| Failure::Failed(cause.to_string()))?.print(output)
}

fn encode(config: &Config, output: Output) -> Result {
    use std::io::IsTerminal;
    if std::io::stdout().is_terminal() {
        return Err(Failure::Failed("the output is binary; send it to a file or a pipe".into()));
    }
    config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    output.bytes(&encode_settings(config, &UserAgent::default()))
}

/// A configuration as `config show` and `client show` print it.
pub struct ConfigTable {
    whole: Value,
    table: Table,
}

#[derive(Deserialize)]
struct Table {
    options: BTreeMap<String, Origin>,
    sources: BTreeMap<String, Origin>,
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Origin {
    value: String,
    source: String,
    #[serde(default)]
    overridden: Vec<Origin>,
}

impl ConfigTable {
    pub fn parse(json: &str) -> serde_json::Result<Self> {
        let whole: Value = serde_json::from_str(json)?;
        Ok(Self { table: Table::deserialize(&whole)?, whole })
    }

    pub fn print(self, output: Output) -> Result {
        if output.json {
            return output.json_line(&self.whole);
        }
        let Table { mut options, sources, warnings } = self.table;
        warnings.iter().for_each(|warning| admin::warn(warning));
        options.extend(sources);
        let row = |(key, Origin { value, source, overridden })| {
            let lost = overridden.iter().map(|lost| format!("{} ({})", lost.value, lost.source));
            [key, value, source, Vec::from_iter(lost).join(", ")]
        };
        output.table(["KEY", "VALUE", "SOURCE", "OVERRIDDEN"], options.into_iter().map(row))
    }
}
