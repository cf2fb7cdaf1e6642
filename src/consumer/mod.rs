//! The simple consumer and the push consumer, over one prefetch component.

mod ack;
mod buffer;
mod dispatch;
mod flow_control;
mod poll;
mod prefetch;
mod push;
mod settle;
mod simple;
mod sources;

pub use push::PushConsumer;
pub use simple::SimpleConsumer;
