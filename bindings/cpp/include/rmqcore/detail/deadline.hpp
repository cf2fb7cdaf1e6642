// How the SDK's waits keep to the caller's deadline and token.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "../error.hpp"
#include "../wait.hpp"

namespace rmqcore::detail {

using Clock = Wait::Clock;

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

inline Wait no_later_than(Clock::time_point limit, const Wait& wait) {
    return {std::min(limit, wait.deadline().value_or(limit)), wait.token()};
}

/// False if the wait is over before `holds`, which is called under `mutex`, is true.
template <class Condition>
bool wait_until(std::mutex& mutex, std::condition_variable& changed, const Wait& wait,
                Condition holds) {
    const OnCancel on_cancel(wait.token(), [&] {
        const std::lock_guard lock(mutex);
        changed.notify_all();
    });
    const auto ends = [&] { return holds() || wait.token().cancelled(); };
    std::unique_lock lock(mutex);
    if (wait.deadline()) {
        changed.wait_until(lock, *wait.deadline(), ends);
    } else {
        changed.wait(lock, ends);
    }
    return holds();
}

} // namespace rmqcore::detail
