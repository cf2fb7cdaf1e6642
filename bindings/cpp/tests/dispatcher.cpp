// The dispatcher's tests, which run under ThreadSanitizer. They use no server.
#include "harness.hpp"

using detail::Dispatcher;

// The Rust library is not instrumented. ThreadSanitizer sees its calls of memcpy and free, but not
// the atomics and futexes that order them, so it would report races that do not exist. This ignores
// only the libc calls that the library itself makes; every access in the headers is still checked.
extern "C" const char* __tsan_default_suppressions() { return "called_from_lib:librmqcore.so\n"; }

namespace {

/// Makes real events: each wait for a closed client completes at once, with the tag it was given.
class EventSource {
public:
    EventSource() {
        const auto config = Producer::builder().set("endpoints", "127.0.0.1:1").build();
        const auto agent = detail::user_agent();
        detail::call(rmq_client_new, config.native_handle(), &agent, client_.out());
        detail::call(rmq_client_close, client_.get());
    }

    /// Does nothing once the dispatcher has released its queue.
    void emit(const Dispatcher& dispatcher, std::uint64_t first_tag, std::uint64_t count) const {
        for (auto tag = first_tag; tag < first_tag + count; ++tag) {
            rmq_client_wait_closed_async(client_.get(), dispatcher.queue(), tag, nullptr);
        }
    }

private:
    detail::Handle<rmq_client_release> client_;
};

std::shared_ptr<Dispatcher> start(Dispatcher::Options options, Dispatcher::Handler handler) {
    // Shared by all the tests, as it is by all the clients of a process.
    static const auto wake_socket = std::make_shared<detail::WakeSocket>();
    auto dispatcher = std::make_shared<Dispatcher>(nullptr, wake_socket, options, handler);
    dispatcher->start();
    return dispatcher;
}

void drain(Dispatcher& dispatcher) {
    dispatcher.finish(Wait::Clock::now() + wait_limit);
    dispatcher.join();
}

} // namespace

TEST(dispatcher, a_serial_dispatcher_needs_no_lock_in_its_handlers_and_tasks) {
    const EventSource source;
    const Recorder rounds;
    std::size_t calls = 0; // Not atomic, so any two calls that are not ordered are reported.
    const auto count = [&] {
        if (++calls % 20 == 0) rounds.add("done");
    };
    const auto dispatcher = start({1, false}, [&](auto&) { count(); });
    // Between rounds it parks, so the calls move from thread to thread.
    for (std::size_t round = 0; round < 100; ++round) {
        source.emit(*dispatcher, 1, 10);
        for (int i = 0; i < 10; ++i) dispatcher->post(count);
        rounds.first(round + 1);
    }
    drain(*dispatcher);
    CHECK(calls == 2000);
}

TEST(dispatcher, each_event_is_handled_once_and_the_concurrency_limit_is_reached_but_not_passed) {
    const EventSource source;
    const Recorder entered;
    std::vector<int> seen(1000);
    std::atomic<int> running{0}, excess{0};
    const auto dispatcher = start({8, true}, [&](const rmq_event_t& event) {
        ++seen.at(event.tag - 1);
        excess += ++running > 8;
        entered.add("in");
        entered.first(8);
        --running;
    });
    source.emit(*dispatcher, 1, seen.size());
    entered.first(seen.size());
    drain(*dispatcher);
    CHECK(excess == 0 && seen == std::vector<int>(seen.size(), 1));
}

TEST(dispatcher, the_watchdog_adds_workers_when_fast_handlers_start_to_block) {
    const EventSource source;
    const Recorder together, passed;
    const auto dispatcher = start({SIZE_MAX, true}, [&](const rmq_event_t& event) {
        if (event.tag <= 1000) return;
        together.add("in");
        together.first(10);
        passed.add("out");
    });
    source.emit(*dispatcher, 1, 1010);
    passed.first(10);
    drain(*dispatcher);
}

TEST(dispatcher, finish_and_abandon_may_race_with_events_and_tasks) {
    const EventSource source;
    for (std::size_t round = 0; round < 100; ++round) {
        const Recorder handled;
        const auto held = std::make_shared<int>();
        auto dispatcher = start({1 + round % 3, round % 4 == 0},
                                [handled, held](auto&) { handled.add("event"); });
        auto feeder = in_background([&] {
            source.emit(*dispatcher, 1, 20);
            dispatcher->post([held] {});
        });
        handled.first(1);
        if (round % 2 == 0) drain(*dispatcher);
        dispatcher->abandon();
        feeder.get();
        dispatcher.reset();
        // Every thread has let go of the dispatcher.
        eventually([&] { return held.use_count() == 1; });
    }
}

int main(int argc, char** argv) { return run_suite("dispatcher", argc > 1 ? argv[1] : ""); }
