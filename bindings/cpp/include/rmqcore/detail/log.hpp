// The way from a client's log records to the application's logger.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <exception>
#include <new>

#include "../callbacks.hpp"
#include "pump.hpp"
#include "shared.hpp"

namespace rmqcore::detail {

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

private:
    static void print(LogLevel level, const std::string& line) {
        std::fprintf(stderr, "rmqcore %s: %s\n", to_string(level), line.c_str());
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

    Shared<Logger> logger_;
    std::atomic<bool> stderr_only_{false};
};

/// Puts the SDK's own records behind the core's, so that no caller waits for the logger.
class Log {
public:
    Log() = default;
    Log(rmq_client_t client, std::shared_ptr<Pump> pump)
        : client_(client), pump_(std::move(pump)) {}

    Pump& pump() const noexcept { return *pump_; }

    void warn(std::string line) const {
        if (silenced()) return;
        // An exception's text may quote a message, which must not forge a line of the log.
        std::replace_if(
            line.begin(), line.end(), [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
        auto buffer = std::make_shared<Buffer>(sizeof(rmq_log_event_t) + line.size());
        auto& record = *new (buffer->data()) rmq_log_event_t{};
        record.event.kind = RMQ_EVENT_LOG;
        record.event.data = {sizeof record, static_cast<std::uint32_t>(line.size())};
        record.level = RMQ_LOG_WARN;
        std::memcpy(buffer->data() + sizeof record, line.data(), line.size());
        pump_->post(std::move(buffer));
    }

    /// Runs the application's code. If it throws, logs that and gives the reason.
    template <class Work>
    std::optional<std::string> guard(const char* who, Work&& work) const {
        try {
            work();
            return std::nullopt;
        } catch (...) {
            auto reason = current_exception_text();
            warn(std::string(who) + " threw: " + reason);
            return reason;
        }
    }

private:
    bool silenced() const {
        Handle<rmq_config_release> config;
        if (rmq_client_get_config(client_, config.out(), nullptr) != RMQ_OK) return false;
        const auto level = read(rmq_config_get, config.get(), str("log-level"));
        return level == "off" || level == "error";
    }

    rmq_client_t client_ = 0;
    std::shared_ptr<Pump> pump_;
};

} // namespace rmqcore::detail
