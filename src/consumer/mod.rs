//! The two consumers. Both get their messages from `prefetch`, which polls the `sources` as far as
//! the consumer has credit, and keeps what arrives in `buffer`. `settle` acks and nacks them.

mod buffer;
mod flow_control;
mod poll;
mod prefetch;
mod push;
mod settle;
mod simple;
mod sources;

pub use push::PushConsumer;
pub use simple::SimpleConsumer;
