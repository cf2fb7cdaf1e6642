// Pull consumers, lite topics and listener results, on a RocketMQ in cluster mode with ACL and TLS.
#include "rocketmq.hpp"

namespace {

using Lines = Recorder::Lines;
using Messages = std::vector<ReceivedMessage>;
using Kind = ConsumeOutcome::Kind;

/// A new topic, with one queue on each broker, and a new group with three deliveries.
class Fresh {
public:
    /// `lite` is null for a normal topic, and otherwise the end of the group's description.
    explicit Fresh(const char* lite = nullptr) {
        Process({"../../scripts/rocketmq", "create", "--topic",
                 topic + (lite ? ":LITE:1" : ":NORMAL:1"), "--group",
                 group + ":retries" + (lite ? ":lite=" + topic + lite : "")},
                own_variables())
            .finish();
        producer.emplace(Producer::connect(builder(ClientType::Producer).build()));
    }

    ConfigBuilder builder(ClientType type) const {
        auto result = with_long_timeouts(type, variable("RMQ_TEST_ENDPOINT"));
        result.set("request-timeout", 20s).set("startup-timeout", 30s).set("ssl-enabled", true);
        result.set("tls.ca-file", variable("RMQ_TEST_CA_FILE"));
        result.set("access-key", variable("RMQ_TEST_ACCESS_KEY"));
        result.set("secret-key", variable("RMQ_TEST_SECRET_KEY"));
        return result;
    }

    ConfigBuilder member(ClientType type) const {
        return std::move(builder(type).set("group", group).set("topic", topic));
    }

    PullConsumer puller() const {
        return PullConsumer::connect(member(ClientType::PullConsumer).build());
    }

    SendReceipt send(const std::string& body, const std::string& lite_topic = {}) {
        Message message(topic, body);
        message.lite_topic = lite_topic;
        return producer->send(message);
    }

    /// Sends until every queue holds three messages or more, and gives their number.
    std::size_t fill(const PullConsumer& consumer) {
        std::size_t count = 0;
        for (const auto& queue : consumer.queues(topic)) {
            eventually([&] {
                send(std::to_string(count++));
                return consumer.bounds(queue).end >= 3;
            });
        }
        return count;
    }

    /// Waits for the first dead letter, whose topic appears only then, and only on its broker.
    ReceivedMessage dead_letter() const {
        auto consumer = PullConsumer::connect(builder(ClientType::PullConsumer).build());
        Messages found;
        eventually([&] {
            try {
                consumer.assign(consumer.queues("%DLQ%" + group));
                found = consumer.poll_for(1, 500ms);
            } catch (const Error& error) {
                if (error.code() != ErrorCode::TopicNotFound) throw;
                std::this_thread::sleep_for(200ms);
            }
            return !found.empty();
        });
        return found[0];
    }

    Lines variables() const {
        return {"ROCKETMQ_ENDPOINTS=" + variable("RMQ_TEST_ENDPOINT"),
                "ROCKETMQ_TLS_CA_FILE=" + variable("RMQ_TEST_CA_FILE"),
                "ROCKETMQ_ACCESS_KEY=" + variable("RMQ_TEST_ACCESS_KEY"),
                "ROCKETMQ_SECRET_KEY=" + variable("RMQ_TEST_SECRET_KEY"),
                "ROCKETMQ_REQUEST_TIMEOUT=20s",
                "ROCKETMQ_STARTUP_TIMEOUT=1m",
                "ROCKETMQ_LOG_LEVEL=off",
                "ROCKETMQ_CONSUMER_TOPIC=" + topic,
                "ROCKETMQ_CONSUMER_GROUP=" + group};
    }

