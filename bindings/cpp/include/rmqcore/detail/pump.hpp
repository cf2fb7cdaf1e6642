// The threads behind one queue.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>

#include "deadline.hpp"
#include "queue.hpp"
#include "watcher.hpp"

namespace rmqcore::detail {

/// Runs a handler for each event of a queue, at most `width` at once; with 1 they keep their order.
///
/// The thread that has polled runs the events itself. While calls are slow, it first calls in
/// another for the rest. Once they have been quick for a while it runs them all, and a lookout
/// takes over if it stalls. Without events, no thread stays.
///
/// It polls only while a handler is free, so behind a stuck one events stay in the core's bounded
/// queue. Each kind of callback has a pump of its own, and so cannot hold up another kind.
class Pump final : public Sleeper, public std::enable_shared_from_this<Pump> {
public:
    /// It must not throw.
    using Handler = std::function<void(const rmq_event_t&)>;

    struct Shape {
        std::size_t width;
        /// Whether events come with each message, so that an idle thread should stay for more.
        bool busy;
    };

    Pump(const void* owner, std::shared_ptr<Watcher> watcher, Shape shape, Handler handler)
        : owner_(owner),
          watcher_(std::move(watcher)),
          width_(shape.width),
          linger_(shape.busy ? 1000 : 0),
          handler_(std::move(handler)) {}

    ~Pump() override { abandon(); }

    /// The pump that the calling thread belongs to, if any.
    static const Pump*& current() noexcept {
        thread_local const Pump* pump = nullptr;
        return pump;
    }

    const void* owner() const noexcept { return owner_; }
    rmq_queue_t queue() const noexcept { return queue_.get(); }

    void start() {
        const std::lock_guard lock(mutex_);
        if (!park() && !call_in(Role::Worker)) {
            throw Error(ErrorCode::Internal, "the process is out of descriptors and of threads");
        }
    }

    bool wake() override {
        const std::lock_guard lock(mutex_);
        if (!parked_ || queue_.empty()) return true;
        if (running_ < width_ && !call_in(Role::Worker)) return false;
        unpark();
        return true;
    }

    /// Adds an event of the SDK's own, unless as many wait as the core would keep.
    void post(std::shared_ptr<Buffer> event) {
        const std::lock_guard lock(mutex_);
        if (abandoned_ || taken_.size() >= most_posted) return;
        taken_.push_back({std::move(event), 0});
        if (running_ < width_) call_in(Role::Worker);
    }

    /// Has the threads end once they have handled what is queued now.
    void finish(Clock::time_point give_up_at) {
        const std::lock_guard lock(mutex_);
        if (give_up_at_) return;
        give_up_at_ = give_up_at;
        unpark();
        if (queue_.empty()) {
            queue_.release();
        } else if (running_ < width_) {
            call_in(Role::Worker);
        }
        called_.notify_all();
        ending_.notify_all();
    }

    bool finishing() const {
        const std::lock_guard lock(mutex_);
        return give_up_at_.has_value();
    }

    /// After `finish`, waits for the threads until its time. Its own thread cannot.
    void join(const Wait& wait = {}) {
        if (current() == this) return;
        std::unique_lock lock(mutex_);
        const auto bounded = no_later_than(*give_up_at_, wait);
        lock.unlock();
        if (!wait_until(mutex_, ending_, bounded, [&] { return threads_.empty(); })) return;
        lock.lock();
        auto last = std::move(last_to_end_);
        lock.unlock();
        if (last.joinable()) last.join();
    }

    /// No handler starts after this. One that is stuck keeps its thread, and the pump, alive.
    void abandon() {
        const std::lock_guard lock(mutex_);
        abandoned_ = true;
        unpark();
        queue_.release();
        if (last_to_end_.joinable()) last_to_end_.detach();
        called_.notify_all();
        ending_.notify_all();
    }

private:
    using Lock = std::unique_lock<std::mutex>;
    enum class Role { Worker, Lookout };

    static constexpr std::size_t most_posted = 4096;
    /// While calls average less than this, waking another thread costs more than it saves.
    static constexpr Clock::duration quick = std::chrono::microseconds(20);
    static constexpr int averaged_calls = 32;
    static constexpr std::chrono::milliseconds stall{5};

    struct Taken {
        std::shared_ptr<Buffer> buffer;
        std::size_t offset;
    };

    bool park() { return parked_ = parked_ || watcher_->watch(queue_, weak_from_this()); }

    void unpark() {
        if (std::exchange(parked_, false)) watcher_->forget(queue_);
    }

