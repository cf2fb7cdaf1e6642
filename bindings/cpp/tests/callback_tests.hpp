// Validators, listeners, providers, loggers and hooks.
#pragma once

#include "process.hpp"

TEST(local, listeners_hear_changes_in_order_though_one_throws) {
    const Gateway gateway;
    const Recorder heard, log;
    auto session = Session::connect(gateway.producer().set("log-level", "warn").build());
    session.set_logger(log.logger());
    session.register_key("custom.n");
    CHECK_THROWS(AlreadyRegistered, session.register_key("custom.n", [](auto&) { return true; }));
    CHECK_THROWS(NotDynamic, session.on_change("custom.other", [](auto&) {}));
    session.on_change("custom.n", [](auto&) { throw std::runtime_error("two\nlines"); }).detach();
    const auto watch = session.on_change("custom.n", [=](const Change& change) {
        heard.add(change.key + ' ' + change.old_value.value_or("-") + '>' +
                  change.new_value.value_or("-"));
    });

    Recorder::Lines expected;
    std::string old = "-";
    for (int n = 0; n < 50; old = std::to_string(n++)) {
        session.set("custom.n", n);
        expected.push_back("custom.n " + old + '>' + std::to_string(n));
    }
    session.erase("custom.n");
    expected.push_back("custom.n 49>-");
    session.close();
    CHECK(heard.first(51) == expected);
    log.await("warn a listener threw: two lines");
}

TEST(local, a_watch_ends_its_listener_and_may_outlive_the_client) {
    const Gateway gateway;
    const Recorder heard;
    Watch once, lasting;
    auto session = Session::connect(gateway.producer().build());
    once = session.on_change("max-attempts", [&](auto&) {
        once.reset();
        heard.add("once");
    });
    lasting = session.on_change("max-attempts", [&](auto&) { heard.add("lasting"); });
    session.set("max-attempts", 5);
    session.set("max-attempts", 6);
    CHECK(heard.first(3) == Recorder::Lines{"once", "lasting", "lasting"});
}

TEST(local, a_validator_refuses_by_returning_false_or_throwing_anything) {
    const Gateway gateway;
    auto session = Session::connect(gateway.producer().build());
    session.register_key("custom.word", [&](const std::string& word) {
        if (word == "reason") throw std::runtime_error("not today");
        if (word == "bytes") throw std::runtime_error("not \xff text");
        if (word == "number") throw 7;
        return word == session.client_id();
    });
    CHECK_HAS(CHECK_THROWS(PreconditionFailed, session.set("custom.word", "reason")).what(),
              "not today");
    CHECK_HAS(CHECK_THROWS(PreconditionFailed, session.set("custom.word", "bytes")).what(),
              "not \uFFFD text");
    for (const auto* word : {"number", "other"}) {
        CHECK_THROWS(PreconditionFailed, session.set("custom.word", word));
    }
    CHECK(!session.config().get("custom.word"));
    session.set("custom.word", session.client_id());
    CHECK(session.config().get("custom.word") == session.client_id());
}

TEST(local, a_listener_may_update_the_client_and_close_it) {
    const Gateway gateway;
    const Recorder heard;
    auto session = Session::connect(gateway.producer().build());
    const auto watch = session.on_change("max-attempts", [&](const Change& change) {
        if (change.new_value == "4")
            return session.update_async({Update::set("max-attempts", 5)}).get();
        session.close();
        heard.add("closed");
    });
    session.set("max-attempts", 4);
    heard.await("closed");
    CHECK_THROWS(Closed, session.route_json("orders"));
}

TEST(local, calls_that_block_hold_up_no_others_even_after_quick_ones) {
    const SilentServer server;
    for (const std::size_t burst : {1U, 10U}) {
        Session session(server.producer().build());
        session.register_key("custom.n");
        const Recorder together, passed;
        std::atomic<int> calls{0};
        const auto dispatcher = std::make_shared<detail::Dispatcher>(
            nullptr, std::make_shared<detail::WakeSocket>(),
            detail::Dispatcher::Options{SIZE_MAX, true}, [&calls, together, passed](auto&) {
                if (++calls <= 200) return;
                together.add("in");
                together.first(10);
                passed.add("out");
            });
        dispatcher->start();
        for (std::size_t i = 0; i < burst; ++i) {
            detail::call(rmq_client_listen, session.native_handle(), detail::str("custom.n"),
                         dispatcher->queue(), 1U, nullptr);
        }
        for (std::size_t i = 0; i < 210 / burst; ++i) session.set("custom.n", i);
        passed.first(10);
        dispatcher->finish(Wait::Clock::now() + wait_limit);
        dispatcher->join();
    }
}

