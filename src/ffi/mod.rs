//! The C ABI. It converts and queues, and holds no RocketMQ logic. The doc comments here become
//! `include/rmqcore.h`, whose opening rules are the safety contract of every function.

#![allow(non_camel_case_types, unsafe_op_in_unsafe_fn)]

mod library;

mod answer_batcher;
mod builder;

mod config;

mod queue;

mod client;

mod dynamic;

mod request;

mod producer;

mod consumer;

mod pull;

mod mock;

mod completion_queue;
mod constants;
mod encode;
mod events;
mod guard;
mod handle;
mod instance;
mod memory;
mod types;
