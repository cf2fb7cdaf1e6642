// Subscriptions of a running consumer.
#pragma once

#include <string>

#include "session.hpp"

namespace rmqcore {

/// What both kinds of consumer add to a session.
class Consumer : public Session {
public:
    /// Adds a subscription or changes its filter. It throws if the server refuses it.
    void subscribe(std::string topic, const Filter& filter = Filter::all(), const Wait& wait = {}) {
        update({Update::subscribe(std::move(topic), filter)}, wait);
    }
    [[nodiscard]] std::future<void> subscribe_async(std::string topic,
                                                    const Filter& filter = Filter::all(),
                                                    const CancelToken& token = {}) {
        return update_async({Update::subscribe(std::move(topic), filter)}, token);
    }

    void unsubscribe(std::string topic, const Wait& wait = {}) {
        update({Update::unsubscribe(std::move(topic))}, wait);
    }
    [[nodiscard]] std::future<void> unsubscribe_async(std::string topic,
                                                      const CancelToken& token = {}) {
        return update_async({Update::unsubscribe(std::move(topic))}, token);
    }

private:
    friend class PushConsumer;
    friend class SimpleConsumer;

    Consumer(const Config& config, ClientType type, const char* name)
        : Session(config, type, name) {}
};

} // namespace rmqcore