    const std::string topic = "cpp-" + std::to_string(std::random_device()());
    const std::string group = topic + "-group";
    std::optional<Producer> producer;
};

Messages pull(PullConsumer& consumer, std::size_t count) {
    const Wait wait(wait_limit);
    Messages all;
    while (all.size() < count) {
        const auto more = consumer.poll(static_cast<std::uint32_t>(count - all.size()), wait);
        all.insert(all.end(), more.begin(), more.end());
    }
    return all;
}

std::string attempt(const ReceivedMessage& message) {
    return message.body + ' ' + std::to_string(message.delivery_attempt);
}

std::string describe(const ConsumeOutcome& outcome) {
    const auto delay = std::to_string(outcome.delay().count());
    switch (outcome.kind()) {
    case Kind::Success: return "ok";
    case Kind::Failure: return "failed";
    case Kind::RetryAfter: return "retry " + delay;
    case Kind::Suspend: return "suspend " + delay;
    default: return "dead";
    }
}

OutcomeHook record_in(const Recorder& heard) {
    return [=](const ReceivedMessage& message, const auto& next) {
        const auto outcome = next();
        heard.add(attempt(message) + ' ' + describe(outcome));
        return outcome;
    };
}

} // namespace

TEST(cluster, a_pull_consumer_without_a_group_filters_and_gives_every_field) {
    Fresh fresh;
    fresh.send("filtered out");
    Message message(fresh.topic, std::string("a\0b", 3));
    message.tag = "wanted";
    message.keys = {"k1", "k2"};
    message.properties["colour"] = "red";
    const auto sent = fresh.producer->send(message);

    auto consumer = PullConsumer::connect(fresh.builder(ClientType::PullConsumer).build());
    consumer.subscribe(fresh.topic, Filter::tag("wanted"));
    const auto got = pull(consumer, 1).at(0);
    CHECK(got.message_id == sent.message_id && got.body == message.body && got.tag == "wanted");
    CHECK(got.keys == message.keys && got.properties == message.properties);
    CHECK(got.queue_offset == sent.offset && got.stored_at.value() >= got.born_at.value());
    CHECK(got.lite_topic.empty() && got.original_topic.empty() && got.original_message_id.empty());
    const auto queues = consumer.queues_async(fresh.topic).get();
    CHECK(queues.size() == 2 && queues[0] != queues[1] && consumer.assignment() == queues);
    CHECK(std::count(queues.begin(), queues.end(), got.queue()) == 1);

    consumer.unsubscribe(fresh.topic);
    CHECK(consumer.assignment_async().get().empty());
    CHECK_THROWS(InvalidArgument, consumer.poll_for(1, -1ms));
    consumer.close();
    CHECK_THROWS(Closed, consumer.poll(1));
}

TEST(cluster, seeks_and_commits_move_through_a_queue) {
    Fresh fresh;
    auto consumer = fresh.puller();
    const auto queue = consumer.queues(fresh.topic).at(0);
    fresh.fill(consumer);
    consumer.assign({queue});
    const auto bounds = consumer.bounds(queue);
    const auto all = pull(consumer, static_cast<std::size_t>(bounds.end));
    CHECK(bounds.beginning == 0 && consumer.position(queue) == bounds.end);
    const auto next_after = [&](const Position& position) {
        consumer.seek({queue}, position);
        return pull(consumer, 1).at(0).queue_offset;
    };
    CHECK(next_after(Position::offset(1)) == 1 && next_after(Position::beginning()) == 0);
    const auto time = all[2].stored_at.value();
    CHECK(next_after(Position::time(time)) == 2 && consumer.offset_at(queue, time) == 2);

    CHECK(!consumer.committed(queue));
    consumer.commit();
    CHECK(consumer.committed(queue) == 3);
    consumer.commit_offsets_async({{queue, 2}}).get();
    CHECK(consumer.committed_async(queue).get() == 2 && fresh.puller().position(queue) == 2);
    CHECK(next_after(Position::committed()) == 2 && next_after(Position::before_committed(1)) == 1);

    CHECK_THROWS(OffsetOutOfRange, consumer.seek({queue}, Position::offset(bounds.end + 1)));
    CHECK_THROWS(OffsetOutOfRange, consumer.commit_offsets({{queue, bounds.end + 1}}));
    consumer.seek_all_async(Position::end()).get();
    CHECK(consumer.position_async(queue).get() == bounds.end && consumer.poll_for(1, 0ms).empty());
}