TEST(local, a_validator_may_close_the_client) {
    const Gateway gateway;
    const Recorder heard;
    auto session = Session::connect(gateway.producer().build());
    session.register_key("custom.a", [&](auto&) {
        session.close();
        heard.add("closed");
        return true;
    });
    CHECK_THROWS(Closed, session.set("custom.a", 1));
    heard.await("closed");
}

TEST(local, a_listener_may_destroy_the_client) {
    const Gateway gateway;
    const Recorder heard, caller;
    auto session = std::make_unique<Session>(Session::connect(gateway.producer().build()));
    const auto watch = session->on_change("max-attempts", [&, heard, caller](auto&) {
        caller.await("returned");
        session.reset();
        heard.add("destroyed");
    });
    session->set("max-attempts", 4);
    caller.add("returned");
    heard.await("destroyed");
}

TEST(local, a_stuck_logger_and_validator_hold_up_nothing_else) {
    const Gateway gateway;
    const Recorder stuck, release, heard;
    const auto stick = [=](const char* who) {
        stuck.add(who);
        release.await("go");
    };
    {
        Session session(
            gateway.producer().set("log-level", "trace").set("callback-timeout", 5s).build());
        session.set_logger([=](auto, auto&) { stick("logger"); });
        session.start();
        session.register_key("custom.free", [](auto&) { return true; });
        session.on_change("custom.free", [=](auto&) { heard.add("free"); }).detach();
        session.register_key("custom.stuck", [=](auto&) { return stick("validator"), true; });
        const CancelSource source;
        auto update = session.update_async({Update::set("custom.stuck", 1)}, source.token());
        stuck.await("logger");
        stuck.await("validator");
        CHECK_HAS(session.route_json("refunds"), "refunds");
        source.cancel();
        CHECK_THROWS(Cancelled, update.get());
        session.set("custom.free", 1);
        heard.await("free");
    }
    CHECK(stuck.lines().size() == 2);
    release.add("go");
}

TEST(local, the_core_caps_stuck_validators_until_they_return) {
    const SilentServer server;
    const Recorder stuck, log;
    // Not a Recorder, whose wait would end by itself before a slow machine has reached the cap.
    std::promise<void> release;
    const auto released = release.get_future().share();
    Session session(
        server.producer().set("log-level", "warn").set("callback-timeout", 20ms).build());
    session.set_logger(log.logger());
    // Each validator runs one call at a time, so it takes 257 keys to pass the cap.
    const auto add_key = [&] {
        const auto key = "custom.k" + std::to_string(stuck.lines().size());
        session.register_key(key, [=](auto&) { return stuck.add(key), released.wait(), false; });
        return key;
    };
    const auto refusal = [&](const std::string& key) -> std::string {
        return CHECK_THROWS(PreconditionFailed, session.set(key, 1)).what();
    };
    for (std::size_t count = 0; count < 256; ++count) {
        // A request that expires before its claim is skipped.
        for (const auto key = add_key(); stuck.lines().size() == count;) refusal(key);
    }
    const auto last = add_key();
    eventually([&] { return refusal(last).find("have not returned") != std::string::npos; });
    log.await("warn a validator was not called: 256 earlier calls");
    CHECK(stuck.lines().size() == 256);
    release.set_value();
    eventually([&] { return refusal(last), stuck.lines().size() > 256; });
}

TEST(local, the_sdks_warnings_follow_a_change_of_log_level) {
    const SilentServer server;
    const Recorder log;
    Session session(server.producer().build());
    session.set_logger(log.logger());
    session.register_key("custom.a", [](auto& word) -> bool { throw std::range_error(word); });
    for (const auto* level : {"off", "warn", "error"}) {
        session.set("log-level", level);
        CHECK_THROWS(PreconditionFailed, session.set("custom.a", level));
    }
    session.close();
    CHECK_HAS(log.text(), "warn a validator threw: warn");
    CHECK(log.text().find("threw: off") == std::string::npos);
    CHECK(log.text().find("threw: error") == std::string::npos);
}

