// Configuration. docs/configuration.md lists the keys, and says which source wins.
#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "detail/abi.hpp"

namespace rmqcore {

enum class ClientType : std::uint32_t {
    Producer = RMQ_CLIENT_PRODUCER,
    SimpleConsumer = RMQ_CLIENT_SIMPLE_CONSUMER,
    PushConsumer = RMQ_CLIENT_PUSH_CONSUMER,
    PullConsumer = RMQ_CLIENT_PULL_CONSUMER,
};

/// The properties of a client or of a message.
using Properties = std::map<std::string, std::string>;
/// Keys and values whose order matters.
using Pairs = std::vector<std::pair<std::string, std::string>>;

/// The value of a key: text, a boolean, a whole number or a duration.
class Value {
public:
    Value(std::string text) : text_(std::move(text)) {}
    Value(std::string_view text) : text_(text) {}
    Value(const char* text) : text_(text) {}

    template <class Integer, std::enable_if_t<std::is_integral_v<Integer>, int> = 0>
    Value(Integer number) {
        if constexpr (std::is_same_v<Integer, bool>) {
            text_ = number ? "true" : "false";
        } else {
            text_ = std::to_string(number);
        }
    }

    /// Rounds up to whole milliseconds.
    template <class Rep, class Period>
    Value(std::chrono::duration<Rep, Period> duration)
        : text_(std::to_string(std::chrono::ceil<std::chrono::milliseconds>(duration).count()) +
                "ms") {}

    const std::string& text() const noexcept { return text_; }

private:
    std::string text_;
};

enum class FilterType : std::uint32_t { Tag = RMQ_FILTER_TAG, Sql92 = RMQ_FILTER_SQL92 };

/// Which messages of a topic a consumer gets.
class Filter {
public:
    static Filter all() { return tag("*"); }
    /// Tags joined by `||`.
    static Filter tag(std::string tags) { return {FilterType::Tag, std::move(tags)}; }
    /// A condition on the message's properties.
    static Filter sql92(std::string condition) { return {FilterType::Sql92, std::move(condition)}; }

    FilterType type() const noexcept { return type_; }
    const std::string& expression() const noexcept { return expression_; }

private:
    Filter(FilterType kind, std::string text) : type_(kind), expression_(std::move(text)) {}

    FilterType type_;
    std::string expression_;
};

/// A configuration. It never changes, and may make any number of clients.
class Config {
public:
    ClientType client_type() const {
        std::uint32_t type = 0;
        detail::call(rmq_config_get_client_type, handle_.get(), &type);
        return static_cast<ClientType>(type);
    }

    /// The value of a key such as `request-timeout` or `custom.rate`. A secret is masked.
    std::optional<std::string> get(std::string_view key) const {
        return look_up(rmq_config_get, key);
    }

    /// Where the value came from, such as a file and line.
    std::optional<std::string> source(std::string_view key) const {
        return look_up(rmq_config_get_source, key);
    }

    /// Every value with its origin, and the warnings, as `rmqctl config show --json` gives them.
    std::string to_json() const { return detail::read(rmq_config_to_json, handle_.get()); }

    /// The protobuf bytes of the `Settings` that such a client sends.
    std::string encode_settings() const {
        const auto agent = detail::user_agent();
        return detail::read(rmq_config_encode_settings, handle_.get(), &agent);
    }

    /// For calls to the C ABI. It stays this object's.
    rmq_config_t native_handle() const noexcept { return handle_.get(); }

private:
    friend class ConfigBuilder;
    friend class Session;

    Config() = default;

    std::optional<std::string> look_up(decltype(rmq_config_get)* find, std::string_view key) const {
        try {
            return detail::read(find, handle_.get(), detail::str(key));
        } catch (const Error& error) {
            if (error.code() == ErrorCode::NoValue) return std::nullopt;
            throw;
        }
    }

    detail::Handle<rmq_config_release> handle_;
};

/// Puts a configuration together. It reads no file or variable unless told to, and a call that
/// throws changes nothing.
class ConfigBuilder {
public:
    explicit ConfigBuilder(ClientType type) {
        detail::check_abi_version();
        detail::call(rmq_builder_new, static_cast<std::uint32_t>(type), handle_.out());
    }

