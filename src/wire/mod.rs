//! Generated protobuf types and gRPC stubs.

mod status;

/// RocketMQ's own protocol, `apache.rocketmq.v2`.
#[allow(missing_docs, clippy::large_enum_variant)]
pub mod v2 {
    tonic::include_proto!("apache.rocketmq.v2");
}

/// This project's own services, `rmqcore.v1`.
#[allow(missing_docs)]
pub mod v1 {
    tonic::include_proto!("rmqcore.v1");
}

/// The encoded `FileDescriptorSet` of every schema in `proto/`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
