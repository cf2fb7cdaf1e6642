// The client that sends.
#pragma once

#include <future>
#include <string>
#include <vector>

#include "detail/sending.hpp"
#include "session.hpp"

namespace rmqcore {

/// A stored message that stays hidden until it is committed. End it within 30 seconds; one that is
/// destroyed first, or not ended in time, is left to the transaction checker.
class [[nodiscard]] Transaction {
public:
    Transaction(Transaction&&) noexcept = default;
    Transaction& operator=(Transaction&&) noexcept = default;

    const SendReceipt& receipt() const noexcept { return receipt_; }

    void commit(const Wait& wait = {}) { end(RMQ_ANSWER_COMMIT, wait); }
    void rollback(const Wait& wait = {}) { end(RMQ_ANSWER_ROLLBACK, wait); }

private:
    friend class Producer;

    Transaction() = default;

    void end(std::uint32_t resolution, const Wait& wait) {
        const auto client = client_.lock();
        if (!client) {
            throw Error(ErrorCode::InvalidState,
                        "the transaction has ended or been moved from, or its producer is gone");
        }
        client->usable().run(wait, detail::no_result, rmq_client_end_transaction_async,
                             detail::str(ticket_), resolution);
        client_.reset();
    }

    std::weak_ptr<detail::Client> client_;
    SendReceipt receipt_;
    std::string ticket_;
};

/// While its buffer is full, every kind of send blocks, and the senders keep their order.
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
        return detail::send(client(), message, wait);
    }

    /// Returns once the message is in the buffer; a timeout bounds only the wait for that. The
    /// token also withdraws a message that has not left. Dropping the future does not.
    std::future<SendReceipt> send_async(const Message& message, const Wait& wait = {}) {
        return detail::send_async(client(), message, wait);
    }

    /// Sends many at a time, and gives a result for each in their order. One that fails does not
    /// stop the rest.
    [[nodiscard]] std::vector<SendResult> send_many(const std::vector<Message>& messages,
                                                    const Wait& wait = {}) {
        return detail::send_many(client(), messages, wait);
    }

    Transaction send_in_transaction(const Message& message, const Wait& wait = {}) {
        Transaction transaction;
        transaction.receipt_ = detail::send(client(), message, wait, &transaction.ticket_);
        transaction.client_ = shared_client();
        return transaction;
    }

    /// Waits until every message that is in the buffer now has been stored or has failed.
    void flush(const Wait& wait = {}) {
        client().run(wait, detail::no_result, rmq_client_flush_async);
    }
    [[nodiscard]] std::future<void> flush_async(const CancelToken& token = {}) {
        return client().launch(token, detail::no_result, rmq_client_flush_async);
    }

    /// Takes back a delayed message before it is due. It uses `topic` and `recall_handle`.
    void recall(const SendReceipt& receipt, const Wait& wait = {}) {
        client().run(wait, detail::no_result, rmq_client_recall_async, detail::str(receipt.topic),
                     detail::str(receipt.recall_handle));
    }

    /// Hooks run in the order added. One that throws is logged, and the send goes on.
    void add_send_hook(SendHook hook) {
        detail::require(hook, "the hook");
        client().send_hooks.change([&](auto& hooks) { hooks.push_back(std::move(hook)); });
    }
};

} // namespace rmqcore
