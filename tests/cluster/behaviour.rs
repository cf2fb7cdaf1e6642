//! The mock's behaviour suite, on the real cluster.

#[path = "../behaviour/cases/mod.rs"]
mod cases;

mod server {
    use rmqcore::{ClientType, ConfigBuilder};

    use crate::support::{BOTH, ONLY_A, config, group, topic};

    /// It has the flags that put a topic on its brokers.
    pub struct Server(&'static [&'static str]);

    impl Server {
        pub fn with_brokers(count: u32) -> Self {
            Self(if count == 1 { ONLY_A } else { BOTH })
        }

        pub async fn topic(&self, message_type: &str, queues: u32) -> String {
            topic(&format!("{message_type}:{queues}"), self.0).await
        }

        pub async fn group(&self, traits: &str) -> String {
            group(traits).await
        }

        pub fn config(&self, client_type: ClientType) -> ConfigBuilder {
            config(client_type)
        }

        pub async fn pass(&self, time: std::time::Duration) {
            tokio::time::sleep(time).await;
        }
    }
}
