// Whether a client can do its work now.
#pragma once

#include <cstdint>
#include <string>

#include "detail/abi.hpp"

namespace rmqcore {

enum class HealthStatus : std::uint32_t {
    /// It is connected, and nothing has failed lately.
    Healthy = RMQ_HEALTH_HEALTHY,
    /// It reaches only some proxies, or a send, poll or pull has failed in the last ten seconds.
    Degraded = RMQ_HEALTH_DEGRADED,
    /// It has not started, is closing or closed, or reaches no proxy.
    Unhealthy = RMQ_HEALTH_UNHEALTHY,
};

inline const char* to_string(HealthStatus status) noexcept {
    switch (status) {
    case HealthStatus::Healthy: return "healthy";
    case HealthStatus::Degraded: return "degraded";
    default: return "unhealthy";
    }
}

struct Health {
    HealthStatus status = HealthStatus::Unhealthy;
    /// Why, unless it is healthy.
    std::string reason;

private:
    detail::NonAggregate non_aggregate_;
};

} // namespace rmqcore
