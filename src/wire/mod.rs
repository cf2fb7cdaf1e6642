//! Generated protobuf types and gRPC stubs.

mod status;

/// RocketMQ's own protocol, `apache.rocketmq.v2`.
#[allow(missing_docs, clippy::large_enum_variant)]
pub mod v2 {
    tonic::include_proto!("apache.rocketmq.v2");

    impl Message {
        pub(crate) fn is_compressed(&self) -> bool {
            self.system_properties.as_ref().is_some_and(|it| it.body_encoding() == Encoding::Gzip)
        }
    }
}

/// This project's own services, `rmqcore.v1`.
#[allow(missing_docs)]
pub mod v1 {
    tonic::include_proto!("rmqcore.v1");

    /// Carries the token of a control stream: offered on Telemetry, presented on Control.
    pub const CONTROL_OFFER_HEADER: &str = "x-rmq-control-offer";
    /// Marks the RPCs of a client beside the cluster, which an inline gateway must not relay.
    pub const BESIDE_HEADER: &str = "x-rmq-beside";
    /// Carries a gateway's client token.
    pub const CLIENT_TOKEN_HEADER: &str = "x-rmq-control-token";
}

/// The encoded `FileDescriptorSet` of every schema in `proto/`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
