// The threads that run the application's callbacks and complete its futures.
#pragma once

#include <deque>
#include <system_error>
#include <thread>

#include "queue.hpp"

namespace rmqcore::detail {

/// One socket pair and one thread that wait for all the idle queues of the process. The core writes
/// a byte when any of them gets an event. The byte does not say which, so every queue's callback
/// runs; that is cheap enough, since only idle queues are watched.
class WakeSocket {
public:
    /// Its queue may have events. Gives false to be called again shortly.
    using OnWake = std::function<bool()>;

    WakeSocket() : thread_([state = state_] { state->run(); }) {}

    ~WakeSocket() {
        rmq_wake_socket_close(std::exchange(state_->writer, -1), nullptr);
        thread_.get_id() == std::this_thread::get_id() ? thread_.detach() : thread_.join();
    }

    /// False if the process is out of descriptors.
    bool watch(const Queue& queue, OnWake on_wake) {
        const std::lock_guard lock(state_->mutex);
        if (rmq_queue_set_wake_socket(queue.get(), state_->writer, nullptr) != RMQ_OK) return false;
        state_->watched[queue.get()] = std::move(on_wake);
        return true;
    }

    void forget(const Queue& queue) {
        const std::lock_guard lock(state_->mutex);
        rmq_queue_set_wake_socket(queue.get(), -1, nullptr);
        state_->watched.erase(queue.get());
    }

private:
    /// Shared with the thread, which may itself drop the last reference to the WakeSocket.
    struct State {
        State() { call(rmq_wake_socket_pair, &reader, &writer); }
        ~State() {
            if (writer != -1) rmq_wake_socket_close(writer, nullptr);
            rmq_wake_socket_close(reader, nullptr);
        }

        void run() {
            while (rmq_wake_socket_wait(reader, nullptr) == RMQ_OK) {
                while (!wake_all()) std::this_thread::sleep_for(std::chrono::milliseconds(100));
            }
        }

        bool wake_all() {
            std::unique_lock lock(mutex);
            const auto all = watched;
            lock.unlock();
            bool woken = true;
            for (const auto& [queue, on_wake] : all) woken = on_wake() && woken;
            return woken;
        }

        std::int64_t reader = -1;
        std::int64_t writer = -1;
        std::mutex mutex;
        std::map<rmq_queue_t, OnWake> watched;
    };

    const std::shared_ptr<State> state_ = std::make_shared<State>();
    std::thread thread_;
};

/// Runs a handler for each event of one queue, at most `max_concurrency` at once; with 1, in order.
/// Each kind of callback has a dispatcher of its own, so a stuck one cannot delay another kind.
///
/// A dispatcher is in one of four states:
///  - Parked. No thread polls, and the WakeSocket watches the queue. An event starts a worker.
///  - Active. A worker polls a batch of events into `pending_`, and runs their handlers itself. It
///    parks the dispatcher when a poll finds nothing.
///  - Draining, after `finish`. Workers handle what is queued and exit; `join` waits for them.
///  - Abandoned, after `abandon`, from any state. The queue is released and no handler starts.
///
/// While handlers average 20 microseconds or more, a worker asks for another before it runs one, so
/// that the remaining events do not wait. Faster handlers cost less than waking a thread, so one
/// worker runs them all, and a stall watchdog becomes a second worker if none starts for 5 ms.
///
/// The invariant: `mutex_` guards all mutable state and is never held during a handler or a
/// blocking poll; and at most one thread polls, only while `pending_` is empty and a handler slot
/// is free. So the backlog behind a stuck handler stays in the core's queue, which is bounded.
class Dispatcher final : public std::enable_shared_from_this<Dispatcher> {
public:
    /// It must not throw.
    using Handler = std::function<void(const rmq_event_t&)>;

    struct Options {
        std::size_t max_concurrency;
        /// Whether an idle thread waits a second for more work. Set if each message is an event.
        bool linger;
    };

    Dispatcher(const void* owner, std::shared_ptr<WakeSocket> wake_socket, Options options,
               Handler handler)
        : owner_(owner),
          wake_socket_(std::move(wake_socket)),
          max_concurrency_(options.max_concurrency),
          linger_(options.linger ? 1000 : 0),
          handler_(std::move(handler)) {}

