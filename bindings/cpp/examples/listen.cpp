// Prints messages with a push consumer, and drains on Ctrl-C.
#include <csignal>
#include <iostream>
#include <rmqcore/rmqcore.hpp>

int main() {
    // Blocked before any thread exists, so that only `sigwait` sees them.
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);

    const auto config = rmqcore::PushConsumer::builder().load_external().build();
    rmqcore::PushConsumer consumer(config, [](const rmqcore::ReceivedMessage& message) {
        std::cout << message.body + '\n' << std::flush;
        return rmqcore::ConsumeResult::Success;
    });
    consumer.add_outcome_hook([](const rmqcore::ReceivedMessage& message, const auto& next) {
        // A tracer would open a span here, as a child of this context.
        std::cout << "trace " + message.trace_context + '\n';
        return next();
    });
    consumer.start();

    int received = 0;
    sigwait(&signals, &received);
    consumer.close();
}