TEST(local, events_have_typed_fields) {
    Gateway gateway;
    const TemporaryFolder folder;
    const Recorder heard;
    folder.write("producer.properties", "max-attempts=4\n");
    Session session(gateway.producer().load_dir(folder.path).set("close-timeout", 100ms).build());
    const auto watch = session.on_event([=](const SessionEvent& event) {
        auto line = '<' + event.kind + ' ' + event.client_id + event.address + event.topic;
        for (const auto& key : event.changed) line += key;
        for (const auto& key : event.needs_restart) line += " restart " + key;
        for (const auto& entry : event.values) line += entry.first;
        heard.add(line + event.command + (event.reason.empty() ? ">" : " with a reason>"));
    });
    session.start();
    heard.await("<ready " + session.client_id() + '>');
    heard.await("<connected " + gateway.endpoint + '>');
    heard.await("<route-changed orders>");
    heard.await("<server-settings server.");
    gateway.rmqctl({"client", "stack", session.client_id()});
    heard.await("<command stack-trace>");
    folder.write("producer.properties", "max-attempts=6\nnamespace=other\n");
    const auto result = session.reload();
    CHECK(result.changed().size() == 1 && result.needs_restart().size() == 1);
    CHECK_HAS(result.changed()[0], "max-attempts");
    CHECK_HAS(result.needs_restart()[0], "namespace");
    heard.await("<reloaded " + result.changed()[0] + " restart " + result.needs_restart()[0] + '>');
    gateway.kill();
    heard.await("<disconnected " + gateway.endpoint + " with a reason>");
}

TEST(local, events_and_logs_have_arrived_when_close_returns) {
    const Gateway gateway;
    const Recorder events, log;
    Session session(gateway.producer().set("log-level", "info").build());
    session.set_logger(log.logger());
    const auto watch =
        session.on_event([=](const SessionEvent& event) { events.add(event.kind + event.json); });
    session.start_async().get();
    session.close();
    CHECK_HAS(events.text(), R"(ready{"event":"ready","client_id":")" + session.client_id());
    CHECK(events.lines().back() == R"(closed{"event":"closed"})");
    CHECK_HAS(log.lines().back(), "closed");
}

TEST(local, the_credential_provider_is_asked_again_may_throw_and_its_secret_is_not_logged) {
    const Gateway gateway;
    const Recorder asked, log;
    Session session(gateway.producer().set("log-level", "trace").build());
    session.set_logger(log.logger());
    session.set_credential_provider([] { return Credentials{"replaced", "secret"}; });
    session.set_credential_provider([=] {
        asked.add("once more");
        if (asked.lines().size() > 1) throw std::runtime_error("the vault is down");
        Credentials credentials("provided", "hush");
        credentials.lifetime = 100ms;
        return credentials;
    });
    session.start();
    log.await("the credential provider threw: the vault is down");
    const auto headers = session.signed_headers();
    CHECK_HAS(Properties(headers.begin(), headers.end()).at("authorization"), "provided");
    CHECK(log.text().find("hush") == std::string::npos);
}

TEST(local, an_operator_gets_the_stacks_that_the_provider_gives) {
    const Gateway gateway;
    auto session = Session::connect(gateway.producer().build());
    session.set_stack_trace_provider([] { return "frame one"; });
    CHECK_HAS(gateway.rmqctl({"client", "stack", session.client_id()}), "frame one");
}

TEST(local, every_kind_of_send_tells_its_observers_of_a_failure) {
    const Gateway gateway;
    const Recorder heard;
    auto producer = Producer::connect(gateway.producer().build());
    producer.add_send_hook([](auto&) -> SendObserver { throw std::runtime_error("a bad hook"); });
    for (const std::string name : {"outer", "inner"}) {
        producer.add_send_hook([=](auto&) {
            return [=](const SendResult& result) {
                heard.add(name + ' ' + to_string(result.error()->code()));
                throw std::runtime_error("a bad observer");
            };
        });
    }
    CHECK_THROWS(Unsupported, producer.send({"orders", "a"}));
    CHECK_THROWS(Unsupported, producer.send_async({"orders", "a"}).get());
    CHECK_THROWS(Unsupported, producer.send_many({{"orders", "a"}}).at(0).value());
    CHECK_THROWS(InvalidMessage, producer.send_async({"orders", ""}));
    const std::string inner = "inner RMQ_ERR_UNSUPPORTED", outer = "outer RMQ_ERR_UNSUPPORTED";
    CHECK(heard.lines() == Recorder::Lines{inner, outer, inner, outer, inner, outer,
                                           "inner RMQ_ERR_INVALID_MESSAGE",
                                           "outer RMQ_ERR_INVALID_MESSAGE"});
}