TEST(cluster, a_paused_queue_is_skipped_and_an_empty_list_means_no_queue) {
    Fresh fresh;
    auto consumer = fresh.puller();
    const auto count = fresh.fill(consumer);
    const auto queues = consumer.assignment();
    consumer.pause({});
    consumer.seek({}, Position::end());
    pull(consumer, count);
    consumer.commit_offsets({});
    CHECK(!consumer.committed(queues.at(0)));

    consumer.pause_all();
    consumer.seek_all(Position::beginning());
    consumer.resume({});
    CHECK(consumer.poll_for(1, 500ms).empty());
    consumer.resume_all();
    consumer.pause({queues[0]});
    const auto held = static_cast<std::size_t>(consumer.bounds(queues[0]).end);
    for (const auto& message : pull(consumer, count - held)) CHECK(message.queue() == queues.at(1));
    consumer.resume({queues[0]});
    for (const auto& message : pull(consumer, held)) CHECK(message.queue() == queues[0]);

    consumer.assign({});
    CHECK(consumer.assignment().empty());
}

TEST(cluster, polls_that_are_cancelled_or_time_out_leave_no_gap) {
    Fresh fresh;
    auto consumer = fresh.puller();
    const CancelSource stop;
    auto idle = in_background([&] { (void)consumer.poll_for(1, 1h, stop.token()); });
    CHECK(idle.wait_for(200ms) == std::future_status::timeout);
    stop.cancel();
    CHECK_THROWS(Cancelled, idle.get());

    Lines sent, got;
    for (int i = 0; i < 100; ++i) sent.push_back(std::to_string(i));
    auto sender = in_background([&] {
        for (const auto& body : sent) fresh.send(body);
    });
    for (const Wait limit(wait_limit); got.size() < sent.size();) {
        CHECK(!detail::is_late(limit));
        CHECK_THROWS(Cancelled, consumer.poll(3, stop.token()));
        try {
            for (const auto& message : consumer.poll(3, 2ms)) got.push_back(message.body);
        } catch (const Error& error) {
            if (error.code() != ErrorCode::Timeout) throw;
        }
    }
    sender.get();
    CHECK(sorted(got) == sorted(sent));
}

TEST(cluster, a_listener_retries_after_a_delay_suspends_and_dead_letters) {
    Fresh fresh;
    const Recorder heard, plain;
    std::atomic<bool> suspended{false};
    std::atomic<Wait::Clock::time_point> failed_at{};
    PushConsumer consumer(fresh.member(ClientType::PushConsumer).build(),
                          [&](const auto& message) -> ConsumeOutcome {
                              if (message.body == "poison") return ConsumeOutcome::dead_letter();
                              if (message.body == "busy" && !suspended.exchange(true))
                                  return ConsumeOutcome::suspend(1s);
                              if (message.body != "early") return ConsumeResult::Success;
                              if (message.delivery_attempt == 1) {
                                  failed_at = Wait::Clock::now();
                                  return ConsumeOutcome::retry_after(6s);
                              }
                              // The group's own backoff would have brought it back sooner.
                              CHECK(Wait::Clock::now() - failed_at.load() > 5s);
                              return ConsumeResult::Success;
                          });
    consumer.add_outcome_hook(record_in(heard));
    consumer.add_consume_hook([=](const ReceivedMessage& message, const auto& next) {
        const ConsumeResult result = next();
        plain.add(attempt(message) + ' ' + describe(result));
        return result;
    });
    consumer.start();
    const auto poison = fresh.send("poison");
    fresh.send("early");
    fresh.send("busy");
    heard.first(5);
    check(sorted(heard.lines()) == Lines{"busy 1 ok", "busy 1 suspend 1000", "early 1 retry 6000",
                                         "early 2 ok", "poison 1 dead"},
          __FILE__, __LINE__, heard.text());
    CHECK_HAS(plain.text(), "poison 1 failed");
    const auto dead = fresh.dead_letter();
    CHECK(dead.body == "poison" && dead.original_topic == fresh.topic);
    CHECK(dead.original_message_id == poison.message_id);
    CHECK_THROWS(InvalidArgument, ConsumeOutcome::retry_after(-1s));
}

TEST(cluster, a_simple_consumer_dead_letters) {
    Fresh fresh;
    auto consumer = SimpleConsumer::connect(
        fresh.member(ClientType::SimpleConsumer).set("await-duration", 5s).build());
    const auto sent = fresh.send("poison");
    const auto message = take(consumer, 1, false).at(0);
    CHECK(!message.broker.empty() && message.stored_at);
    consumer.dead_letter(message);
    const auto dead = fresh.dead_letter();
    CHECK(dead.original_topic == fresh.topic && dead.original_message_id == sent.message_id);
    CHECK_THROWS(InvalidArgument, consumer.dead_letter_async(dead));
}

