// The state behind a Session: the core's handle, the dispatchers, and the order in which they end.
#pragma once

#include <set>

#include "completions.hpp"
#include "handlers.hpp"

namespace rmqcore::detail {

class Client {
public:
    static constexpr Dispatcher::Options serial{1, false};
    /// For checkers and verifiers.
    static constexpr Dispatcher::Options parallel{8, false};

    Client(const Config& config, std::shared_ptr<WakeSocket> wake_socket)
        : callback_timeout(duration_of(config, "callback-timeout")),
          is_producer_(config.client_type() == ClientType::Producer),
          wake_socket_(std::move(wake_socket)) {
        const auto agent = user_agent();
        call(rmq_client_new, config.native_handle(), &agent, handle_.out());
        auto dispatcher = start_dispatcher(
            serial, [sink = log_sink](const rmq_event_t& event) { sink->take(event); });
        call(rmq_client_watch, handle(), std::uint32_t{RMQ_EVENT_LOG}, dispatcher->queue(), 1U,
             nullptr);
        log_ = Log(handle(), std::move(dispatcher), log_sink.get());
    }

    rmq_client_t handle() const noexcept { return handle_.get(); }
    const Log& log() const noexcept { return log_; }
    bool inherited() const noexcept { return is_inherited(log_.dispatcher().queue()); }

