// The wait of a blocking call, on a queue of its own.
#pragma once

#include <chrono>
#include <memory>
#include <mutex>

#include "deadline.hpp"
#include "queue.hpp"

namespace rmqcore::detail {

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
