// Where a pull consumer seeks to, or a lite subscription starts.
#pragma once

#include <rmqcore.h>

#include <chrono>
#include <cstdint>

namespace rmqcore {

/// A place in a queue or in a lite topic.
class Position {
public:
    /// The group's committed offset.
    static Position committed() noexcept { return before_committed(0); }
    static Position before_committed(std::int64_t messages) noexcept {
        return {RMQ_POSITION_COMMITTED, messages};
    }
    /// The oldest message that the broker still has.
    static Position beginning() noexcept { return {RMQ_POSITION_BEGINNING, 0}; }
    /// The next message to be stored.
    static Position end() noexcept { return {RMQ_POSITION_END, 0}; }
    static Position offset(std::int64_t value) noexcept { return {RMQ_POSITION_OFFSET, value}; }
    /// The first message stored in that millisecond or later.
    static Position time(std::chrono::system_clock::time_point moment) noexcept {
        return {RMQ_POSITION_TIME,
                std::chrono::floor<std::chrono::milliseconds>(moment.time_since_epoch()).count()};
    }

private:
    friend class Consumer;
    friend class PullConsumer;

    Position(std::uint32_t kind, std::int64_t value) noexcept : kind_(kind), value_(value) {}

    std::uint32_t kind_;
    std::int64_t value_;
};

} // namespace rmqcore
