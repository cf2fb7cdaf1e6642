// A queue of the core, and the room that its events are moved into.
#pragma once

#include <algorithm>
#include <memory>

#include "abi.hpp"

namespace rmqcore::detail {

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

} // namespace rmqcore::detail
