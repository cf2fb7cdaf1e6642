// The C++ client of tests/fleet.
#include <iostream>
#include <rmqcore/rmqcore.hpp>

int main() {
    rmqcore::Producer producer(rmqcore::Producer::builder().load_external().build());
    producer.register_key("custom.rate", [](const std::string&) { return true; });
    const auto watch = producer.on_change("custom.rate", [](const rmqcore::Change& change) {
        std::cout << "now " << change.new_value.value_or("") << std::endl;
    });
    producer.start();
    std::cout << "ready" << std::endl;
    while (std::cin.get() != EOF) continue;
    producer.close();
}
