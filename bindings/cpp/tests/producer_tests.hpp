// Every way to send.
#pragma once

#include "rocketmq.hpp"

TEST(rocketmq, every_field_arrives_and_hooks_see_the_receipt) {
    const Channel channel("normal-1", "group-1");
    const Recorder heard;
    auto producer = channel.producer();
    producer.add_send_hook([=](Message& outgoing) {
        outgoing.trace_context = "00-trace";
        return [=](const SendResult& result) { heard.add(result.value().message_id); };
    });
    auto message = channel.message(std::string("\0\xff", 2) + std::string(200000, 'x'));
    message.keys = {"k1", "k2"};
    message.properties = {{"city", "杭州"}, {"n", "1"}};
    const auto before = std::chrono::system_clock::now() - 1s;
    const auto receipt = producer.send(message);
    CHECK(receipt.topic == channel.topic && message.trace_context.empty());
    CHECK(heard.lines() == Recorder::Lines{receipt.message_id});
    CHECK(producer.statistics().at("sent") == 1);

    auto consumer = channel.consumer();
    const auto got = take(consumer, 1).at(0);
    CHECK(got.message_id == receipt.message_id && got.queue_offset == receipt.offset);
    CHECK(got.topic == channel.topic && got.tag == channel.tag && got.body == message.body);
    CHECK(sorted(got.keys) == message.keys);
    CHECK(got.properties.at("city") == "杭州" && got.properties.at("n") == "1");
    CHECK(got.trace_context == "00-trace" && got.delivery_attempt == 1);
    CHECK(got.born_at.value() > before && !got.born_host.empty());
    CHECK(!got.deliver_at && !got.priority && got.message_group.empty());
}

TEST(rocketmq, send_many_gives_each_message_its_own_result) {
    const Channel channel("normal-2", "group-2");
    auto producer = Producer::connect(
        channel.builder(ClientType::Producer).set("buffer.max-messages", 8).build());
    std::vector<Message> messages;
    for (int i = 0; i < 30; ++i) messages.push_back(channel.message(std::to_string(i)));
    messages[7].body.clear();
    const auto results = producer.send_many(messages);
    CHECK_THROWS(InvalidMessage, results.at(7).value());

    auto consumer = channel.consumer();
    for (const auto& got : take(consumer, 29)) {
        CHECK(results.at(std::stoul(got.body)).value().message_id == got.message_id);
    }
}

TEST(rocketmq, backpressure_keeps_the_order_of_each_sender) {
    const Channel channel("fifo-1", "fifo-group-1");
    auto producer = Producer::connect(
        channel.builder(ClientType::Producer).set("buffer.max-messages", 2).build());
    const auto send_twenty = [&](const std::string& group) {
        std::vector<std::future<SendReceipt>> receipts;
        for (int i = 10; i < 30; ++i) {
            auto message = channel.message(std::to_string(i));
            message.message_group = group;
            receipts.push_back(producer.send_async(message));
            CHECK(producer.statistics().at("buffered_messages") <= 2);
        }
        producer.flush();
        for (auto& receipt : receipts) receipt.get();
    };
    auto other = in_background([&] { send_twenty("a"); });
    send_twenty("b");
    other.get();

    auto consumer = channel.consumer();
    std::map<std::string, Recorder::Lines> by_group;
    for (const auto& got : take(consumer, 40)) by_group[got.message_group].push_back(got.body);
    for (const auto* group : {"a", "b"}) {
        CHECK(by_group[group].size() == 20 && by_group[group] == sorted(by_group[group]));
    }
}

/// One FIFO group is sent one message at a time, so most are unsent when this returns.
inline void send_twenty_without_waiting(Producer& producer) {
    Message message("a");
    message.tag = message.message_group = variable("TAG");
    for (int i = 0; i < 20; ++i) producer.send_async(message);
}

TEST(scenario, send_and_exit) {
    const auto config = Channel("exit", "exit")
                            .builder(ClientType::Producer)
                            .set("close-timeout", wait_limit)
                            .build();
    {
        auto destroyed = Producer::connect(config);
        send_twenty_without_waiting(destroyed);
    }
    auto first = Producer::connect(config);
    auto second = Producer::connect(config);
    send_twenty_without_waiting(first);
    send_twenty_without_waiting(second);
    std::exit(0);
}

TEST(rocketmq, an_exit_flushes_producers_that_were_never_closed) {
    const Channel channel("exit", "exit");
    auto variables = own_variables();
    variables.push_back("TAG=" + channel.tag);
    Process({"/proc/self/exe", "scenario", "send_and_exit"}, variables).finish();
    auto consumer = channel.consumer();
    CHECK(take(consumer, 60).size() == 60);
}

/// Ten messages of one FIFO group, for a producer whose buffer holds two.
struct Backlog {
    Backlog() {
        for (auto& message : messages) message.message_group = channel.tag;
    }

    const Channel channel{"fifo-2", "fifo-group-1"};
    std::vector<Message> messages{10, channel.message("a")};
    Producer producer = Producer::connect(channel.builder(ClientType::Producer)
                                              .set("buffer.max-messages", 2)
                                              .set("close-timeout", wait_limit)
                                              .build());
};

TEST(rocketmq, flush_and_close_cover_a_fifo_send_many) {
    Backlog backlog;
    auto& producer = backlog.producer;
    (void)producer.send_many_async(backlog.messages);
    producer.flush(wait_limit);
    CHECK(producer.statistics().at("sent") == 10);
    (void)producer.send_many_async(backlog.messages);
    producer.close();
    CHECK(producer.statistics().at("sent") == 20);
}