    /// Names the instance, so that `producers.<name>.` or `consumers.<name>.` keys apply to it.
    ConfigBuilder& name(std::string_view instance) {
        return apply(rmq_builder_set_name, detail::str(instance));
    }
    /// Chooses the profile, in place of ROCKETMQ_PROFILE.
    ConfigBuilder& profile(std::string_view chosen) {
        return apply(rmq_builder_set_profile, detail::str(chosen));
    }

    /// Sets a key, above files and the environment.
    ConfigBuilder& set(std::string_view key, const Value& value) {
        return apply(rmq_builder_set, detail::str(key), detail::str(value.text()));
    }
    /// Sets a key, below files and the environment.
    ConfigBuilder& set_default(std::string_view key, const Value& value) {
        return apply(rmq_builder_set_default, detail::str(key), detail::str(value.text()));
    }

    ConfigBuilder& set_property(std::string_view key, std::string_view value) {
        return apply(rmq_builder_set_property, detail::str(key), detail::str(value));
    }
    /// This and the next two touch only the client properties set in code.
    ConfigBuilder& replace_properties(const Properties& properties) {
        const auto pairs = detail::pairs(properties);
        return apply(rmq_builder_replace_properties, pairs.data(), pairs.size());
    }
    ConfigBuilder& remove_property(std::string_view key) {
        return apply(rmq_builder_remove_property, detail::str(key));
    }
    ConfigBuilder& clear_properties() { return apply(rmq_builder_clear_properties); }

    ConfigBuilder& subscribe(std::string_view topic, const Filter& filter = Filter::all()) {
        return apply(rmq_builder_subscribe, detail::str(topic),
                     static_cast<std::uint32_t>(filter.type()), detail::str(filter.expression()));
    }

    /// Adds the ROCKETMQ_* variables, and the directory that ROCKETMQ_CONFIG_DIR names.
    ConfigBuilder& load_external() { return apply(rmq_builder_load_external, nullptr, no_count); }
    /// Adds the ROCKETMQ_* variables.
    ConfigBuilder& load_env() { return apply(rmq_builder_load_env, nullptr, no_count); }
    /// The same two, with `variables` in place of the process's whole environment.
    ConfigBuilder& load_external(const Pairs& variables) {
        return load_variables(rmq_builder_load_external, variables);
    }
    ConfigBuilder& load_env(const Pairs& variables) {
        return load_variables(rmq_builder_load_env, variables);
    }

    /// Adds a directory: its `client` file, the role's file, and those of the profile.
    ConfigBuilder& load_dir(const std::filesystem::path& path) {
        return apply(rmq_builder_load_dir, detail::str(utf8(path)));
    }
    /// Adds a .properties or YAML file.
    ConfigBuilder& load_file(const std::filesystem::path& path) {
        return apply(rmq_builder_load_file, detail::str(utf8(path)));
    }
    /// Adds an application's own file, of which only the keys under `rocketmq.` are read.
    ConfigBuilder& load_application_file(const std::filesystem::path& path) {
        return apply(rmq_builder_load_application_file, detail::str(utf8(path)));
    }
    /// Adds a framework's keys and values as if they were a file called `origin`.
    ConfigBuilder& load_pairs(std::string_view origin, const Pairs& entries) {
        const auto pairs = detail::pairs(entries);
        return apply(rmq_builder_load_pairs, detail::str(origin), pairs.data(), pairs.size());
    }

    /// Reads the files, and gives the `errors`, `warnings` and `notices` as JSON.
    std::string check_json() const { return detail::read(rmq_builder_check, handle_.get()); }

    /// Reads the files. The exception lists every error, one a line. The builder stays usable.
    Config build() const {
        Config config;
        detail::call(rmq_builder_build, handle_.get(), config.handle_.out());
        return config;
    }

private:
    static constexpr std::size_t no_count = 0;

    /// On Windows, `string()` would give the ANSI code page.
    static std::string utf8(const std::filesystem::path& path) {
        const auto text = path.u8string();
        return {text.begin(), text.end()};
    }

    template <class Function, class... Args>
    ConfigBuilder& apply(Function function, Args... args) {
        detail::call(function, handle_.get(), args...);
        return *this;
    }

    ConfigBuilder& load_variables(decltype(rmq_builder_load_env)* load, const Pairs& variables) {
        const auto pairs = detail::pairs(variables);
        // A null array would stand for the process's own variables.
        const rmq_pair_t none{};
        return apply(load, pairs.empty() ? &none : pairs.data(), pairs.size());
    }

    detail::Handle<rmq_builder_release> handle_;
};

} // namespace rmqcore
