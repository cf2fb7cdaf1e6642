// Both consumers, and the examples.
#pragma once

#include "rocketmq.hpp"

TEST(rocketmq, a_message_holds_its_newest_receipt) {
    const Channel channel("normal-3", "group-7");
    channel.producer().send(channel.message("again"));
    auto consumer = channel.consumer();
    const auto first = take(consumer, 1, false).at(0);
    const auto copy = first;
    const auto receipt = [&] { return detail::Deliveries::receipt(copy)->get(); };
    const auto old = receipt();
    consumer.change_invisible_duration(first, 10min);
    const auto newer = receipt();
    consumer.change_invisible_duration_async(copy, 1s).get();
    CHECK(old != newer && newer != receipt());

    std::vector<ReceivedMessage> again;
    eventually(
        [&] { return !(again = consumer.receive_invisible_for_async(1, 1min).get()).empty(); });
    CHECK(again[0].message_id == first.message_id && again[0].delivery_attempt > 1);
    consumer.ack(again[0]);
    CHECK(consumer.statistics().at("acked") == 1);
}

TEST(rocketmq, a_zero_invisible_duration_redelivers) {
    const Channel channel("normal-2", "group-3");
    const auto id = channel.producer().send(channel.message("again")).message_id;
    auto consumer = SimpleConsumer::connect(
        channel.builder(ClientType::SimpleConsumer).set("invisible-duration", 1h).build());
    consumer.change_invisible_duration(take(consumer, 1, false).at(0), 0ms);
    CHECK(take(consumer, 1).at(0).message_id == id);
}

TEST(rocketmq, ack_many_names_the_messages_that_failed) {
    const Channel channel("normal-3", "group-8");
    auto producer = channel.producer();
    for (const auto* body : {"a", "b", "c"}) producer.send(channel.message(body));
    auto consumer = channel.consumer();
    auto messages = take(consumer, 3, false);
    consumer.ack_async(messages.back()).get();
    messages.pop_back();
    // The proxy refuses a receipt whose time has run out.
    consumer.change_invisible_duration(messages[1], 10ms);
    consumer.ack(take(consumer, 1, false).at(0));
    try {
        consumer.ack_many_async(messages).get();
        throw std::logic_error("an expired receipt was accepted");
    } catch (const AckError& error) {
        CHECK(error.failures().size() == 1 && error.failures()[0].index == 1);
        CHECK(error.failures()[0].error.rocketmq_code() == error.rocketmq_code());
        CHECK_HAS(error.what(), error.failures()[0].error.what());
    }
}

TEST(rocketmq, subscriptions_change_while_running_and_a_receive_can_be_cancelled) {
    const Channel first("normal-3", "group-9"), second("normal-4", "group-9");
    auto consumer = first.consumer();
    const CancelSource source;
    auto idle = consumer.receive_async(1, source.token());
    source.cancel();
    CHECK_THROWS(Cancelled, idle.get());

    consumer.subscribe(second.topic, Filter::sql92("run = '" + second.tag + "'"));
    consumer.unsubscribe_async(first.topic).get();
    auto producer = second.producer();
    producer.send(first.message("unsubscribed"));
    producer.send(second.message("filtered out"));
    auto wanted = second.message("wanted");
    wanted.properties["run"] = second.tag;
    producer.send(wanted);
    CHECK(bodies(take(consumer, 1)) == Recorder::Lines{"wanted"});
}

TEST(rocketmq, a_listener_that_throws_fails_only_that_message) {
    const Channel channel("normal-4", "retry-group-1");
    const Recorder heard, log;
    PushConsumer consumer(
        channel.builder(ClientType::PushConsumer).set("log-level", "warn").build(),
        [=](const ReceivedMessage& message) {
            if (message.delivery_attempt > 1) return ConsumeResult::Success;
            if (message.body == "throws") throw std::runtime_error("bad order");
            return message.body == "fails" ? ConsumeResult::Failure : ConsumeResult::Success;
        });
    consumer.set_logger(log.logger());
    consumer.add_consume_hook([=](const ReceivedMessage& message, const auto& next) {
        const auto result = next();
        heard.add(message.body + ' ' + std::to_string(message.delivery_attempt) +
                  (result == ConsumeResult::Success ? " ok" : " failed"));
        return result;
    });
    consumer.start();
    auto producer = channel.producer();
    for (const auto* body : {"throws", "fails", "works"}) producer.send(channel.message(body));
    CHECK(sorted(heard.first(4)) ==
          Recorder::Lines{"fails 1 failed", "fails 2 ok", "throws 2 ok", "works 1 ok"});
    log.await("the message listener threw: bad order");
}

