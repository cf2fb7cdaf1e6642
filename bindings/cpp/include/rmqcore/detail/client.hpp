// What stands behind a Session: the core's handle, the pumps, and the order in which they end.
#pragma once

#include <algorithm>
#include <map>

#include "completions.hpp"
#include "listeners.hpp"
#include "log.hpp"
#include "waiter.hpp"

namespace rmqcore::detail {

class Client {
public:
    static constexpr Pump::Shape in_order{1, false};
    /// For checkers and verifiers.
    static constexpr Pump::Shape side_by_side{8, false};

    Client(const Config& config, std::shared_ptr<Watcher> watcher)
        : grace(duration_of(config, "callback-timeout")),
          is_producer_(config.client_type() == ClientType::Producer),
          watcher_(std::move(watcher)) {
        const auto agent = user_agent();
        call(rmq_client_new, config.native_handle(), &agent, handle_.out());
        auto pump = start_pump(in_order,
                               [sink = log_sink](const rmq_event_t& event) { sink->take(event); });
        call(rmq_client_watch, handle(), std::uint32_t{RMQ_EVENT_LOG}, pump->queue(), 1U, nullptr);
        log_ = Log(handle(), std::move(pump));
    }

    rmq_client_t handle() const noexcept { return handle_.get(); }
    const Log& log() const noexcept { return log_; }
    bool inherited() const noexcept { return is_inherited(log_.pump().queue()); }

    /// Every call starts here, before it takes a lock.
    Client& usable() {
        if (inherited()) call(rmq_queue_cancel, log_.pump().queue(), 0U);
        if (released_) throw gone();
        return *this;
    }

    /// Runs the _async `function` and waits for it. Gives what `decode` makes of the completion.
    template <class Decode, class Function, class... Args>
    auto run(const Wait& wait, Decode decode, Function function, Args... args) {
        throw_if_over(wait);
        const auto submit = [&](rmq_queue_t queue, std::uint64_t tag) {
            call(function, handle(), args..., queue, tag);
        };
        return waiters.run(wait, submit, std::move(decode));
    }

    /// The same, with a future in place of the wait.
    template <class Decode, class Function, class... Args>
    auto launch(const CancelToken& token, Decode decode, Function function, Args... args) {
        const auto submit = [&](rmq_queue_t queue, std::uint64_t tag) {
            if (token.cancelled()) throw cancelled();
            call(function, handle(), args..., queue, tag);
        };
        return launch_with(false, token, submit, std::move(decode));
    }

    /// An `observed` operation runs the application's code in `decode`, and so is kept apart.
    template <class Submit, class Decode>
    auto launch_with(bool observed, const CancelToken& token, Submit submit, Decode decode) {
        return completions_->launch(completion_queue(observed), token, submit, std::move(decode));
    }

    /// Makes a pump for a callback. It ends with the client, or with `drop`.
    std::shared_ptr<Pump> add_pump(Pump::Shape shape, Pump::Handler handler) {
        const std::lock_guard lock(mutex_);
        return callbacks_.emplace_back(start_pump(shape, std::move(handler)));
    }

    void drop(const std::shared_ptr<Pump>& pump) { drop(pump, Clock::now() + grace); }
    void drop(const std::shared_ptr<Pump>& pump, Clock::time_point give_up_at) {
        pump->finish(give_up_at);
        pump->join();
        pump->abandon();
        const std::lock_guard lock(mutex_);
        callbacks_.erase(std::remove(callbacks_.begin(), callbacks_.end(), pump), callbacks_.end());
    }

    /// Answers the requests of one kind, in place of any earlier handler.
    void serve(std::uint32_t kind, Pump::Shape shape, Pump::Handler handler) {
        auto pump = add_pump(shape, std::move(handler));
        try {
            const std::lock_guard lock(mutex_);
            call(rmq_client_serve, handle(), kind, pump->queue(), 1U);
            std::swap(pump, served_[kind]);
        } catch (...) {
            drop(pump);
            throw;
        }
        if (pump) drop(pump);
    }

    /// The one queue of changes and session events, which keeps them in order.
    rmq_queue_t notice_queue() {
        const std::lock_guard lock(mutex_);
        if (!notices_ || notices_->finishing()) {
            notices_ = callbacks_.emplace_back(
                start_pump(in_order, [table = listeners, log = log_](const rmq_event_t& event) {
                    table->take(event, log);
                }));
        }
        return notices_->queue();
    }

    /// The core's close waits for a push listener, which therefore must not wait for the close.
    bool in_push_listener() {
        const std::lock_guard lock(mutex_);
        const auto found = served_.find(RMQ_EVENT_CONSUME);
        return found != served_.end() && found->second && found->second.get() == Pump::current();
    }

    void close(const Wait& wait) {
        Waiter waiter;
        if (!call_tolerating(RMQ_ERR_INVALID_HANDLE, rmq_client_close_async, handle(),
                             waiter.queue(), Waiter::tag)) {
            return; // It has been aborted.
        }
        if (in_push_listener()) return;
        const auto& outcome = waiter.next(wait);
        if (outcome.code == RMQ_ERR_CANCELLED) throw to_error(outcome);
        *closed_ = true;
        if (!in_callback()) wind_down(wait);
        succeeded(outcome);
    }

