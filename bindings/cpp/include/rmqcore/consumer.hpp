// Subscriptions of a running consumer.
#pragma once

#include <string>
#include <vector>

#include "position.hpp"
#include "session.hpp"

namespace rmqcore {

/// What every kind of consumer adds to a session.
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

    /// For a push or simple consumer with `lite=true`: adds a lite topic of its parent topic.
    /// Any `from` but the default first moves the whole group there, and it cannot be a time.
    void subscribe_lite(std::string_view lite_topic, const Position& from = Position::committed(),
                        const Wait& wait = {}) {
        client().run(wait, detail::no_result, rmq_client_subscribe_lite_async,
                     detail::str(lite_topic), from.kind_, from.value_);
    }
    [[nodiscard]] std::future<void>
    subscribe_lite_async(std::string_view lite_topic, const Position& from = Position::committed(),
                         const CancelToken& token = {}) {
        return client().launch(token, detail::no_result, rmq_client_subscribe_lite_async,
                               detail::str(lite_topic), from.kind_, from.value_);
    }

    void unsubscribe_lite(std::string_view lite_topic, const Wait& wait = {}) {
        client().run(wait, detail::no_result, rmq_client_unsubscribe_lite_async,
                     detail::str(lite_topic));
    }
    [[nodiscard]] std::future<void> unsubscribe_lite_async(std::string_view lite_topic,
                                                           const CancelToken& token = {}) {
        return client().launch(token, detail::no_result, rmq_client_unsubscribe_lite_async,
                               detail::str(lite_topic));
    }

    /// The lite topics that it is subscribed to now.
    std::vector<std::string> lite_topics() const {
        std::istringstream lines(detail::read(rmq_client_get_lite_topics, handle()));
        std::vector<std::string> names;
        for (std::string name; std::getline(lines, name);) names.push_back(name);
        return names;
    }

private:
    friend class PullConsumer;
    friend class PushConsumer;
    friend class SimpleConsumer;

    Consumer(const Config& config, ClientType type, const char* name)
        : Session(config, type, name) {}
};

} // namespace rmqcore
