// The core's event queues, and how a caller waits on one within its deadline and token.
#pragma once

#include <algorithm>
#include <condition_variable>

#include "../wait.hpp"
#include "abi.hpp"

namespace rmqcore::detail {

using Clock = Wait::Clock;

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

inline Wait no_later_than(Clock::time_point limit, const Wait& wait) {
    return {(std::min)(limit, wait.deadline().value_or(limit)), wait.token()};
}

/// False if the wait is over before `holds`, which is called under `mutex`, is true.
template <class Condition>
bool wait_until(std::mutex& mutex, std::condition_variable& changed, const Wait& wait,
                Condition holds) {
    const OnCancel on_cancel(wait.token(), [&] {
        const std::lock_guard lock(mutex);
        changed.notify_all();
    });
    const auto ends = [&] { return holds() || wait.token().cancelled(); };
    std::unique_lock lock(mutex);
    if (wait.deadline()) {
        changed.wait_until(lock, *wait.deadline(), ends);
    } else {
        changed.wait(lock, ends);
    }
    return holds();
}

/// The memory that a poll moves events into. It is never zeroed, and growing it discards them.
class Buffer {
public:
    static constexpr std::size_t first_capacity = 4096;

    explicit Buffer(std::size_t capacity) { grow(capacity); }

    /// The capacity for the poll after one that took `length`: doubled if that one filled half the
    /// buffer, and capped, so that the memory for one large message is not kept.
    std::size_t next_capacity(std::size_t length) const noexcept {
        return std::min<std::size_t>(2 * length > capacity_ ? 2 * capacity_ : capacity_,
                                     256 * 1024);
    }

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
            buffer.grow(length + length / 8);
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

/// Waits on the caller's thread for one operation at a time. No other thread of the SDK takes part.
class BlockingCall {
public:
    static constexpr std::uint64_t tag = 1;

    rmq_queue_t queue() const noexcept { return queue_.get(); }

    /// The event is valid until `shrink`.
    const rmq_event_t& next(const Wait& wait) {
        const OnCancel on_cancel(wait.token(), [this] { queue_.cancel(tag); });
        bool expired = false;
        // An operation that beats the cancel keeps its result.
        while (queue_.poll(buffer_, expired ? Queue::forever : time_left_ms(wait)) == 0) {
            expired = is_late(wait);
            if (expired) queue_.cancel(tag);
        }
        const auto& event = buffer_.event_at(0);
        if (expired && event.code == RMQ_ERR_CANCELLED) throw timed_out();
        return event;
    }

    /// Gives back the memory that a large completion took.
    void shrink() {
        if (const auto wanted = buffer_.next_capacity(0); wanted < buffer_.capacity()) {
            buffer_.grow(wanted);
        }
    }

private:
    static std::int64_t time_left_ms(const Wait& wait) {
        if (!wait.deadline()) return Queue::forever;
        const auto now = Clock::now();
        if (*wait.deadline() <= now) return 0;
        return std::chrono::ceil<std::chrono::milliseconds>(*wait.deadline() - now).count();
    }

    Queue queue_;
    Buffer buffer_{Buffer::first_capacity};
};

/// Reuses queues and buffers, so that a blocking call need not allocate its own.
class BlockingCallPool {
public:
    /// Has `submit(queue, tag)` start an operation. Gives what `decode` makes of its completion.
    template <class Submit, class Decode>
    auto run(const Wait& wait, Submit submit, Decode decode) {
        auto blocking = take();
        submit(blocking->queue(), BlockingCall::tag);
        const auto& event = blocking->next(wait);
        const Return on_exit{*this, blocking};
        return decode(event);
    }

private:
    static constexpr std::size_t max_idle = 16;

    struct Return {
        ~Return() {
            blocking->shrink();
            const std::lock_guard lock(pool.mutex_);
            if (pool.count_ < max_idle) pool.idle_[pool.count_++] = std::move(blocking);
        }

        BlockingCallPool& pool;
        std::unique_ptr<BlockingCall>& blocking;
    };

    std::unique_ptr<BlockingCall> take() {
        if (const std::lock_guard lock(mutex_); count_ > 0) return std::move(idle_[--count_]);
        return std::make_unique<BlockingCall>();
    }

    std::mutex mutex_;
    std::unique_ptr<BlockingCall> idle_[max_idle];
    std::size_t count_ = 0;
};

} // namespace rmqcore::detail
