// The line of senders who wait for room in a producer's buffer.
#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <mutex>

#include "deadline.hpp"

namespace rmqcore::detail {

/// A lock that is granted in the order asked for, and whose wait can be cancelled.
class Turnstile {
public:
    bool empty() const noexcept { return length_ == 0; }

    /// A place in the line, held until it is destroyed.
    class Place {
    public:
        explicit Place(Turnstile& turnstile) : turnstile_(turnstile) {
            const std::lock_guard lock(turnstile_.mutex_);
            entry_ = turnstile_.line_.emplace(turnstile_.line_.end());
            ++turnstile_.length_;
        }
        Place(const Place&) = delete;
        Place& operator=(const Place&) = delete;

        ~Place() {
            const std::lock_guard lock(turnstile_.mutex_);
            turnstile_.line_.erase(entry_);
            if (--turnstile_.length_ > 0) turnstile_.line_.front().notify_one();
        }

        void wait_for_turn(const Wait& wait) {
            const auto is_first = [this] { return entry_ == turnstile_.line_.begin(); };
            while (!wait_until(turnstile_.mutex_, *entry_, wait, is_first)) throw_if_over(wait);
        }

    private:
        Turnstile& turnstile_;
        std::list<std::condition_variable>::iterator entry_;
    };

private:
    std::mutex mutex_;
    std::list<std::condition_variable> line_;
    std::atomic<std::size_t> length_{0};
};

} // namespace rmqcore::detail
