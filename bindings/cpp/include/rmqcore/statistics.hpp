// A client's counters and gauges.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "detail/abi.hpp"

namespace rmqcore {

/// A snapshot.
class Statistics {
public:
    /// One number by its name in `json()`, such as `sent`, `waiting_messages` or `consumed`.
    std::uint64_t at(const std::string& name) const {
        if (const auto found = fields_.find('/' + name); found != fields_.end()) {
            return std::stoull(found->second);
        }
        throw Error(ErrorCode::InvalidArgument, "there is no statistic \"" + name + "\": " + json_);
    }

    /// All of them, as a JSON object of numbers.
    const std::string& json() const noexcept { return json_; }

private:
    friend class Session;

    explicit Statistics(std::string json) : json_(std::move(json)) {}

    std::string json_;
    detail::JsonFields fields_ = detail::parse_json(json_);
};

} // namespace rmqcore
