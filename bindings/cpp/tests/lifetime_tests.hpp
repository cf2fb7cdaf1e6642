// Close, abort and the destructor.
#pragma once

#include "process.hpp"

TEST(local, close_is_legal_in_any_state) {
    const Gateway gateway;
    const SilentServer silent;
    Session unstarted(gateway.producer().build());
    unstarted.close();
    unstarted.close();
    CHECK_THROWS(Closed, unstarted.start());

    Session failed(silent.producer().set("startup-timeout", 50ms).build());
    CHECK_THROWS(Timeout, failed.start());
    failed.close_async().get();

    auto aborted = Session::connect(gateway.producer().build());
    aborted.abort();
    aborted.abort();
    aborted.close();
    aborted.close_async().get();
    CHECK_THROWS(Closed, aborted.client_id());
}

TEST(local, assignment_and_destruction_close_the_client) {
    const Gateway gateway;
    const Recorder events;
    const auto watched = [&](const std::string& name) {
        auto session = Session::connect(gateway.producer().build());
        session.on_event([=](auto& event) { events.add(name + ' ' + event.kind); }).detach();
        return session;
    };
    {
        auto session = watched("first");
        session = watched("second");
        CHECK_HAS(events.text(), "first closed");
    }
    CHECK_HAS(events.text(), "second closed");
}

TEST(local, the_destructor_gives_up_on_a_silent_server_and_logs_the_loss) {
    const Gateway gateway;
    const Recorder log;
    std::future<SendReceipt> unsent;
    {
        auto producer = Producer::connect(
            gateway.producer().set("close-timeout", 200ms).set("log-level", "warn").build());
        producer.set_logger(log.logger());
        gateway.freeze();
        unsent = producer.send_async({"orders", "a"});
    }
    CHECK(unsent.wait_for(0s) == std::future_status::ready);
    CHECK_THROWS(Closed, unsent.get());
    CHECK_HAS(log.text(), "not sent");
}

TEST(local, a_second_close_repeats_the_failure_and_the_destructor_does_not) {
    const std::function<void(Producer&)> closes[] = {
        [](Producer& producer) { producer.close(); },
        [](Producer& producer) { producer.close_async().get(); },
    };
    for (const auto& close : closes) {
        const Gateway gateway;
        const Recorder log;
        std::string failure;
        {
            auto producer = Producer::connect(
                gateway.producer().set("close-timeout", 200ms).set("log-level", "warn").build());
            producer.set_logger(log.logger());
            gateway.freeze();
            producer.send_async({"orders", "a"});
            failure = CHECK_THROWS(Timeout, close(producer)).what();
            CHECK(CHECK_THROWS(Timeout, close(producer)).what() == failure);
        }
        CHECK(log.text().find(failure) == std::string::npos);
    }
}

TEST(local, wait_closed_begins_no_close_and_does_not_report_its_failure) {
    const Gateway gateway;
    auto producer = Producer::connect(gateway.producer().set("close-timeout", 200ms).build());
    auto closed = in_background([&] { producer.wait_closed(wait_limit); });
    CHECK_THROWS(Timeout, producer.wait_closed(50ms));
    const CancelSource source;
    source.cancel();
    CHECK_THROWS(Cancelled, producer.wait_closed(source.token()));
    gateway.freeze();
    producer.send_async({"orders", "a"});
    CHECK(closed.wait_for(0s) == std::future_status::timeout);
    CHECK_THROWS(Timeout, producer.close());
    closed.get();
    producer.wait_closed();
}

TEST(local, abort_ends_wait_closed) {
    const SilentServer server;
    Session session(server.producer().build());
    auto closed = in_background([&] { session.wait_closed(wait_limit); });
    CHECK_THROWS(Timeout, session.wait_closed(50ms));
    session.abort();
    closed.get();
    session.wait_closed();
}

TEST(local, a_destroyed_client_lets_go_of_its_callbacks) {
    const Gateway gateway;
    const auto held = std::make_shared<int>();
    {
        auto producer = Producer::connect(gateway.producer().build());
        producer.set_logger([held](auto, auto&) {});
        producer.on_event([held](auto&) {}).detach();
        producer.register_key("custom.a", [held](auto&) { return true; });
        producer.add_send_hook([held](auto&) { return [held](auto&) {}; });
        producer.set("custom.a", 1);
        producer.send_async({"orders", "a"}).wait();
    }
    eventually([&] { return held.use_count() == 1; });
}

TEST(local, abort_warns_of_unsent_messages) {
    const Gateway gateway;
    const Recorder log;
    auto producer = Producer::connect(gateway.producer().set("log-level", "warn").build());
    producer.set_logger(log.logger());
    gateway.freeze();
    producer.send_async({"orders", "a"});
    producer.abort();
    CHECK_HAS(log.text(), "1 unsent");
}

/// Calls the producer from several threads, each until it finds it closed, while `end` runs twice.
inline void race_calls_with(const Gateway& gateway, const std::function<void(Producer&)>& end) {
    auto producer = Producer::connect(gateway.producer().build());
    producer.add_send_hook([](auto&) { return [](auto&) {}; });
    std::atomic<int> next{0};
    const std::function<void()> calls[] = {
        [&] { producer.send({"orders", "a"}); },
        [&] { producer.send_async({"orders", "a"}).get(); },
        [&] { producer.update_async({Update::set("max-attempts", 1 + ++next % 9)}).get(); },
        [&] {
            const auto watch = producer.on_change("max-attempts", [](auto&) {});
            producer.set_stack_trace_provider([] { return "none"; });
            producer.route_json("orders");
        },
    };
    const Recorder begun;
    std::vector<std::future<void>> threads;
    for (const auto& call : calls) {
        threads.push_back(in_background([&] {
            for (begun.add("one");; std::this_thread::sleep_for(1ms)) {
                try {
                    call();
                } catch (const Error& error) {
                    const auto code = error.code();
                    if (code == ErrorCode::Closed) return;
                    check(code == ErrorCode::Unsupported || code == ErrorCode::Cancelled ||
                              code == ErrorCode::InvalidHandle,
                          __FILE__, __LINE__, error.what());
                }
            }
        }));
    }
    begun.first(std::size(calls));
    for (int i = 0; i < 2; ++i) threads.push_back(in_background([&] { end(producer); }));
    for (auto& thread : threads) thread.get();
}

TEST(local, close_may_race_with_calls) {
    const Gateway gateway;
    for (int round = 0; round < 10; ++round) {
        race_calls_with(gateway, [](Producer& producer) {
            try {
                producer.close();
            } catch (const Error& error) {
                CHECK_HAS(error.what(), "not sent");
            }
        });
    }
}

TEST(local, abort_may_race_with_calls) {
    const Gateway gateway;
    for (int round = 0; round < 10; ++round) {
        race_calls_with(gateway, [](Producer& producer) { producer.abort(); });
    }
}
