// Prints messages with a simple consumer, until stdin ends.
#include <iostream>
#include <limits>
#include <rmqcore/rmqcore.hpp>

int main() {
    using rmqcore::SimpleConsumer;
    auto consumer = SimpleConsumer::connect(SimpleConsumer::builder().load_external().build());

    rmqcore::CancelSource stop;
    auto worker = std::async(std::launch::async, [&] {
        try {
            for (;;) {
                const auto messages = consumer.receive(16, stop.token());
                for (const auto& message : messages) std::cout << message.body << std::endl;
                consumer.ack_many(messages);
            }
        } catch (const rmqcore::Error& error) {
            if (error.code() != rmqcore::ErrorCode::Cancelled) throw;
        }
    });

    std::cin.ignore(std::numeric_limits<std::streamsize>::max());
    stop.cancel();
    worker.get();
}
