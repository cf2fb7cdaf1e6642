// The client that fetches by itself, and calls a listener.
#pragma once

#include <cstdint>
#include <vector>

#include "consumer.hpp"

namespace rmqcore {

/// Up to `consumption-thread-count` threads call the listener at once, but for one FIFO group only
/// one. A message whose listener fails or throws is redelivered by the server's retry policy.
class PushConsumer final : public Consumer {
public:
    static ConfigBuilder builder() { return ConfigBuilder(ClientType::PushConsumer); }

    PushConsumer(const Config& config, MessageListener listener)
        : Consumer(config, ClientType::PushConsumer, "PushConsumer") {
        detail::require(listener, "the listener");
        auto respond = [listener = std::move(listener),
                        hooks = client().consume_hooks](const rmq_event_t& event) {
            const auto message = detail::Deliveries::only(event);
            const auto chain = hooks->get();
            detail::answer(event,
                           chain ? consume(*chain, 0, listener, message) : listener(message));
        };
        // The core bounds how many of these requests are open, and so the threads.
        serve(RMQ_EVENT_CONSUME, {SIZE_MAX, true}, "the message listener", std::move(respond));
    }

    /// Makes a consumer and starts it. The listener may be called before this returns, so one that
    /// uses the consumer needs the constructor and `start`.
    static PushConsumer connect(const Config& config, MessageListener listener,
                                const Wait& wait = {}) {
        return started(PushConsumer(config, std::move(listener)), wait);
    }

    /// The first hook added is the outermost.
    void add_consume_hook(ConsumeHook hook) {
        detail::require(hook, "the hook");
        client().consume_hooks->change([&](auto& hooks) { hooks.push_back(std::move(hook)); });
    }

private:
    static ConsumeResult consume(const std::vector<ConsumeHook>& hooks, std::size_t next,
                                 const MessageListener& listener, const ReceivedMessage& message) {
        if (next == hooks.size()) return listener(message);
        return hooks[next](message, [&] { return consume(hooks, next + 1, listener, message); });
    }
};

} // namespace rmqcore
