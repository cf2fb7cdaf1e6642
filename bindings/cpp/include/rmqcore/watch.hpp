// The registration of a listener.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "detail/handlers.hpp"

namespace rmqcore {

/// Keeps a listener in place until it is destroyed or reset. It may outlive its client.
class [[nodiscard]] Watch {
public:
    Watch() = default;
    Watch(Watch&&) noexcept = default;
    Watch& operator=(Watch other) noexcept {
        std::swap(listeners_, other.listeners_);
        std::swap(queue_, other.queue_);
        std::swap(tag_, other.tag_);
        return *this;
    }
    ~Watch() { reset(); }

    /// Removes the listener, and waits up to `callback-timeout` for a call that is under way.
    void reset() noexcept {
        const auto listeners = listeners_.lock();
        if (listeners && !detail::is_inherited(queue_)) listeners->remove(tag_);
        detach();
    }

    /// Leaves the listener in place for the life of the client.
    void detach() noexcept { listeners_.reset(); }

private:
    friend class Session;

    std::weak_ptr<detail::Listeners> listeners_;
    rmq_queue_t queue_ = 0;
    std::uint64_t tag_ = 0;
};

} // namespace rmqcore
