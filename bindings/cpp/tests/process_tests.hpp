// Exit and fork. Each scenario runs in a process of its own, under the same sanitizers.
#pragma once

#include "process.hpp"

inline Process scenario(const std::string& name, const Server& server, bool check_leaks = true) {
    return Process({"/proc/self/exe", "scenario", name},
                   {"ENDPOINT=" + server.endpoint,
                    "ASAN_OPTIONS=detect_leaks=" + std::to_string(check_leaks)});
}

inline Config scenario_config() {
    return Server{variable("ENDPOINT")}
        .producer()
        .set("log-level", "info")
        .set("close-timeout", 30min)
        .build();
}

TEST(scenario, exit_without_close) {
    auto producer = Producer::connect(scenario_config());
    producer.register_key("custom.a", [](auto&) { return true; });
    producer.on_change("custom.a", [](auto&) {}).detach();
    producer.update_async({Update::set("custom.a", 1)}).get();
    std::exit(0);
}

TEST(local, exit_without_close_is_prompt_and_clean) {
    const Gateway gateway;
    CHECK_HAS(scenario("exit_without_close", gateway).finish(), "rmqcore info: ");
}

TEST(full, two_hundred_exits_without_close_are_clean) {
    const Gateway gateway;
    for (int i = 0; i < 200; ++i) scenario("exit_without_close", gateway).finish();
}

/// Gives each of four producers a message that the server never answers, and exits.
inline void exit_with_unsent_messages(std::chrono::milliseconds close_timeout) {
    auto builder = Server{variable("ENDPOINT")}.producer();
    const auto config =
        builder.set("log-level", "warn").set("close-timeout", close_timeout).build();
    std::vector<Producer> producers;
    for (int i = 0; i < 4; ++i) producers.push_back(Producer::connect(config));
    std::cout << "may freeze" << std::endl;
    std::cin.get();
    std::vector<rmq_client_t> handles;
    for (auto& producer : producers) {
        handles.push_back(producer.native_handle());
        producer.add_send_hook([](auto&) { return [](auto&) { std::abort(); }; });
        producer.set_logger([](auto, auto&) {});
        producer.send_async({"orders", "a"});
    }
    if (close_timeout > wait_limit) {
        std::thread([handles] {
            eventually(
                [&] { return std::all_of(handles.begin(), handles.end(), detail::is_closing); });
            std::cout << "all are closing" << std::endl;
        }).detach();
    }
    std::exit(0);
}

TEST(scenario, brief_exit) { exit_with_unsent_messages(500ms); }

TEST(local, exit_with_a_dead_server_ends_in_time_counts_the_unsent_and_calls_nothing) {
    const Gateway gateway;
    auto program = scenario("brief_exit", gateway);
    program.output.await("may freeze");
    gateway.freeze();
    program.finish();
    const auto lines = program.output.lines();
    CHECK(std::count_if(lines.begin(), lines.end(), [](const auto& line) {
              return line.find("closed with 1 messages not sent") != std::string::npos;
          }) == 4);
}

TEST(scenario, endless_exit) { exit_with_unsent_messages(30min); }

TEST(local, producers_flush_side_by_side_at_exit_until_ctrl_c) {
    const Gateway gateway;
    auto program = scenario("endless_exit", gateway);
    program.output.await("may freeze");
    gateway.freeze();
    program.type("\n");
    program.output.await("all are closing");
    program.signal(SIGINT);
    program.finish(SIGINT);
}

static std::unique_ptr<Producer> global_producer;

TEST(scenario, static_clients) {
    const auto use = [](Producer& producer, const char* name) {
        producer.on_event([=](auto& event) { std::printf("%s %s\n", name, event.kind.c_str()); })
            .detach();
        producer.flush_async().get();
    };
    static auto local_producer = Producer::connect(scenario_config());
    use(local_producer, "local");
    global_producer = std::make_unique<Producer>(Producer::connect(scenario_config()));
    use(*global_producer, "global");
}

TEST(local, static_clients_are_closed_at_exit) {
    const Gateway gateway;
    const auto output = scenario("static_clients", gateway).finish();
    CHECK_HAS(output, "local closed");
    CHECK_HAS(output, "global closed");
}

TEST(scenario, exit_in_a_listener) {
    static auto producer = Producer::connect(scenario_config());
    producer.on_change("max-attempts", [](auto&) { std::exit(std::cin.get() == EOF ? 0 : 1); })
        .detach();
    producer.set("max-attempts", 4);
    std::cout << "waiting" << std::endl;
    pause();
}

TEST(local, a_listener_may_exit) {
    const Gateway gateway;
    auto program = scenario("exit_in_a_listener", gateway);
    program.output.await("waiting");
    program.finish();
}

TEST(scenario, blocked_start) { Producer::connect(scenario_config()); }

TEST(local, ctrl_c_ends_a_wait) {
    const SilentServer server;
    auto program = scenario("blocked_start", server);
    server.await_connection();
    program.signal(SIGINT);
    program.finish(SIGINT);
}

/// ASan's allocator is not safe across a fork while another thread is inside it.
inline void await_sleep_of_other_threads() {
    int calm_rounds = 0;
    eventually([&] {
        int awake = 0;
        for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
            std::string status;
            std::getline(std::ifstream(task.path() / "stat"), status);
            awake += status.find(") S ") == std::string::npos;
        }
        calm_rounds = awake <= 1 ? calm_rounds + 1 : 0;
        return calm_rounds == 3;
    });
}

TEST(scenario, forks) {
    const auto config = scenario_config();
    auto producer = std::make_unique<Producer>(Producer::connect(config));
    auto watch = producer->on_change("max-attempts", [](auto&) { std::puts("heard"); });
    producer->flush_async().get();
    const auto parent_id = producer->client_id();

    await_sleep_of_other_threads();
    const auto child = fork();
    if (child == 0) {
        CHECK_HAS(CHECK_THROWS(Forked, producer->send({"orders", "a"})).what(), "fork");
        CHECK_THROWS(Forked, producer->send_async({"orders", "a"}));
        CHECK_THROWS(Forked, producer->on_event([](auto&) {}));
        // It makes no call that the core would refuse, but takes a lock.
        CHECK_THROWS(Forked, producer->set_logger({}));
        CHECK_THROWS(Forked, producer->close());
        CHECK_THROWS(Forked, config.get("endpoints"));
        watch.reset();
        producer.reset();
        auto fresh = Producer::connect(scenario_config());
        fresh.flush_async().get();
        CHECK(fresh.client_id() != parent_id);
        std::exit(0);
    }
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    producer->set("max-attempts", 4);
    CHECK_HAS(producer->route_json("refunds"), "refunds");
    CHECK(producer->statistics().at("disconnects") == 0);
    producer->close();
}

TEST(local, after_fork_the_old_client_throws_a_new_one_works_and_the_parent_is_unharmed) {
    const Gateway gateway;
    // The child keeps, on purpose, what belonged to threads that it does not have.
    CHECK_HAS(scenario("forks", gateway, false).finish(), "heard");
}