    ~Dispatcher() { abandon(); }

    /// The dispatcher that the calling thread belongs to, if any.
    static const Dispatcher*& current() noexcept {
        thread_local const Dispatcher* dispatcher = nullptr;
        return dispatcher;
    }

    const void* owner() const noexcept { return owner_; }
    rmq_queue_t queue() const noexcept { return queue_.get(); }

    void start() {
        const std::lock_guard lock(mutex_);
        if (!park() && !request_thread(Role::Worker)) {
            throw Error(ErrorCode::Internal, "the process is out of descriptors and of threads");
        }
    }

    /// Runs `task` in turn with the events. Drops it if as many wait as the core's queue holds.
    void post(std::function<void()> task) {
        const std::lock_guard lock(mutex_);
        if (abandoned_ || pending_.size() >= max_posted) return;
        pending_.push_back({nullptr, 0, std::make_unique<std::function<void()>>(std::move(task))});
        if (running_ < max_concurrency_) request_thread(Role::Worker);
    }

    /// Has the threads end once they have handled what is queued now.
    void finish(Clock::time_point deadline) {
        const std::lock_guard lock(mutex_);
        if (drain_deadline_) return;
        drain_deadline_ = deadline;
        unpark();
        if (queue_.empty()) {
            queue_.release();
        } else if (running_ < max_concurrency_) {
            request_thread(Role::Worker);
        }
        thread_wanted_.notify_all();
        ending_.notify_all();
    }

    bool finishing() const {
        const std::lock_guard lock(mutex_);
        return drain_deadline_.has_value();
    }

    /// After `finish`, waits for the threads until that deadline. In a handler it returns at once.
    void join(const Wait& wait = {}) {
        if (current() == this) return;
        std::unique_lock lock(mutex_);
        const auto bounded = no_later_than(*drain_deadline_, wait);
        lock.unlock();
        if (!wait_until(mutex_, ending_, bounded, [&] { return threads_.empty(); })) return;
        lock.lock();
        auto last = std::move(last_to_end_);
        lock.unlock();
        if (last.joinable()) last.join();
    }

    /// No handler starts after this. One that is stuck keeps its thread, and the dispatcher, alive.
    void abandon() {
        const std::lock_guard lock(mutex_);
        abandoned_ = true;
        unpark();
        queue_.release();
        if (last_to_end_.joinable()) last_to_end_.detach();
        thread_wanted_.notify_all();
        ending_.notify_all();
    }

private:
    using Lock = std::unique_lock<std::mutex>;
    enum class Role { Worker, StallWatchdog };

    static constexpr std::size_t max_posted = 4096;
    /// While calls average less than this, waking another thread costs more than it saves.
    static constexpr Clock::duration fast_handler = std::chrono::microseconds(20);
    static constexpr int averaged_calls = 32;
    static constexpr std::chrono::milliseconds stall_timeout{5};

    /// An event, which lies in the buffer of its poll, or else a posted task.
    struct Item {
        std::shared_ptr<Buffer> buffer;
        std::size_t offset;
        std::unique_ptr<std::function<void()>> task;
    };

    /// False if the WakeSocket cannot watch the queue.
    bool park() {
        const auto on_wake = [weak = weak_from_this()] {
            const auto self = weak.lock();
            return !self || self->wake();
        };
        return parked_ = parked_ || wake_socket_->watch(queue_, on_wake);
    }

    /// False if there are events, but no thread could be started for them.
    bool wake() {
        const std::lock_guard lock(mutex_);
        if (!parked_ || queue_.empty()) return true;
        if (running_ < max_concurrency_ && !request_thread(Role::Worker)) return false;
        unpark();
        return true;
    }

    void unpark() {
        if (std::exchange(parked_, false)) wake_socket_->forget(queue_);
    }

