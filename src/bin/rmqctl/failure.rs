//! Why a command stopped early, and the exit status that says so.

use std::io::Write;
use std::process::ExitCode;

use rmqcore::gateway::cli::escape;

/// The result of a command, or of a step in one.
pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

pub enum Failure {
    /// An error: exit status 1.
    Failed(String),
    /// Whoever reads stdout has seen enough, as `head` does: exit status 0.
    OutputClosed,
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
