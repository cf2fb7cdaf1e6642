//! What each fuzz target asserts about its input. tests/config replays these on `seeds/`.

pub mod endpoints;
pub mod placeholders;
pub mod properties;
pub mod quantities;
pub mod remoting;
mod support;
