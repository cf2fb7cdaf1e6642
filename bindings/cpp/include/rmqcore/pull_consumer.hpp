// The client that reads queues by offset.
#pragma once

#include <chrono>
#include <future>
#include <map>
#include <optional>
#include <vector>

#include "consumer.hpp"

namespace rmqcore {

/// The offsets that a queue holds: from `beginning` up to, but not including, `end`.
struct QueueBounds {
    std::int64_t beginning = 0;
    std::int64_t end = 0;

private:
    detail::NonAggregate non_aggregate_;
};

/// Reads all queues of its subscribed topics, or those assigned. It acks nothing, and needs a group
/// only to commit. An empty list of queues always means none; the `_all` calls take all it reads.
class PullConsumer final : public Consumer {
public:
    static ConfigBuilder builder() { return ConfigBuilder(ClientType::PullConsumer); }

    explicit PullConsumer(const Config& config)
        : Consumer(config, ClientType::PullConsumer, "PullConsumer") {}

    /// Makes a consumer and starts it.
    static PullConsumer connect(const Config& config, const Wait& wait = {}) {
        return started(PullConsumer(config), wait);
    }

    /// A topic's readable queues.
    std::vector<TopicQueue> queues(std::string_view topic, const Wait& wait = {}) const {
        return client().run(wait, to_queues, rmq_client_get_queues_async, detail::str(topic));
    }
    [[nodiscard]] std::future<std::vector<TopicQueue>>
    queues_async(std::string_view topic, const CancelToken& token = {}) const {
        return client().launch(token, to_queues, rmq_client_get_queues_async, detail::str(topic));
    }

    /// From now on it reads exactly these queues, and subscriptions only give their filters.
    void assign(const std::vector<TopicQueue>& chosen, const Wait& wait = {}) {
        client().run(wait, detail::no_result, rmq_client_assign_async, List(chosen).data(),
                     chosen.size());
    }
    [[nodiscard]] std::future<void> assign_async(const std::vector<TopicQueue>& chosen,
                                                 const CancelToken& token = {}) {
        return client().launch(token, detail::no_result, rmq_client_assign_async,
                               List(chosen).data(), chosen.size());
    }

    /// The queues that it reads now.
    std::vector<TopicQueue> assignment(const Wait& wait = {}) const { return queues({}, wait); }
    [[nodiscard]] std::future<std::vector<TopicQueue>>
    assignment_async(const CancelToken& token = {}) const {
        return queues_async({}, token);
    }

    /// Gives up to `max_messages` and moves the positions past them, or none after
    /// `await-duration`. A poll whose Wait ends has taken nothing. There is no `_async` form, since
    /// a future that is dropped would leave a gap.
    [[nodiscard]] std::vector<ReceivedMessage> poll(std::uint32_t max_messages,
                                                    const Wait& wait = {}) {
        return await_and_take(max_messages, configured_wait, wait);
    }
    /// The same, with `duration` in place of `await-duration`. With zero it never blocks.
    [[nodiscard]] std::vector<ReceivedMessage> poll_for(std::uint32_t max_messages,
                                                        std::chrono::milliseconds duration,
                                                        const Wait& wait = {}) {
        const auto wait_ms = detail::millis(duration, "the duration of the poll");
        return await_and_take(max_messages, static_cast<std::int64_t>(wait_ms), wait);
    }

    /// It throws ErrorCode::OffsetOutOfRange for an offset outside a queue's bounds.
    void seek(const std::vector<TopicQueue>& chosen, const Position& to, const Wait& wait = {}) {
        client().run(wait, detail::no_result, rmq_client_seek_async, List(chosen).data(),
                     chosen.size(), to.kind_, to.value_);
    }
    [[nodiscard]] std::future<void> seek_async(const std::vector<TopicQueue>& chosen,
                                               const Position& to, const CancelToken& token = {}) {
        return client().launch(token, detail::no_result, rmq_client_seek_async, List(chosen).data(),
                               chosen.size(), to.kind_, to.value_);
    }
    void seek_all(const Position& to, const Wait& wait = {}) {
        client().run(wait, detail::no_result, rmq_client_seek_async, nullptr, all_queues, to.kind_,
                     to.value_);
    }
    [[nodiscard]] std::future<void> seek_all_async(const Position& to,
                                                   const CancelToken& token = {}) {
        return client().launch(token, detail::no_result, rmq_client_seek_async, nullptr, all_queues,
                               to.kind_, to.value_);
    }

    /// Polls skip a paused queue, which keeps its position.
    void pause(const std::vector<TopicQueue>& chosen) {
        detail::call(rmq_client_pause, handle(), List(chosen).data(), chosen.size());
    }
    void pause_all() { detail::call(rmq_client_pause, handle(), nullptr, all_queues); }
    void resume(const std::vector<TopicQueue>& chosen) {
        detail::call(rmq_client_resume, handle(), List(chosen).data(), chosen.size());
    }
    void resume_all() { detail::call(rmq_client_resume, handle(), nullptr, all_queues); }

    /// The offset that the next poll of the queue starts at.
    std::int64_t position(const TopicQueue& queue, const Wait& wait = {}) const {
        return offset_of(queue, {RMQ_POSITION_CURRENT, 0}, wait);
    }
    [[nodiscard]] std::future<std::int64_t> position_async(const TopicQueue& queue,
                                                           const CancelToken& token = {}) const {
        return offset_of_async(queue, {RMQ_POSITION_CURRENT, 0}, token);
    }

