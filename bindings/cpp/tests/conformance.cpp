// The runner for tests/conformance at the root of the repository.
#include <iostream>
#include <rmqcore/rmqcore.hpp>

namespace {

using namespace rmqcore;
using Fields = std::vector<std::string>;

Fields split(const std::string& line) {
    Fields fields(1);
    for (const char c : line) {
        if (c == '\t') {
            fields.emplace_back();
        } else {
            fields.back() += c;
        }
    }
    return fields;
}

Pairs pairs(const Fields& fields, std::size_t first) {
    Pairs result;
    for (auto i = first; i < fields.size(); i += 2)
        result.emplace_back(fields[i], fields.at(i + 1));
    return result;
}

std::string hex(const std::string& bytes) {
    std::string digits;
    for (const char c : bytes) {
        const auto byte = static_cast<unsigned char>(c);
        digits += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    }
    return digits;
}

std::string found(const std::optional<std::string>& value) {
    return value ? "ok\t" + *value : "none";
}

class Runner {
public:
    std::string step(const Fields& f) {
        const auto& name = f[0];
        if (name == "get") {
            return found(session_ ? session_->config().get(f.at(1)) : config_.value().get(f.at(1)));
        }
        if (name == "source") {
            return found(session_ ? session_->config().source(f.at(1))
                                  : config_.value().source(f.at(1)));
        }
        if (name == "settings") {
            return found(hex(session_ ? session_->settings() : config_.value().encode_settings()));
        }
        if (name == "new") {
            const std::map<std::string, ClientType> types{
                {"producer", ClientType::Producer},
                {"simple-consumer", ClientType::SimpleConsumer},
                {"push-consumer", ClientType::PushConsumer},
                {"pull-consumer", ClientType::PullConsumer}};
            session_.reset();
            config_.reset();
            builder_.emplace(types.at(f.at(1)));
        } else if (name == "build") {
            config_ = builder_.value().build();
            session_.reset();
        } else if (name == "client") {
            session_.emplace(config_.value());
            session_->set_logger([](LogLevel, const std::string&) {});
        } else if (name == "register") {
            session_.value().register_key(f.at(1));
        } else if (name == "update") {
            session_.value().set(f.at(1), f.at(2));
        } else if (name == "delete") {
            session_.value().erase(f.at(1));
        } else {
            configure(builder_.value(), f);
        }
        return "ok";
    }

private:
    static ConfigBuilder& configure(ConfigBuilder& builder, const Fields& f) {
        const auto& name = f[0];
        if (name == "name") return builder.name(f.at(1));
        if (name == "profile") return builder.profile(f.at(1));
        if (name == "set") return builder.set(f.at(1), f.at(2));
        if (name == "default") return builder.set_default(f.at(1), f.at(2));
        if (name == "property") return builder.set_property(f.at(1), f.at(2));
        if (name == "remove-property") return builder.remove_property(f.at(1));
        if (name == "clear-properties") return builder.clear_properties();
        if (name == "file") return builder.load_file(f.at(1));
        if (name == "application-file") return builder.load_application_file(f.at(1));
        if (name == "dir") return builder.load_dir(f.at(1));
        if (name == "pairs") return builder.load_pairs(f.at(1), pairs(f, 2));
        if (name == "env") return builder.load_env();
        if (name == "external") return builder.load_external();
        if (name == "replace-properties") {
            const auto all = pairs(f, 1);
            return builder.replace_properties({all.begin(), all.end()});
        }
        if (name == "subscribe") {
            const auto filter = f.at(2) == "sql92" ? Filter::sql92 : Filter::tag;
            return builder.subscribe(f.at(1), filter(f.at(3)));
        }
        throw std::invalid_argument("unknown step " + name);
    }

    std::optional<ConfigBuilder> builder_;
    std::optional<Config> config_;
    std::optional<Session> session_;
};

} // namespace

int main() {
    Runner runner;
    for (std::string line; std::getline(std::cin, line);) {
        try {
            std::cout << runner.step(split(line));
        } catch (const Error& error) {
            std::cout << "error\t" << static_cast<int>(error.code()) << '\t'
                      << error.rocketmq_code() << '\t';
            for (const char c : std::string(error.what())) {
                std::cout << (c == '\n' ? "\\n" : std::string(1, c));
            }
        }
        std::cout << std::endl;
    }
}
