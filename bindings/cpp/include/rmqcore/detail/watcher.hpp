// The one thread that waits for all the queues of a process that have none of their own.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "queue.hpp"

namespace rmqcore::detail {

class Sleeper {
public:
    virtual ~Sleeper() = default;

    /// Its queue may have events. False if it must be woken again.
    virtual bool wake() = 0;
};

/// Every watched queue rings the same socket. They are the idle ones, so a ring is rare, and it is
/// cheap enough to ask them all.
class Watcher {
public:
    Watcher() : thread_([state = state_] { state->run(); }) {}

    ~Watcher() {
        shutdown(state_->ends[1], SHUT_WR);
        thread_.get_id() == std::this_thread::get_id() ? thread_.detach() : thread_.join();
    }

    /// False if the process is out of descriptors.
    bool watch(const Queue& queue, std::weak_ptr<Sleeper> sleeper) {
        const std::lock_guard lock(state_->mutex);
        if (rmq_queue_set_wake_socket(queue.get(), state_->ends[1], nullptr) != RMQ_OK)
            return false;
        state_->sleepers[queue.get()] = std::move(sleeper);
        return true;
    }

    void forget(const Queue& queue) {
        const std::lock_guard lock(state_->mutex);
        rmq_queue_set_wake_socket(queue.get(), -1, nullptr);
        state_->sleepers.erase(queue.get());
    }

private:
    /// The thread's share, as it may itself drop the last reference to the watcher.
    struct State {
        State() {
            if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0) return;
            throw Error(ErrorCode::Internal,
                        "cannot make a socket pair: " + std::generic_category().message(errno));
        }
        ~State() {
            for (const int end : ends) close(end);
        }

        void run() {
            char rings[256];
            while (const auto count = ::read(ends[0], rings, sizeof rings)) {
                if (count < 0 && errno != EINTR) return;
                while (!wake_all()) std::this_thread::sleep_for(std::chrono::milliseconds(100));
            }
        }

        bool wake_all() {
            std::vector<std::shared_ptr<Sleeper>> all; // Outlives the lock.
            {
                const std::lock_guard lock(mutex);
                for (const auto& entry : sleepers) all.push_back(entry.second.lock());
            }
            bool woken = true;
            for (const auto& sleeper : all) woken = (!sleeper || sleeper->wake()) && woken;
            return woken;
        }

        int ends[2];
        std::mutex mutex;
        std::map<rmq_queue_t, std::weak_ptr<Sleeper>> sleepers;
    };

    const std::shared_ptr<State> state_ = std::make_shared<State>();
    std::thread thread_;
};

} // namespace rmqcore::detail