    /// Throws after a fork or an abort. Every call starts here, before it takes a lock.
    Client& usable() {
        if (inherited()) call(rmq_queue_cancel, log_.dispatcher().queue(), 0U);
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
        return blocking_calls.run(wait, submit, std::move(decode));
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

    /// An `observed` operation runs send observers in `decode`. It gets a dispatcher of its own, so
    /// that a stuck observer cannot delay other futures.
    template <class Submit, class Decode>
    auto launch_with(bool observed, const CancelToken& token, Submit submit, Decode decode) {
        return completions_->launch(completion_queue(observed), token, submit, std::move(decode));
    }

    /// Makes a dispatcher for a callback. It ends with the client, or with `drop`.
    std::shared_ptr<Dispatcher> add_dispatcher(Dispatcher::Options options,
                                               Dispatcher::Handler handler) {
        const std::lock_guard lock(mutex_);
        return callbacks_.emplace_back(start_dispatcher(options, std::move(handler)));
    }

    void drop(const std::shared_ptr<Dispatcher>& dispatcher) {
        drop(dispatcher, Clock::now() + callback_timeout);
    }
    void drop(const std::shared_ptr<Dispatcher>& dispatcher, Clock::time_point deadline) {
        dispatcher->finish(deadline);
        dispatcher->join();
        dispatcher->abandon();
        const std::lock_guard lock(mutex_);
        callbacks_.erase(std::remove(callbacks_.begin(), callbacks_.end(), dispatcher),
                         callbacks_.end());
    }

    /// Answers the requests of one kind, in place of any earlier handler.
    void serve(std::uint32_t kind, Dispatcher::Options options, Dispatcher::Handler handler) {
        auto dispatcher = add_dispatcher(options, std::move(handler));
        try {
            const std::lock_guard lock(mutex_);
            call(rmq_client_serve, handle(), kind, dispatcher->queue(), 1U);
            std::swap(dispatcher, served_[kind]);
        } catch (...) {
            drop(dispatcher);
            throw;
        }
        if (dispatcher) drop(dispatcher);
    }

    /// The one queue of changes and session events, which keeps them in order.
    rmq_queue_t listener_queue() {
        const std::lock_guard lock(mutex_);
        if (!notifier_ || notifier_->finishing()) {
            notifier_ = callbacks_.emplace_back(
                start_dispatcher(serial, [table = listeners, log = log_](const rmq_event_t& event) {
                    table->take(event, log);
                }));
        }
        return notifier_->queue();
    }

    /// The core's close waits for a push listener, which therefore must not wait for the close.
    bool in_push_listener() {
        const std::lock_guard lock(mutex_);
        for (const auto& [kind, dispatcher] : served_) {
            if (dispatcher && dispatcher.get() == Dispatcher::current()) {
                return is_for_push_listener(kind);
            }
        }
        return false;
    }

    void close(const Wait& wait) {
        BlockingCall blocking;
        if (!submit_unless_aborted(rmq_client_close_async, blocking) || in_push_listener()) return;
        const auto& outcome = blocking.next(wait);
        if (outcome.code == RMQ_ERR_CANCELLED) throw to_error(outcome);
        *close_reported_ = true;
        if (!in_callback()) drain_callbacks(wait);
        succeeded(outcome);
    }

    /// The core cancels this wait both for the token and for an abort, which counts as closed.
    void wait_closed(const Wait& wait) {
        BlockingCall blocking;
        if (!submit_unless_aborted(rmq_client_wait_closed_async, blocking)) return;
        if (blocking.next(wait).code != RMQ_OK && !released_) throw cancelled();
    }

    std::future<void> close_async() {
        const auto decode = [closed = close_reported_](const rmq_event_t& outcome) {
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
        const auto deadline = Clock::now() + callback_timeout;
        drain_callbacks({});
        const std::shared_ptr<Dispatcher> futures[] = {plain_, observed_};
        for (const auto& dispatcher : futures) {
            if (dispatcher) drop(dispatcher, deadline);
        }
        completions_->fail_pending();
        for (const auto& dispatcher : callbacks()) dispatcher->abandon();
        log_.dispatcher().abandon();
    }

    /// Has a producer begin its close, and aborts a consumer. No callback starts from here on,
    /// since what it refers to may have been destroyed.
    void begin_exit() {
        log_sink->use_stderr();
        for (const auto& dispatcher : callbacks()) dispatcher->abandon();
        if (const std::lock_guard lock(mutex_); observed_) observed_->abandon();
        // The log's queue ignores the completion; `finish_exit` asks for the result again.
        if (is_producer_) {
            rmq_client_close_async(handle(), log_.dispatcher().queue(), 1U, nullptr);
        } else {
            released_ = true;
            handle_.release();
        }
    }

    /// Waits for that close, and for the last log records.
    void finish_exit() {
        if (is_producer_) close_unattended();
        handle_.release();
        log_.dispatcher().finish(Clock::now() + callback_timeout);
        log_.dispatcher().join();
    }

    /// How long a close waits for callbacks that are still running once the core has finished.
    const std::chrono::milliseconds callback_timeout;
    const std::shared_ptr<LogSink> log_sink = std::make_shared<LogSink>();
    const std::shared_ptr<Listeners> listeners = std::make_shared<Listeners>(callback_timeout);
    const std::shared_ptr<CopyOnWrite<std::vector<OutcomeHook>>> consume_hooks =
        std::make_shared<CopyOnWrite<std::vector<OutcomeHook>>>();
    CopyOnWrite<std::vector<SendHook>> send_hooks;
    BlockingCallPool blocking_calls;

private:
    static std::chrono::milliseconds duration_of(const Config& config, std::string_view key) {
        std::uint64_t count = 0;
        call(rmq_config_get_duration_ms, config.native_handle(), str(key), &count);
        return std::chrono::milliseconds(static_cast<std::int64_t>(count));
    }

    static Error gone() { return {ErrorCode::Closed, "the client has been aborted or destroyed"}; }

    bool submit_unless_aborted(decltype(rmq_client_close_async)* begin,
                               const BlockingCall& blocking) {
        return call_tolerating(RMQ_ERR_INVALID_HANDLE, begin, handle(), blocking.queue(),
                               BlockingCall::tag);
    }

    /// Nobody takes the result of this close, so a failure is logged.
    void close_unattended() {
        if (*close_reported_ || released_) return;
        try {
            call(rmq_client_close, handle());
        } catch (const Error& error) {
            log_.warn(error.what());
        }
    }

    bool in_callback() const noexcept {
        return Dispatcher::current() && Dispatcher::current()->owner() == this;
    }

    /// The caller holds the lock.
    std::shared_ptr<Dispatcher> start_dispatcher(Dispatcher::Options options,
                                                 Dispatcher::Handler handler) {
        if (released_) throw gone();
        auto dispatcher =
            std::make_shared<Dispatcher>(this, wake_socket_, options, std::move(handler));
        dispatcher->start();
        return dispatcher;
    }

    rmq_queue_t completion_queue(bool observed) {
        const std::lock_guard lock(mutex_);
        auto& dispatcher = observed ? observed_ : plain_;
        if (!dispatcher) {
            dispatcher = start_dispatcher(
                {observed ? parallel.max_concurrency : 1, true},
                [all = completions_](const rmq_event_t& event) { all->take(event); });
        }
        return dispatcher->queue();
    }

    std::vector<std::shared_ptr<Dispatcher>> callbacks() {
        const std::lock_guard lock(mutex_);
        return callbacks_;
    }

    /// Lets the callbacks and the logger take what is queued, all within one `callback-timeout`.
    void drain_callbacks(const Wait& wait) {
        const auto deadline = Clock::now() + callback_timeout;
        const auto dispatchers = callbacks();
        for (const auto& dispatcher : dispatchers) dispatcher->finish(deadline);
        log_.dispatcher().finish(deadline);
        if (!in_callback()) completions_->wait_for_all(no_later_than(deadline, wait));
        for (const auto& dispatcher : dispatchers) dispatcher->join(wait);
        log_.dispatcher().join(wait);
    }

    const bool is_producer_;
    const std::shared_ptr<WakeSocket> wake_socket_;
    Handle<rmq_client_release> handle_;
    Log log_;
    const std::shared_ptr<Completions> completions_ = std::make_shared<Completions>();
    /// The application has the result of a close, so the destructor need not log it.
    const std::shared_ptr<std::atomic<bool>> close_reported_ =
        std::make_shared<std::atomic<bool>>(false);
    std::atomic<bool> released_{false};

    std::mutex mutex_;
    std::vector<std::shared_ptr<Dispatcher>> callbacks_;
    std::map<std::uint32_t, std::shared_ptr<Dispatcher>> served_;
    std::shared_ptr<Dispatcher> notifier_;
    std::shared_ptr<Dispatcher> plain_;
    std::shared_ptr<Dispatcher> observed_;
};

/// A handle that has been released, by an abort or at exit, counts as closing.
inline bool is_closing(rmq_client_t client) {
    std::uint32_t closing = 0;
    return !call_tolerating(RMQ_ERR_INVALID_HANDLE, rmq_client_is_closing, client, &closing) ||
           closing != 0;
}

/// For an operation that gives nothing back.
inline void no_result(const rmq_event_t& event) { succeeded(event); }

inline std::string text_result(const rmq_event_t& event) {
    return text(&succeeded(event), event.data);
}

/// The live clients of this process, which are closed at exit. It is never freed. So in the child
/// of a fork it keeps the inherited clients, whose threads and locks are in an unknown state, from
/// ever being torn down.
class Registry {
public:
    static std::shared_ptr<Client> make(const Config& config) {
        auto& registry = get();
        const std::lock_guard lock(registry.mutex_);
        auto wake_socket = registry.wake_socket_.lock();
        if (!wake_socket) registry.wake_socket_ = wake_socket = std::make_shared<WakeSocket>();
        return *registry.clients_.insert(std::make_shared<Client>(config, wake_socket)).first;
    }

    static void remove(const std::shared_ptr<Client>& client) {
        auto& registry = get();
        const std::lock_guard lock(registry.mutex_);
        registry.clients_.erase(client);
    }

    /// Producers flush in parallel, so that together they take one `close-timeout`.
    static void close_all() {
        auto* registry = newest_.load();
        if (!registry || is_inherited(registry->fork_probe_.get())) return;
        std::unique_lock lock(registry->mutex_);
        const auto clients = registry->clients_;
        lock.unlock();
        for (const auto& client : clients) client->begin_exit();
        for (const auto& client : clients) client->finish_exit();
    }

private:
    explicit Registry(const Registry* inherited) : inherited_(inherited) {}

    static Registry& get() {
        auto* registry = newest_.load();
        if (registry && !is_inherited(registry->fork_probe_.get())) return *registry;
        std::unique_ptr<Registry> fresh(new Registry(registry));
        return newest_.compare_exchange_strong(registry, fresh.get()) ? *fresh.release()
                                                                      : *registry;
    }

    static inline std::atomic<Registry*> newest_{nullptr};

    const Queue fork_probe_;
    /// Keeps the parent's registry reachable, so that leak checkers do not report it.
    [[maybe_unused]] const Registry* const inherited_;
    std::mutex mutex_;
    std::set<std::shared_ptr<Client>> clients_;
    std::weak_ptr<WakeSocket> wake_socket_;
};

struct ExitHook {
    ~ExitHook() { Registry::close_all(); }
};

/// Made before any static client, so it sees only those that no destructor will close.
inline const ExitHook exit_hook;

} // namespace rmqcore::detail
