// Where hooks and the logger are kept.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <utility>

namespace rmqcore::detail {

/// A value that is read often and replaced seldom. Readers hold no lock while they use it.
template <class T>
class Shared {
public:
    /// Null until the first change.
    std::shared_ptr<const T> get() const {
        if (!changed_) return nullptr;
        const std::lock_guard lock(mutex_);
        return value_;
    }

    template <class Edit>
    void change(Edit edit) {
        std::shared_ptr<const T> old; // Outlives the lock, as its destructor is the application's.
        const std::lock_guard lock(mutex_);
        auto next = value_ ? std::make_shared<T>(*value_) : std::make_shared<T>();
        edit(*next);
        old = std::exchange(value_, std::move(next));
        changed_ = true;
    }

private:
    mutable std::mutex mutex_;
    std::shared_ptr<const T> value_;
    std::atomic<bool> changed_{false};
};

} // namespace rmqcore::detail
