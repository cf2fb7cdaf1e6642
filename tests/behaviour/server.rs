//! The mock, as the server of `cases`.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rmqcore::mock::{GroupOptions, MockCluster, MockOptions, TopicOptions};
use rmqcore::{ClientType, Config, ConfigBuilder};

pub struct Server(pub MockCluster);

fn unique(prefix: &str) -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    format!("{prefix}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

impl Server {
    pub fn with_brokers(count: u32) -> Self {
        let options = MockOptions::default().with_brokers(count).with_auto_create(false);
        Self(MockCluster::start_with(options).unwrap())
    }

    pub async fn topic(&self, message_type: &str, queues: u32) -> String {
        let name = unique("topic");
        let options = TopicOptions::default().with_message_type(message_type.parse().unwrap());
        self.0.create_topic(&name, options.with_queues(queues)).unwrap();
        name
    }

    /// `traits` is as for `scripts/rocketmq create`.
    pub async fn group(&self, traits: &str) -> String {
        let (name, mut options) = (unique("group"), GroupOptions::default());
        if traits.contains(":retries") {
            options = options.with_max_attempts(3).with_backoff(Duration::from_secs(1));
        }
        let options = options.with_fifo(traits.contains(":fifo"));
        self.0.create_group(&name, options.with_exclusive(traits.contains(":exclusive"))).unwrap();
        name
    }

    pub fn config(&self, client_type: ClientType) -> ConfigBuilder {
        let mut builder = Config::builder(client_type);
        builder.set("endpoints", self.0.endpoints()).set("request-timeout", "15s");
        if client_type == ClientType::PullConsumer {
            builder.set("pull.endpoints", self.0.endpoints());
        }
        builder
    }

    pub async fn pass(&self, time: Duration) {
        self.0.advance(time).unwrap();
    }
}
