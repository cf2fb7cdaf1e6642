//! The simple consumer and the push consumer.

mod ack;
mod dispatch;
mod inbox;
mod lease;
mod pace;
mod poll;
mod push;
mod settle;
mod simple;

pub use push::PushConsumer;
pub use simple::SimpleConsumer;
