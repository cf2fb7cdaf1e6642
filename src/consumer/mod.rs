//! The three consumers. The simple and the push consumer get their messages from `prefetch`, which
//! polls the `sources` as far as the consumer has credit, and keeps what arrives in `buffer`.
//! `settle` acks and nacks them. The `pull` consumer reads by offset, and shares none of that.

mod buffer;
mod dispatch;
mod flow_control;
mod lite_reminder;
mod poll;
mod prefetch;
mod pull;
mod push;
mod settle;
mod simple;
mod sources;

pub(crate) use dispatch::Listener;
pub use pull::{Progress, PullConsumer};
pub use push::PushConsumer;
pub use simple::SimpleConsumer;
