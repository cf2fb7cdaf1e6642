// The operations whose results go to futures.
#pragma once

#include <future>
#include <type_traits>
#include <unordered_map>

#include "dispatcher.hpp"

namespace rmqcore::detail {

class Completions {
public:
    /// Has `submit(queue, tag)` start an operation. The future gets what `decode` makes of its
    /// completion, or throws. If `submit` throws, what it has started is cancelled.
    template <class Submit, class Decode>
    auto launch(rmq_queue_t queue, const CancelToken& token, Submit submit, Decode decode) {
        auto operation = std::make_shared<Promised<Decode>>(std::move(decode));
        auto future = operation->promise.get_future();
        const auto tag = add(operation);
        try {
            submit(queue, tag);
        } catch (...) {
            remove(tag);
            rmq_queue_cancel(queue, tag, nullptr);
            throw;
        }
        operation->on_cancel.emplace(token, [=] { rmq_queue_cancel(queue, tag, nullptr); });
        return future;
    }

    void take(const rmq_event_t& event) {
        std::unique_lock lock(mutex_);
        const auto found = pending_.find(event.tag);
        if (found == pending_.end()) return;
        const auto operation = found->second;
        lock.unlock();
        operation->complete(event);
        remove(event.tag);
    }

    /// Waits until every future has its result.
    void wait_for_all(const Wait& wait) {
        wait_until(mutex_, all_done_, wait, [&] { return pending_.empty(); });
    }

    /// Fails the futures that are left behind a stuck observer.
    void fail_pending() {
        const std::lock_guard lock(mutex_);
        for (const auto& entry : pending_) entry.second->fail();
    }

private:
    struct Operation {
        virtual ~Operation() = default;
        virtual void complete(const rmq_event_t& event) = 0;
        virtual void fail() = 0;

        std::atomic<bool> claimed{false};
        std::optional<OnCancel> on_cancel;
    };

    template <class Decode>
    struct Promised final : Operation {
        using Result = std::invoke_result_t<Decode&, const rmq_event_t&>;

        explicit Promised(Decode given) : decode(std::move(given)) {}

        void complete(const rmq_event_t& event) override {
            if (claimed.exchange(true)) return;
            try {
                if constexpr (std::is_void_v<Result>) {
                    decode(event);
                    promise.set_value();
                } else {
                    promise.set_value(decode(event));
                }
            } catch (...) {
                promise.set_exception(std::current_exception());
            }
        }

        void fail() override {
            if (!claimed.exchange(true))
                promise.set_exception(std::make_exception_ptr(cancelled()));
        }

        Decode decode;
        std::promise<Result> promise;
    };

    std::uint64_t add(std::shared_ptr<Operation> operation) {
        const std::lock_guard lock(mutex_);
        pending_.emplace(++last_tag_, std::move(operation));
        return last_tag_;
    }

    /// The caller still holds the operation, so that it is not destroyed under the lock.
    void remove(std::uint64_t tag) {
        const std::lock_guard lock(mutex_);
        pending_.erase(tag);
        if (pending_.empty()) all_done_.notify_all();
    }

    std::mutex mutex_;
    std::condition_variable all_done_;
    std::unordered_map<std::uint64_t, std::shared_ptr<Operation>> pending_;
    std::uint64_t last_tag_ = 0;
};

} // namespace rmqcore::detail
