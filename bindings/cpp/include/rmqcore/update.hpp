// Changes to a running client.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "config.hpp"

namespace rmqcore {

/// One of the changes that Session::update makes together.
class Update {
public:
    /// Overrides a dynamic key.
    static Update set(std::string key, const Value& value) {
        return {RMQ_UPDATE_SET, std::move(key), value.text()};
    }
    /// Deletes the override, so that the next layer's value is in force again.
    static Update erase(std::string key) { return {RMQ_UPDATE_DELETE, std::move(key), {}}; }

    static Update set_property(const std::string& key, std::string value) {
        return set("properties." + key, std::move(value));
    }
    /// Removes a client property, whichever layer gives it.
    static Update remove_property(std::string key) {
        return {RMQ_UPDATE_REMOVE_PROPERTY, std::move(key), {}};
    }

    static Update subscribe(std::string topic, const Filter& filter = Filter::all()) {
        const std::uint32_t kind = filter.type() == FilterType::Sql92 ? RMQ_UPDATE_SUBSCRIBE_SQL92
                                                                      : RMQ_UPDATE_SUBSCRIBE_TAG;
        return {kind, std::move(topic), filter.expression()};
    }
    /// Ends a subscription, whichever layer gives it.
    static Update unsubscribe(std::string topic) {
        return {RMQ_UPDATE_UNSUBSCRIBE, std::move(topic), {}};
    }

private:
    friend class Session;

    Update(std::uint32_t kind, std::string key, std::string value)
        : kind_(kind), key_(std::move(key)), value_(std::move(value)) {}

    /// The result borrows from `updates`.
    static std::vector<rmq_update_t> encode(const std::vector<Update>& updates) {
        std::vector<rmq_update_t> raw;
        for (const auto& update : updates) {
            raw.push_back({update.kind_, 0, detail::str(update.key_), detail::str(update.value_)});
        }
        return raw;
    }

    std::uint32_t kind_;
    std::string key_;
    std::string value_;
};

/// What Session::reload found.
class ReloadResult {
public:
    /// The keys that have new values.
    const std::vector<std::string>& changed() const noexcept { return changed_; }
    /// The keys that changed in a file, but are not dynamic.
    const std::vector<std::string>& needs_restart() const noexcept { return needs_restart_; }
    /// A JSON object with the lists of keys `changed` and `needs_restart`.
    const std::string& json() const noexcept { return json_; }

private:
    friend class Session;

    explicit ReloadResult(std::string text) : json_(std::move(text)) {
        const auto fields = detail::parse_json(json_);
        changed_ = detail::json_list(fields, "/changed");
        needs_restart_ = detail::json_list(fields, "/needs_restart");
    }

    std::string json_;
    std::vector<std::string> changed_, needs_restart_;
};

} // namespace rmqcore
