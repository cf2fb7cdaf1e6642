//! Tests of the Rust API that need nothing but Rust.

#[path = "../harness/mod.rs"]
mod harness;

mod batching;
mod close;
mod commands;
mod control;
mod credentials;
mod fake_gateway;
mod guarantees;
mod http_proxy;
mod incoming;
mod listener_results;
mod metrics;
mod outgoing;
mod producer;
mod properties;
mod pull_consumer;
mod push_consumer;
mod recovery;
mod restrictions;
mod schema;
mod settings;
mod simple_consumer;
mod startup;
mod support;
mod tls;
mod updates;
