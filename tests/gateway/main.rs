//! The gateway and rmqctl, against raw gRPC clients and a scripted upstream.

mod standalone;
mod support;
