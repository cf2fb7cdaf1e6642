// Timeouts and tokens, against servers that never answer and timeouts of half an hour.
#pragma once

#include "process.hpp"

TEST(local, a_timeout_or_deadline_ends_a_start) {
    const SilentServer server;
    const auto config = server.producer().build();
    CHECK(CHECK_THROWS(Timeout, Producer::connect(config, 50ms)).retriable());
    CHECK_THROWS(Timeout, Producer::connect(config, Wait::Clock::now() + 50ms));
    CHECK_THROWS(Timeout, Producer::connect(config, -1s));
    CHECK(!Wait(std::chrono::hours::max()).deadline());
}

TEST(local, a_token_ends_blocking_and_asynchronous_calls) {
    const SilentServer server;
    const CancelSource source;
    // Two, since a second start of one client fails at once.
    const auto config = server.producer().set("close-timeout", 100ms).build();
    Session session(config), other(config);
    auto blocking = in_background([&] { session.start({1h, source.token()}); });
    server.await_connection();
    auto future = other.start_async(source.token());
    source.cancel();
    CHECK_THROWS(Cancelled, blocking.get());
    CHECK_THROWS(Cancelled, future.get());
    CHECK_THROWS(Cancelled, session.start(source.token()));
}

TEST(local, senders_who_wait_for_room_can_give_up) {
    const Gateway gateway;
    auto producer = Producer::connect(gateway.producer().set("buffer.max-messages", 1).build());
    gateway.freeze();
    auto buffered = producer.send_async({"orders", "fills the buffer"});

    const CancelSource source;
    std::vector<std::future<void>> waiting;
    for (int i = 0; i < 3; ++i) {
        waiting.push_back(in_background([&] { producer.send({"orders", "a"}, source.token()); }));
    }
    CHECK_THROWS(Timeout, producer.send_async({"orders", "b"}, 100ms));
    CHECK_THROWS(Timeout, producer.flush(50ms));
    source.cancel();
    for (auto& sender : waiting) CHECK_THROWS(Cancelled, sender.get());
    producer.abort();
    CHECK_THROWS(Cancelled, buffered.get());
}

TEST(local, a_timeout_ends_send_many_and_its_observers_hear_it) {
    const Gateway gateway;
    const Recorder heard;
    auto producer = Producer::connect(gateway.producer().set("buffer.max-messages", 2).build());
    producer.add_send_hook([=](auto&) {
        return [=](const SendResult& result) { heard.add(to_string(result.error()->code())); };
    });
    gateway.freeze();
    CHECK_THROWS(Timeout, producer.send_many(std::vector<Message>(4, {"orders", "a"}), 100ms));
    CHECK(heard.lines() == Recorder::Lines(4, "RMQ_ERR_TIMEOUT"));
    producer.abort();
}

inline SendHook note_failures(const Recorder& heard) {
    return [=](const Message& message) {
        return [=, body = message.body](const SendResult& result) {
            heard.add(body + ' ' + to_string(result.error()->code()));
        };
    };
}

inline void await_waiting(const Producer& producer, std::uint64_t count) {
    eventually([&] { return producer.statistics().at("waiting_messages") == count; });
}

// A standalone gateway stores no messages, so Unsupported tells that one has reached it.
TEST(local, a_sender_that_gives_up_waiting_for_room_withdraws_its_message) {
    const Gateway gateway;
    const Recorder heard;
    auto producer = Producer::connect(gateway.producer().set("buffer.max-messages", 1).build());
    producer.add_send_hook(note_failures(heard));
    gateway.freeze();
    producer.send_async({"orders", "buffered"});
    const CancelSource source;
    auto sender = in_background([&] { producer.send_async({"orders", "token"}, source.token()); });
    await_waiting(producer, 1);
    source.cancel();
    CHECK_THROWS(Cancelled, sender.get());
    CHECK_THROWS(Timeout, producer.send_async({"orders", "late"}, 200ms));
    gateway.thaw();
    producer.flush(wait_limit);
    producer.close();
    CHECK(producer.statistics().at("send_calls") == 1);
    CHECK(heard.lines() == Recorder::Lines{"token RMQ_ERR_CANCELLED", "late RMQ_ERR_TIMEOUT",
                                           "buffered RMQ_ERR_UNSUPPORTED"});
}

TEST(local, flush_and_close_cover_senders_that_wait_for_room) {
    for (const bool closes : {false, true}) {
        const Gateway gateway;
        auto producer = Producer::connect(gateway.producer()
                                              .set("buffer.max-messages", 1)
                                              .set("close-timeout", wait_limit)
                                              .build());
        gateway.freeze();
        producer.send_async({"orders", "buffered"});
        auto blocking = in_background([&] { producer.send({"orders", "a"}, wait_limit); });
        auto held = in_background([&] { producer.send_async({"orders", "b"}, wait_limit).get(); });
        await_waiting(producer, 2);
        auto ending = closes ? producer.close_async() : producer.flush_async();
        gateway.thaw();
        CHECK(ending.wait_for(wait_limit) == std::future_status::ready);
        CHECK(producer.statistics().at("send_failures") == 3);
        CHECK_THROWS(Unsupported, blocking.get());
        CHECK_THROWS(Unsupported, held.get());
    }
}

TEST(local, a_failed_wait_for_room_throws_and_its_observers_hear_it_once) {
    const Gateway gateway;
    const Recorder heard;
    auto producer = Producer::connect(gateway.producer().set("buffer.max-messages", 1).build());
    gateway.freeze();
    producer.send_async({"orders", "buffered"});
    // The buffered message keeps its own, long timeout.
    producer.set("send-timeout", 2s, wait_limit);
    producer.add_send_hook(note_failures(heard));
    CHECK_THROWS(BufferFull, producer.send_async({"orders", "waiting"}, wait_limit));
    producer.abort();
    CHECK(heard.lines() == Recorder::Lines{"waiting RMQ_ERR_BUFFER_FULL"});
}

TEST(local, a_close_goes_on_after_its_wait_and_reports_what_was_lost) {
    const Gateway gateway;
    auto producer = Producer::connect(gateway.producer().set("close-timeout", 500ms).build());
    gateway.freeze();
    auto unsent = producer.send_async({"orders", "a"});
    const CancelSource source;
    source.cancel();
    CHECK_THROWS(Cancelled, producer.close(source.token()));
    CHECK_THROWS(Closed, unsent.get());
}

TEST(local, a_timeout_or_token_ends_the_wait_of_a_close_for_a_stuck_callback) {
    const Gateway gateway;
    const Recorder steps;
    auto session = Session::connect(gateway.producer().build());
    const auto stick = [=](auto&) {
        steps.add("stuck");
        try {
            steps.await("freed");
        } catch (const std::logic_error&) {
            steps.add("waited out");
        }
    };
    session.on_change("max-attempts", stick).detach();
    session.set("max-attempts", 4);
    steps.await("stuck");
    session.close_async().get();

    const CancelSource source;
    auto cancellable = in_background([&] { session.close(source.token()); });
    const auto may_end_early = [](const std::function<void()>& close) {
        try {
            close();
        } catch (const Error& error) {
            CHECK(error.code() == ErrorCode::Timeout || error.code() == ErrorCode::Cancelled);
        }
    };
    may_end_early([&] { session.close(300ms); });
    source.cancel();
    may_end_early([&] { cancellable.get(); });
    const auto seen = steps.lines();
    steps.add("freed");
    CHECK(seen == Recorder::Lines{"stuck"});
}
