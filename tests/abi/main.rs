//! The C ABI, tested as C programs use it. It needs only Rust and a C compiler.

#[path = "../harness/mod.rs"]
mod harness;

mod compile;
mod process;

mod baseline;
mod examples;
mod fuzz;
mod header;
mod library;
mod suite;
