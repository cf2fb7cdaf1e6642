//! The C ABI, tested as C programs use it. It needs only Rust and a C compiler.

#[path = "../scripted/mod.rs"]
mod scripted;

mod compile;
mod process;

mod baseline;
mod examples;
mod fuzz;
mod header;
mod library;
mod suite;
