// The listeners for changes and session events.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "log.hpp"

namespace rmqcore::detail {

/// Hands each notice to the listener that its tag names.
class Listeners {
public:
    explicit Listeners(std::chrono::milliseconds grace) : grace_(grace) {}

    /// `subscribe(tag, watch)` asks the core for the notices.
    template <class Subscribe>
    std::uint64_t add(Pump::Handler handler, Subscribe subscribe) {
        const auto listener = std::make_shared<Listener>(Listener{std::move(handler), {}});
        const std::lock_guard lock(mutex_);
        subscribe(++last_tag_, listener->watch.out());
        by_tag_.emplace(last_tag_, listener);
        return last_tag_;
    }

    /// Waits for a call of that listener to end, unless this thread is making it.
    void remove(std::uint64_t tag) {
        decltype(by_tag_)::node_type removed; // Destroyed after the lock is gone.
        std::unique_lock lock(mutex_);
        removed = by_tag_.extract(tag);
        if (caller_ == std::this_thread::get_id()) return;
        returned_.wait_for(lock, grace_, [&] { return calling_ != tag; });
    }

    void take(const rmq_event_t& event, const Log& log) {
        if (event.kind == RMQ_EVENT_OVERFLOW) {
            return log.warn("a listener is slow: " + text(&event, event.data));
        }
        std::unique_lock lock(mutex_);
        const auto found = by_tag_.find(event.tag);
        if (found == by_tag_.end()) return;
        auto listener = found->second;
        calling_ = event.tag;
        caller_ = std::this_thread::get_id();
        lock.unlock();
        log.guard("a listener", [&] { listener->handler(event); });
        listener.reset();
        lock.lock();
        calling_ = 0;
        caller_ = {};
        returned_.notify_all();
    }

private:
    struct Listener {
        Pump::Handler handler;
        Handle<rmq_watch_release> watch;
    };

    const std::chrono::milliseconds grace_;
    std::mutex mutex_;
    std::condition_variable returned_;
    std::map<std::uint64_t, std::shared_ptr<Listener>> by_tag_;
    std::uint64_t last_tag_ = 0;
    std::uint64_t calling_ = 0;
    std::thread::id caller_;
};

} // namespace rmqcore::detail