TEST(cluster, a_batch_listener_gives_each_message_its_outcome) {
    Fresh fresh;
    const Recorder heard, sizes;
    auto builder = fresh.member(ClientType::PushConsumer);
    builder.set("listener.batch-size", 4).set("listener.batch-wait", 3s);
    auto consumer = PushConsumer::batched(builder.build(), [=](const Messages& messages) {
        sizes.add(std::to_string(messages.size()));
        std::vector<ConsumeOutcome> outcomes;
        for (const auto& message : messages) {
            auto& outcome = outcomes.emplace_back(ConsumeResult::Success);
            if (attempt(message) == "fails 1") outcome = ConsumeResult::Failure;
            if (attempt(message) == "hooked 1") heard.add("a hook has not kept it back");
            if (message.body == "poison") outcome = ConsumeOutcome::dead_letter();
        }
        return outcomes;
    });
    consumer.add_consume_hook([](const ReceivedMessage& message, const auto& next) {
        if (attempt(message) == "hooked 1") throw std::runtime_error("bad hook");
        return next();
    });
    consumer.add_outcome_hook(record_in(heard));
    for (const auto* body : {"works", "fails", "poison", "hooked"}) fresh.send(body);
    consumer.start();
    CHECK(sorted(heard.first(5)) ==
          Lines{"fails 1 failed", "fails 2 ok", "hooked 2 ok", "poison 1 dead", "works 1 ok"});
    CHECK(sorted(sizes.lines()).back() > "1" && fresh.dead_letter().body == "poison");
}

TEST(cluster, an_exception_or_a_wrong_count_fails_the_whole_batch) {
    Fresh fresh;
    const Recorder heard, log;
    auto builder = fresh.member(ClientType::PushConsumer);
    builder.set("listener.batch-size", 2).set("listener.batch-wait", 10s).set("log-level", "warn");
    auto consumer = PushConsumer::batched(builder.build(), [](const Messages& messages) {
        const auto round = messages[0].delivery_attempt;
        if (round == 1) throw std::runtime_error("bad batch");
        return std::vector<ConsumeOutcome>(round == 2 ? 0 : messages.size(),
                                           ConsumeResult::Success);
    });
    consumer.set_logger(log.logger());
    consumer.add_outcome_hook(record_in(heard));
    for (const auto* body : {"a", "b"}) fresh.send(body);
    consumer.start();
    CHECK(sorted(heard.first(6)) ==
          Lines{"a 1 failed", "a 2 failed", "a 3 ok", "b 1 failed", "b 2 failed", "b 3 ok"});
    log.await("the message listener threw: bad batch");
}

TEST(cluster, a_listener_learns_of_a_close_and_its_result_still_counts) {
    Fresh fresh;
    const Recorder heard;
    auto consumer =
        PushConsumer::connect(fresh.member(ClientType::PushConsumer).build(), [=](const auto&) {
            heard.add(this_listener::is_closing() ? "closing" : "open");
            eventually(this_listener::is_closing);
            return ConsumeResult::Success;
        });
    fresh.send("slow");
    CHECK(heard.first(1) == Lines{"open"} && !consumer.is_closing());
    consumer.close();
    CHECK(consumer.is_closing() && !this_listener::is_closing());
    CHECK(consumer.statistics().at("acked") == 1);
}

TEST(cluster, a_batch_listener_may_close_the_consumer) {
    Fresh fresh;
    const auto config = fresh.member(ClientType::PushConsumer).set("close-timeout", 30min).build();
    PushConsumer consumer = PushConsumer::batched(config, [&](const Messages& messages) {
        consumer.close();
        eventually(this_listener::is_closing);
        return std::vector<ConsumeOutcome>(messages.size(), ConsumeResult::Success);
    });
    fresh.send("last");
    consumer.start();
    consumer.wait_closed(wait_limit);
    CHECK(consumer.statistics().at("acked") == 1);
}

