// The client that receives and acknowledges on request.
#pragma once

#include <chrono>
#include <future>
#include <memory>
#include <vector>

#include "consumer.hpp"

namespace rmqcore {

/// Some messages were not acknowledged. As an Error, it describes the first.
class AckError : public Error {
public:
    struct Failure {
        Failure(std::size_t at, Error why) : index(at), error(std::move(why)) {}

        /// The message's position in the call.
        std::size_t index;
        Error error;

    private:
        detail::NonAggregate non_aggregate_;
    };

    AckError(const Error& first, std::vector<Failure> failures)
        : Error(first), failures_(std::make_shared<std::vector<Failure>>(std::move(failures))) {}

    /// Every message that is not named here was acknowledged.
    const std::vector<Failure>& failures() const noexcept { return *failures_; }

private:
    // Shared, since copying an exception must not throw.
    std::shared_ptr<const std::vector<Failure>> failures_;
};

class SimpleConsumer final : public Consumer {
public:
    static ConfigBuilder builder() { return ConfigBuilder(ClientType::SimpleConsumer); }

    explicit SimpleConsumer(const Config& config)
        : Consumer(config, ClientType::SimpleConsumer, "SimpleConsumer") {}

    /// Makes a consumer and starts it.
    static SimpleConsumer connect(const Config& config, const Wait& wait = {}) {
        return started(SimpleConsumer(config), wait);
    }

    /// Gives up to `max_messages`, or none after `await-duration`. They are invisible to other
    /// consumers for `invisible-duration`.
    [[nodiscard]] std::vector<ReceivedMessage> receive(std::uint32_t max_messages,
                                                       const Wait& wait = {}) {
        return receive_invisible_for(max_messages, {}, wait);
    }
    [[nodiscard]] std::future<std::vector<ReceivedMessage>>
    receive_async(std::uint32_t max_messages, const CancelToken& token = {}) {
        return receive_invisible_for_async(max_messages, {}, token);
    }

    /// The same, with `invisible` in place of `invisible-duration`.
    [[nodiscard]] std::vector<ReceivedMessage>
    receive_invisible_for(std::uint32_t max_messages, std::chrono::milliseconds invisible,
                          const Wait& wait = {}) {
        return client().run(wait, detail::Deliveries::all, rmq_client_receive_async, max_messages,
                            to_millis(invisible));
    }
    [[nodiscard]] std::future<std::vector<ReceivedMessage>>
    receive_invisible_for_async(std::uint32_t max_messages, std::chrono::milliseconds invisible,
                                const CancelToken& token = {}) {
        return client().launch(token, detail::Deliveries::all, rmq_client_receive_async,
                               max_messages, to_millis(invisible));
    }

    void ack(const ReceivedMessage& message, const Wait& wait = {}) { run_ack(&message, 1, wait); }
    [[nodiscard]] std::future<void> ack_async(const ReceivedMessage& message,
                                              const CancelToken& token = {}) {
        return launch_ack(&message, 1, token);
    }

    /// Uses as few RPCs as possible. It throws AckError if the server refuses any.
    void ack_many(const std::vector<ReceivedMessage>& messages, const Wait& wait = {}) {
        run_ack(messages.data(), messages.size(), wait);
    }
    [[nodiscard]] std::future<void> ack_many_async(const std::vector<ReceivedMessage>& messages,
                                                   const CancelToken& token = {}) {
        return launch_ack(messages.data(), messages.size(), token);
    }

    /// Keeps the message invisible for `duration` from now; zero nacks it, so that it is
    /// redelivered at once. It and its copies then hold the new receipt handle.
    void change_invisible_duration(const ReceivedMessage& message,
                                   std::chrono::milliseconds duration, const Wait& wait = {}) {
        auto& self = client();
        const Renew renew{detail::Deliveries::receipt(message)};
        self.run(wait, renew, rmq_client_change_invisible_async, detail::str(renew.receipt->get()),
                 to_millis(duration));
    }
    [[nodiscard]] std::future<void>
    change_invisible_duration_async(const ReceivedMessage& message,
                                    std::chrono::milliseconds duration,
                                    const CancelToken& token = {}) {
        auto& self = client();
        const Renew renew{detail::Deliveries::receipt(message)};
        return self.launch(token, renew, rmq_client_change_invisible_async,
                           detail::str(renew.receipt->get()), to_millis(duration));
    }

    /// Moves the message to the group's dead-letter queue, in place of an ack.
    void dead_letter(const ReceivedMessage& message, const Wait& wait = {}) {
        client().run(wait, detail::no_result, rmq_client_dead_letter_async,
                     detail::str(detail::Deliveries::receipt(message)->get()));
    }
    [[nodiscard]] std::future<void> dead_letter_async(const ReceivedMessage& message,
                                                      const CancelToken& token = {}) {
        return client().launch(token, detail::no_result, rmq_client_dead_letter_async,
                               detail::str(detail::Deliveries::receipt(message)->get()));
    }

private:
    struct Receipts {
        Receipts(const ReceivedMessage* messages, std::size_t count) : bytes(count), raw(count) {
            for (std::size_t i = 0; i < count; ++i) {
                bytes[i] = detail::Deliveries::receipt(messages[i])->get();
                raw[i] = detail::str(bytes[i]);
            }
        }

        std::vector<std::string> bytes;
        std::vector<rmq_str_t> raw;
    };

    struct Renew {
        void operator()(const rmq_event_t& event) const {
            receipt->set(detail::text_result(event));
        }

        std::shared_ptr<detail::Receipt> receipt;
    };

    static std::uint64_t to_millis(std::chrono::milliseconds invisible) {
        return detail::millis(invisible, "the invisible duration");
    }

    static void acked(const rmq_event_t& event) {
        if (event.code == RMQ_OK) return;
        if (event.kind != RMQ_EVENT_ACKED) throw detail::to_error(event);
        const auto span = detail::as<rmq_acked_event_t>(event).failures;
        const auto* raw = static_cast<const rmq_failure_t*>(rmq_span_array(&event, span));
        std::vector<AckError::Failure> failures;
        for (const auto* failure = raw; failure != raw + span.len; ++failure) {
            failures.emplace_back(
                failure->index, detail::to_error(*failure, detail::text(&event, failure->message)));
        }
        throw AckError(detail::to_error(event), std::move(failures));
    }

    void run_ack(const ReceivedMessage* messages, std::size_t count, const Wait& wait) {
        auto& self = client();
        const Receipts receipts(messages, count);
        self.run(wait, acked, rmq_client_ack_async, receipts.raw.data(), count);
    }

    std::future<void> launch_ack(const ReceivedMessage* messages, std::size_t count,
                                 const CancelToken& token) {
        auto& self = client();
        const Receipts receipts(messages, count);
        return self.launch(token, acked, rmq_client_ack_async, receipts.raw.data(), count);
    }
};

} // namespace rmqcore
