// MockCluster and health, and what else needs messages to flow but no RocketMQ.
#pragma once

#include <rmqcore/mock_cluster.hpp>

#include "process_tests.hpp"

inline Server on(const MockCluster& mock) { return {mock.endpoints()}; }

inline Recorder::Lines bodies_of(const std::vector<ReceivedMessage>& messages) {
    Recorder::Lines all;
    for (const auto& message : messages) all.push_back(message.body);
    return all;
}

TEST(local, the_mock_gives_what_was_sent_and_what_a_group_has_left) {
    const MockCluster mock;
    CHECK(mock.messages("orders").empty());
    auto producer = Producer::connect(on(mock).producer().build());
    Message message("orders", std::string("a\0b", 3));
    message.tag = "paid";
    message.keys = {"order-1"};
    message.properties["region"] = "eu";
    const auto receipt = producer.send(message);
    producer.send({"orders", "second"});

    const auto stored = mock.messages("orders").at(0);
    CHECK(stored.message_id == receipt.message_id && stored.body == message.body);
    CHECK(stored.tag == "paid" && stored.keys == message.keys);
    CHECK(stored.properties == message.properties);

    auto consumer = SimpleConsumer::connect(on(mock).consumer(ClientType::SimpleConsumer).build());
    CHECK_THROWS(InvalidArgument, consumer.ack(stored));
    consumer.ack(consumer.receive(1).at(0));
    CHECK(bodies_of(mock.backlog("orders", "workers")) == Recorder::Lines{"second"});
    CHECK(mock.backlog("orders", "others").size() == 2 && mock.messages("orders").size() == 2);
}

