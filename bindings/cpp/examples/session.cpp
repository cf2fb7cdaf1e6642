// Holds a bare session open, and takes a new discount rate from each line of stdin.
// Usage: session CONFIG_DIRECTORY
#include <iostream>
#include <rmqcore/rmqcore.hpp>

using namespace std::chrono_literals;

int main(int argc, char** argv) {
    if (argc != 2) {
        std::cerr << "usage: session CONFIG_DIRECTORY\n";
        return 2;
    }
    const auto config = rmqcore::ConfigBuilder(rmqcore::ClientType::Producer)
                            .load_dir(argv[1])
                            .load_env()
                            .set_default("request-timeout", 5s)
                            .set_property("owner", "checkout")
                            .build();

    rmqcore::Session session(config);
    session.set_logger([](rmqcore::LogLevel level, const std::string& text) {
        std::cerr << to_string(level) + (' ' + text + '\n');
    });
    session.register_key("custom.discount-rate",
                         [](const std::string& rate) { return std::stod(rate) < 1; });
    const auto watch = session.on_change("custom.discount-rate", [](const rmqcore::Change& change) {
        std::cout << "the rate is " << change.new_value.value_or("unset") << std::endl;
    });
    session.start();
    std::cout << "connected as " << session.client_id() << std::endl;

    for (std::string rate; std::getline(std::cin, rate);) {
        try {
            session.set("custom.discount-rate", rate);
        } catch (const rmqcore::Error& error) {
            std::cerr << error.what() << '\n';
        }
    }
    session.close();
}