    /// Wakes an idle thread for `role`, or starts one. False if the process is out of threads, in
    /// which case the events wait for a running worker.
    bool request_thread(Role role) {
        if (role == Role::Worker && worker_wanted_) return true;
        if (idle_ > std::size_t{worker_wanted_} + std::size_t{watchdog_wanted_}) {
            thread_wanted_.notify_one();
        } else if (!spawn()) {
            return false;
        }
        (role == Role::Worker ? worker_wanted_ : watchdog_wanted_) = true;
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
        const auto wanted = [&] { return worker_wanted_ || watchdog_wanted_; };
        for (;; ++idle_) {
            thread_wanted_.wait_for(lock, linger_, [&] { return wanted() || stopping(); });
            --idle_;
            if (!wanted()) break;
            if (!std::exchange(worker_wanted_, false)) watch_for_stall(lock);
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

    bool stopping() const noexcept { return abandoned_ || drain_deadline_; }

    /// Returns, to become a worker, once no handler has started for a whole `stall_timeout`.
    void watch_for_stall(Lock& lock) {
        watchdog_wanted_ = false;
        for (auto seen = started_;
             !ending_.wait_for(lock, stall_timeout, [&] { return stopping(); });) {
            if (std::exchange(seen, started_) == started_) break;
        }
        watchdog_on_ = false;
        // Events are waiting behind a stalled handler, so treat handlers as slow from here on.
        if (!pending_.empty()) average_ = 2 * fast_handler;
    }

    void work(Lock& lock) {
        while (!abandoned_ && running_ < max_concurrency_) {
            if (!pending_.empty()) {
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
        const bool last = stopping();
        const auto timeout = last ? 0 : unwatched_ ? Queue::forever : linger_.count();
        polling_ = true;
        lock.unlock();
        const auto length = queue_.poll(*buffer_, timeout);
        lock.lock();
        polling_ = false;
        capacity_ = buffer_->next_capacity(length);
        for (std::size_t at = 0; at < length; at += buffer_->event_at(at).size) {
            pending_.push_back({buffer_, at, nullptr});
        }
        if (length == 0 || capacity_ != buffer_->capacity()) buffer_.reset();
        if (length > 0) return true;
        if (stopping()) return !last || !pending_.empty();
        unwatched_ = !park();
        return unwatched_ || !pending_.empty();
    }

    void handle_one(Lock& lock) {
        const auto item = std::move(pending_.front());
        pending_.pop_front();
        ++started_;
        if (++running_ < max_concurrency_) ensure_backup();
        lock.unlock();
        const auto began = max_concurrency_ > 1 ? Clock::now() : Clock::time_point();
        item.task ? (*item.task)() : handler_(item.buffer->event_at(item.offset));
        const auto took = max_concurrency_ > 1 ? Clock::now() - began : fast_handler;
        lock.lock();
        average_ += (took - average_) / averaged_calls;
        --running_;
    }

    /// Before a handler runs, makes sure that later events do not wait for it if it blocks.
    void ensure_backup() {
        if (average_ < fast_handler && !stopping()) {
            watchdog_on_ = watchdog_on_ || request_thread(Role::StallWatchdog);
        } else if (!pending_.empty() || !(polling_ || parked_)) {
            request_thread(Role::Worker);
        }
    }

    const void* const owner_;
    const std::shared_ptr<WakeSocket> wake_socket_;
    const std::size_t max_concurrency_;
    const std::chrono::milliseconds linger_;
    const Handler handler_;
    const Queue queue_;

    mutable std::mutex mutex_;
    std::condition_variable thread_wanted_;
    std::condition_variable ending_;
    std::shared_ptr<Buffer> buffer_;
    std::size_t capacity_ = Buffer::first_capacity;
    std::deque<Item> pending_;
    std::list<std::thread> threads_;
    std::thread last_to_end_;
    std::optional<Clock::time_point> drain_deadline_;
    std::size_t idle_ = 0;
    std::size_t running_ = 0;
    /// Handlers started so far, and the moving average of their duration.
    std::size_t started_ = 0;
    Clock::duration average_ = 2 * fast_handler;
    bool worker_wanted_ = false;
    bool watchdog_wanted_ = false;
    bool watchdog_on_ = false;
    bool polling_ = false;
    bool parked_ = false;
    /// The WakeSocket could not watch the queue, so a worker blocks in its poll instead.
    bool unwatched_ = false;
    bool abandoned_ = false;
};

} // namespace rmqcore::detail
