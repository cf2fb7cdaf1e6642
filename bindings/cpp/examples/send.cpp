// Sends each line of stdin to the producer's configured topic, many at a time.
#include <deque>
#include <iostream>
#include <rmqcore/rmqcore.hpp>

using namespace std::chrono_literals;

int main() try {
    auto producer =
        rmqcore::Producer::connect(rmqcore::Producer::builder().load_external().build(), 30s);

    producer.add_send_hook([](rmqcore::Message& message) {
        // A tracer would start a span here, and end it in the observer.
        message.trace_context = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
        return [](const rmqcore::SendResult& result) {
            if (!result.ok()) std::cerr << result.error()->what() << '\n';
        };
    });

    std::deque<std::future<rmqcore::SendReceipt>> receipts;
    for (std::string line; std::getline(std::cin, line);) {
        rmqcore::Message message(line);
        message.properties["source"] = "stdin";
        receipts.push_back(producer.send_async(message));
    }
    for (auto& receipt : receipts) std::cout << receipt.get().message_id << '\n';
    producer.close();
} catch (const rmqcore::Error& error) {
    std::cerr << to_string(error.code()) << ": " << error.what() << '\n';
    return 1;
}
