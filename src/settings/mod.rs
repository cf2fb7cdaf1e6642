//! `Settings` in both directions: ours from the configuration, the server's into values in force.

mod server;
mod user_agent;

use std::collections::BTreeSet;
use std::time::Duration;

pub(crate) use server::{Backoff, ServerSettings};
pub use user_agent::{Language, UserAgent};

use crate::config::{ClientType, Config, Filter, FilterType, Options};
use crate::wire::v2;

/// The `Settings` message that a client with this configuration sends, as protobuf bytes. Equal
/// inputs on one host give equal bytes.
pub fn encode_settings(config: &Config, user_agent: &UserAgent) -> Vec<u8> {
    prost::Message::encode_to_vec(&build(config, &user_agent.to_wire(), &BTreeSet::new()))
}

/// `used_topics` are those that a producer has sent to without configuring them.
pub(crate) fn build(
    config: &Config,
    user_agent: &v2::Ua,
    used_topics: &BTreeSet<String>,
) -> v2::Settings {
    let options = config.options();
    let (backoff_policy, pub_sub) = match config.client_type() {
        ClientType::Producer => {
            let topics = options.topics.union(used_topics).map(|topic| resource(options, topic));
            let publishing = v2::Publishing { topics: topics.collect(), ..Default::default() };
            // The protocol has no word for "until the deadline", and the proxy ignores the value.
            let max_attempts = options.max_attempts.unwrap_or(3).cast_signed();
            let policy = v2::RetryPolicy { max_attempts, strategy: None };
            (Some(policy), v2::settings::PubSub::Publishing(publishing))
        }
        // The proxy refuses that type, and any other consumer would join the group.
        ClientType::PullConsumer => (None, v2::settings::PubSub::Publishing(Default::default())),
        consumer => {
            let entry = |(topic, filter): (&String, &Filter)| v2::SubscriptionEntry {
                topic: Some(resource(options, topic)),
                expression: Some(filter_expression(filter)),
            };
            let subscription = v2::Subscription {
                group: group(config),
                subscriptions: options.subscriptions.iter().map(entry).collect(),
                long_polling_timeout: (consumer == ClientType::SimpleConsumer)
                    .then(|| wire_duration(options.await_duration)),
                ..Default::default()
            };
            (None, v2::settings::PubSub::Subscription(subscription))
        }
    };
    v2::Settings {
        client_type: Some(client_type(config).into()),
        access_point: Some(options.endpoints.to_wire()),
        backoff_policy,
        request_timeout: Some(wire_duration(options.request_timeout)),
        user_agent: Some(user_agent.clone()),
        metric: None,
        client_properties: config.properties().as_map().clone(),
        pub_sub: Some(pub_sub),
    }
}

pub(crate) fn client_type(config: &Config) -> v2::ClientType {
    match config.client_type() {
        ClientType::Producer | ClientType::PullConsumer => v2::ClientType::Producer,
        // It serves a simple consumer too, whose own lite type 5.5.0 refuses.
        _ if config.options().lite_topics.is_some() => v2::ClientType::LitePushConsumer,
        ClientType::SimpleConsumer => v2::ClientType::SimpleConsumer,
        ClientType::PushConsumer => v2::ClientType::PushConsumer,
    }
}

pub(crate) fn resource(options: &Options, name: &str) -> v2::Resource {
    v2::Resource { resource_namespace: options.namespace.clone(), name: name.to_owned() }
}

/// The group that the client is a member of.
pub(crate) fn group(config: &Config) -> Option<v2::Resource> {
    let group = config.options().group.as_deref();
    Some(resource(config.options(), group.filter(|_| config.client_type().is_group_member())?))
}

pub(crate) fn filter_expression(filter: &Filter) -> v2::FilterExpression {
    let kind = match filter.kind() {
        FilterType::Tag => v2::FilterType::Tag,
        FilterType::Sql92 => v2::FilterType::Sql,
    };
    v2::FilterExpression { r#type: kind.into(), expression: filter.expression().to_owned() }
}

pub(crate) fn wire_duration(duration: Duration) -> prost_types::Duration {
    duration.try_into().unwrap_or(prost_types::Duration { seconds: i64::MAX, nanos: 0 })
}
