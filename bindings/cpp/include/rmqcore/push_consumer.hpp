// The client that fetches by itself, and calls a listener.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

#include "consumer.hpp"

namespace rmqcore {
namespace detail {

/// The consumer whose listener this thread runs, or 0. A thread serves only one consumer.
inline thread_local rmq_client_t listening_for = 0;

/// A second `std::function` overload would be ambiguous for a listener that gives a ConsumeResult.
template <class Listener>
using IfGivesOutcome = std::enable_if_t<
    std::is_same_v<std::decay_t<std::invoke_result_t<Listener&, const ReceivedMessage&>>,
                   ConsumeOutcome>,
    int>;

} // namespace detail

namespace this_listener {

/// In a push listener or its hooks: whether the consumer has begun to close, or has been aborted.
/// It needs no reference to the consumer, which may be gone. On other threads it is false.
inline bool is_closing() {
    return detail::listening_for != 0 && detail::is_closing(detail::listening_for);
}

} // namespace this_listener

/// Up to `consumption-thread-count` threads call the listener at once, but for one FIFO group only
/// one. A message whose listener fails or throws is redelivered by the server's retry policy.
class PushConsumer final : public Consumer {
public:
    static ConfigBuilder builder() { return ConfigBuilder(ClientType::PushConsumer); }

    PushConsumer(const Config& config, MessageListener listener) : PushConsumer(config) {
        serve_singly(std::move(listener));
    }
    /// For a listener that gives a ConsumeOutcome.
    template <class Listener, detail::IfGivesOutcome<Listener> = 0>
    PushConsumer(const Config& config, Listener listener) : PushConsumer(config) {
        serve_singly(std::function<ConsumeOutcome(const ReceivedMessage&)>(std::move(listener)));
    }

    /// Makes a consumer and starts it. The listener may be called before this returns, so one that
    /// uses the consumer needs the constructor and `start`.
    static PushConsumer connect(const Config& config, MessageListener listener,
                                const Wait& wait = {}) {
        return started(PushConsumer(config, std::move(listener)), wait);
    }
    template <class Listener, detail::IfGivesOutcome<Listener> = 0>
    static PushConsumer connect(const Config& config, Listener listener, const Wait& wait = {}) {
        return started(PushConsumer(config, std::move(listener)), wait);
    }

    /// Makes a consumer, still to be started, whose listener gets up to `listener.batch-size`
    /// messages. An exception or a wrong number of outcomes fails them all. Hooks run for each
    /// message, nested around the listener, and their `next` gives that message's outcome.
    [[nodiscard]] static PushConsumer batched(const Config& config, BatchListener listener) {
        PushConsumer made(config);
        made.serve_batches(std::move(listener));
        return made;
    }

    /// The first hook added, by this or by `add_consume_hook`, is the outermost.
    void add_outcome_hook(OutcomeHook hook) {
        detail::require(hook, "the hook");
        client().consume_hooks->change([&](auto& hooks) { hooks.push_back(std::move(hook)); });
    }

    /// This hook sees every outcome but a success as `Failure`. If it gives `Failure` too, the
    /// outcome stands.
    void add_consume_hook(ConsumeHook hook) {
        detail::require(hook, "the hook");
        add_outcome_hook(
            [hook = std::move(hook)](const ReceivedMessage& message, const auto& next) {
                ConsumeOutcome inner;
                const auto seen = [&] {
                    const bool success = inner.kind() == ConsumeOutcome::Kind::Success;
                    return success ? ConsumeResult::Success : ConsumeResult::Failure;
                };
                const auto given = hook(message, [&] {
                    inner = next();
                    return seen();
                });
                return given == seen() ? inner : ConsumeOutcome(given);
            });
    }

private:
    using Hooks = std::vector<OutcomeHook>;

    /// Each message's `next` runs the next message's hooks, and the last one's runs the listener.
    struct HookedBatch {
        using Messages = std::vector<ReceivedMessage>;

