//! Values that several commands take.

use std::path::Path;
use std::time::SystemTime;

use rmqcore::Position;
pub use rmqcore::gateway::cli::{duration, term};
use rmqcore::gateway::{Remote, Token};

use crate::output::{Failure, Result};

pub const ADMIN_TOKEN_VARIABLE: &str = "RMQCTL_ADMIN_TOKEN";

/// A token from `file`, or else from `variable`. Arguments are visible to every user of a machine,
/// so none holds a token.
pub fn token(file: Option<&Path>, variable: &str) -> Result<Option<Token>> {
    if let Some(file) = file {
        return Ok(Some(Token::from_file(file)?));
    }
    let token = std::env::var_os(variable).map(|text| text.to_string_lossy().parse::<Token>());
    token.transpose().map_err(|cause| Failure::Failed(format!("{variable}: {cause}")))
}

/// `remote` with the TLS flags that go with it.
pub fn with_tls(
    mut remote: Remote,
    ca_file: Option<&Path>,
    server_name: Option<&str>,
    no_verify: bool,
) -> Remote {
    remote.ca_file = ca_file.map(Path::to_owned);
    remote.server_name = server_name.map(str::to_owned);
    remote.verify = !no_verify;
    remote
}

/// A time must have its offset from UTC, since a wrong guess would move a group by hours.
pub fn position(text: &str) -> Result<Position, &'static str> {
    let time = || {
        let age = || Some(SystemTime::now() - duration(text).ok()?);
        text.parse::<jiff::Timestamp>().ok().map(SystemTime::from).or_else(age)
    };
    match text {
        "beginning" => Ok(Position::Beginning),
        "end" => Ok(Position::End),
        _ => time().map(Position::Time).ok_or(
            "write beginning, end, a time with its zone, as in 2026-01-31T09:00:00Z or \
             2026-01-31T17:00+08:00, or an age, as in 15m or 48h",
        ),
    }
}
