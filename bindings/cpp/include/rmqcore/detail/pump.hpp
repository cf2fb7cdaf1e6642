// The threads behind one queue.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "queue.hpp"

namespace rmqcore::detail {

/// How long a close waits for callbacks that are still running once the core has finished.
inline constexpr std::chrono::seconds callback_grace{2};

/// Runs a handler for each event of a queue, at most `width` at once; with 1 they keep their order.
///
/// The thread that has polled runs the first event itself, and calls in another for the rest. It
/// polls only while a handler is free, so behind a stuck one events stay in the core's bounded
/// queue. Each kind of callback has a pump of its own, and so cannot hold up another kind.
class Pump : public std::enable_shared_from_this<Pump> {
public:
    /// It must not throw.
    using Handler = std::function<void(const rmq_event_t&)>;

    Pump(const void* owner, std::size_t width, Handler handler)
        : owner_(owner), width_(width), handler_(std::move(handler)) {}

    /// The pump that the calling thread belongs to, if any.
    static const Pump*& current() noexcept {
        thread_local const Pump* pump = nullptr;
        return pump;
    }

    const void* owner() const noexcept { return owner_; }
    rmq_queue_t queue() const noexcept { return queue_.get(); }

    void start() {
        const std::lock_guard lock(mutex_);
        spawn();
    }

    /// Adds an event of the SDK's own, unless as many wait as the core would keep.
    void post(std::shared_ptr<Buffer> event) {
        const std::lock_guard lock(mutex_);
        if (abandoned_ || taken_.size() >= most_posted) return;
        taken_.push_back({std::move(event), 0});
        summon();
    }

    /// Has the threads end once they have handled what is queued now.
    void finish() {
        const std::lock_guard lock(mutex_);
        if (give_up_at_) return;
        give_up_at_ = Clock::now() + callback_grace;
        // Otherwise the events wake the poller, which then sees that it must not block again.
        if (queue_.empty()) queue_.release();
    }

    bool finishing() const {
        const std::lock_guard lock(mutex_);
        return give_up_at_.has_value();
    }

    /// After `finish`, waits for the threads until the grace is over. Its own thread cannot.
    void join() {
        std::unique_lock lock(mutex_);
        if (current() == this) return;
        if (!ended_.wait_until(lock, *give_up_at_, [&] { return alive_ == 0; })) return;
        for (auto& thread : threads_) thread.join();
        threads_.clear();
    }

    /// No handler starts after this. One that is stuck keeps its thread, and the pump, alive.
    void abandon() {
        const std::lock_guard lock(mutex_);
        abandoned_ = true;
        queue_.release();
        for (auto& thread : threads_) thread.detach();
        threads_.clear();
        work_.notify_all();
    }

private:
    static constexpr std::size_t most_posted = 4096;
    static constexpr std::size_t poll_size = 32 * 1024;

    struct Taken {
        std::shared_ptr<Buffer> buffer;
        std::size_t offset;
    };

    void spawn() {
        threads_.emplace_back([self = shared_from_this()] { self->run(); });
        ++alive_;
    }

    /// Sees to it that some thread takes what waits, or polls for more.
    void summon() {
        if (running_ >= width_ || (taken_.empty() && (polling_ || drained_))) return;
        if (alive_ > running_ + (polling_ ? 1 : 0)) return work_.notify_one();
        try {
            spawn();
        } catch (const std::system_error&) {
            // The process is out of threads; those that there are will come round to it.
        }
    }

    void run() {
        current() = this;
        std::unique_lock lock(mutex_);
        while (!abandoned_ && !(drained_ && taken_.empty())) {
            if (running_ >= width_ || (taken_.empty() && polling_)) {
                work_.wait(lock);
            } else if (taken_.empty()) {
                poll(lock);
            } else {
                handle_one(lock);
            }
        }
        --alive_;
        work_.notify_all();
        ended_.notify_all();
        current() = nullptr;
    }

    void poll(std::unique_lock<std::mutex>& lock) {
        if (buffer_.use_count() != 1) buffer_ = std::make_shared<Buffer>(poll_size);
        const auto timeout = give_up_at_ ? 0 : Queue::forever;
        polling_ = true;
        lock.unlock();
        const auto length = queue_.poll(*buffer_, timeout);
        lock.lock();
        polling_ = false;
        drained_ = length == 0;
        for (std::size_t at = 0; at < length; at += buffer_->event_at(at).size) {
            taken_.push_back({buffer_, at});
        }
    }

    void handle_one(std::unique_lock<std::mutex>& lock) {
        const auto taken = std::move(taken_.front());
        taken_.pop_front();
        ++running_;
        summon();
        lock.unlock();
        handler_(taken.buffer->event_at(taken.offset));
        lock.lock();
        --running_;
    }

    const void* const owner_;
    const std::size_t width_;
    const Handler handler_;
    const Queue queue_;

    mutable std::mutex mutex_;
    std::condition_variable work_;
    std::condition_variable ended_;
    std::shared_ptr<Buffer> buffer_;
    std::deque<Taken> taken_;
    std::vector<std::thread> threads_;
    std::optional<Clock::time_point> give_up_at_;
    std::size_t alive_ = 0;
    std::size_t running_ = 0;
    bool polling_ = false;
    bool drained_ = false;
    bool abandoned_ = false;
};

} // namespace rmqcore::detail