TEST(local, the_mock_follows_its_options_and_declared_topics) {
    MockOptions options;
    options.brokers = 2;
    options.auto_create = false;
    options.max_bytes = 1 << 20;
    MockCluster mock(options);
    mock.create_topic("orders");
    mock.create_topic("payments", "fifo", 3);
    auto producer = Producer::connect(on(mock).producer().build());
    CHECK(producer.route("orders").queues.size() == 8);
    CHECK(producer.route("payments").queues.size() == 6);
    CHECK_THROWS(InvalidMessage, producer.send({"payments", "no message group"}));
    CHECK_THROWS(TopicNotFound, producer.send({"refunds", "a"}));
    for (const char letter : {'a', 'b', 'c'}) {
        producer.send({"orders", std::string(400'000, letter)});
    }
    CHECK(mock.messages("orders").at(0).body[0] == 'b');

    const auto endpoints = mock.endpoints();
    options.port =
        static_cast<std::uint32_t>(std::stoi(endpoints.substr(endpoints.rfind(':') + 1)));
    CHECK_HAS(CHECK_THROWS(Unavailable, MockCluster(options)).what(), std::to_string(options.port));
}

TEST(local, a_mock_group_sets_the_attempts_and_the_backoff_which_advance_skips) {
    MockCluster mock;
    MockGroup group;
    group.max_attempts = 2;
    group.backoff = 1h;
    mock.create_group("workers", group);
    const Recorder heard;
    const auto config = on(mock).consumer(ClientType::PushConsumer).build();
    const auto fail = [=](const ReceivedMessage& message) {
        heard.add(std::to_string(message.delivery_attempt));
        return ConsumeResult::Failure;
    };
    auto consumer = PushConsumer::connect(config, fail);
    Producer::connect(on(mock).producer().build()).send({"orders", "poison"});
    heard.first(1);
    consumer.close(); // It waits for the nack, which the clock must not overtake.

    mock.advance(50min);
    consumer = PushConsumer::connect(config, fail);
    std::this_thread::sleep_for(200ms);
    CHECK(heard.lines().size() == 1);
    mock.advance(10min);
    eventually([&] { return !mock.messages("%DLQ%workers").empty(); });
    CHECK(heard.lines() == Recorder::Lines{"1", "2"});
    CHECK(mock.messages("%DLQ%workers").at(0).original_topic == "orders");
}

TEST(local, a_mock_group_may_be_fifo_or_exclusive) {
    MockCluster mock;
    MockGroup fifo, exclusive;
    fifo.fifo = exclusive.exclusive = true;
    mock.create_group("in-order", fifo);
    mock.create_group("workers", exclusive);
    auto builder = on(mock).consumer(ClientType::SimpleConsumer);
    const auto is_fifo = [&](const char* group) {
        const auto consumer = SimpleConsumer::connect(builder.set("group", group).build());
        return consumer.config().get("server.fifo") == "true";
    };
    CHECK(is_fifo("in-order") && !is_fifo("workers"));

    const auto lite = builder.set("lite", true).build();
    const Recorder evicted;
    auto first = SimpleConsumer::connect(lite), second = SimpleConsumer::connect(lite);
    const auto watch = first.on_event([=](const auto& event) { evicted.add(event.lite_topic); });
    first.subscribe_lite("chat-1");
    second.subscribe_lite("chat-1");
    evicted.await("chat-1");
}

TEST(local, a_fault_refuses_delays_or_loses_the_reply) {
    MockCluster mock;
    auto producer = Producer::connect(on(mock).producer().build());
    MockFault refusal("SendMessage"), loss("SendMessage"), stall("SendMessage");
    refusal.topic = "refunds";
    refusal.rocketmq_code = 40300;
    mock.inject(refusal);
    CHECK(CHECK_THROWS(Unauthorized, producer.send({"refunds", "a"})).rocketmq_code() == 40300);

    loss.lose_reply = true;
    loss.times = 1;
    mock.inject(loss);
    producer.send({"orders", "twice"});
    CHECK(bodies_of(mock.messages("orders")) == Recorder::Lines{"twice", "twice"});

    stall.delay = 30min;
    mock.inject(stall);
    auto held = producer.send_async({"orders", "held"});
    CHECK(held.wait_for(200ms) == std::future_status::timeout);
    mock.clear_faults();
    held.get();
    producer.send({"refunds", "b"});
}

TEST(local, the_mock_refuses_bad_arguments) {
    const auto with = [](auto field, auto value) {
        MockOptions options;
        options.*field = value;
        return options;
    };
    CHECK_THROWS(InvalidArgument, MockCluster(with(&MockOptions::brokers, 27U)));
    CHECK_THROWS(InvalidArgument, MockCluster(with(&MockOptions::port, 65536U)));
    CHECK_THROWS(InvalidArgument, MockCluster(with(&MockOptions::max_bytes, 1U)));

    MockCluster mock;
    CHECK_THROWS(InvalidArgument, mock.create_topic("no spaces"));
    CHECK_HAS(CHECK_THROWS(InvalidArgument, mock.create_topic("a", "ordered")).what(), "fifo");
    CHECK_THROWS(InvalidArgument, mock.create_group(""));
    CHECK_THROWS(InvalidArgument, mock.messages(""));
    CHECK_THROWS(InvalidArgument, mock.advance(-1ms));
    CHECK_THROWS(InvalidArgument, mock.advance(std::chrono::milliseconds::max()));
    MockGroup group;
    // The second would be one second in 32 bits.
    for (const auto backoff : {-1ms, 0x1'0000'0000ms + 1s}) {
        group.backoff = backoff;
        CHECK_HAS(CHECK_THROWS(InvalidArgument, mock.create_group("a", group)).what(), "backoff");
    }
    CHECK_HAS(CHECK_THROWS(InvalidArgument, mock.inject(MockFault("Send"))).what(), "SendMessage");
    MockFault fault("SendMessage");
    CHECK_HAS(CHECK_THROWS(InvalidArgument, mock.inject(fault)).what(), "does nothing");
    fault.delay = -1ms;
    CHECK_HAS(CHECK_THROWS(InvalidArgument, mock.inject(fault)).what(), "negative");
}

TEST(local, a_mock_moves_and_ends_with_its_owner) {
    MockCluster first;
    auto producer = Producer::connect(on(first).producer().set("close-timeout", 100ms).build());
    MockCluster second(std::move(first));
    CHECK_THROWS(InvalidHandle, first.endpoints());
    CHECK_THROWS(InvalidHandle, first.messages("orders"));
    CHECK_THROWS(InvalidHandle, first.restart_proxy());
    producer.send({"orders", "a"});
    CHECK(second.messages("orders").size() == 1);

    second = MockCluster();
    CHECK(second.messages("orders").empty());
    eventually([&] { return producer.health().status == HealthStatus::Unhealthy; });
}

TEST(local, a_restart_breaks_connections_and_keeps_messages) {
    MockCluster mock;
    auto producer = Producer::connect(on(mock).producer().build());
    producer.send({"orders", "before"});
    mock.restart_proxy();
    eventually([&] { return producer.statistics().at("disconnects") > 0; });
    producer.send({"orders", "after"});
    CHECK(bodies_of(mock.messages("orders")) == Recorder::Lines{"before", "after"});
}

TEST(scenario, forks_with_a_mock) {
    auto mock = std::make_unique<MockCluster>();
    const auto parents = on(*mock);
    auto producer = Producer::connect(parents.producer().build());
    producer.send({"orders", "before"});

    await_sleep_of_other_threads();
    const auto child = fork();
    if (child == 0) {
        CHECK_THROWS(Forked, mock->messages("orders"));
        CHECK_THROWS(Forked, mock->stop_proxy());
        CHECK_THROWS(Forked, producer.health());
        mock.reset();
        Producer::connect(parents.producer().build()).send({"orders", "child"});
        CHECK(MockCluster().messages("orders").empty());
        std::exit(0);
    }
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    producer.send({"orders", "after"});
    CHECK(bodies_of(mock->messages("orders")) == Recorder::Lines{"before", "child", "after"});
    CHECK(producer.statistics().at("disconnects") == 0);
    std::puts("unharmed");
}

TEST(local, a_forked_child_cannot_call_or_end_the_mock_but_can_send_to_it) {
    CHECK_HAS(scenario("forks_with_a_mock", {}, false).finish(), "unharmed");
}

TEST(local, health_has_a_status_and_a_reason_in_every_state) {
    MockCluster mock;
    Producer producer(on(mock).producer().build());
    const auto reason_for = [&](HealthStatus status) {
        const auto health = producer.health();
        CHECK(health.status == status);
        return health.reason;
    };
    CHECK_HAS(reason_for(HealthStatus::Unhealthy), "start");
    producer.start();
    CHECK(reason_for(HealthStatus::Healthy).empty());

    MockFault refusal("SendMessage");
    refusal.rocketmq_code = 40300;
    mock.inject(refusal);
    CHECK_THROWS(Unauthorized, producer.send({"orders", "a"}));
    CHECK_HAS(reason_for(HealthStatus::Degraded), "injected");

    producer.close();
    CHECK_HAS(reason_for(HealthStatus::Unhealthy), "closed");
    producer.abort();
    CHECK_HAS(reason_for(HealthStatus::Unhealthy), "abort");
    const auto moved = std::move(producer);
    CHECK_THROWS(InvalidHandle, producer.health());
}

TEST(local, the_log_of_a_throwing_listener_or_hook_names_the_message) {
    const MockCluster mock;
    auto producer = Producer::connect(on(mock).producer().build());
    const auto first = producer.send({"orders", "a"}).message_id;
    const auto second = producer.send({"orders", "b"}).message_id;
    const auto config = [&](const char* group, int batch_size) {
        auto builder = on(mock).consumer(ClientType::PushConsumer);
        builder.set("group", group).set("log-level", "warn").set("listener.batch-wait", 10s);
        return builder.set("listener.batch-size", batch_size).build();
    };
    const auto check_log = [](PushConsumer consumer, const std::string& line) {
        const Recorder log;
        consumer.set_logger(log.logger());
        consumer.start();
        log.await(line);
    };
    const auto one = [](const auto&) -> ConsumeResult { throw std::runtime_error("no"); };
    const auto all = [](const auto&) -> std::vector<ConsumeOutcome> {
        throw std::runtime_error("no");
    };
    const auto named = [](const std::string& id) {
        return "threw: no (message " + id + " of topic orders, attempt 1";
    };
    check_log(PushConsumer(config("single", 1), one), "listener " + named(second) + ')');
    check_log(PushConsumer::batched(config("batch", 2), all),
              "listener " + named(first) + ", and 1 more)");

    auto hooked = PushConsumer::batched(config("hooked", 2), all);
    hooked.add_outcome_hook([](const auto&, const auto& next) { return next(); });
    check_log(std::move(hooked), "listener " + named(first) + ", and 1 more)");
    auto bad_hook = PushConsumer::batched(config("bad-hook", 2), all);
    bad_hook.add_consume_hook([=](const auto& message, const auto&) { return one(message); });
    check_log(std::move(bad_hook), "hook " + named(second) + ')');
}

TEST(package, the_unit_test_example_passes_with_no_server) {
    const auto output = Process({example("unit_test")}).finish();
    CHECK_HAS(output, "malformed came from orders");
    CHECK_HAS(output, "3 passed");
}
