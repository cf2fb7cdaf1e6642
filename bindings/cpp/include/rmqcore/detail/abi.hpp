// Conversions between C++ and the C ABI.
#pragma once

#include <rmqcore.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../error.hpp"

namespace rmqcore::detail {

/// As a private member of a public struct it rules out positional initialisers and structured
/// bindings, so that the struct can gain fields without breaking programs.
struct NonAggregate {
    bool unused = false;
};

inline rmq_str_t str(std::string_view text) noexcept { return {text.data(), text.size()}; }

inline std::string text(const void* owner, rmq_span_t span) {
    const auto found = rmq_span_str(owner, span);
    return {found.ptr, found.len};
}

inline std::optional<std::string> optional_text(const void* owner, rmq_span_t span) {
    if (span.offset == 0) return std::nullopt;
    return text(owner, span);
}

/// The struct that `event` starts.
template <class Event>
const Event& as(const rmq_event_t& event) noexcept {
    return *reinterpret_cast<const Event*>(&event);
}

/// Works on every struct of the ABI that describes a failure.
template <class Failure>
Error to_error(const Failure& failure, const std::string& message) {
    return {static_cast<ErrorCode>(failure.code), message, failure.rocketmq_code,
            (failure.flags & RMQ_FLAG_RETRIABLE) != 0};
}

inline Error to_error(const rmq_event_t& event) {
    return to_error(event, text(&event, event.data));
}

inline const rmq_event_t& succeeded(const rmq_event_t& event) {
    if (event.code != RMQ_OK) throw to_error(event);
    return event;
}

/// Calls a function of the ABI. False if it gave `tolerated`; any other failure is thrown.
template <class Function, class... Args>
bool call_tolerating(std::int32_t tolerated, Function function, Args... args) {
    rmq_error_t error; // Not zeroed: it is 4 KiB, and the call fills it in.
    error.size = sizeof error;
    const auto code = function(args..., &error);
    if (code != RMQ_OK && code != tolerated) throw to_error(error, error.message);
    return code == RMQ_OK;
}

template <class Function, class... Args>
void call(Function function, Args... args) {
    call_tolerating(RMQ_OK, function, args...);
}

/// Calls a function that fills a buffer, until the result fits.
template <class Function, class... Args>
std::string read(Function function, Args... args) {
    std::string result(1024, '\0');
    std::size_t length = 0;
    while (!call_tolerating(RMQ_ERR_BUFFER_TOO_SMALL, function, args..., result.data(),
                            result.size(), &length)) {
        result.resize(2 * length);
    }
    result.resize(length);
    return result;
}

/// The scalars of a JSON document by path, such as `/queues/0/broker`.
using JsonFields = std::map<std::string, std::string>;

inline JsonFields parse_json(std::string_view json) {
    std::istringstream flat(read(rmq_json_flatten, str(json)));
    JsonFields fields;
    for (std::string path; std::getline(flat, path, '\0');) std::getline(flat, fields[path], '\0');
    return fields;
}

/// The elements of the array of strings at `path`.
inline std::vector<std::string> json_list(const JsonFields& fields, const std::string& path) {
    std::vector<std::string> items;
    const auto next = [&] { return path + '/' + std::to_string(items.size()); };
    while (fields.count(next())) items.push_back(fields.at(next()));
    return items;
}

/// The result borrows from `entries`.
template <class Entries>
std::vector<rmq_pair_t> pairs(const Entries& entries) {
    std::vector<rmq_pair_t> result;
    result.reserve(entries.size());
    for (const auto& [key, value] : entries) result.push_back({str(key), str(value)});
    return result;
}

inline std::uint64_t millis(std::chrono::milliseconds duration, const char* name) {
    if (duration.count() < 0) {
        throw Error(ErrorCode::InvalidArgument, std::string(name) + " is negative");
    }
    return static_cast<std::uint64_t>(duration.count());
}

inline rmq_user_agent_t user_agent() noexcept {
    rmq_user_agent_t agent{};
    agent.size = sizeof agent;
    agent.language = str("cpp");
    agent.version = str(version);
    return agent;
}

inline void check_abi_version() {
    if (rmq_abi_version() >= RMQ_ABI_VERSION) return;
    throw Error(ErrorCode::Unsupported, std::string("the loaded librmqcore is version ") +
                                            rmq_library_version() +
                                            ", older than this program needs; install version " +
                                            version + " or later, or ship it with the program");
}

template <std::int32_t (*Release)(std::uint64_t, rmq_error_t*)>
class Handle {
public:
    Handle() = default;
    Handle(Handle&& other) noexcept : value_(std::exchange(other.value_, 0)) {}
    Handle& operator=(Handle other) noexcept {
        std::swap(value_, other.value_);
        return *this;
    }
    ~Handle() { release(); }

    std::uint64_t get() const noexcept { return value_; }
    std::uint64_t* out() noexcept { return &value_; }

    /// Keeps the number, which the core never reuses, so other threads may go on reading it.
    void release() const noexcept {
        if (value_) Release(value_, nullptr);
    }

private:
    std::uint64_t value_ = 0;
};

} // namespace rmqcore::detail
