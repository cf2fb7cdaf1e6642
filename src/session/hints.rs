//! What to change when the cluster refuses a client's Settings or a route query.

use crate::config::{ClientType, Config};
use crate::error::{Error, ErrorKind};
use crate::wire::v2;

pub(super) fn add_hint(error: Error, config: &Config) -> Error {
    let options = config.options();
    let topic_option = if config.client_type() == ClientType::Producer {
        "`topics`"
    } else {
        "`topic` and `subscriptions.*`"
    };
    let create_group = "create the consumer group (mqadmin updateSubGroup), or correct `group`";
    match error.kind() {
        ErrorKind::Unauthorized => error.hint(
            "check that `access-key` and `secret-key` are set and right, and that the ACL allows this user the topics and the group",
        ),
        ErrorKind::InvalidProperties => error.hint("correct the `properties.*` keys"),
        ErrorKind::TopicNotFound => error.hint(format_args!("create the topic (mqadmin updateTopic), or correct {topic_option}")),
        ErrorKind::GroupNotFound => error.hint(create_group),
        // On Telemetry the stock proxy drops its own code, and only the text is left.
        ErrorKind::Rejected if error.message().contains("group not found") => {
            error.with_kind(ErrorKind::GroupNotFound).with_rocketmq_code(v2::Code::ConsumerGroupNotFound.into()).hint(create_group)
        }
        ErrorKind::Rejected if error.message().to_lowercase().contains("lite") => error.hint(
            "a group with lite.bind.topic takes only consumers with lite=true and that `topic`, and no other group takes them",
        ),
        ErrorKind::Rejected if options.group.is_some() => error.hint(format_args!("check `group`, {topic_option}")),
        ErrorKind::Rejected => error.hint(format_args!("check {topic_option}")),
        ErrorKind::Unsupported => error.hint("`endpoints` must name a RocketMQ 5 proxy"),
        ErrorKind::Timeout => error.hint("check that `endpoints` names a healthy proxy, or raise `request-timeout`"),
        _ => error,
    }
}
