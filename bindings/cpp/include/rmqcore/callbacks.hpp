// The application's functions that a client calls, and what they take and give.
//
// They run on threads of the client, and may throw, call the client or close it. What one throws
// is logged, and counts as a refusal or failure.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "message.hpp"

namespace rmqcore {

enum class LogLevel : std::uint32_t {
    Error = RMQ_LOG_ERROR,
    Warn = RMQ_LOG_WARN,
    Info = RMQ_LOG_INFO,
    Debug = RMQ_LOG_DEBUG,
    Trace = RMQ_LOG_TRACE,
};

inline const char* to_string(LogLevel level) noexcept {
    switch (level) {
    case LogLevel::Error: return "error";
    case LogLevel::Warn: return "warn";
    case LogLevel::Info: return "info";
    case LogLevel::Debug: return "debug";
    default: return "trace";
    }
}

using Logger = std::function<void(LogLevel, const std::string& text)>;

/// The value in force of a key has changed. Secrets are masked.
struct Change {
    std::string key;
    std::optional<std::string> old_value;
    std::optional<std::string> new_value;
    /// Where the new value came from.
    std::string source;

private:
    detail::NonAggregate non_aggregate_;
};

using ChangeListener = std::function<void(const Change&)>;

/// Whether a key may take the value. To give a reason for a refusal, throw.
using Validator = std::function<bool(const std::string& value)>;

struct SessionEvent {
    /// Such as `ready`, `connected`, `disconnected`, `reloaded` or `closed`.
    std::string kind;
    /// The whole event, as a JSON object.
    std::string json;

    // Each of the fields below is empty unless the event is of a kind that its comment names.

    /// `ready`: the id that the server knows the client by.
    std::string client_id;
    /// `connected`, `disconnected`, `gateway-connected`, `gateway-disconnected`: host and port.
    std::string address;
    /// `disconnected`, `gateway-disconnected`, `reload-failed`: what went wrong.
    std::string reason;
    /// `route-changed`: the topic whose route has arrived or changed.
    std::string topic;
    /// `command`: `stack-trace`, `verify-message`, `check-transaction` or `reconnect`.
    std::string command;
    /// `server-settings`: all the `server.*` values.
    Properties values;
    /// `reloaded`: the keys that have new values, and those that changed but are not dynamic.
    std::vector<std::string> changed, needs_restart;
    /// `lite-topic-evicted`: the lite topic that another consumer has taken over.
    std::string lite_topic;

private:
    detail::NonAggregate non_aggregate_;
};

using EventListener = std::function<void(const SessionEvent&)>;

/// The keys that sign RPCs.
struct Credentials {
    Credentials() = default;
    Credentials(std::string access, std::string secret, std::string token = {})
        : access_key(std::move(access)),
          secret_key(std::move(secret)),
          security_token(std::move(token)) {}

    std::string access_key;
    std::string secret_key;
    std::string security_token;
    /// From a provider, how long they hold. Zero: until the server refuses them, or for an hour.
    std::chrono::milliseconds lifetime{};

private:
    detail::NonAggregate non_aggregate_;
};

using CredentialProvider = std::function<Credentials()>;
using StackTraceProvider = std::function<std::string()>;

enum class ConsumeResult { Failure, Success };

using MessageListener = std::function<ConsumeResult(const ReceivedMessage&)>;

/// Wraps a listener call, on the listener's thread. `next` runs the later hooks and the listener.
using ConsumeHook = std::function<ConsumeResult(const ReceivedMessage&,
                                                const std::function<ConsumeResult()>& next)>;

/// A ConsumeResult, or one of the results that an enum cannot carry. The default is a failure.
class ConsumeOutcome {
public:
    enum class Kind : std::uint32_t {
        Success = RMQ_ANSWER_OK,
        Failure = RMQ_ANSWER_FAILED,
        RetryAfter = RMQ_ANSWER_RETRY_AFTER,
        Suspend = RMQ_ANSWER_SUSPEND,
        DeadLetter = RMQ_ANSWER_DEAD_LETTER,
    };

    ConsumeOutcome(ConsumeResult result = ConsumeResult::Failure) noexcept
        : kind_(result == ConsumeResult::Success ? Kind::Success : Kind::Failure) {}

    /// A failure that is redelivered after `delay`, in place of the group's backoff.
    static ConsumeOutcome retry_after(std::chrono::milliseconds delay) {
        return {Kind::RetryAfter, delay};
    }
    /// Not a failure: the message comes again after `delay` without using up an attempt, and its
    /// lite topic or FIFO message group pauses meanwhile.
    static ConsumeOutcome suspend(std::chrono::milliseconds delay) {
        return {Kind::Suspend, delay};
    }
    /// Moves the message to the group's dead-letter queue now.
    static ConsumeOutcome dead_letter() { return {Kind::DeadLetter, {}}; }

    Kind kind() const noexcept { return kind_; }
    /// Zero unless the kind is `RetryAfter` or `Suspend`.
    std::chrono::milliseconds delay() const noexcept { return delay_; }

private:
    ConsumeOutcome(Kind kind, std::chrono::milliseconds delay)
        : kind_(kind), delay_(detail::millis(delay, "the delay")) {}

    Kind kind_;
    std::chrono::milliseconds delay_{};
};

/// Gives one outcome for each message, in their order.
using BatchListener =
    std::function<std::vector<ConsumeOutcome>(const std::vector<ReceivedMessage>&)>;

/// A ConsumeHook that sees, and may give, any outcome.
using OutcomeHook = std::function<ConsumeOutcome(const ReceivedMessage&,
                                                 const std::function<ConsumeOutcome()>& next)>;

/// After `Unknown` the server asks again.
enum class TransactionResolution { Unknown, Commit, Rollback };

using TransactionChecker = std::function<TransactionResolution(const ReceivedMessage&)>;

/// Gets the result of one send.
using SendObserver = std::function<void(const SendResult&)>;
/// Runs on the sender's thread, and may change a copy of the message. The observer may be empty.
using SendHook = std::function<SendObserver(Message&)>;

} // namespace rmqcore
