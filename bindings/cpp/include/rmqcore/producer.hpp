// The client that sends.
#pragma once

#include <future>
#include <string>
#include <vector>

#include "detail/sending.hpp"
#include "session.hpp"

namespace rmqcore {

/// A half message: stored, but invisible until it is committed. End it within 30 seconds; one that
/// is destroyed first, or not ended in time, is left to the transaction checker.
class [[nodiscard]] Transaction {
public:
    /// One that has ended. MSVC's `std::future` cannot hold a type without this.
    Transaction() = default;
    Transaction(Transaction&&) noexcept = default;
    Transaction& operator=(Transaction&&) noexcept = default;

    const SendReceipt& receipt() const noexcept { return receipt_; }

    void commit(const Wait& wait = {}) { end(RMQ_ANSWER_COMMIT, wait); }
    void rollback(const Wait& wait = {}) { end(RMQ_ANSWER_ROLLBACK, wait); }

    /// After one of these two has begun, the transaction cannot be ended again.
    [[nodiscard]] std::future<void> commit_async(const CancelToken& token = {}) {
        return end_async(RMQ_ANSWER_COMMIT, token);
    }
    [[nodiscard]] std::future<void> rollback_async(const CancelToken& token = {}) {
        return end_async(RMQ_ANSWER_ROLLBACK, token);
    }

private:
    friend class Producer;

    Transaction(std::weak_ptr<detail::Client> client, SendReceipt receipt, const rmq_event_t& sent)
        : client_(std::move(client)),
          receipt_(std::move(receipt)),
          handle_(detail::text(&sent, detail::as<rmq_sent_event_t>(sent).transaction)) {}

    std::shared_ptr<detail::Client> client() const {
        if (auto found = client_.lock()) return found;
        throw Error(ErrorCode::InvalidState,
                    "the transaction has ended or been moved from, or its producer is gone");
    }

    void end(std::uint32_t resolution, const Wait& wait) {
        client()->usable().run(wait, detail::no_result, rmq_client_end_transaction_async,
                               detail::str(handle_), resolution);
        client_.reset();
    }

    std::future<void> end_async(std::uint32_t resolution, const CancelToken& token) {
        auto future =
            client()->usable().launch(token, detail::no_result, rmq_client_end_transaction_async,
                                      detail::str(handle_), resolution);
        client_.reset();
        return future;
    }

    std::weak_ptr<detail::Client> client_;
    SendReceipt receipt_;
    std::string handle_;
};

/// While its buffer is full, a topic's messages wait for room in the order of the calls.
class Producer final : public Session {
public:
    static ConfigBuilder builder() { return ConfigBuilder(ClientType::Producer); }

    explicit Producer(const Config& config) : Session(config, ClientType::Producer, "Producer") {}

    /// Makes a producer and starts it.
    static Producer connect(const Config& config, const Wait& wait = {}) {
        return started(Producer(config), wait);
    }

    /// Waits until the server has stored the message.
    SendReceipt send(const Message& message, const Wait& wait = {}) {
        return detail::send(client(), message, 0, wait, detail::receipt_alone);
    }

    /// Returns once the message is in the buffer; a timeout bounds only the wait for that, and
    /// withdraws it. The token withdraws a message that has not left. Dropping the future does not.
    std::future<SendReceipt> send_async(const Message& message, const Wait& wait = {}) {
        return detail::send_async(client(), message, 0, wait, detail::receipt_alone);
    }

    /// Sends many at a time, and gives a result for each in their order. One that fails holds back
    /// only the rest of its FIFO group. It throws if the call is refused or its wait ends.
    [[nodiscard]] std::vector<SendResult> send_many(const std::vector<Message>& messages,
                                                    const Wait& wait = {}) {
        return detail::Batch(client(), messages, wait).send();
    }
    /// Returns at once. Later sends do not overtake its messages, and a flush or close covers them.
    [[nodiscard]] std::future<std::vector<SendResult>>
    send_many_async(const std::vector<Message>& messages, const Wait& wait = {}) {
        return detail::Batch(client(), messages, wait).send_async();
    }

    /// Sends a half message, invisible until it is committed. It needs a transaction checker.
    Transaction send_in_transaction(const Message& message, const Wait& wait = {}) {
        return detail::send(client(), message, RMQ_MESSAGE_TRANSACTIONAL, wait, Begin{client_});
    }
    [[nodiscard]] std::future<Transaction> send_in_transaction_async(const Message& message,
                                                                     const Wait& wait = {}) {
        return detail::send_async(client(), message, RMQ_MESSAGE_TRANSACTIONAL, wait,
                                  Begin{client_});
    }

    /// Waits until every earlier send has its result, also those that still wait for room.
    void flush(const Wait& wait = {}) {
        client().run(wait, detail::no_result, rmq_client_flush_async);
    }
    [[nodiscard]] std::future<void> flush_async(const CancelToken& token = {}) {
        return client().launch(token, detail::no_result, rmq_client_flush_async);
    }

    /// Recalls a delayed message before it is due, by the values in its receipt.
    void recall(std::string_view topic, std::string_view recall_handle, const Wait& wait = {}) {
        client().run(wait, detail::no_result, rmq_client_recall_async, detail::str(topic),
                     detail::str(recall_handle));
    }
    [[nodiscard]] std::future<void> recall_async(std::string_view topic,
                                                 std::string_view recall_handle,
                                                 const CancelToken& token = {}) {
        return client().launch(token, detail::no_result, rmq_client_recall_async,
                               detail::str(topic), detail::str(recall_handle));
    }

    /// Hooks run in the order added. One that throws is logged, and the send goes on.
    void add_send_hook(SendHook hook) {
        detail::require(hook, "the hook");
        client().send_hooks.change([&](auto& hooks) { hooks.push_back(std::move(hook)); });
    }

private:
    struct Begin {
        Transaction operator()(SendReceipt receipt, const rmq_event_t& sent) const {
            return {client, std::move(receipt), sent};
        }

        std::weak_ptr<detail::Client> client;
    };
};

} // namespace rmqcore
