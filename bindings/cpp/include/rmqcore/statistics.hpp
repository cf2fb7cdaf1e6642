// A client's totals and levels.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "error.hpp"

namespace rmqcore {

/// A snapshot.
class Statistics {
public:
    /// One number by its name in `json()`, such as `sent`, `waiting_messages` or `consumed`.
    std::uint64_t at(const std::string& name) const {
        const auto label = '"' + name + "\":";
        const auto found = json_.find(label);
        if (found == std::string::npos) {
            throw Error(ErrorCode::InvalidArgument, "there is no statistic " + label + ' ' + json_);
        }
        return std::stoull(json_.substr(found + label.size()));
    }

    /// All of them, as a JSON object of numbers.
    const std::string& json() const noexcept { return json_; }

private:
    friend class Session;

    explicit Statistics(std::string json) : json_(std::move(json)) {}

    std::string json_;
};

} // namespace rmqcore
