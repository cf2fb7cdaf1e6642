// The event handlers that call the application: its logger, its listeners, and the callbacks that
// answer the core's requests.
#pragma once

#include <cstdio>
#include <exception>

#include "../callbacks.hpp"
#include "codec.hpp"
#include "dispatcher.hpp"

namespace rmqcore::detail {

/// A value that is read often and replaced seldom. Readers hold no lock while they use it.
template <class T>
class CopyOnWrite {
public:
    /// Null until the first change.
    std::shared_ptr<const T> get() const {
        if (!changed_) return nullptr;
        const std::lock_guard lock(mutex_);
        return value_;
    }

    template <class Edit>
    void change(Edit edit) {
        std::shared_ptr<const T> old; // Outlives the lock, as its destructor is the application's.
        const std::lock_guard lock(mutex_);
        auto next = value_ ? std::make_shared<T>(*value_) : std::make_shared<T>();
        edit(*next);
        old = std::exchange(value_, std::move(next));
        changed_ = true;
    }

private:
    mutable std::mutex mutex_;
    std::shared_ptr<const T> value_;
    std::atomic<bool> changed_{false};
};

/// Only for use in a `catch` block.
inline std::string current_exception_text() {
    try {
        throw;
    } catch (const std::exception& error) {
        return error.what();
    } catch (...) {
        return "an exception that is not a std::exception";
    }
}

/// What follows a callback's exception in the log, to say which messages it had.
inline std::string naming(const std::vector<ReceivedMessage>& messages) {
    if (messages.empty()) return {};
    const auto& first = messages[0];
    const auto more = messages.size() - 1;
    return " (message " + first.message_id + " of topic " + first.topic + ", attempt " +
           std::to_string(first.delivery_attempt) +
           (more > 0 ? ", and " + std::to_string(more) + " more)" : ")");
}

/// Passes log records to the application's logger, or to stderr if there is none.
class LogSink {
public:
    void set(Logger logger) {
        logger_.change([&](Logger& current) { current = std::move(logger); });
    }

    /// At exit, what the application's logger refers to may have been destroyed.
    void use_stderr() noexcept { stderr_only_ = true; }

    void take(const rmq_event_t& event) const {
        if (event.kind == RMQ_EVENT_LOG) {
            write(static_cast<LogLevel>(as<rmq_log_event_t>(event).level),
                  text(&event, event.data));
        } else if (event.kind == RMQ_EVENT_OVERFLOW) {
            write(LogLevel::Warn, text(&event, event.data));
        }
    }

    void write(LogLevel level, const std::string& line) const {
        const auto logger = logger_.get();
        if (stderr_only_ || !logger || !*logger) return print(level, line);
        try {
            (*logger)(level, line);
        } catch (...) {
            print(level, line + " (the logger threw)");
        }
    }

private:
    static void print(LogLevel level, const std::string& line) {
        std::fprintf(stderr, "rmqcore %s: %s\n", to_string(level), line.c_str());
    }

    CopyOnWrite<Logger> logger_;
    std::atomic<bool> stderr_only_{false};
};

/// The SDK's own warnings. They run on the log's dispatcher, so no caller waits for the logger.
class Log {
public:
    Log() = default;
    /// The handler of `dispatcher` must own `sink`.
    Log(rmq_client_t client, std::shared_ptr<Dispatcher> dispatcher, const LogSink* sink)
        : client_(client), dispatcher_(std::move(dispatcher)), sink_(sink) {}

    Dispatcher& dispatcher() const noexcept { return *dispatcher_; }