        const Messages& messages;
        const Hooks& hooks;
        const BatchListener& listener;
        const detail::Log& log;
        /// Those whose hooks have called `next`, and what the listener gave for them.
        Messages passed{};
        std::vector<ConsumeOutcome> given{};
        std::vector<ConsumeOutcome> outcomes = std::vector<ConsumeOutcome>(messages.size());

        std::vector<ConsumeOutcome> run() {
            enter(0);
            return std::move(outcomes);
        }

        /// It recurses for each message, so it keeps none on the stack, as `{message}` would.
        void enter(std::size_t index) {
            if (index == messages.size()) {
                if (!passed.empty()) given = listen(passed);
                return;
            }
            const auto& message = messages[index];
            const auto place = passed.size();
            bool has_passed = false;
            const auto next = [&] {
                if (std::exchange(has_passed, true)) return listen(Messages(1, message))[0];
                passed.push_back(message);
                enter(index + 1);
                return given[place];
            };
            log.guard(
                "a consume hook", [&] { outcomes[index] = consume(&hooks, 0, message, next); },
                [&] { return detail::naming(Messages(1, message)); });
            if (!has_passed) enter(index + 1);
        }

        /// An exception or a wrong count makes them all failures.
        std::vector<ConsumeOutcome> listen(const Messages& batch) const {
            std::vector<ConsumeOutcome> all(batch.size());
            const auto call = [&] {
                auto returned = listener(batch);
                if (returned.size() != batch.size()) {
                    throw std::length_error("not one outcome for each message");
                }
                all = std::move(returned);
            };
            log.guard("the message listener", call, [&] { return detail::naming(batch); });
            return all;
        }
    };

    explicit PushConsumer(const Config& config)
        : Consumer(config, ClientType::PushConsumer, "PushConsumer") {}

    template <class Listener>
    void serve_singly(Listener listener) {
        detail::require(listener, "the listener");
        auto respond = [listener = std::move(listener)](const rmq_event_t& event,
                                                        const Hooks* hooks) {
            const auto message = detail::Deliveries::only(event);
            const auto result =
                detail::encode(consume(hooks, 0, message, [&] { return listener(message); }));
            detail::answer_each(event, &result, 1);
        };
        serve_listener(RMQ_EVENT_CONSUME, std::move(respond));
    }

    void serve_batches(BatchListener listener) {
        detail::require(listener, "the listener");
        auto respond = [listener = std::move(listener),
                        log = client().log()](const rmq_event_t& event, const Hooks* hooks) {
            const auto messages = detail::Deliveries::all(event);
            const auto outcomes =
                hooks ? HookedBatch{messages, *hooks, listener, log}.run() : listener(messages);
            std::vector<rmq_consume_result_t> results;
            results.reserve(outcomes.size());
            for (const auto& outcome : outcomes) results.push_back(detail::encode(outcome));
            detail::answer_each(event, results.data(), results.size());
        };
        serve_listener(RMQ_EVENT_CONSUME_BATCH, std::move(respond));
    }

    template <class Respond>
    void serve_listener(std::uint32_t kind, Respond respond) {
        // The core bounds how many of these requests are open, and so the threads.
        serve(kind, {SIZE_MAX, true}, "the message listener",
              [respond = std::move(respond), hooks = client().consume_hooks,
               owner = handle()](const rmq_event_t& event) {
                  detail::listening_for = owner;
                  respond(event, hooks->get().get());
              });
    }

    /// Runs the hooks from `next` on, around `innermost`. `hooks` is null if there are none.
    template <class Innermost>
    static ConsumeOutcome consume(const Hooks* hooks, std::size_t next,
                                  const ReceivedMessage& message, const Innermost& innermost) {
        if (!hooks || next == hooks->size()) return innermost();
        return (*hooks)[next](message,
                              [&] { return consume(hooks, next + 1, message, innermost); });
    }
};

} // namespace rmqcore
