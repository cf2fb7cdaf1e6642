// A RocketMQ cluster in memory, for tests. docs/testing.md says how it differs from a real one.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "detail/codec.hpp"

namespace rmqcore {

/// Zero is each number's default.
struct MockOptions {
    /// Up to 26; the default is 1.
    std::uint32_t brokers = 0;
    /// Without it, a topic that was not declared is not found.
    bool auto_create = true;
    /// On 127.0.0.1; the default is a free one.
    std::uint32_t port = 0;
    /// The memory for messages, past which the oldest expire. The default is 64 MiB.
    std::uint64_t max_bytes = 0;

private:
    detail::NonAggregate non_aggregate_;
};

/// A consumer group. Zero is a stock broker's value.
struct MockGroup {
    /// Each queue is handed out in order.
    bool fifo = false;
    /// A lite topic's newest subscriber evicts the last.
    bool exclusive = false;
    /// How often a message is delivered before it becomes a dead letter; 17.
    std::uint32_t max_attempts = 0;
    /// One wait before every retry, in place of the steps from a second to two hours.
    std::chrono::milliseconds backoff{};

private:
    detail::NonAggregate non_aggregate_;
};

/// What happens to an RPC: a delay, and then an error or a lost reply.
struct MockFault {
    MockFault() = default;
    explicit MockFault(std::string on_rpc) : rpc(std::move(on_rpc)) {}

    /// Its name in RocketMQ's protocol, such as `SendMessage`, `ReceiveMessage` or `AckMessage`.
    std::string rpc;
    /// If given, only for this topic.
    std::string topic;
    /// Real time, which `clear_faults` cuts short.
    std::chrono::milliseconds delay{};
    /// If not zero, it is refused with this, such as 42900, 50001 or 40300.
    std::int32_t rocketmq_code = 0;
    /// It is carried out, and then fails as on a broken connection.
    bool lose_reply = false;
    /// How many RPCs it applies to. Zero: all, until the faults are cleared.
    std::uint32_t times = 0;

private:
    detail::NonAggregate non_aggregate_;
};

/// Listens on loopback from its construction to its destruction, so declare it before its clients.
/// Topics and groups appear when they are first used. Any threads may call it at once, and no call
/// waits for a client.
class MockCluster {
public:
    MockCluster() : MockCluster(MockOptions()) {}

    explicit MockCluster(const MockOptions& options) {
        detail::check_abi_version();
        rmq_mock_options_t raw{};
        raw.size = sizeof raw;
        if (!options.auto_create) raw.flags = RMQ_MOCK_NO_AUTO_CREATE;
        raw.brokers = options.brokers;
        raw.port = options.port;
        raw.max_bytes = options.max_bytes;
        detail::call(rmq_mock_start, &raw, handle_.out());
    }

    /// The value for a client's `endpoints`, and for a pull consumer's `pull.endpoints` too.
    std::string endpoints() const { return detail::read(rmq_mock_get_endpoints, handle_.get()); }

    /// Declares a topic that takes one `message_type`: `normal` (the default), `fifo`, `delay`,
    /// `transaction`, `lite` or `priority`. It has `queues` on each broker, or four for zero. A
    /// topic that was not declared takes every type.
    void create_topic(std::string_view name, std::string_view message_type = {},
                      std::uint32_t queues = 0) {
        rmq_mock_topic_t raw{};
        raw.size = sizeof raw;
        raw.queues = queues;
        raw.message_type = detail::str(message_type);
        detail::call(rmq_mock_create_topic, handle_.get(), detail::str(name), &raw);
    }

    /// Declares a consumer group, or changes it. Clients learn of it when they connect.
    void create_group(std::string_view name, const MockGroup& group = {}) {
        rmq_mock_group_t raw{};
        raw.size = sizeof raw;
        if (group.fifo) raw.flags |= RMQ_MOCK_GROUP_FIFO;
        if (group.exclusive) raw.flags |= RMQ_MOCK_GROUP_EXCLUSIVE;
        raw.max_attempts = group.max_attempts;
        // Saturated, so that the core refuses what would otherwise wrap into its range.
        raw.backoff_ms = static_cast<std::uint32_t>(
            std::min<std::uint64_t>(detail::millis(group.backoff, "the backoff"), UINT32_MAX));
        detail::call(rmq_mock_create_group, handle_.get(), detail::str(name), &raw);
    }

    /// What a topic holds, in the order stored, and then the delayed messages that are not yet due.
    /// A transaction shows once it is committed. Dead letters are in the topic `%DLQ%GROUP`.
    [[nodiscard]] std::vector<ReceivedMessage> messages(std::string_view topic) const {
        return backlog(topic, {});
    }

    /// Those of `messages` that `group` has not acked, dead-lettered, committed or filtered out.
    [[nodiscard]] std::vector<ReceivedMessage> backlog(std::string_view topic,
                                                       std::string_view group) const {
        return detail::Deliveries::of_batch(rmq_mock_get_messages, handle_.get(),
                                            detail::str(topic), detail::str(group));
    }

    /// Moves the cluster's clock on: delayed messages come due, retries and expired deliveries
    /// become visible, and open transactions are checked. Clients' own timers are not affected.
    void advance(std::chrono::milliseconds by) {
        detail::call(rmq_mock_advance, handle_.get(), detail::millis(by, "the duration"));
    }

    /// Has RPCs fail or wait. Of several faults that match an RPC, the oldest applies.
    void inject(const MockFault& fault) {
        rmq_mock_fault_t raw{};
        raw.size = sizeof raw;
        if (fault.lose_reply) raw.flags = RMQ_MOCK_FAULT_LOSE_REPLY;
        raw.rpc = detail::str(fault.rpc);
        raw.topic = detail::str(fault.topic);
        raw.rocketmq_code = fault.rocketmq_code;
        raw.times = fault.times;
        raw.delay_ms = detail::millis(fault.delay, "the delay");
        detail::call(rmq_mock_inject, handle_.get(), &raw);
    }

    /// Removes all faults, and lets the RPCs that they delay go on.
    void clear_faults() { detail::call(rmq_mock_clear_faults, handle_.get()); }

    /// Takes the proxy down: connections break, new ones are closed, and clients' Settings are
    /// forgotten. Messages and the groups' progress stay.
    void stop_proxy() { detail::call(rmq_mock_stop_proxy, handle_.get()); }

    /// Brings the proxy back, on the same port.
    void resume_proxy() { detail::call(rmq_mock_resume_proxy, handle_.get()); }

    void restart_proxy() {
        stop_proxy();
        resume_proxy();
    }

    /// For calls to the C ABI. It stays this object's.
    rmq_mock_t native_handle() const noexcept { return handle_.get(); }

private:
    detail::Handle<rmq_mock_release> handle_;
};

} // namespace rmqcore
