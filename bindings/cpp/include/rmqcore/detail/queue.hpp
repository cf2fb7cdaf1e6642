// A queue of the core, and the wait of a blocking call on one of its own.
#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <mutex>

#include "../wait.hpp"
#include "abi.hpp"

namespace rmqcore::detail {

using Clock = Wait::Clock;

/// Room for events. It is never zeroed, and growing it discards them.
class Buffer {
public:
    static constexpr std::size_t first_capacity = 4096;

    explicit Buffer(std::size_t capacity) { grow(capacity); }

    /// The size for the poll after one that took `length`. One large message is not paid for twice.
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

/// Waits on the caller's thread for one operation at a time. No other thread of the SDK takes part.
class Waiter {
public:
    static constexpr std::uint64_t tag = 1;

    rmq_queue_t queue() const noexcept { return queue_.get(); }

    /// The event is valid until `tidy`.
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

    /// Readies it for the next operation, after `next`.
    void tidy() {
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

/// Saves each blocking call a queue and a buffer of its own.
class Waiters {
public:
    /// Has `submit(queue, tag)` start an operation. Gives what `decode` makes of its completion.
    template <class Submit, class Decode>
    auto run(const Wait& wait, Submit submit, Decode decode) {
        auto waiter = take();
        submit(waiter->queue(), Waiter::tag);
        const auto& event = waiter->next(wait);
        const Return on_exit{*this, waiter};
        return decode(event);
    }

private:
    static constexpr std::size_t most_kept = 16;

    struct Return {
        ~Return() {
            waiter->tidy();
            const std::lock_guard lock(home.mutex_);
            if (home.count_ < most_kept) home.idle_[home.count_++] = std::move(waiter);
        }

        Waiters& home;
        std::unique_ptr<Waiter>& waiter;
    };

    std::unique_ptr<Waiter> take() {
        if (const std::lock_guard lock(mutex_); count_ > 0) return std::move(idle_[--count_]);
        return std::make_unique<Waiter>();
    }

    std::mutex mutex_;
    std::unique_ptr<Waiter> idle_[most_kept];
    std::size_t count_ = 0;
};

} // namespace rmqcore::detail
