//! What holds in local and in cluster mode, with or without ACL.

mod batching;
mod examples;
mod java;
mod message_types;
mod push;
mod rmqctl;
mod simple;
mod start;
