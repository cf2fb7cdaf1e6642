// How a caller bounds or cancels a wait.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

namespace rmqcore {
namespace detail {

class OnCancel;

struct CancelState {
    std::atomic<bool> cancelled{false};
    std::mutex mutex;
    std::list<std::function<void()>> actions;
};

} // namespace detail

/// Lets a CancelSource end the calls that are given it. A default one is never cancelled.
class CancelToken {
public:
    CancelToken() = default;

    bool cancelled() const noexcept { return state_ && state_->cancelled; }

private:
    friend class CancelSource;
    friend class detail::OnCancel;

    std::shared_ptr<detail::CancelState> state_;
};

/// The counterpart of C++20's `std::stop_source`. Copies share one state.
class CancelSource {
public:
    CancelSource() { token_.state_ = std::make_shared<detail::CancelState>(); }
    // Declared so that a move copies, and no source is ever empty.
    CancelSource(const CancelSource&) = default;
    CancelSource& operator=(const CancelSource&) = default;

    CancelToken token() const { return token_; }

    /// Ends the calls, now and to come, with ErrorCode::Cancelled. What has reached the server may
    /// still take effect. Any thread may call it, but a signal handler may not.
    void cancel() const {
        auto& state = *token_.state_;
        const std::lock_guard lock(state.mutex);
        if (!state.cancelled.exchange(true)) {
            for (const auto& action : state.actions) action();
        }
    }

private:
    CancelToken token_;
};

/// The last argument of a call that blocks: a timeout, a deadline, a token, or one of the first two
/// and a token. Without one, only the configured timeouts apply.
class Wait {
public:
    using Clock = std::chrono::steady_clock;

    Wait() = default;
    Wait(CancelToken token) : token_(std::move(token)) {}
    Wait(Clock::time_point deadline, CancelToken token = {})
        : deadline_(deadline), token_(std::move(token)) {}

    /// The timeout counts from now.
    template <class Rep, class Period>
    Wait(std::chrono::duration<Rep, Period> timeout, CancelToken token = {})
        : token_(std::move(token)) {
        // Compared as floating point, since `hours::max()` and the like overflow the clock.
        const std::chrono::duration<double> seconds = timeout;
        if (seconds <= seconds.zero()) {
            deadline_ = Clock::now();
        } else if (seconds < (Clock::duration::max)() / 2) {
            deadline_ = Clock::now() + std::chrono::ceil<Clock::duration>(timeout);
        }
    }

    const std::optional<Clock::time_point>& deadline() const noexcept { return deadline_; }
    const CancelToken& token() const noexcept { return token_; }

private:
    std::optional<Clock::time_point> deadline_;
    CancelToken token_;
};

namespace detail {

/// Runs an action if the token is cancelled before or during this object's life, and never after.
class OnCancel {
public:
    template <class Action>
    OnCancel(const CancelToken& token, Action action) : state_(token.state_) {
        if (!state_) return;
        const std::lock_guard lock(state_->mutex);
        if (state_->cancelled) action();
        entry_ = state_->actions.emplace(state_->actions.end(), std::move(action));
    }
    OnCancel(const OnCancel&) = delete;
    OnCancel& operator=(const OnCancel&) = delete;

    ~OnCancel() {
        if (!state_) return;
        const std::lock_guard lock(state_->mutex);
        state_->actions.erase(entry_);
    }

private:
    std::shared_ptr<CancelState> state_;
    std::list<std::function<void()>>::iterator entry_;
};

} // namespace detail
} // namespace rmqcore
