// A queue of the core, and the wait of a blocking call on one of its own.
#pragma once

#include <algorithm>
#include <chrono>
#include <memory>

#include "../wait.hpp"
#include "abi.hpp"

namespace rmqcore::detail {

using Clock = Wait::Clock;

/// Room for events. It is never zeroed, and growing it discards them.
class Buffer {
public:
    explicit Buffer(std::size_t capacity) { grow(capacity); }

    void grow(std::size_t capacity) {
        bytes_.reset(new char[capacity]);
        capacity_ = capacity;
    }
    char* data() noexcept { return bytes_.get(); }
    std::size_t capacity() const noexcept { return capacity_; }
    const rmq_event_t& event_at(std::size_t offset) const noexcept {
        return *reinterpret_cast<const rmq_event_t*>(bytes_.get() + offset);
    }

private:
    std::unique_ptr<char[]> bytes_;
    std::size_t capacity_ = 0;
};

class Queue {
public:
    static constexpr std::int64_t forever = -1;

    Queue() { call(rmq_queue_new, 0U, handle_.out()); }

    rmq_queue_t get() const noexcept { return handle_.get(); }
    void release() const noexcept { handle_.release(); }
    void cancel(std::uint64_t tag) const noexcept { rmq_queue_cancel(get(), tag, nullptr); }

    /// The size of the events taken: 0 if the time ran out or the queue has been released.
    std::size_t poll(Buffer& buffer, std::int64_t timeout_ms) const {
        std::size_t length = 0;
        while (rmq_queue_poll(get(), timeout_ms, buffer.data(), buffer.capacity(), &length,
                              nullptr) == RMQ_ERR_BUFFER_TOO_SMALL) {
            buffer.grow(length);
        }
        return length;
    }

    bool empty() const noexcept {
        std::size_t length = 0;
        return rmq_queue_poll(get(), 0, nullptr, 0, &length, nullptr) != RMQ_ERR_BUFFER_TOO_SMALL;
    }

private:
    Handle<rmq_queue_release> handle_;
};

/// Whether the queue came through a fork, after which no lock near it may be touched. No operation
/// has the tag 0, so this cancels nothing.
inline bool is_inherited(rmq_queue_t queue) noexcept {
    return rmq_queue_cancel(queue, 0, nullptr) == RMQ_ERR_FORKED;
}

inline Error cancelled() { return {ErrorCode::Cancelled, "the operation was cancelled"}; }

inline Error timed_out() {
    return {ErrorCode::Timeout, "the time that the caller gave this call has run out", 0, true};
}

inline bool is_late(const Wait& wait) {
    return wait.deadline() && Clock::now() >= *wait.deadline();
}

inline void throw_if_over(const Wait& wait) {
    if (wait.token().cancelled()) throw cancelled();
    if (is_late(wait)) throw timed_out();
}

/// Waits on the caller's thread for operations tagged 1, 2, 3 and so on. No other thread of the SDK
/// takes part.
class Waiter {
public:
    explicit Waiter(const Wait& wait) : wait_(wait) {}

    rmq_queue_t queue() const noexcept { return queue_.get(); }

    /// For a single operation with tag 1. The event lives as long as this object.
    const rmq_event_t& next() {
        const rmq_event_t* completion = nullptr;
        collect(1, 1, [&](const rmq_event_t& event) { completion = &event; });
        if (expired(*completion)) throw timed_out();
        return *completion;
    }

    /// Hands `count` completions to `take`. None has a tag above `last_tag`.
    template <class Take>
    void collect(std::size_t count, std::uint64_t last_tag, Take take) {
        const auto cancel_all = [this, last_tag] {
            for (auto tag = last_tag; tag > 0; --tag) queue_.cancel(tag);
        };
        const OnCancel on_cancel(wait_.token(), cancel_all);
        Buffer& buffer = buffer_.emplace(std::clamp<std::size_t>(count, 2, 128) * 512);
        while (count > 0) {
            const auto length = queue_.poll(buffer, timeout_ms());
            for (std::size_t at = 0; at < length; at += buffer.event_at(at).size, --count) {
                take(buffer.event_at(at));
            }
            // An operation that beats the cancel keeps its result, so the loop goes on.
            if (count > 0 && !expired_ && is_late(wait_)) {
                expired_ = true;
                cancel_all();
            }
        }
    }

    /// Whether it was the deadline that cancelled this operation.
    bool expired(const rmq_event_t& event) const noexcept {
        return expired_ && event.code == RMQ_ERR_CANCELLED;
    }

private:
    std::int64_t timeout_ms() const {
        if (!wait_.deadline() || expired_) return Queue::forever;
        const auto now = Clock::now();
        if (*wait_.deadline() <= now) return 0;
        return std::chrono::ceil<std::chrono::milliseconds>(*wait_.deadline() - now).count();
    }

    const Wait& wait_;
    Queue queue_;
    std::optional<Buffer> buffer_;
    bool expired_ = false;
};

} // namespace rmqcore::detail
