// Declares and runs tests. They mostly wait, so all those of a suite run at once.
#pragma once

#include <unistd.h>

#include <condition_variable>
#include <iostream>
#include <rmqcore/rmqcore.hpp>
#include <thread>

using namespace rmqcore;
using namespace std::chrono_literals;

#define TEST(suite, name)                                                                          \
    static void name();                                                                            \
    static const bool name##_added = add_test(#suite, #name, name);                                \
    static void name()

#define CHECK(...) check(static_cast<bool>(__VA_ARGS__), __FILE__, __LINE__, #__VA_ARGS__)
#define CHECK_HAS(text, part) check_has(text, part, __FILE__, __LINE__)
/// Gives the exception.
#define CHECK_THROWS(code, ...)                                                                    \
    check_throws(ErrorCode::code, [&] { (void)(__VA_ARGS__); }, __FILE__, __LINE__)

/// How long a test waits for what must happen. Timeouts that must not fire are far longer.
inline constexpr auto wait_limit = 60s;

struct Test {
    std::string suite;
    std::string name;
    void (*run)();
};

inline std::vector<Test> tests;

inline bool add_test(const char* suite, const char* name, void (*run)()) {
    tests.push_back({suite, name, run});
    return true;
}

inline void check(bool holds, const char* file, int line, const std::string& what) {
    if (!holds) throw std::logic_error(file + (':' + std::to_string(line)) + ": " + what);
}

inline void check_has(const std::string& text, const std::string& part, const char* file,
                      int line) {
    check(text.find(part) != std::string::npos, file, line, '"' + part + "\" is not in: " + text);
}

inline Error check_throws(ErrorCode code, const std::function<void()>& work, const char* file,
                          int line) {
    try {
        work();
    } catch (const Error& error) {
        check(error.code() == code, file, line,
              std::string("threw ") + to_string(error.code()) + ": " + error.what());
        return error;
    }
    check(false, file, line, std::string("did not throw ") + to_string(code));
    std::abort();
}

/// What callbacks have said, for a test to wait on. Copies share it, so a callback may hold one.
class Recorder {
public:
    using Lines = std::vector<std::string>;

    void add(std::string line) const {
        const std::lock_guard lock(state_->mutex);
        state_->lines.push_back(std::move(line));
        state_->grown.notify_all();
    }

    Lines lines() const { return first(0); }

    /// Waits until there are `count` lines or more, and gives them all.
    Lines first(std::size_t count) const {
        return until(std::to_string(count) + " lines",
                     [&] { return state_->lines.size() >= count; });
    }

    /// Waits for a line that contains `part`.
    std::string await(const std::string& part) const {
        std::string found;
        until('"' + part + '"', [&] {
            for (const auto& line : state_->lines) {
                if (line.find(part) != std::string::npos) found = line;
            }
            return !found.empty();
        });
        return found;
    }

    std::string text() const { return join(lines()); }

    Logger logger() const {
        return [*this](LogLevel level, const std::string& line) {
            add(to_string(level) + (' ' + line));
        };
    }

private:
    struct State {
        std::mutex mutex;
        std::condition_variable grown;
        Lines lines;
    };

    static std::string join(const Lines& all) {
        std::string joined;
        for (const auto& line : all) joined += line + '\n';
        return joined;
    }

    Lines until(const std::string& what, const std::function<bool()>& holds) const {
        std::unique_lock lock(state_->mutex);
        if (state_->grown.wait_for(lock, wait_limit, holds)) return state_->lines;
        throw std::logic_error("waited in vain for " + what + ", after: " + join(state_->lines));
    }

    std::shared_ptr<State> state_ = std::make_shared<State>();
};

/// For a condition that nothing signals.
inline void eventually(const std::function<bool()>& holds) {
    const auto deadline = Wait::Clock::now() + wait_limit;
    while (!holds()) {
        CHECK(Wait::Clock::now() < deadline);
        std::this_thread::sleep_for(10ms);
    }
}

inline std::future<void> in_background(std::function<void()> work) {
    return std::async(std::launch::async, std::move(work));
}

inline std::string variable(const std::string& name) {
    if (const char* value = std::getenv(name.c_str())) return value;
    throw std::logic_error(name + " is not set; run the tests through make");
}

/// Runs the tests of `suite` whose names contain `filter`.
inline int run_suite(const std::string& suite, const std::string& filter) {
    std::vector<std::pair<const Test*, std::future<void>>> running;
    for (const auto& test : tests) {
        if (test.suite == suite && test.name.find(filter) != std::string::npos) {
            running.emplace_back(&test, in_background(test.run));
        }
    }
    const auto deadline = Wait::Clock::now() + (suite == "full" ? 10 : 3) * wait_limit;
    std::size_t failed = 0;
    bool hung = false;
    for (auto& [test, outcome] : running) {
        try {
            if (outcome.wait_until(deadline) != std::future_status::ready) {
                hung = true;
                throw std::logic_error("it hangs");
            }
            outcome.get();
            std::cout << "ok     " << test->name << std::endl;
        } catch (const std::exception& error) {
            ++failed;
            std::cout << "FAILED " << test->name << ": " << error.what() << std::endl;
        }
    }
    std::cout << running.size() - failed << " passed, " << failed << " failed" << std::endl;
    if (hung) _exit(1);
    return failed > 0 || running.empty();
}
