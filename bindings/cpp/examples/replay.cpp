// Prints a topic with a pull consumer: its last hour, or with --follow what arrives until "stop".
#include <iostream>
#include <rmqcore/rmqcore.hpp>

using namespace std::chrono_literals;
using rmqcore::Position;
using rmqcore::PullConsumer;

static void replay() {
    auto consumer = PullConsumer::connect(PullConsumer::builder().load_external().build());
    consumer.seek_all(Position::time(std::chrono::system_clock::now() - 1h));

    std::map<rmqcore::TopicQueue, std::int64_t> ends;
    for (const auto& queue : consumer.assignment()) ends[queue] = consumer.bounds(queue).end;
    for (const auto& [queue, end] : ends) {
        while (consumer.position(queue) < end) {
            for (const auto& message : consumer.poll_for(64, 1s)) std::cout << message.body << '\n';
        }
    }
}

static void follow() {
    auto consumer = PullConsumer::connect(
        PullConsumer::builder().load_external().set("pull.start", "end").build());
    for (bool waiting = true; waiting;) {
        for (const auto& message : consumer.poll(64)) {
            std::cout << message.body << std::endl;
            if (message.body == "stop") waiting = false;
        }
    }
}

int main(int argc, char** argv) {
    argc > 1 && argv[1] == std::string("--follow") ? follow() : replay();
}
