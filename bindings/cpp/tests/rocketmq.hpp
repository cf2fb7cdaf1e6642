// Clients of the real RocketMQ. Each test has groups of its own and a tag that no other run uses.
#pragma once

#include <random>

#include "process.hpp"

class Channel {
public:
    /// The names lack the suite's prefix.
    Channel(const std::string& topic_name, const std::string& group_name)
        : topic("cpp-" + topic_name), group("cpp-" + group_name) {}

    ConfigBuilder builder(ClientType type) const {
        auto result = with_long_timeouts(type, variable("RMQ_TEST_ENDPOINT"));
        result.set("request-timeout", 20s).set("ssl-enabled", true);
        result.set("tls.ca-file", variable("RMQ_TEST_CA_FILE"));
        if (type == ClientType::Producer) return std::move(result.set("topics", topic));
        return std::move(result.set("group", group).subscribe(topic, Filter::tag(tag)));
    }

    Producer producer() const { return Producer::connect(builder(ClientType::Producer).build()); }

    SimpleConsumer consumer() const {
        return SimpleConsumer::connect(builder(ClientType::SimpleConsumer).build());
    }

    Config push_config() const { return builder(ClientType::PushConsumer).build(); }

    Message message(std::string body) const {
        Message result(topic, std::move(body));
        result.tag = tag;
        return result;
    }

    const std::string topic;
    const std::string group;
    const std::string tag = "run" + std::to_string(std::random_device()());
};

/// Receives until `count` messages have come.
inline std::vector<ReceivedMessage> take(SimpleConsumer& consumer, std::size_t count,
                                         bool ack = true) {
    const Wait wait(wait_limit);
    std::vector<ReceivedMessage> all;
    while (all.size() < count) {
        const auto messages = consumer.receive(32, wait);
        if (ack) consumer.ack_many(messages);
        all.insert(all.end(), messages.begin(), messages.end());
    }
    return all;
}

inline Recorder::Lines bodies(const std::vector<ReceivedMessage>& messages) {
    Recorder::Lines all;
    for (const auto& message : messages) all.push_back(message.body);
    return all;
}

inline Recorder::Lines sorted(Recorder::Lines lines) {
    std::sort(lines.begin(), lines.end());
    return lines;
}
