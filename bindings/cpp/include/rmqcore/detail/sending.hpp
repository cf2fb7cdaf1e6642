// One message on its way into the producer's buffer: hooks first, then the wait for room.
#pragma once

#include <optional>
#include <vector>

#include "client.hpp"
#include "codec.hpp"

namespace rmqcore::detail {

/// What the hooks of one send have left to hear its result.
class Observers {
public:
    /// Runs the hooks, if there are any, on `copy`. Gives the message to send.
    const Message& intercept(Client& client, const Message& message, std::optional<Message>& copy) {
        const auto hooks = client.send_hooks.get();
        if (!hooks) return message;
        log_ = client.log();
        copy = message;
        for (const auto& hook : *hooks) {
            log_.guard("a send hook", [&] {
                if (auto observer = hook(*copy)) all_.push_back(std::move(observer));
            });
        }
        return *copy;
    }

    bool empty() const noexcept { return all_.empty(); }

    /// The last hook hears first, as in nested scopes.
    SendResult tell(SendResult result) const {
        for (auto observer = all_.rbegin(); observer != all_.rend(); ++observer) {
            log_.guard("a send observer", [&] { (*observer)(result); });
        }
        return result;
    }

private:
    Log log_;
    std::vector<SendObserver> all_;
};

/// Blocks while the buffer is full. Senders who wait go in the order they came.
inline void enqueue(Client& client, const rmq_message_t* message, rmq_queue_t queue,
                    std::uint64_t tag, const Wait& wait) {
    const auto submit = [&] {
        return call_tolerating(RMQ_ERR_BUFFER_FULL, rmq_client_send_async, client.handle(), message,
                               queue, tag);
    };
    throw_if_over(wait);
    if (client.senders.empty() && submit()) return;
    Turnstile::Place place(client.senders);
    place.wait_for_turn(wait);
    while (!submit()) client.run(wait, no_result, rmq_client_wait_for_room_async);
}

/// Sends and waits. Given `transaction`, the message is transactional and that gets what ends it.
inline SendReceipt send(Client& client, const Message& message, const Wait& wait,
                        std::string* transaction = nullptr) {
    Observers observers;
    std::optional<Message> copy;
    const auto& outgoing = observers.intercept(client, message, copy);
    const auto attempt = [&]() -> SendResult {
        try {
            Waiter waiter(wait);
            const std::uint32_t flags = transaction ? RMQ_MESSAGE_TRANSACTIONAL : 0;
            enqueue(client, Encoder().encode(outgoing, flags), waiter.queue(), 1, wait);
            const auto& event = succeeded(waiter.next());
            if (transaction) *transaction = text(&event, as<rmq_sent_event_t>(event).transaction);
            return to_send_result(event);
        } catch (const Error& error) {
            return error;
        }
    };
    return observers.tell(attempt()).value();
}

inline std::future<SendReceipt> send_async(Client& client, const Message& message,
                                           const Wait& wait) {
    Observers observers;
    std::optional<Message> copy;
    const auto& outgoing = observers.intercept(client, message, copy);
    const auto submit = [&](rmq_queue_t queue, std::uint64_t tag) {
        enqueue(client, Encoder().encode(outgoing, 0), queue, tag, wait);
    };
    try {
        return client.launch_with(!observers.empty(), wait.token(), submit,
                                  [observers](const rmq_event_t& event) -> SendReceipt {
                                      return observers.tell(to_send_result(event)).value();
                                  });
    } catch (const Error& error) {
        observers.tell(error);
        throw;
    }
}

inline std::vector<SendResult> send_many(Client& client, const std::vector<Message>& messages,
                                         const Wait& wait) {
    std::vector<SendResult> results(messages.size(), SendReceipt{});
    std::vector<Observers> observers(messages.size());
    Waiter waiter(wait);
    Encoder encoder;
    std::size_t under_way = 0;
    for (std::size_t i = 0; i < messages.size(); ++i) {
        std::optional<Message> copy;
        const auto& outgoing = observers[i].intercept(client, messages[i], copy);
        try {
            enqueue(client, encoder.encode(outgoing, 0), waiter.queue(), i + 1, wait);
            ++under_way;
        } catch (const Error& error) {
            results[i] = observers[i].tell(error);
        }
    }
    waiter.collect(under_way, messages.size(), [&](const rmq_event_t& event) {
        const auto i = static_cast<std::size_t>(event.tag - 1);
        results[i] = observers[i].tell(waiter.expired(event) ? timed_out() : to_send_result(event));
    });
    return results;
}

} // namespace rmqcore::detail
