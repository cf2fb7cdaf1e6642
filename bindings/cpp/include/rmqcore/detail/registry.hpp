// The live clients of this process, for the sake of exit and fork.
#pragma once

#include <unistd.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <set>

#include "client.hpp"

namespace rmqcore::detail {

/// It is never freed. So in the child of a fork it keeps the inherited clients, whose threads and
/// locks are in an unknown state, from ever being torn down.
class Registry {
public:
    static std::shared_ptr<Client> make(const Config& config) {
        auto& registry = get();
        const std::lock_guard lock(registry.mutex_);
        auto watcher = registry.watcher_.lock();
        if (!watcher) registry.watcher_ = watcher = std::make_shared<Watcher>();
        return *registry.clients_.insert(std::make_shared<Client>(config, watcher)).first;
    }

    static void remove(const std::shared_ptr<Client>& client) {
        auto& registry = get();
        const std::lock_guard lock(registry.mutex_);
        registry.clients_.erase(client);
    }

    /// Producers flush side by side, so that all take one `close-timeout`.
    static void close_all() {
        auto* registry = newest_.load();
        if (!registry || registry->process_ != getpid()) return;
        std::unique_lock lock(registry->mutex_);
        const auto clients = registry->clients_;
        lock.unlock();
        for (const auto& client : clients) client->begin_exit();
        for (const auto& client : clients) client->finish_exit();
    }

private:
    explicit Registry(const Registry* inherited) : inherited_(inherited) {}

    static Registry& get() {
        auto* registry = newest_.load();
        if (registry && registry->process_ == getpid()) return *registry;
        std::unique_ptr<Registry> fresh(new Registry(registry));
        return newest_.compare_exchange_strong(registry, fresh.get()) ? *fresh.release()
                                                                      : *registry;
    }

    static inline std::atomic<Registry*> newest_{nullptr};

    const pid_t process_ = getpid();
    /// Keeps the parent's within sight of leak checkers.
    [[maybe_unused]] const Registry* const inherited_;
    std::mutex mutex_;
    std::set<std::shared_ptr<Client>> clients_;
    std::weak_ptr<Watcher> watcher_;
};

struct ExitHook {
    ~ExitHook() { Registry::close_all(); }
};

/// Made before any static client, so it sees only those that no destructor will close.
inline const ExitHook exit_hook;

} // namespace rmqcore::detail