TEST(rocketmq, a_later_send_does_not_overtake_a_send_many) {
    Backlog backlog;
    auto earlier = backlog.producer.send_many_async(backlog.messages);
    const auto later = backlog.producer.send(backlog.messages[0], wait_limit);
    CHECK(earlier.get().back().value().offset < later.offset);
}

TEST(rocketmq, the_destructor_flushes_and_an_observer_may_wait_for_another_send) {
    const Channel channel("normal-2", "group-3");
    const Recorder heard;
    std::future<SendReceipt> last;
    {
        auto producer = channel.producer();
        producer.add_send_hook([&](Message& outgoing) -> SendObserver {
            if (outgoing.body != "outer") return [](auto&) {};
            return [&](auto&) {
                heard.add(producer.send_async(channel.message("inner")).get().topic);
            };
        });
        producer.send_async(channel.message("outer")).get();
        last = producer.send_async(channel.message("last"));
    }
    CHECK(heard.lines() == Recorder::Lines{channel.topic});
    CHECK(!last.get().message_id.empty());
}

TEST(rocketmq, a_delayed_message_is_not_early_and_a_recalled_one_stays_away) {
    const Channel channel("delay-1", "group-4");
    auto producer = channel.producer();
    auto consumer = channel.consumer();
    auto recalled = channel.message("recalled");
    recalled.deliver_at = std::chrono::system_clock::now() + 1h;
    producer.recall_async(channel.topic, producer.send(recalled).recall_handle).get();
    recalled.deliver_at = std::chrono::system_clock::now() + 10s;
    producer.recall(channel.topic, producer.send(recalled).recall_handle);
    auto kept = channel.message("kept");
    kept.deliver_at = *recalled.deliver_at + 2s;
    producer.send(kept);

    const auto got = take(consumer, 1);
    CHECK(bodies(got) == Recorder::Lines{"kept"});
    // The broker's timer has a precision of one second.
    CHECK(std::chrono::system_clock::now() >= *kept.deliver_at - 1s);
    CHECK(got[0].deliver_at == std::chrono::ceil<std::chrono::milliseconds>(*kept.deliver_at));
}

TEST(rocketmq, priority_zero_is_a_priority) {
    const Channel channel("priority-1", "group-5");
    auto producer = channel.producer();
    for (const std::uint32_t priority : {0U, 2U}) {
        auto message = channel.message(std::to_string(priority));
        message.priority = priority;
        producer.send(message);
    }
    auto consumer = channel.consumer();
    for (const auto& got : take(consumer, 2)) CHECK(got.priority == std::stoul(got.body));
}

TEST(rocketmq, commit_delivers_rollback_does_not_and_the_checker_settles_the_rest) {
    const Channel channel("transaction-1", "group-6");
    const Recorder checked;
    Producer producer(channel.builder(ClientType::Producer).build());
    producer.set_transaction_checker([=](const ReceivedMessage& message) {
        if (message.tag != channel.tag) return TransactionResolution::Rollback;
        checked.add(message.body);
        if (message.body != "abandoned") return TransactionResolution::Unknown;
        return TransactionResolution::Commit;
    });
    producer.start();
    producer.send_in_transaction(channel.message("rolled back")).rollback();
    producer.send_in_transaction(channel.message("rolled back")).rollback_async().get();
    producer.send_in_transaction_async(channel.message("later")).get().commit_async().get();
    auto transaction = producer.send_in_transaction(channel.message("committed"));
    CHECK(transaction.receipt().topic == channel.topic);
    transaction.commit();
    CHECK_THROWS(InvalidState, transaction.rollback());
    (void)producer.send_in_transaction(channel.message("abandoned"));

    auto consumer = channel.consumer();
    CHECK(sorted(bodies(take(consumer, 3))) == Recorder::Lines{"abandoned", "committed", "later"});
    checked.await("abandoned");
}

TEST(rocketmq, a_transaction_without_a_checker_is_refused) {
    const Channel channel("transaction-2", "group-6");
    auto producer = channel.producer();
    const auto error =
        CHECK_THROWS(InvalidState, producer.send_in_transaction(channel.message("a")));
    CHECK_HAS(error.what(), "checker");
}

TEST(rocketmq, a_refusal_carries_the_rocketmq_code) {
    auto producer = Channel("normal-1", "group-1").producer();
    const auto error = CHECK_THROWS(TopicNotFound, producer.send_async({"cpp-absent", "a"}).get());
    CHECK(error.rocketmq_code() == 40402);
}

TEST(rocketmq, send_many_leaves_no_gap_in_a_group) {
    const Channel channel("fifo-1", "fifo-group-1");
    std::vector<Message> messages;
    for (const std::string body : {"1", "", "3", "4"}) {
        messages.push_back(channel.message(body));
        messages.back().message_group = channel.tag + (body == "4" ? "b" : "a");
    }
    auto producer = channel.producer();
    const auto results = producer.send_many_async(messages).get();
    CHECK(results.at(0).ok() && !results.at(1).ok() && !results.at(2).ok() && results.at(3).ok());
    CHECK(producer.statistics().at("sent") == 2);
}

TEST(rocketmq, a_certificate_is_verified_unless_told_otherwise) {
    auto builder = with_long_timeouts(ClientType::Producer, variable("RMQ_TEST_ENDPOINT"));
    const auto config = builder.set("ssl-enabled", true).build();
    CHECK_HAS(CHECK_THROWS(Tls, Producer::connect(config)).what(), "tls.ca-file");
}
