//! Everything that a command prints, and its exit status. Text is escaped here, so no command can
//! forget to.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use comfy_table::{Table, presets};
use rmqcore::gateway::cli::{escape, json};
use serde::Serialize;

/// A cell that is never empty, so that `awk` counts the columns right.
pub fn or_dash(cell: String) -> String {
    if cell.is_empty() { "-".to_owned() } else { cell }
}

/// A gateway's time, to the millisecond.
pub fn rfc3339(time: Option<prost_types::Timestamp>) -> Option<String> {
    jiff::Timestamp::new(time?.seconds, time?.nanos).ok().map(|time| format!("{time:.3}"))
}

#[derive(Clone, Copy)]
pub struct Output {
    /// Whether `--json` was given.
    pub json: bool,
}

impl Output {
    /// One line, with control characters escaped.
    pub fn line(self, text: &str) -> Result {
        self.lines([text])
    }

    /// Such lines, in one write.
    pub fn lines<'a>(self, texts: impl IntoIterator<Item = &'a str>) -> Result {
        self.bytes(texts.into_iter().map(|text| escape(text) + "\n").collect::<String>().as_bytes())
    }

    /// One line of JSON.
    pub fn json_line(self, value: &impl Serialize) -> Result {
        self.json_lines([value])
    }

    /// A line of JSON for each value, in one write.
    pub fn json_lines(self, values: impl IntoIterator<Item = impl Serialize>) -> Result {
        let lines = values.into_iter().map(|value| json(&value).map(|line| line + "\n"));
        let text: Result<String, _> = lines.collect();
        self.bytes(text.map_err(|cause| Failure::Failed(cause.to_string()))?.as_bytes())
    }

    /// Aligned columns, one line a row.
    pub fn table(
        self,
        header: impl IntoIterator<Item = impl AsRef<str>>,
        rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
    ) -> Result {
        let mut table = Table::new();
        table
            .load_preset(presets::NOTHING)
            .set_header(header.into_iter().map(|cell| escape(cell.as_ref())));
        table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| escape(&cell))));
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        self.bytes((table.trim_fmt() + "\n").as_bytes())
    }

    /// Bytes as they are.
    pub fn bytes(self, bytes: &[u8]) -> Result {
        let mut stdout = std::io::stdout().lock();
        stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|cause| match cause.kind() {
            ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => Failure::OutputClosed,
            _ => Failure::Failed(format!("cannot write to stdout: {cause}")),
        })
    }
}

/// The result of a command, or of a step in one.
pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

pub enum Failure {
    /// An error: exit status 1.
    Failed(String),
    /// Whoever reads stdout has seen enough, as `head` does: exit status 0.
    OutputClosed,
}

/// For a step of a command that changes things, which goes on if stdout's reader has left.
pub fn ignore_closed_output(step: Result) -> Result {
    if matches!(step, Err(Failure::OutputClosed)) { Ok(()) } else { step }
}

impl Failure {
    pub fn report(self) -> ExitCode {
        let Self::Failed(message) = self else { return ExitCode::SUCCESS };
        for line in message.lines() {
            let _ = writeln!(std::io::stderr(), "error: {}", escape(line));
        }
        ExitCode::FAILURE
    }
}

impl From<rmqcore::Error> for Failure {
    fn from(error: rmqcore::Error) -> Self {
        Self::Failed(error.to_string())
    }
}
