// The exception that every failure of the library throws.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "constants.hpp"

namespace rmqcore {

/// `what()` names the cause and the likely fix.
class Error : public std::runtime_error {
public:
    Error(ErrorCode code, const std::string& message, std::int32_t rocketmq_code = 0,
          bool retriable = false)
        : std::runtime_error(message),
          code_(code),
          rocketmq_code_(rocketmq_code),
          retriable_(retriable) {}

    ErrorCode code() const noexcept { return code_; }
    /// The server's `apache.rocketmq.v2.Code`, or 0.
    std::int32_t rocketmq_code() const noexcept { return rocketmq_code_; }
    /// Whether the same call may succeed later.
    bool retriable() const noexcept { return retriable_; }

private:
    ErrorCode code_;
    std::int32_t rocketmq_code_;
    bool retriable_;
};

/// The name of a code, such as "RMQ_ERR_TIMEOUT".
inline const char* to_string(ErrorCode code) noexcept {
    return rmq_error_name(static_cast<std::int32_t>(code));
}

} // namespace rmqcore