TEST(rocketmq, listeners_run_at_once_and_may_call_and_close_the_consumer) {
    const Channel channel("normal-5", "group-10");
    const Recorder inside, done;
    const auto config =
        channel.builder(ClientType::PushConsumer).set("close-timeout", 30min).build();
    PushConsumer consumer(config, [&](const ReceivedMessage&) {
        inside.add(consumer.route_json(channel.topic));
        inside.first(4);
        consumer.close();
        done.add("returned");
        return ConsumeResult::Success;
    });
    auto producer = channel.producer();
    for (int i = 0; i < 4; ++i) producer.send(channel.message("a"));
    consumer.start();
    done.first(4);
    consumer.close(wait_limit);
    CHECK(consumer.statistics().at("acked") == 4);
}

TEST(rocketmq, a_listener_may_destroy_the_consumer) {
    const Channel channel("normal-5", "group-11");
    const Recorder heard;
    std::optional<PushConsumer> consumer;
    consumer = PushConsumer::connect(
        channel.builder(ClientType::PushConsumer).set("close-timeout", 30min).build(),
        [&consumer, heard](const ReceivedMessage&) {
            consumer.reset();
            heard.add("destroyed");
            return ConsumeResult::Success;
        });
    consumer->on_event([=](const SessionEvent& event) { heard.add(event.kind); }).detach();
    channel.producer().send(channel.message("a"));
    heard.await("destroyed");
    heard.await("closed");
}

TEST(rocketmq, a_session_answers_verify_message) {
    const Channel channel("single-1", "fifo-group-2");
    const Recorder heard;
    const auto id = channel.producer().send(channel.message("probe")).message_id;
    Session session(channel.push_config());
    session.set_message_verifier([=](const ReceivedMessage& message) {
        heard.add(message.body);
        return ConsumeResult::Success;
    });
    session.start();
    Process command({"../../scripts/rocketmq", "verify-message", channel.group, session.client_id(),
                     channel.topic, id},
                    own_variables());
    CHECK_HAS(command.finish(), "CR_SUCCESS");
    CHECK(heard.lines() == Recorder::Lines{"probe"});
}

inline Recorder::Lines example_variables(const Channel& channel, const std::string& group) {
    return {"ROCKETMQ_ENDPOINTS=" + variable("RMQ_TEST_ENDPOINT"),
            "ROCKETMQ_TLS_CA_FILE=" + variable("RMQ_TEST_CA_FILE"),
            "ROCKETMQ_REQUEST_TIMEOUT=20s",
            "ROCKETMQ_STARTUP_TIMEOUT=1m",
            "ROCKETMQ_PRODUCER_TOPICS=" + channel.topic,
            "ROCKETMQ_CONSUMER_TOPIC=" + channel.topic,
            "ROCKETMQ_CONSUMER_GROUP=" + group};
}

TEST(rocketmq, the_examples_work_from_the_installed_package) {
    const Channel channel("normal-6", "group-12");
    const auto variables = example_variables(channel, channel.group);
    const auto send = [&](const std::string& line) {
        Process sender({example("send")}, variables);
        sender.type(line + '\n');
        sender.finish();
    };

    send(channel.tag + " pushed");
    Process listener({example("listen")}, variables);
    listener.output.await(channel.tag + " pushed");
    listener.output.await("trace 00-0af7651916cd43dd8448eb211c80319c");
    listener.signal(SIGINT);
    listener.finish();

    send(channel.tag + " received");
    Process receiver({example("receive")}, example_variables(channel, "cpp-fifo-retry-group-1"));
    receiver.output.await(channel.tag + " received");
    receiver.finish();

    auto quiet = variables;
    quiet.push_back("ROCKETMQ_LOG_LEVEL=off");
    CHECK(Process({example("hello")}, quiet).finish().size() > 32);
}