    std::future<void> close_async() {
        const auto decode = [closed = closed_](const rmq_event_t& outcome) {
            *closed = true;
            succeeded(outcome);
        };
        return launch({}, decode, rmq_client_close_async);
    }

    /// What a destructor does. The handle is released only once the close is over.
    void close_and_release() {
        close_unattended();
        release();
    }

    /// No callback starts once this has returned.
    void release() {
        {
            const std::lock_guard lock(mutex_);
            released_ = true;
        }
        handle_.release();
        const auto give_up_at = Clock::now() + grace;
        wind_down({});
        const std::shared_ptr<Pump> futures[] = {plain_, observed_};
        for (const auto& pump : futures) {
            if (pump) drop(pump, give_up_at);
        }
        completions_->fail_the_rest();
        for (const auto& pump : callbacks()) pump->abandon();
        log_.pump().abandon();
    }

    /// Has a producer begin its close, and aborts a consumer. No callback starts from here on,
    /// since what it refers to may have been destroyed.
    void begin_exit() {
        log_sink->use_stderr();
        for (const auto& pump : callbacks()) pump->abandon();
        if (const std::lock_guard lock(mutex_); observed_) observed_->abandon();
        // The log's queue ignores the completion; `finish_exit` asks for the result again.
        if (is_producer_) {
            rmq_client_close_async(handle(), log_.pump().queue(), 1U, nullptr);
        } else {
            handle_.release();
        }
    }

    /// Waits for that close, and for the last log records.
    void finish_exit() {
        if (is_producer_) close_unattended();
        handle_.release();
        log_.pump().finish(Clock::now() + grace);
        log_.pump().join();
    }

    /// How long a close waits for callbacks that are still running once the core has finished.
    const std::chrono::milliseconds grace;
    const std::shared_ptr<LogSink> log_sink = std::make_shared<LogSink>();
    const std::shared_ptr<Listeners> listeners = std::make_shared<Listeners>(grace);
    const std::shared_ptr<Shared<std::vector<ConsumeHook>>> consume_hooks =
        std::make_shared<Shared<std::vector<ConsumeHook>>>();
    Shared<std::vector<SendHook>> send_hooks;
    Waiters waiters;

private:
    static std::chrono::milliseconds duration_of(const Config& config, std::string_view key) {
        std::uint64_t count = 0;
        call(rmq_config_get_duration_ms, config.native_handle(), str(key), &count);
        return std::chrono::milliseconds(static_cast<std::int64_t>(count));
    }

    static Error gone() { return {ErrorCode::Closed, "the client has been aborted or destroyed"}; }

    /// Nobody takes the result of this close, so a failure is logged.
    void close_unattended() {
        if (*closed_ || released_) return;
        try {
            call(rmq_client_close, handle());
        } catch (const Error& error) {
            log_.warn(error.what());
        }
    }

    bool in_callback() const noexcept {
        return Pump::current() && Pump::current()->owner() == this;
    }

    /// The caller holds the lock.
    std::shared_ptr<Pump> start_pump(Pump::Shape shape, Pump::Handler handler) {
        if (released_) throw gone();
        auto pump = std::make_shared<Pump>(this, watcher_, shape, std::move(handler));
        pump->start();
        return pump;
    }

    rmq_queue_t completion_queue(bool observed) {
        const std::lock_guard lock(mutex_);
        auto& pump = observed ? observed_ : plain_;
        if (!pump) {
            pump = start_pump({observed ? side_by_side.width : 1, true},
                              [all = completions_](const rmq_event_t& event) { all->take(event); });
        }
        return pump->queue();
    }

    std::vector<std::shared_ptr<Pump>> callbacks() {
        const std::lock_guard lock(mutex_);
        return callbacks_;
    }

    /// Lets the callbacks and the logger take what is queued, all within one grace.
    void wind_down(const Wait& wait) {
        const auto give_up_at = Clock::now() + grace;
        const auto pumps = callbacks();
        for (const auto& pump : pumps) pump->finish(give_up_at);
        log_.pump().finish(give_up_at);
        if (!in_callback()) completions_->settle(no_later_than(give_up_at, wait));
        for (const auto& pump : pumps) pump->join(wait);
        log_.pump().join(wait);
    }

    const bool is_producer_;
    const std::shared_ptr<Watcher> watcher_;
    Handle<rmq_client_release> handle_;
    Log log_;
    const std::shared_ptr<Completions> completions_ = std::make_shared<Completions>();
    /// The application has the result of a close, so the destructor need not log it.
    const std::shared_ptr<std::atomic<bool>> closed_ = std::make_shared<std::atomic<bool>>(false);
    std::atomic<bool> released_{false};

    std::mutex mutex_;
    std::vector<std::shared_ptr<Pump>> callbacks_;
    std::map<std::uint32_t, std::shared_ptr<Pump>> served_;
    std::shared_ptr<Pump> notices_;
    std::shared_ptr<Pump> plain_;
    std::shared_ptr<Pump> observed_;
};

/// For an operation that gives nothing back.
inline void no_result(const rmq_event_t& event) { succeeded(event); }

inline std::string text_result(const rmq_event_t& event) {
    return text(&succeeded(event), event.data);
}

} // namespace rmqcore::detail
