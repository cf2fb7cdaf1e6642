//! Tests of the Rust API that need nothing but Rust.

mod properties;
mod schema;
