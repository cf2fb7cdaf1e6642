// Messages in the layout of the C ABI.
#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

#include "../message.hpp"
#include "abi.hpp"

namespace rmqcore::detail {

/// The result borrows from the message, and from this object.
class Encoder {
public:
    const rmq_message_v2_t& encode(const Message& message, std::uint32_t flags) {
        for (const auto& key : message.keys) keys_.push_back(str(key));
        properties_ = pairs(message.properties);
        auto& raw = raw_.message;
        raw.size = sizeof raw_;
        raw.flags = message.priority ? flags | RMQ_MESSAGE_HAS_PRIORITY : flags;
        raw.topic = str(message.topic);
        raw.body = str(message.body);
        raw.tag = str(message.tag);
        raw.message_group = str(message.message_group);
        raw.trace_context = str(message.trace_context);
        raw.keys = keys_.data();
        raw.key_count = keys_.size();
        raw.properties = properties_.data();
        raw.property_count = properties_.size();
        raw.deliver_at_ms = message.deliver_at ? since_1970(*message.deliver_at) : 0;
        raw.priority = message.priority.value_or(0);
        raw_.lite_topic = str(message.lite_topic);
        return raw_;
    }

private:
    /// Rounds up so that the message is never early. Zero would mean that it is not delayed.
    static std::int64_t since_1970(std::chrono::system_clock::time_point time) {
        const auto count =
            std::chrono::ceil<std::chrono::milliseconds>(time.time_since_epoch()).count();
        return count == 0 ? 1 : count;
    }

    rmq_message_v2_t raw_{};
    std::vector<rmq_str_t> keys_;
    std::vector<rmq_pair_t> properties_;
};

/// Works on both structs of the ABI that describe a stored message.
template <class Sent>
SendReceipt to_receipt(const rmq_event_t& event, const Sent& sent) {
    SendReceipt receipt;
    receipt.message_id = text(&event, sent.message_id);
    receipt.topic = text(&event, sent.topic);
    receipt.offset = sent.offset;
    receipt.recall_handle = text(&event, sent.recall_handle);
    return receipt;
}

inline SendResult to_send_result(const rmq_event_t& event) {
    if (event.code != RMQ_OK) return to_error(event);
    return to_receipt(event, as<rmq_sent_event_t>(event));
}

/// Throws if the call failed as a whole.
inline std::vector<SendResult> to_send_results(const rmq_event_t& event) {
    if (event.kind != RMQ_EVENT_SENT_MANY) throw to_error(event);
    const auto span = as<rmq_sent_many_event_t>(event).outcomes;
    const auto* first = static_cast<const rmq_send_outcome_t*>(rmq_span_array(&event, span));
    std::vector<SendResult> results;
    results.reserve(span.len);
    for (const auto* raw = first; raw != first + span.len; ++raw) {
        if (raw->code == RMQ_OK) {
            results.emplace_back(to_receipt(event, *raw));
        } else {
            results.emplace_back(to_error(*raw, text(&event, raw->message)));
        }
    }
    return results;
}

struct Deliveries {
    static std::vector<ReceivedMessage> all(const rmq_event_t& event) {
        const auto count = as<rmq_messages_event_t>(succeeded(event)).deliveries.len;
        return starting_at(first(event), count);
    }

    /// Calls a function of the ABI that gives a batch and its count.
    template <class Function, class... Args>
    static std::vector<ReceivedMessage> of_batch(Function function, Args... args) {
        Handle<rmq_batch_release> batch;
        std::size_t count = 0;
        call(function, args..., batch.out(), &count);
        const rmq_delivery_t* raw = nullptr;
        if (count > 0) call(rmq_batch_get, batch.get(), 0U, &raw);
        return starting_at(raw, count);
    }

    static ReceivedMessage only(const rmq_event_t& event) { return decode(*first(event)); }

    static const std::shared_ptr<Receipt>& receipt(const ReceivedMessage& message) {
        if (message.receipt_) return message.receipt_;
        throw Error(ErrorCode::InvalidArgument, "the message did not come from `receive`");
    }

private:
    static std::vector<ReceivedMessage> starting_at(const rmq_delivery_t* raw, std::size_t count) {
        std::vector<ReceivedMessage> messages;
        messages.reserve(count);
        for (; messages.size() < count; raw = rmq_delivery_next(raw)) {
            messages.push_back(decode(*raw));
        }
        return messages;
    }

    static const rmq_delivery_t* first(const rmq_event_t& event) {
        const auto span = as<rmq_messages_event_t>(event).deliveries;
        return static_cast<const rmq_delivery_t*>(rmq_span_array(&event, span));
    }

    static std::optional<std::chrono::system_clock::time_point> to_time(std::int64_t since_1970) {
        using namespace std::chrono;
        if (since_1970 == 0) return std::nullopt;
        // The sender chose this number, and the clock's range is narrower.
        const auto most = floor<milliseconds>((system_clock::duration::max)());
        return system_clock::time_point(std::clamp(milliseconds(since_1970), -most, most));
    }

    static ReceivedMessage decode(const rmq_delivery_t& raw) {
        ReceivedMessage message;
        message.message_id = text(&raw, raw.message_id);
        message.topic = text(&raw, raw.topic);
        message.body = text(&raw, raw.body);
        message.tag = text(&raw, raw.tag);
        const auto* keys = static_cast<const rmq_span_t*>(rmq_span_array(&raw, raw.keys));
        for (std::uint32_t i = 0; i < raw.keys.len; ++i)
            message.keys.push_back(text(&raw, keys[i]));
        const auto* parts = static_cast<const rmq_span_t*>(rmq_span_array(&raw, raw.properties));
        for (std::uint32_t i = 0; i < raw.properties.len; i += 2) {
            message.properties.emplace(text(&raw, parts[i]), text(&raw, parts[i + 1]));
        }
        message.trace_context = text(&raw, raw.trace_context);
        message.message_group = text(&raw, raw.message_group);
        message.deliver_at = to_time(raw.deliver_at_ms);
        if (raw.priority >= 0) message.priority = static_cast<std::uint32_t>(raw.priority);
        message.born_host = text(&raw, raw.born_host);
        message.born_at = to_time(raw.born_at_ms);
        message.delivery_attempt = raw.delivery_attempt;
        message.queue_id = raw.queue_id;
        message.queue_offset = raw.queue_offset;
        message.broker = text(&raw, raw.broker);
        message.stored_at = to_time(raw.stored_at_ms);
        // Most messages have none of these, and so skip the copies.
        if (raw.lite_topic.len > 0) message.lite_topic = text(&raw, raw.lite_topic);
        if (raw.original_topic.len > 0 || raw.original_message_id.len > 0) {
            message.original_topic = text(&raw, raw.original_topic);
            message.original_message_id = text(&raw, raw.original_message_id);
        }
        if (raw.receipt.len > 0) {
            message.receipt_ = std::make_shared<Receipt>(text(&raw, raw.receipt));
        }
        return message;
    }
};

} // namespace rmqcore::detail
