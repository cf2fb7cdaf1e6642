//! Tests of the Rust API that need nothing but Rust.

#[path = "../scripted/mod.rs"]
mod scripted;

mod properties;
mod schema;
mod smoke;
