// What clients cost their process. Each scenario has one of its own.
#pragma once

#include <malloc.h>

#include "process_tests.hpp"

extern "C" [[gnu::weak]] std::size_t __sanitizer_get_current_allocated_bytes();

/// The core's and the SDK's together.
inline std::size_t allocated_bytes() {
    if (__sanitizer_get_current_allocated_bytes) return __sanitizer_get_current_allocated_bytes();
    const auto heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

inline std::ptrdiff_t entries(const char* folder) {
    return std::distance(std::filesystem::directory_iterator(folder), {});
}

inline std::string status_line(const std::filesystem::path& task, const std::string& name) {
    std::ifstream status(task / "status");
    std::string line;
    while (std::getline(status, line) && line.rfind(name + ':', 0) != 0) continue;
    return line;
}

inline Server scenario_server() { return {variable("ENDPOINT")}; }

inline Producer use_a_producer() {
    auto producer = Producer::connect(scenario_server().producer().build());
    producer.register_key("custom.a", [](auto&) { return true; });
    producer.on_change("custom.a", [](auto&) {}).detach();
    producer.set_async("custom.a", 1).get();
    return producer;
}

inline PushConsumer use_a_consumer() {
    return PushConsumer::connect(scenario_server().consumer(ClientType::PushConsumer).build(),
                                 [](auto&) { return ConsumeResult::Success; });
}

TEST(scenario, fifty_clients) {
    const auto before = allocated_bytes();
    std::vector<std::pair<Producer, PushConsumer>> clients;
    for (int i = 0; i < 25; ++i) clients.emplace_back(use_a_producer(), use_a_consumer());
    // This one, the core's and the WakeSocket's.
    eventually([] { return entries("/proc/self/task") <= 3; });
    CHECK(allocated_bytes() - before < 15 << 20);
    clients[0].first.set_async("custom.a", 2).get();
}

TEST(full, fifty_clients_share_one_thread_and_little_memory) {
    const Gateway gateway;
    scenario("fifty_clients", gateway).finish(0, 9 * wait_limit);
}

TEST(scenario, idle_clients) {
    const auto clients = std::pair(use_a_producer(), use_a_consumer());
    const SilentServer silent;
    const CancelSource source;
    auto waiting =
        in_background([&] { Session::connect(silent.producer().build(), source.token()); });
    // Threads inherit a name, so only the core's differ from this one.
    const auto wake_ups = [name = status_line("/proc/thread-self", "Name")] {
        std::string all;
        for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
            if (task.path().filename() == std::to_string(getpid())) continue;
            if (status_line(task, "Name") == name)
                all += status_line(task, "voluntary_ctxt_switches");
        }
        return all;
    };
    eventually([&] {
        const auto before = wake_ups();
        std::this_thread::sleep_for(1500ms);
        return !before.empty() && wake_ups() == before;
    });
    source.cancel();
    CHECK_THROWS(Cancelled, waiting.get());
}

TEST(local, idle_disconnected_and_waiting_clients_wake_no_thread_of_the_sdk) {
    const Gateway gateway;
    scenario("idle_clients", gateway).finish();
}

TEST(scenario, stuck_callbacks) {
    const auto config = scenario_server().producer().set("log-level", "warn").build();
    Session stuck(config), throwing(config);
    for (auto* session : {&stuck, &throwing}) {
        session->set_logger([](auto, auto&) { pause(); });
        session->register_key("custom.n");
    }
    for (int i = 0; i < 40; ++i) {
        stuck.on_change("custom.n", [](auto&) { pause(); }).detach();
        throwing
            .on_change("custom.n", [](auto& change) { throw std::range_error(*change.new_value); })
            .detach();
    }
    const auto flood = [&] {
        for (int i = 0; i < 200; ++i) {
            const auto value = std::to_string(i) + std::string(2000, 'x');
            stuck.set("custom.n", value);
            throwing.set("custom.n", value);
        }
        // This one, the core's, the WakeSocket's, and the stuck listener and logger.
        eventually([] { return entries("/proc/self/task") <= 5; });
    };
    flood();
    const auto before = allocated_bytes();
    flood(); // 16,000 notices of 4 KB.
    CHECK(allocated_bytes() < before + (10 << 20));
    _exit(0);
}

TEST(full, a_stuck_listener_or_logger_does_not_grow_the_process) {
    const SilentServer server;
    scenario("stuck_callbacks", server).finish(0, 9 * wait_limit);
}

TEST(scenario, side_effects) {
    const TemporaryFolder home;
    CHECK(setenv("HOME", home.path.c_str(), 1) == 0 && chdir(home.path.c_str()) == 0);
    const auto dispositions = [] {
        std::vector<unsigned long> masks;
        for (const auto* name : {"SigCgt", "SigIgn", "SigBlk"}) {
            // Not the two that glibc takes for itself with the first thread.
            const auto hex = status_line("/proc/thread-self", name).substr(7);
            masks.push_back(std::stoul(hex, nullptr, 16) & 0x7fffffff);
        }
        return masks;
    };
    CHECK(entries("/proc/self/task") == 1);
    const auto before = dispositions();
    auto producer = use_a_producer();
    CHECK(dispositions() == before);
    producer.set("log-level", "info");
    producer.close();
    CHECK(std::filesystem::is_empty(home.path));
}

TEST(local, nothing_starts_on_load_and_a_client_writes_no_file_and_takes_no_signal) {
    const Gateway gateway;
    CHECK_HAS(scenario("side_effects", gateway).finish(), "rmqcore info: closed");
}

TEST(scenario, cycles) {
    const auto cycle = [] { use_a_producer(), use_a_consumer(); };
    for (int i = 0; i < 20; ++i) cycle();
    const auto threads = entries("/proc/self/task");
    const auto descriptors = entries("/proc/self/fd");
    const auto bytes = allocated_bytes();
    for (int i = 0; i < 1000; ++i) cycle();
    eventually([&] {
        return entries("/proc/self/task") <= threads && entries("/proc/self/fd") <= descriptors &&
               allocated_bytes() <= bytes + 32 * 1024;
    });
}

TEST(full, a_thousand_cycles_leave_no_thread_descriptor_or_memory_behind) {
    const Gateway gateway;
    scenario("cycles", gateway).finish(0, 9 * wait_limit);
}
