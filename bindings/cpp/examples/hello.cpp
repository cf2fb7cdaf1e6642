#include <iostream>
#include <rmqcore/rmqcore.hpp>

int main() {
    using rmqcore::Producer;
    auto producer = Producer::connect(Producer::builder().load_external().build());
    std::cout << producer.send(rmqcore::Message("hello")).message_id << '\n';
}
