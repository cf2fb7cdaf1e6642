// Messages on their way into the producer's buffer: hooks first, then the core.
#pragma once

#include <mutex>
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
        told_ = std::make_shared<std::once_flag>();
        copy = message;
        for (const auto& hook : *hooks) {
            log_.guard("a send hook", [&] {
                if (auto observer = hook(*copy)) all_.push_back(std::move(observer));
            });
        }
        return *copy;
    }

    bool empty() const noexcept { return all_.empty(); }

    /// The last hook hears first, as in nested scopes. Copies tell only once between them, since a
    /// failure while waiting for room reaches both the sender and the future.
    SendResult tell(SendResult result) const {
        if (empty()) return result;
        std::call_once(*told_, [&] {
            for (auto observer = all_.rbegin(); observer != all_.rend(); ++observer) {
                log_.guard("a send observer", [&] { (*observer)(result); });
            }
        });
        return result;
    }

private:
    Log log_;
    std::vector<SendObserver> all_;
    std::shared_ptr<std::once_flag> told_;
};

/// Gives the message's place if it has to wait for room, or else 0.
inline std::uint64_t enqueue(Client& client, const rmq_message_t* message, rmq_queue_t queue,
                             std::uint64_t tag, const Wait& wait) {
    throw_if_over(wait);
    std::uint64_t place = 0;
    call(rmq_client_enqueue_async, client.handle(), message, &place, queue, tag);
    return place;
}

inline SendReceipt receipt_alone(SendReceipt receipt, const rmq_event_t&) { return receipt; }

/// Sends and waits. Gives what `finish` makes of the receipt and its event.
template <class Finish>
auto send(Client& client, const Message& message, std::uint32_t flags, const Wait& wait,
          Finish finish) {
    Observers observers;
    std::optional<Message> copy;
    const auto& outgoing = observers.intercept(client, message, copy);
    const auto submit = [&](rmq_queue_t queue, std::uint64_t tag) {
        enqueue(client, Encoder().encode(outgoing, flags), queue, tag, wait);
    };
    try {
        return client.waiters.run(wait, submit, [&](const rmq_event_t& event) {
            return finish(observers.tell(to_send_result(succeeded(event))).value(), event);
        });
    } catch (const Error& error) {
        observers.tell(error);
        throw;
    }
}

template <class Finish>
auto send_async(Client& client, const Message& message, std::uint32_t flags, const Wait& wait,
                Finish finish) {
    Observers observers;
    std::optional<Message> copy;
    const auto& outgoing = observers.intercept(client, message, copy);
    const auto submit = [&](rmq_queue_t queue, std::uint64_t tag) {
        const auto place = enqueue(client, Encoder().encode(outgoing, flags), queue, tag, wait);
        if (place != 0) client.run(wait, no_result, rmq_client_wait_admitted_async, place);
    };
    try {
        return client.launch_with(!observers.empty(), wait.token(), submit,
                                  [observers, finish](const rmq_event_t& event) {
                                      return finish(observers.tell(to_send_result(event)).value(),
                                                    event);
                                  });
    } catch (const Error& error) {
        observers.tell(error);
        throw;
    }
}

/// The messages of one `send_many`, after their hooks. It borrows from them.
class Batch {
public:
    Batch(Client& client, const std::vector<Message>& messages)
        : client_(client), copies_(messages.size()), encoders_(messages.size()) {
        for (std::size_t i = 0; i < messages.size(); ++i) {
            const auto& outgoing =
                observers_->emplace_back().intercept(client, messages[i], copies_[i]);
            raw_.push_back(*encoders_[i].encode(outgoing, 0));
        }
    }

    std::vector<SendResult> send(const Wait& wait) {
        return reporting_failure(*observers_, [&] {
            return tell(*observers_,
                        client_.waiters.run(wait, Submit{*this, wait}, to_send_results));
        });
    }

    std::future<std::vector<SendResult>> send_async(const Wait& wait) {
        const auto decode = [all = observers_](const rmq_event_t& event) {
            return tell(*all, reporting_failure(*all, [&] { return to_send_results(event); }));
        };
        const bool observed = client_.send_hooks.get() != nullptr;
        return reporting_failure(*observers_, [&] {
            return client_.launch_with(observed, wait.token(), Submit{*this, wait}, decode);
        });
    }

private:
    using AllObservers = std::vector<Observers>;
    using Results = std::vector<SendResult>;

    struct Submit {
        void operator()(rmq_queue_t queue, std::uint64_t tag) const {
            throw_if_over(wait);
            call(rmq_client_send_many_async, batch.client_.handle(), batch.raw_.data(),
                 batch.raw_.size(), queue, tag);
        }

        const Batch& batch;
        const Wait& wait;
    };

    static Results tell(const AllObservers& all, Results results) {
        for (std::size_t i = 0; i < all.size(); ++i)
            results[i] = all[i].tell(std::move(results[i]));
        return results;
    }

    template <class Work>
    static std::invoke_result_t<Work> reporting_failure(const AllObservers& all, Work work) {
        try {
            return work();
        } catch (const Error& error) {
            for (const auto& observers : all) observers.tell(error);
            throw;
        }
    }

    Client& client_;
    const std::shared_ptr<AllObservers> observers_ = std::make_shared<AllObservers>();
    std::vector<std::optional<Message>> copies_;
    std::vector<Encoder> encoders_;
    std::vector<rmq_message_t> raw_;
};

} // namespace rmqcore::detail
