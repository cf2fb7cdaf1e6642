// Sends a message to a lite topic, and prints that lite topic until stdin ends.
// Usage: lite PARENT_TOPIC
#include <iostream>
#include <limits>
#include <rmqcore/rmqcore.hpp>

using namespace std::chrono_literals;

static rmqcore::ConsumeOutcome handle(const rmqcore::ReceivedMessage& message) {
    if (message.body == "malformed") return rmqcore::ConsumeOutcome::dead_letter();
    if (message.body == "too early") return rmqcore::ConsumeOutcome::retry_after(30s);
    if (message.body == "over quota") return rmqcore::ConsumeOutcome::suspend(5s);
    std::cout << message.lite_topic + ": " + message.body + '\n' << std::flush;
    return rmqcore::ConsumeResult::Success;
}

int main(int argc, char** argv) {
    if (argc != 2) {
        std::cerr << "usage: lite PARENT_TOPIC\n";
        return 2;
    }
    const std::string parent = argv[1];
    auto producer =
        rmqcore::Producer::connect(rmqcore::Producer::builder().load_external().build());

    auto builder = rmqcore::PushConsumer::builder();
    builder.load_external().set("lite", true).set("topic", parent);
    auto consumer = rmqcore::PushConsumer::connect(builder.build(), handle);
    consumer.subscribe_lite("chat-42", rmqcore::Position::beginning());

    rmqcore::Message message(parent, "hello");
    message.lite_topic = "chat-42";
    producer.send(message);

    std::cin.ignore(std::numeric_limits<std::streamsize>::max());
}