    /// Obeys `log-level` as it is now.
    void warn(std::string line) const {
        std::uint32_t level = 0;
        if (rmq_client_get_log_level(client_, &level, nullptr) == RMQ_OK && level < RMQ_LOG_WARN)
            return;
        // An exception's text may quote a message, which must not forge a line of the log.
        std::replace_if(
            line.begin(), line.end(), [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
        dispatcher_->post([sink = sink_, line] { sink->write(LogLevel::Warn, line); });
    }

    /// Runs the application's code. If it throws, logs that and gives the reason.
    template <class Work>
    std::optional<std::string> guard(const char* who, Work&& work) const {
        return guard(who, work, [] { return std::string(); });
    }

    /// The same, with `detail()` at the end of the record.
    template <class Work, class Detail>
    std::optional<std::string> guard(const char* who, Work&& work, Detail detail) const {
        try {
            work();
            return std::nullopt;
        } catch (...) {
            auto reason = current_exception_text();
            warn(std::string(who) + " threw: " + reason + detail());
            return reason;
        }
    }

private:
    rmq_client_t client_ = 0;
    std::shared_ptr<Dispatcher> dispatcher_;
    const LogSink* sink_ = nullptr;
};

/// The listeners for changes and session events. Each notice goes to the one that its tag names.
class Listeners {
public:
    explicit Listeners(std::chrono::milliseconds callback_timeout)
        : callback_timeout_(callback_timeout) {}

    /// `subscribe(tag, watch)` asks the core for the notices.
    template <class Subscribe>
    std::uint64_t add(Dispatcher::Handler handler, Subscribe subscribe) {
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
        returned_.wait_for(lock, callback_timeout_, [&] { return calling_ != tag; });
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
        Dispatcher::Handler handler;
        Handle<rmq_watch_release> watch;
    };

    const std::chrono::milliseconds callback_timeout_;
    std::mutex mutex_;
    std::condition_variable returned_;
    std::map<std::uint64_t, std::shared_ptr<Listener>> by_tag_;
    std::uint64_t last_tag_ = 0;
    std::uint64_t calling_ = 0;
    std::thread::id caller_;
};

/// A request that has expired takes no answer, which is harmless.
inline void answer(const rmq_event_t& request, std::uint32_t result, std::string_view why = {}) {
    call_tolerating(RMQ_ERR_INVALID_HANDLE, rmq_request_answer, request.request, result, str(why));
}

inline void answer(const rmq_event_t& request, ConsumeResult result) {
    answer(request, result == ConsumeResult::Success ? RMQ_ANSWER_OK : RMQ_ANSWER_FAILED);
}

inline rmq_consume_result_t encode(const ConsumeOutcome& outcome) noexcept {
    return {static_cast<std::uint32_t>(outcome.kind()), 0,
            static_cast<std::uint64_t>(outcome.delay().count())};
}

inline void answer_each(const rmq_event_t& request, const rmq_consume_result_t* results,
                        std::size_t count) {
    call_tolerating(RMQ_ERR_INVALID_HANDLE, rmq_request_answer_results, request.request, results,
                    count);
}

inline void answer(const rmq_event_t& request, TransactionResolution resolution) {
    switch (resolution) {
    case TransactionResolution::Commit: return answer(request, RMQ_ANSWER_COMMIT);
    case TransactionResolution::Rollback: return answer(request, RMQ_ANSWER_ROLLBACK);
    default: return answer(request, RMQ_ANSWER_FAILED);
    }
}

/// Borrows from `credentials`.
inline rmq_credentials_t encode(const Credentials& credentials) {
    rmq_credentials_t raw{};
    raw.size = sizeof raw;
    raw.access_key = str(credentials.access_key);
    raw.secret_key = str(credentials.secret_key);
    raw.security_token = str(credentials.security_token);
    raw.lifetime_ms = millis(credentials.lifetime, "the lifetime of the credentials");
    return raw;
}

/// Claims a request, so that it counts against the core's cap on stuck callbacks. False if the
/// callback must not run: the request has expired, or is over the cap and has failed already.
inline bool claim(const rmq_event_t& request, const Log& log, const char* who) {
    rmq_error_t error{};
    error.size = sizeof error;
    if (rmq_request_claim(request.request, &error) == RMQ_ERR_QUEUE_FULL) {
        log.warn(std::string(who) + " was not called: " + error.message);
    }
    return error.code == RMQ_OK;
}

inline bool is_for_push_listener(std::uint32_t kind) noexcept {
    return kind == RMQ_EVENT_CONSUME || kind == RMQ_EVENT_CONSUME_BATCH;
}

/// A handler for requests of one kind. `respond` answers; if it throws, the answer is FAILED.
///
/// Requests wait unclaimed for a free handler slot, so one that expires meanwhile is skipped, and
/// one that is dropped at a close needs no answer.
inline Dispatcher::Handler request_handler(std::uint32_t kind, Log log, const char* who,
                                           Dispatcher::Handler respond) {
    return [kind, log, who, respond = std::move(respond)](const rmq_event_t& event) {
        if (event.kind != kind || (!is_for_push_listener(kind) && !claim(event, log, who))) return;
        const auto detail = [&] {
            return is_for_push_listener(kind) ? naming(Deliveries::all(event)) : std::string();
        };
        const auto reason = log.guard(who, [&] { respond(event); }, detail);
        if (reason) rmq_request_answer(event.request, RMQ_ANSWER_FAILED, str(*reason), nullptr);
    };
}

template <class Callback>
void require(const Callback& callback, const char* name) {
    if (!callback) throw Error(ErrorCode::InvalidArgument, std::string(name) + " is empty");
}

} // namespace rmqcore::detail
