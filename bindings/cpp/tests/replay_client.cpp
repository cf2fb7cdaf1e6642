// Replays a topic from REPLAY_FROM_MS to its present end, and prints every field of each message,
// for comparison with the classic Java pull consumer.
#include <cstdlib>
#include <iostream>
#include <rmqcore/rmqcore.hpp>

namespace {

using namespace rmqcore;
using namespace std::chrono;

std::string millis(const std::optional<system_clock::time_point>& time) {
    return time ? std::to_string(floor<milliseconds>(time->time_since_epoch()).count()) : "";
}

std::string join(const std::vector<std::string>& parts, char separator) {
    std::string joined;
    for (const auto& part : parts) joined += part + separator;
    if (!parts.empty()) joined.pop_back();
    return joined;
}

std::string line(const ReceivedMessage& m) {
    std::vector<std::string> properties;
    for (const auto& [key, value] : m.properties) properties.push_back(key + '=' + value);
    std::string hex;
    for (const char c : m.body) {
        const auto byte = static_cast<unsigned char>(c);
        hex += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    }
    return join({m.topic, m.broker, std::to_string(m.queue_id), std::to_string(m.queue_offset),
                 m.message_id, m.tag, join(m.keys, ' '), m.message_group, m.lite_topic,
                 m.priority ? std::to_string(*m.priority) : "", m.trace_context, m.born_host,
                 millis(m.born_at), millis(m.stored_at), millis(m.deliver_at),
                 std::to_string(m.delivery_attempt), join(properties, ','), hex},
                '\t');
}

} // namespace

int main() {
    const char* from = std::getenv("REPLAY_FROM_MS");
    if (!from) {
        std::cerr << "set REPLAY_FROM_MS to a time in milliseconds since 1970\n";
        return 2;
    }
    auto consumer = PullConsumer::connect(PullConsumer::builder().load_external().build());
    consumer.seek_all(Position::time(system_clock::time_point(milliseconds(std::stoll(from)))));
    std::map<TopicQueue, std::int64_t> ends;
    for (const auto& queue : consumer.assignment()) ends[queue] = consumer.bounds(queue).end;
    for (const auto& [queue, end] : ends) {
        while (consumer.position(queue) < end) {
            for (const auto& message : consumer.poll_for(256, 200ms))
                std::cout << line(message) << '\n';
        }
    }
    consumer.close();
}
