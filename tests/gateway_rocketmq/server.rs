//! The server that `scripts/rocketmq run` started, and a gateway in front of it.

use std::env;

pub use crate::peers::variable;
use crate::support::rmqctl::GatewayProcess;

/// The access key and the secret key, if the server asks for them.
pub fn credentials() -> Option<(String, String)> {
    Some((env::var("RMQ_TEST_ACCESS_KEY").ok()?, variable("RMQ_TEST_SECRET_KEY")))
}

/// It reaches the server over TLS if that has a certificate worth verifying.
pub async fn gateway(flags: &[&str]) -> GatewayProcess {
    let mut start = GatewayProcess::command(flags);
    start.args(["--metric-label", "app", "--upstream", &variable("RMQ_TEST_ENDPOINT")]);
    if let Ok(ca_file) = env::var("RMQ_TEST_CA_FILE") {
        start.args(["--upstream-ca-file", &ca_file]);
    }
    GatewayProcess::start(start).await
}