    /// Stores every position as the group's offset.
    void commit(const Wait& wait = {}) {
        client().run(wait, detail::no_result, rmq_client_commit_async, nullptr, all_queues);
    }
    [[nodiscard]] std::future<void> commit_async(const CancelToken& token = {}) {
        return client().launch(token, detail::no_result, rmq_client_commit_async, nullptr,
                               all_queues);
    }

    /// Each offset is that of the next message to read, and must be within its queue's bounds.
    void commit_offsets(const std::map<TopicQueue, std::int64_t>& offsets, const Wait& wait = {}) {
        client().run(wait, detail::no_result, rmq_client_commit_async, List(offsets).data(),
                     offsets.size());
    }
    [[nodiscard]] std::future<void>
    commit_offsets_async(const std::map<TopicQueue, std::int64_t>& offsets,
                         const CancelToken& token = {}) {
        return client().launch(token, detail::no_result, rmq_client_commit_async,
                               List(offsets).data(), offsets.size());
    }

    /// The group's offset, if it has committed one.
    std::optional<std::int64_t> committed(const TopicQueue& queue, const Wait& wait = {}) const {
        const auto raw = encode(queue);
        return client().run(wait, to_committed, rmq_client_get_offset_async, &raw,
                            std::uint32_t{RMQ_POSITION_COMMITTED}, 0);
    }
    [[nodiscard]] std::future<std::optional<std::int64_t>>
    committed_async(const TopicQueue& queue, const CancelToken& token = {}) const {
        const auto raw = encode(queue);
        return client().launch(token, to_committed, rmq_client_get_offset_async, &raw,
                               std::uint32_t{RMQ_POSITION_COMMITTED}, 0);
    }

    /// The offset of the first message stored at or after `time`. It moves nothing.
    std::int64_t offset_at(const TopicQueue& queue, std::chrono::system_clock::time_point time,
                           const Wait& wait = {}) const {
        return offset_of(queue, Position::time(time), wait);
    }
    [[nodiscard]] std::future<std::int64_t>
    offset_at_async(const TopicQueue& queue, std::chrono::system_clock::time_point time,
                    const CancelToken& token = {}) const {
        return offset_of_async(queue, Position::time(time), token);
    }

    QueueBounds bounds(const TopicQueue& queue, const Wait& wait = {}) const {
        QueueBounds found;
        found.beginning = offset_of(queue, Position::beginning(), wait);
        found.end = offset_of(queue, Position::end(), wait);
        return found;
    }

private:
    static constexpr std::int64_t configured_wait = -1;
    static constexpr std::size_t all_queues = RMQ_ALL_QUEUES;

    /// Queues in the layout of the C ABI. It borrows from them.
    class List {
    public:
        explicit List(const std::vector<TopicQueue>& chosen) {
            for (const auto& queue : chosen) raw_.push_back(encode(queue));
        }
        explicit List(const std::map<TopicQueue, std::int64_t>& offsets) {
            for (const auto& [queue, offset] : offsets) raw_.push_back(encode(queue, offset));
        }

        const rmq_topic_queue_t* data() const noexcept { return raw_.data(); }

    private:
        std::vector<rmq_topic_queue_t> raw_;
    };

    static rmq_topic_queue_t encode(const TopicQueue& queue, std::int64_t offset = 0) noexcept {
        return {detail::str(queue.topic), detail::str(queue.broker), queue.id, 0, offset};
    }

    static std::vector<TopicQueue> to_queues(const rmq_event_t& event) {
        const auto span = detail::as<rmq_queues_event_t>(detail::succeeded(event)).queues;
        const auto* first = static_cast<const rmq_listed_queue_t*>(rmq_span_array(&event, span));
        std::vector<TopicQueue> found;
        for (const auto* raw = first; raw != first + span.len; ++raw) {
            found.emplace_back(detail::text(&event, raw->topic), detail::text(&event, raw->broker),
                               raw->id);
        }
        return found;
    }

    static std::int64_t to_offset(const rmq_event_t& event) {
        return detail::as<rmq_offset_event_t>(detail::succeeded(event)).offset;
    }

    static std::optional<std::int64_t> to_committed(const rmq_event_t& event) {
        const auto offset = to_offset(event);
        return offset < 0 ? std::nullopt : std::optional(offset);
    }

    std::int64_t offset_of(const TopicQueue& queue, const Position& at,
                           const Wait& wait = {}) const {
        const auto raw = encode(queue);
        return client().run(wait, to_offset, rmq_client_get_offset_async, &raw, at.kind_,
                            at.value_);
    }
    std::future<std::int64_t> offset_of_async(const TopicQueue& queue, const Position& at,
                                              const CancelToken& token = {}) const {
        const auto raw = encode(queue);
        return client().launch(token, to_offset, rmq_client_get_offset_async, &raw, at.kind_,
                               at.value_);
    }

    /// Only the wait can be cancelled, and it takes nothing, so a cancellation leaves no gap.
    std::vector<ReceivedMessage> await_and_take(std::uint32_t max_messages, std::int64_t wait_ms,
                                                const Wait& wait) {
        auto& self = client();
        detail::throw_if_over(wait);
        auto messages = take(self, max_messages);
        if (!messages.empty() || wait_ms == 0) return messages;
        self.run(wait, detail::no_result, rmq_client_wait_for_messages_async, wait_ms);
        return take(self, max_messages);
    }

    static std::vector<ReceivedMessage> take(const detail::Client& self,
                                             std::uint32_t max_messages) {
        return detail::Deliveries::of_batch(rmq_client_poll, self.handle(), max_messages, 0);
    }
};

} // namespace rmqcore
