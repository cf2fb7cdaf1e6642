// The works, through the C++ SDK: client ENDPOINT TOPIC. ../README.md has the commands.
#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <iostream>
#include <list>
#include <optional>
#include <rmqcore/rmqcore.hpp>

namespace {

using Clock = std::chrono::steady_clock;
using Latencies = std::vector<std::chrono::nanoseconds>;

constexpr std::size_t batch = 32, window_size = 64;
const std::string body(1024, 'x');

struct Job {
    std::size_t count = 0;
    std::string topic, group;
};

void say(const std::string& line) { std::cout << line + '\n' << std::flush; }

Latencies send(rmqcore::Producer& producer, const Job& job) {
    Latencies latencies;
    latencies.reserve(job.count);
    while (latencies.size() < job.count) {
        const auto began = Clock::now();
        producer.send({job.topic, body});
        latencies.push_back(Clock::now() - began);
    }
    return latencies;
}

Latencies flight(rmqcore::Producer& producer, const Job& job) {
    Latencies latencies;
    latencies.reserve(job.count);
    std::deque<std::pair<Clock::time_point, decltype(producer.send_async({}))>> window;
    while (latencies.size() < job.count) {
        if (window.size() < window_size && latencies.size() + window.size() < job.count) {
            const auto began = Clock::now();
            window.emplace_back(began, producer.send_async({job.topic, body}));
        } else {
            window.front().second.get();
            latencies.push_back(Clock::now() - window.front().first);
            window.pop_front();
        }
    }
    return latencies;
}

Latencies receive(rmqcore::SimpleConsumer& consumer, const Job& job) {
    Latencies latencies;
    for (auto left = job.count; left > 0;) {
        const auto began = Clock::now();
        const auto messages = consumer.receive(static_cast<std::uint32_t>(std::min(left, batch)));
        consumer.ack_many(messages);
        left -= messages.size();
        latencies.push_back(Clock::now() - began);
    }
    return latencies;
}

auto counting_listener(std::size_t count) {
    return
        [count, calls = std::make_shared<std::atomic_size_t>()](const rmqcore::ReceivedMessage&) {
            const auto call = ++*calls;
            if (call == 1) say("first");
            if (call == count) say("done");
            return rmqcore::ConsumeResult::Success;
        };
}

} // namespace

int main(int argc, char** argv) try {
    if (argc != 3) throw std::invalid_argument("usage: client ENDPOINT TOPIC");
    const auto configure = [&](rmqcore::ConfigBuilder builder, const Job& job) {
        builder.load_env().set("endpoints", argv[1]).set("topic", job.topic);
        if (!job.group.empty()) builder.set("group", job.group);
        return builder.build();
    };
    using rmqcore::Producer, rmqcore::PushConsumer, rmqcore::SimpleConsumer;
    auto producer = Producer::connect(configure(Producer::builder(), {0, argv[2], ""}));
    std::optional<SimpleConsumer> simple;
    std::list<PushConsumer> pushing;
    Latencies latencies;
    say("ready");

    Job job;
    for (std::string work; std::cin >> work >> job.count >> job.topic >> job.group;) {
        if (work == "latency") {
            std::sort(latencies.begin(), latencies.end());
            say(std::to_string(latencies.at(latencies.size() / 2).count()) + ' ' +
                std::to_string(latencies.at(latencies.size() * 99 / 100).count()));
            continue;
        }
        if (work == "push") {
            const auto config = configure(PushConsumer::builder(), job);
            pushing.emplace_back(config, counting_listener(job.count)).start();
            continue;
        }
        if (work == "send") {
            latencies = send(producer, job);
        } else if (work == "flight") {
            latencies = flight(producer, job);
        } else if (work == "receive") {
            if (!simple)
                simple = SimpleConsumer::connect(configure(SimpleConsumer::builder(), job));
            latencies = receive(*simple, job);
        } else {
            throw std::invalid_argument("unknown work " + work);
        }
        say("done");
    }
    std::_Exit(0);
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
