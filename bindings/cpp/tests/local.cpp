// The tests that need no RocketMQ, as one unit since the headers take long to compile.
// Usage: tests SUITE [PART_OF_NAME], or tests scenario NAME
#include "callback_tests.hpp"
#include "config_tests.hpp"
#include "footprint_tests.hpp"
#include "lifetime_tests.hpp"
#include "mock_tests.hpp"
#include "process_tests.hpp"
#include "wait_tests.hpp"

int main(int argc, char** argv) {
    const std::string suite = argc > 1 ? argv[1] : "local";
    const std::string name = argc > 2 ? argv[2] : "";
    if (suite != "scenario") return run_suite(suite, name);
    for (const auto& test : tests) {
        if (test.suite == suite && test.name == name) {
            test.run();
            return 0;
        }
    }
    return 2;
}
