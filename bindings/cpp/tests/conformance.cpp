// The runner for tests/conformance at the root of the repository.
#include <iostream>
#include <rmqcore/mock_cluster.hpp>
#include <rmqcore/rmqcore.hpp>
#include <thread>

namespace {

using namespace rmqcore;
using namespace std::chrono_literals;
using Fields = std::vector<std::string>;

Fields split(const std::string& line, char separator) {
    Fields fields(1);
    for (const char c : line) {
        if (c == separator) {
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

std::uint32_t number(const std::string& digits) {
    return static_cast<std::uint32_t>(std::stoul(digits));
}

std::string with_attempt(const ReceivedMessage& message) {
    return '\t' + message.body + '@' + std::to_string(message.delivery_attempt);
}

std::string bodies(const std::vector<ReceivedMessage>& messages) {
    std::string answer = "ok";
    for (const auto& message : messages) answer += '\t' + message.body;
    return answer;
}

/// Runs a call that is given a Wait of `ms`.
std::string within(const std::string& ms, const std::function<void(const Wait&)>& call) {
    try {
        call(number(ms) * 1ms);
        return "ok";
    } catch (const Error& error) {
        if (error.code() != ErrorCode::Timeout) throw;
        return "cancelled";
    }
}

void quiet(LogLevel, const std::string&) {}

/// Does what each message's body tells it to.
class Listener {
public:
    ConsumeOutcome operator()(const ReceivedMessage& message) {
        const auto action = split(message.body, ',').at(note(message));
        if (action == "throw") throw std::runtime_error("the listener's exception");
        if (action == "dead-letter") return ConsumeOutcome::dead_letter();
        if (action == "retry") return ConsumeOutcome::retry_after(1h);
        if (action == "suspend") return ConsumeOutcome::suspend(1h);
        while (action == "await-close" && !this_listener::is_closing()) {
            std::this_thread::sleep_for(10ms);
        }
        return action == "failure" ? ConsumeResult::Failure : ConsumeResult::Success;
    }

    std::string heard() {
        const std::lock_guard lock(mutex_);
        return heard_;
    }

private:
    /// Gives the number of earlier calls for this body.
    std::size_t note(const ReceivedMessage& message) {
        const std::lock_guard lock(mutex_);
        heard_ += with_attempt(message);
        return calls_[message.body]++;
    }

    std::mutex mutex_;
    std::string heard_;
    std::map<std::string, std::size_t> calls_;
};

class Runner {
public:
    std::string step(const Fields& f) {
        for (const auto kind :
             {&Runner::mock_step, &Runner::producer_step, &Runner::consumer_step}) {
            if (const auto answer = (this->*kind)(f)) return *answer;
        }
        if (f[0] == "health") return found(to_string(client(f.at(1)).health().status));
        if (f[0] != "close") return configuration_step(f);
        client(f.at(1)).close();
        return "ok";
    }

private:
    /// None for a step of another kind.
    using Answer = std::optional<std::string>;

    Session& client(const std::string& name) {
        if (name == "producer") return producer_.value();
        if (push_) return *push_;
        return simple_.value();
    }

    Answer mock_step(const Fields& f) {
        const auto& name = f[0];
        if (name == "mock-messages") return bodies(mock_.value().messages(f.at(1)));
        if (name == "mock-backlog") return bodies(mock_.value().backlog(f.at(1), f.at(2)));
        if (name == "mock") {
            mock_.emplace();
        } else if (name == "use-mock") {
            builder_.value().set("endpoints", mock_.value().endpoints());
        } else if (name == "mock-topic") {
            mock_.value().create_topic(f.at(1), f.at(2));
        } else if (name == "mock-group") {
            MockGroup group;
            group.fifo = f.at(2) == "fifo";
            group.max_attempts = number(f.at(3));
            group.backoff = number(f.at(4)) * 1ms;
            mock_.value().create_group(f.at(1), group);
        } else if (name == "mock-fault") {
            MockFault fault(f.at(1));
            fault.rocketmq_code = std::stoi(f.at(2));
            fault.delay = number(f.at(3)) * 1ms;
            fault.times = number(f.at(4));
            mock_.value().inject(fault);
        } else if (name == "mock-clear") {
            mock_.value().clear_faults();
        } else if (name == "mock-stop") {
            mock_.value().stop_proxy();
        } else if (name == "mock-resume") {
            mock_.value().resume_proxy();
        } else if (name == "mock-advance") {
            mock_.value().advance(number(f.at(1)) * 1ms);
        } else {
            return std::nullopt;
        }
        return "ok";
    }

    Answer producer_step(const Fields& f) {
        const auto& name = f[0];
        if (name == "send-within") {
            return within(f.at(1), [&](const Wait& wait) {
                producer_.value().send({f.at(2), f.at(3)}, wait);
            });
        }
        if (name == "results") return results();
        if (name == "producer") {
            producer_.emplace(builder_.value().build()).set_logger(quiet);
            if (f.back() == "throwing-hook") {
                producer_->add_send_hook(
                    [](Message&) -> SendObserver { throw std::runtime_error("the hook's"); });
            }
            producer_->start();
        } else if (name == "send") {
            Message message(f.at(1), f.at(2));
            if (f.size() > 3) message.message_group = f[3];
            producer_.value().send(message);
        } else if (name == "submit") {
            submitted_.push_back(producer_.value().send_async({f.at(1), f.at(2)}));
        } else if (name == "flush") {
            producer_.value().flush();
        } else {
            return std::nullopt;
        }
        return "ok";
    }

    std::string results() {
        std::string answer = "ok";
        for (auto& receipt : std::exchange(submitted_, {})) {
            try {
                receipt.get();
                answer += "\tsent";
            } catch (const Error& error) {
                answer += '\t' + std::to_string(static_cast<int>(error.code()));
            }
        }
        return answer;
    }

    Answer consumer_step(const Fields& f) {
        const auto& name = f[0];
        if (name == "heard") return "ok" + listener_.heard();
        if (name == "receive-within") {
            return within(f.at(1),
                          [&](const Wait& wait) { received_ = simple_.value().receive(1, wait); });
        }
        std::string answer = "ok";
        if (name == "simple-consumer") {
            push_.reset();
            simple_.emplace(builder_.value().build()).set_logger(quiet);
            simple_->start();
        } else if (name == "push-consumer") {
            simple_.reset();
            push_.emplace(builder_.value().build(), std::ref(listener_)).set_logger(quiet);
            if (f.back() == "throwing-hook") {
                push_->add_outcome_hook([](const auto&, const auto&) -> ConsumeOutcome {
                    throw std::runtime_error("the hook's");
                });
            }
            push_->start();
        } else if (name == "receive") {
            received_ = simple_.value().receive(number(f.at(1)));
            for (const auto& message : received_) answer += with_attempt(message);
        } else if (name == "ack") {
            simple_.value().ack_many(received_);
        } else {
            return std::nullopt;
        }
        return answer;
    }

    std::string configuration_step(const Fields& f) {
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
            session_->set_logger(quiet);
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

    // The clients come after these two, and so are destroyed before them.
    std::optional<MockCluster> mock_;
    Listener listener_;
    std::optional<ConfigBuilder> builder_;
    std::optional<Config> config_;
    std::optional<Session> session_;
    std::optional<Producer> producer_;
    std::optional<SimpleConsumer> simple_;
    std::optional<PushConsumer> push_;
    std::vector<std::future<SendReceipt>> submitted_;
    std::vector<ReceivedMessage> received_;
};

} // namespace

int main() {
    Runner runner;
    for (std::string line; std::getline(std::cin, line);) {
        try {
            std::cout << runner.step(split(line, '\t'));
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
