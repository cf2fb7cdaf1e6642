//! How operators write terms and durations, and how the admin service's answers are put into words.
//! `rmqctl` and the console share all of it.

pub(super) mod column;
pub(super) mod config;
pub(super) mod input;
pub(super) mod outcome;
pub(super) mod status;
