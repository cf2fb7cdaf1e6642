// Messages on their way into the producer's buffer: hooks first, then the core.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "client.hpp"

namespace rmqcore::detail {

/// The observers that one send's hooks have returned.
class Observers {
public:
    /// Runs the hooks, if there are any, on `copy`. Gives the message to send.
    const Message& intercept(Client& client, const Message& message, std::optional<Message>& copy) {
        const auto hooks = client.send_hooks.get();
        if (!hooks) return message;
        log_ = client.log();
        notified_ = std::make_shared<std::once_flag>();
        copy = message;
        for (const auto& hook : *hooks) {
            log_.guard("a send hook", [&] {
                if (auto observer = hook(*copy)) all_.push_back(std::move(observer));
            });
        }
        return *copy;
    }

    bool empty() const noexcept { return all_.empty(); }

    /// Calls the last hook's observer first, as in nested scopes. Copies notify only once between
    /// them, since a failure while waiting for room reaches both the sender and the future.
    SendResult notify(SendResult result) const {
        if (empty()) return result;
        std::call_once(*notified_, [&] {
            for (auto observer = all_.rbegin(); observer != all_.rend(); ++observer) {
                log_.guard("a send observer", [&] { (*observer)(result); });
            }
        });
        return result;
    }

private:
    Log log_;
    std::vector<SendObserver> all_;
    std::shared_ptr<std::once_flag> notified_;
};

/// Gives the message's place in the admission queue if it has to wait for room, or else 0.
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
        enqueue(client, &Encoder().encode(outgoing, flags).message, queue, tag, wait);
    };
    try {
        return client.blocking_calls.run(wait, submit, [&](const rmq_event_t& event) {
            return finish(observers.notify(to_send_result(succeeded(event))).value(), event);
        });
    } catch (const Error& error) {
        observers.notify(error);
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
        const auto place =
            enqueue(client, &Encoder().encode(outgoing, flags).message, queue, tag, wait);
        if (place != 0) client.run(wait, no_result, rmq_client_wait_admitted_async, place);
    };
    try {
        return client.launch_with(!observers.empty(), wait.token(), submit,
                                  [observers, finish](const rmq_event_t& event) {
                                      return finish(observers.notify(to_send_result(event)).value(),
                                                    event);
                                  });
    } catch (const Error& error) {
        observers.notify(error);
        throw;
    }
}

/// The messages of one `send_many`, after their hooks. It borrows from them.
class Batch {
public:
    Batch(Client& client, const std::vector<Message>& messages, const Wait& wait)
        : client_(client), wait_(wait), copies_(messages.size()), encoders_(messages.size()) {
        for (std::size_t i = 0; i < messages.size(); ++i) {
            const auto& outgoing =
                observers_->emplace_back().intercept(client, messages[i], copies_[i]);
            raw_.push_back(encoders_[i].encode(outgoing, 0));
        }
    }

    /// Submits the batch to the core.
    void operator()(rmq_queue_t queue, std::uint64_t tag) const {
        throw_if_over(wait_);
        const auto* first = raw_.empty() ? nullptr : &raw_[0].message;
        call(rmq_client_send_many_async, client_.handle(), first, raw_.size(), queue, tag);
    }

    std::vector<SendResult> send() {
        return reporting_failure(*observers_, [&] {
            return notify(*observers_,
                          client_.blocking_calls.run(wait_, std::cref(*this), to_send_results));
        });
    }

    std::future<std::vector<SendResult>> send_async() {
        const auto decode = [all = observers_](const rmq_event_t& event) {
            return notify(*all, reporting_failure(*all, [&] { return to_send_results(event); }));
        };
        const bool observed = client_.send_hooks.get() != nullptr;
        return reporting_failure(*observers_, [&] {
            return client_.launch_with(observed, wait_.token(), std::cref(*this), decode);
        });
    }

private:
    using AllObservers = std::vector<Observers>;

    static std::vector<SendResult> notify(const AllObservers& all,
                                          std::vector<SendResult> results) {
        for (std::size_t i = 0; i < all.size(); ++i)
            results[i] = all[i].notify(std::move(results[i]));
        return results;
    }

    template <class Work>
    static std::invoke_result_t<Work> reporting_failure(const AllObservers& all, Work work) {
        try {
            return work();
        } catch (const Error& error) {
            for (const auto& observers : all) observers.notify(error);
            throw;
        }
    }

    Client& client_;
    const Wait& wait_;
    const std::shared_ptr<AllObservers> observers_ = std::make_shared<AllObservers>();
    std::vector<std::optional<Message>> copies_;
    std::vector<Encoder> encoders_;
    std::vector<rmq_message_v2_t> raw_;
};

} // namespace rmqcore::detail
