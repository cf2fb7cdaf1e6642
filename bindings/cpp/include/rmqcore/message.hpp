// Messages, on their way out and in.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "config.hpp"

namespace rmqcore {

/// A message to send. Empty text means none. A message group, a delivery time, a priority, a
/// lite topic and a transaction exclude each other, and must suit the topic's type.
struct Message {
    Message() = default;
    explicit Message(std::string with_body) : body(std::move(with_body)) {}
    Message(std::string to_topic, std::string with_body)
        : topic(std::move(to_topic)), body(std::move(with_body)) {}

    /// The default is the producer's only configured topic.
    std::string topic;
    /// Any bytes, at least one.
    std::string body;
    std::string tag;
    std::vector<std::string> keys;
    Properties properties;
    /// By convention a W3C `traceparent`.
    std::string trace_context;
    /// Makes it a FIFO message.
    std::string message_group;
    /// Makes it a delayed message.
    std::optional<std::chrono::system_clock::time_point> deliver_at;
    /// Makes it a priority message; higher comes first.
    std::optional<std::uint32_t> priority;
    /// Makes it a lite message, with `topic` as the parent topic.
    std::string lite_topic;

private:
    detail::NonAggregate non_aggregate_;
};

/// The server's confirmation of a message.
struct SendReceipt {
    std::string message_id;
    std::string topic;
    /// The message's position in its queue.
    std::int64_t offset = 0;
    /// For a delayed message, what Producer::recall takes.
    std::string recall_handle;

private:
    detail::NonAggregate non_aggregate_;
};

/// A receipt, or why there is none.
class SendResult {
public:
    SendResult(SendReceipt receipt) : outcome_(std::move(receipt)) {}
    SendResult(Error error) : outcome_(std::move(error)) {}

    bool ok() const noexcept { return error() == nullptr; }
    /// Null after a success.
    const Error* error() const noexcept { return std::get_if<Error>(&outcome_); }
    /// Throws the error after a failure.
    const SendReceipt& value() const& {
        if (!ok()) throw *error();
        return std::get<SendReceipt>(outcome_);
    }
    SendReceipt value() && {
        if (!ok()) throw *error();
        return std::get<SendReceipt>(std::move(outcome_));
    }

private:
    std::variant<SendReceipt, Error> outcome_;
};

/// Names one queue of a topic. It can be the key of a `std::map`.
struct TopicQueue {
    TopicQueue() = default;
    TopicQueue(std::string of_topic, std::string on_broker, std::int32_t with_id)
        : topic(std::move(of_topic)), broker(std::move(on_broker)), id(with_id) {}

    std::string topic;
    std::string broker;
    /// The queue's number on that broker.
    std::int32_t id = 0;

    friend bool operator==(const TopicQueue& a, const TopicQueue& b) noexcept {
        return std::tie(a.topic, a.broker, a.id) == std::tie(b.topic, b.broker, b.id);
    }
    friend bool operator!=(const TopicQueue& a, const TopicQueue& b) noexcept { return !(a == b); }
    friend bool operator<(const TopicQueue& a, const TopicQueue& b) noexcept {
        return std::tie(a.topic, a.broker, a.id) < std::tie(b.topic, b.broker, b.id);
    }

private:
    detail::NonAggregate non_aggregate_;
};

namespace detail {

struct Deliveries;

/// What acknowledges a delivery. Each change of the invisible duration replaces it.
class Receipt {
public:
    explicit Receipt(std::string bytes) : bytes_(std::move(bytes)) {}

    std::string get() const {
        const std::lock_guard lock(mutex_);
        return bytes_;
    }
    void set(std::string bytes) {
        const std::lock_guard lock(mutex_);
        bytes_ = std::move(bytes);
    }

private:
    mutable std::mutex mutex_;
    std::string bytes_;
};

} // namespace detail

/// A message that has arrived. Empty text means none. Any copy can acknowledge it.
class ReceivedMessage {
public:
    std::string message_id;
    std::string topic;
    /// Checked against its digest, and inflated.
    std::string body;
    std::string tag;
    std::vector<std::string> keys;
    Properties properties;
    std::string trace_context;
    std::string message_group;
    std::optional<std::chrono::system_clock::time_point> deliver_at;
    std::optional<std::uint32_t> priority;
    std::string born_host;
    std::optional<std::chrono::system_clock::time_point> born_at;
    /// 1 on the first delivery.
    std::uint32_t delivery_attempt = 0;
    std::int32_t queue_id = 0;
    std::int64_t queue_offset = 0;
    std::string broker;
    std::optional<std::chrono::system_clock::time_point> stored_at;
    std::string lite_topic;
    /// Where a dead letter came from. A stock server tells only a pull consumer the topic.
    std::string original_topic, original_message_id;

    TopicQueue queue() const { return {topic, broker, queue_id}; }

private:
    friend struct detail::Deliveries;

    std::shared_ptr<detail::Receipt> receipt_;
};

} // namespace rmqcore
