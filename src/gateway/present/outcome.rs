//! Overrides, and what clients make of them.

use crate::gateway::common::selector::audience;
use crate::wire::v1::client_outcome::State;
use crate::wire::v1::{ClientOutcome, Override};

/// The clients that it holds for.
pub fn whom(entry: &Override) -> String {
    let part = entry.percent.map(|percent| format!("{percent}% of "));
    part.unwrap_or_default() + &audience(&entry.selector)
}

/// `STATE_NO_ANSWER` is shown as `no-answer`.
pub fn state_name(state: State) -> String {
    let name = state.as_str_name().trim_start_matches("STATE_").replace('_', "-");
    if state == State::Unspecified { "unknown".to_owned() } else { name.to_lowercase() }
}

/// Why the client is in its state, if that needs saying.
pub fn state_reason(client: &ClientOutcome) -> &str {
    match client.state() {
        State::NoKey => "it has no such key, or keeps operators from it",
        State::NoControl => "its SDK takes no overrides, or has them turned off",
        _ => &client.reason,
    }
}
