//! What operators type.

use std::time::Duration;

use crate::wire::v1::{SetOverrideRequest, Term};

pub(crate) const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

/// Reads `KEY=VALUE`, `KEY!=VALUE` or `KEY=A,B`; the value may hold further `=`.
pub fn term(text: &str) -> Result<Term, &'static str> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE, such as app=orders")?;
    // `app=billing,env=prod` is no list, but a slip that the gateway can correct.
    let is_list = value.contains(',') && !value.contains('=');
    Ok(Term { key: key.to_owned(), value: value.to_owned(), is_list })
}

/// Reads a time with its unit.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    (text.parse::<jiff::SignedDuration>().ok())
        .and_then(|duration| duration.try_into().ok())
        .filter(|duration| *duration <= MAX_DURATION)
        .ok_or("write a time of up to a year with its unit, as in 90s, 5m or 2h")
}

/// `request` as a pause or a block. It adds its topics to the earlier ones, and needs no client
/// online, since those that are meant may be crashing and restarting.
pub fn adding_topics(request: SetOverrideRequest) -> SetOverrideRequest {
    SetOverrideRequest { add_topics: true, allow_unmatched: true, ..request }
}
