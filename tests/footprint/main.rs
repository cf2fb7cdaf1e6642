//! What the core costs its host when the server is hostile, quiet or gone.

#[path = "../harness/mod.rs"]
mod harness;
#[allow(dead_code)]
#[path = "../core/support.rs"]
mod support;

mod bombs;
mod floods;
mod gauge;
mod malformed;
mod rest;
