//! Pull, lite topics, listener results and `rmqctl`, on two brokers of 5.5 or later.

mod compression;
mod examples;
pub mod lite;
pub mod pull;
mod results;
mod rmqctl;
mod sql;

pub use rmqctl::succeed;
