// Unit tests of an application's own code, on the mock cluster. They need no server.
#include <iostream>
#include <rmqcore/mock_cluster.hpp>
#include <rmqcore/rmqcore.hpp>
#include <thread>

using namespace std::chrono_literals;

// The code under test.

static bool place_order(rmqcore::Producer& producer, const std::string& order) {
    try {
        producer.send({"orders", order});
        return true;
    } catch (const rmqcore::Error&) {
        return false;
    }
}

static rmqcore::ConsumeOutcome bill(const rmqcore::ReceivedMessage& message) {
    if (message.body == "malformed") return rmqcore::ConsumeOutcome::dead_letter();
    return rmqcore::ConsumeResult::Success;
}

static bool is_ready(const rmqcore::Session& client) {
    const auto health = client.health();
    if (!health.reason.empty()) std::cerr << health.reason << '\n';
    return health.status != rmqcore::HealthStatus::Unhealthy;
}

// The tests. A test framework has its own `expect`.

static void expect(bool holds, const char* what) {
    if (!holds) throw std::logic_error(std::string("expected that ") + what);
}

template <class Condition>
static void eventually(Condition holds, const char* what) {
    const auto deadline = std::chrono::steady_clock::now() + 60s;
    while (!holds()) {
        expect(std::chrono::steady_clock::now() < deadline, what);
        std::this_thread::sleep_for(10ms);
    }
}

static rmqcore::Producer producer_on(const rmqcore::MockCluster& mock) {
    auto builder = rmqcore::Producer::builder();
    return rmqcore::Producer::connect(builder.set("endpoints", mock.endpoints()).build());
}

static void an_order_is_stored_unless_the_broker_refuses_it() {
    rmqcore::MockCluster mock;
    auto builder = rmqcore::Producer::builder();
    auto producer = rmqcore::Producer::connect(builder.set("endpoints", mock.endpoints()).build());

    expect(place_order(producer, "order-1"), "it is accepted");
    expect(mock.messages("orders").at(0).body == "order-1", "it is stored");

    rmqcore::MockFault forbidden("SendMessage");
    forbidden.rocketmq_code = 40300;
    mock.inject(forbidden);
    expect(!place_order(producer, "order-2"), "a refusal is reported");
}

static void a_malformed_order_becomes_a_dead_letter() {
    rmqcore::MockCluster mock;
    auto producer = producer_on(mock);
    auto builder = rmqcore::PushConsumer::builder();
    builder.set("endpoints", mock.endpoints()).set("group", "billing").subscribe("orders");
    const auto consumer = rmqcore::PushConsumer::connect(builder.build(), bill);

    producer.send({"orders", "order-1"});
    producer.send({"orders", "malformed"});
    eventually([&] { return mock.backlog("orders", "billing").empty(); }, "both are handled");
    expect(mock.messages("%DLQ%billing").size() == 1, "one is a dead letter");

    auto reading = rmqcore::PullConsumer::builder();
    reading.set("endpoints", mock.endpoints()).set("pull.endpoints", mock.endpoints());
    reading.set("topic", "%DLQ%billing").set("pull.start", "beginning");
    auto reader = rmqcore::PullConsumer::connect(reading.build());
    for (const auto& letter : reader.poll(16)) {
        std::cout << letter.body << " came from " << letter.original_topic << '\n';
    }
}

static void the_service_is_not_ready_while_the_proxy_is_down() {
    rmqcore::MockCluster mock;
    const auto producer = producer_on(mock);
    expect(is_ready(producer), "it starts ready");
    mock.stop_proxy();
    eventually([&] { return !is_ready(producer); }, "it sees the outage");
    mock.resume_proxy();
    eventually([&] { return is_ready(producer); }, "it recovers");
}

int main() {
    an_order_is_stored_unless_the_broker_refuses_it();
    a_malformed_order_becomes_a_dead_letter();
    the_service_is_not_ready_while_the_proxy_is_down();
    std::cout << "3 passed\n";
}