TEST(scenario, exit_with_a_running_listener) {
    static std::atomic<bool> inside{false}, told{false};
    const auto config = PushConsumer::builder().load_external().build();
    auto consumer = PushConsumer::connect(config, [](const auto&) {
        inside = true;
        eventually(this_listener::is_closing);
        told = true;
        return ConsumeResult::Success;
    });
    eventually([] { return inside.load(); });
    // The hook itself runs after everything that could wait for the listener.
    detail::Registry::close_all();
    eventually([] { return told.load(); });
    _exit(0);
}

TEST(cluster, a_listener_learns_of_the_exit) {
    Fresh fresh;
    fresh.send("slow");
    Process({"/proc/self/exe", "scenario", "exit_with_a_running_listener"}, fresh.variables())
        .finish();
}

TEST(cluster, lite_subscriptions_change_while_running) {
    Fresh fresh("");
    auto builder = fresh.member(ClientType::SimpleConsumer);
    builder.set("lite", true).set("lite-topics", "a").set("await-duration", 5s);
    auto consumer = SimpleConsumer::connect(builder.build());
    fresh.send("before", "b");
    fresh.send("first", "a");
    const auto first = take(consumer, 1).at(0);
    CHECK(first.body == "first" && first.lite_topic == "a" && first.topic == fresh.topic);

    consumer.subscribe_lite_async("b", Position::beginning()).get();
    CHECK(sorted(consumer.lite_topics()) == Lines{"a", "b"});
    CHECK(bodies(take(consumer, 1)) == Lines{"before"});
    consumer.unsubscribe_lite("a");
    CHECK(consumer.lite_topics() == Lines{"b"});
    fresh.send("unsubscribed", "a");
    fresh.send("after", "b");
    CHECK(bodies(take(consumer, 1)) == Lines{"after"});
    CHECK_THROWS(InvalidArgument, consumer.subscribe_lite("c", Position::time({})));
}

TEST(cluster, an_exclusive_lite_topic_evicts_its_earlier_consumer) {
    Fresh fresh(":exclusive");
    const Recorder heard, events;
    const auto config = fresh.member(ClientType::PushConsumer).set("lite", true).build();
    const auto join = [&](const std::string& name) {
        return PushConsumer::connect(config, [=](const ReceivedMessage& message) {
            heard.add(name + ' ' + message.lite_topic + ' ' + message.body);
            return ConsumeResult::Success;
        });
    };
    auto earlier = join("earlier"), later = join("later");
    const auto watch = earlier.on_event(
        [=](const auto& event) { events.add(event.kind + ' ' + event.lite_topic); });
    earlier.subscribe_lite("room");
    later.subscribe_lite("room");
    events.await("lite-topic-evicted room");
    CHECK(earlier.lite_topics().empty());
    fresh.send("hello", "room");
    // A message sent in the moment of an eviction may be delivered only with the next one.
    eventually([&] {
        fresh.send("next", "room");
        return heard.text().find("later room hello") != std::string::npos;
    });
    CHECK(heard.text().find("earlier") == std::string::npos);
}

TEST(cluster, the_replay_and_batch_examples_and_the_replay_client_work) {
    Fresh fresh;
    const auto sent = fresh.send("old");
    CHECK(Process({example("replay")}, fresh.variables()).finish() == "old\n");

    auto variables = fresh.variables();
    variables.push_back("REPLAY_FROM_MS=1");
    const auto line = Process({"build/replay_client"}, variables).finish();
    CHECK(std::count(line.begin(), line.end(), '\t') == 17);
    CHECK_HAS(line, "\t0\t0\t" + sent.message_id + '\t');
    CHECK_HAS(line, "\t\t1\t\t6f6c64\n");

    Process follower({example("replay"), "--follow"}, fresh.variables());
    eventually([&] {
        fresh.send("stop");
        return !follower.output.lines().empty();
    });
    CHECK(follower.finish().find("old") == std::string::npos);

    Process batches({example("batch")}, fresh.variables());
    batches.output.await("old");
    batches.finish();
}

TEST(cluster, the_lite_example_works) {
    const Fresh fresh("");
    Process program({example("lite"), fresh.topic}, fresh.variables());
    program.output.await("chat-42: hello");
    program.finish();
}