    /// False if the process is out of threads; those that there are will come round to the events.
    bool call_in(Role role) {
        if (role == Role::Worker && worker_wanted_) return true;
        if (idle_ > std::size_t{worker_wanted_} + std::size_t{lookout_wanted_}) {
            called_.notify_one();
        } else if (!spawn()) {
            return false;
        }
        (role == Role::Worker ? worker_wanted_ : lookout_wanted_) = true;
        return true;
    }

    bool spawn() {
        const auto place = threads_.emplace(threads_.end());
        try {
            *place = std::thread([self = shared_from_this(), place] { self->run(place); });
        } catch (const std::system_error&) {
            threads_.erase(place);
            return false;
        }
        ++idle_;
        return true;
    }

    void run(std::list<std::thread>::iterator place) {
        current() = this;
        Lock lock(mutex_);
        const auto wanted = [&] { return worker_wanted_ || lookout_wanted_; };
        for (;; ++idle_) {
            called_.wait_for(lock, linger_, [&] { return wanted() || over(); });
            --idle_;
            if (!wanted()) break;
            if (!std::exchange(worker_wanted_, false)) look_out(lock);
            work(lock);
        }
        // Each thread joins the one that ended before it, and `join` the last.
        auto earlier = std::exchange(last_to_end_, std::move(*place));
        threads_.erase(place);
        if (abandoned_) last_to_end_.detach();
        ending_.notify_all();
        lock.unlock();
        if (earlier.joinable()) earlier.join();
        current() = nullptr;
    }

    bool over() const noexcept { return abandoned_ || give_up_at_; }

    void look_out(Lock& lock) {
        lookout_wanted_ = false;
        for (auto seen = calls_; !ending_.wait_for(lock, stall, [&] { return over(); });) {
            if (std::exchange(seen, calls_) == calls_) break;
        }
        watched_ = false;
        if (!taken_.empty()) average_ = 2 * quick;
    }

    void work(Lock& lock) {
        while (!abandoned_ && running_ < width_) {
            if (!taken_.empty()) {
                handle_one(lock);
            } else if (polling_ || !poll(lock)) {
                return;
            }
        }
    }

    /// False if there is nothing more to do for now.
    bool poll(Lock& lock) {
        unpark();
        if (buffer_.use_count() != 1) buffer_ = std::make_shared<Buffer>(capacity_);
        const bool last = over();
        const auto timeout = last ? 0 : unwatched_ ? Queue::forever : linger_.count();
        polling_ = true;
        lock.unlock();
        const auto length = queue_.poll(*buffer_, timeout);
        lock.lock();
        polling_ = false;
        capacity_ = buffer_->next_capacity(length);
        for (std::size_t at = 0; at < length; at += buffer_->event_at(at).size) {
            taken_.push_back({buffer_, at});
        }
        if (length == 0 || capacity_ != buffer_->capacity()) buffer_.reset();
        if (length > 0) return true;
        if (over()) return !last || !taken_.empty();
        unwatched_ = !park();
        return unwatched_ || !taken_.empty();
    }

    void handle_one(Lock& lock) {
        const auto taken = std::move(taken_.front());
        taken_.pop_front();
        ++calls_;
        if (++running_ < width_) provide_for_the_rest();
        lock.unlock();
        const auto began = width_ > 1 ? Clock::now() : Clock::time_point();
        handler_(taken.buffer->event_at(taken.offset));
        const auto took = width_ > 1 ? Clock::now() - began : quick;
        lock.lock();
        average_ += (took - average_) / averaged_calls;
        --running_;
    }

    void provide_for_the_rest() {
        if (average_ < quick && !over()) {
            watched_ = watched_ || call_in(Role::Lookout);
        } else if (!taken_.empty() || !(polling_ || parked_)) {
            call_in(Role::Worker);
        }
    }

    const void* const owner_;
    const std::shared_ptr<Watcher> watcher_;
    const std::size_t width_;
    const std::chrono::milliseconds linger_;
    const Handler handler_;
    const Queue queue_;

    mutable std::mutex mutex_;
    std::condition_variable called_;
    std::condition_variable ending_;
    std::shared_ptr<Buffer> buffer_;
    std::size_t capacity_ = Buffer::first_capacity;
    std::deque<Taken> taken_;
    std::list<std::thread> threads_;
    std::thread last_to_end_;
    std::optional<Clock::time_point> give_up_at_;
    std::size_t idle_ = 0;
    std::size_t running_ = 0;
    std::size_t calls_ = 0;
    Clock::duration average_ = 2 * quick;
    bool worker_wanted_ = false;
    bool lookout_wanted_ = false;
    bool watched_ = false;
    bool polling_ = false;
    bool parked_ = false;
    /// The watcher could not take the queue, so a thread stays with it.
    bool unwatched_ = false;
    bool abandoned_ = false;
};

} // namespace rmqcore::detail
