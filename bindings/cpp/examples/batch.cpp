// Prints messages with a batch listener, until stdin ends.
#include <iostream>
#include <limits>
#include <rmqcore/rmqcore.hpp>

int main() {
    const auto config = rmqcore::PushConsumer::builder().load_external().build();
    auto consumer = rmqcore::PushConsumer::batched(config, [](const auto& messages) {
        std::vector<rmqcore::ConsumeOutcome> outcomes(messages.size()); // Failures, so far.
        for (std::size_t i = 0; i < messages.size(); ++i) {
            if (rmqcore::this_listener::is_closing()) break;
            std::cout << messages[i].body + '\n' << std::flush;
            outcomes[i] = rmqcore::ConsumeResult::Success;
        }
        return outcomes;
    });
    consumer.start();

    std::cin.ignore(std::numeric_limits<std::streamsize>::max());
    consumer.close();
}
