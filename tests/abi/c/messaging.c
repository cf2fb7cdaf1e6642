// Messages through the C ABI. These run on the mock cluster and on real RocketMQ, whose
// catalogue has the same topics and groups. Each test has its own.
#include "support.h"

#include <time.h>

static const char BINARY[] = {'\0', '\xff', '\n', 'x'};

static rmq_client_t consumer_of(uint32_t type, const char *topic, const char *group) {
    return new_client(type, SETTINGS("topic", topic, "group", group, "await-duration", "1s"));
}

static rmq_client_t simple_consumer_of(const char *topic, const char *group) {
    rmq_client_t consumer = consumer_of(RMQ_CLIENT_SIMPLE_CONSUMER, topic, group);
    OK(rmq_client_start(consumer, &error));
    return consumer;
}

// The batch is never released, so the message stays valid.
static const rmq_delivery_t *receive_one(rmq_client_t consumer) {
    for (int polls = 0; polls < PATIENCE_MS / 1000; polls++) {
        rmq_batch_t batch;
        size_t count;
        const rmq_delivery_t *message;
        OK(rmq_client_receive(consumer, 1, 0, &batch, &count, &error));
        if (rmq_batch_get(batch, 0, &message, &error) == RMQ_OK) return message;
        CHECK(count == 0 && message == NULL);
        OK(rmq_batch_release(batch, &error));
    }
    CHECK(!"a message arrived");
    return NULL;
}

static void a_message_keeps_every_field(void) {
    rmq_client_t producer = started_client(RMQ_CLIENT_PRODUCER, SETTINGS("topics", "c-normal-1"));
    rmq_client_t consumer = simple_consumer_of("c-normal-1", "c-group-1");
    rmq_str_t keys[] = {S("k1"), S("订单")};
    rmq_pair_t property = {S("region"), S("eu")};
    rmq_message_t message = {.size = sizeof message,
                             .body = {BINARY, sizeof BINARY},
                             .tag = S("paid"),
                             .trace_context = S("00-ab-cd-01"),
                             .keys = keys,
                             .key_count = 2,
                             .properties = &property,
                             .property_count = 1};
    rmq_send_result_t sent;
    OK(rmq_client_send(producer, &message, &sent, &error));
    CHECK(strlen(sent.message_id) == 34);

    const rmq_delivery_t *got = receive_one(consumer);
    SPAN_IS(got, message_id, sent.message_id);
    SPAN_IS(got, topic, "c-normal-1");
    SPAN_IS(got, tag, "paid");
    SPAN_IS(got, trace_context, "00-ab-cd-01");
    SPAN_IS(got, message_group, NULL);
    CHECK(got->body.len == 4 && memcmp(rmq_span_str(got, got->body).ptr, BINARY, 4) == 0);
    const rmq_span_t *got_keys = rmq_span_array(got, got->keys);
    CHECK(got->keys.len == 2 && span_is(got, got_keys[0], "k1") && span_is(got, got_keys[1], "订单"));
    const rmq_span_t *texts = rmq_span_array(got, got->properties);
    int found = 0;
    for (uint32_t at = 0; at < got->properties.len; at += 2) {
        found += span_is(got, texts[at], "region") && span_is(got, texts[at + 1], "eu");
    }
    CHECK(found == 1 && got->delivery_attempt == 1 && got->priority == -1);
    CHECK(llabs(got->born_at_ms / 1000 - time(NULL)) < 600 && got->deliver_at_ms == 0);

    char receipt[2048];
    rmq_str_t old = rmq_span_str(got, got->receipt), renewed = {receipt, 0};
    FAILS(RMQ_ERR_BUFFER_TOO_SMALL,
          rmq_client_change_invisible(consumer, old, 60000, receipt, 8, &renewed.len, &error));
    OK(rmq_client_change_invisible(consumer, old, 60000, receipt, renewed.len + 1, &renewed.len,
                                   &error));
    OK(rmq_client_ack(consumer, &renewed, 1, &error));
    OK(rmq_client_close(consumer, &error));
    OK(rmq_client_close(producer, &error));
}

static void each_of_many_messages_has_its_own_result(void) {
    rmq_client_t producer = started_client(RMQ_CLIENT_PRODUCER, SETTINGS("topics", "c-normal-2"));
    rmq_client_t consumer = simple_consumer_of("c-normal-2", "c-group-2");
    rmq_message_t messages[] = {{.body = S("a")}, {.body = S("")}, {.body = S("c")}};
    rmq_send_result_t results[3];
    FAILS(RMQ_ERR_INVALID_MESSAGE, rmq_client_send_many(producer, messages, 3, results, &error));
    CHECK(results[0].code == RMQ_OK && results[2].code == RMQ_OK);
    CHECK(results[1].code == RMQ_ERR_INVALID_MESSAGE && results[1].rocketmq_code == 41302);

    rmq_queue_t queue = new_queue();
    for (uint32_t seen = 0, polls = 0; seen < 2; polls++) {
        CHECK(polls < PATIENCE_MS / 1000);
        OK(rmq_client_receive_async(consumer, 2, 20000, queue, 1, &error));
        const rmq_messages_event_t *event = expect(queue, RMQ_EVENT_RECEIVED);
        const rmq_delivery_t *got = rmq_span_array(event, event->deliveries);
        rmq_str_t receipts[2];
        for (uint32_t n = 0; n < event->deliveries.len; n++, seen++, got = rmq_delivery_next(got)) {
            SPAN_IS(got, message_id, results[span_is(got, got->body, "a") ? 0 : 2].message_id);
            receipts[n] = rmq_span_str(got, got->receipt);
        }
        OK(rmq_client_ack_async(consumer, receipts, event->deliveries.len, queue, 2, &error));
        const rmq_acked_event_t *acked = expect(queue, RMQ_EVENT_ACKED);
        CHECK(acked->event.code == RMQ_OK && acked->failures.len == 0);
    }
}

static void one_completion_reports_many_sends_and_a_failed_group_leaves_no_gap(void) {
    rmq_client_t producer = started_client(
        RMQ_CLIENT_PRODUCER, SETTINGS("topics", "c-fifo-2", "buffer.max-messages", "1"));
    // The default topic and its name are one topic, so these are one group.
    rmq_message_t messages[] = {
        {.body = S("a"), .message_group = S("g")},
        {.body = S(""), .message_group = S("g")},
        {.body = S("c"), .message_group = S("g"), .topic = S("c-fifo-2")},
        {.body = S("d"), .message_group = S("other")},
    };
    rmq_queue_t queue = new_queue();
    OK(rmq_client_send_many_async(producer, messages, 4, queue, 7, &error));
    const rmq_sent_many_event_t *sent = expect(queue, RMQ_EVENT_SENT_MANY);
    const rmq_send_outcome_t *each = rmq_span_array(sent, sent->outcomes);
    CHECK(sent->event.tag == 7 && sent->event.code == RMQ_ERR_INVALID_MESSAGE);
    CHECK(sent->outcomes.len == 4 && each[0].code == RMQ_OK && each[3].code == RMQ_OK);
    CHECK(each[0].message_id.len == 34 && span_is(sent, each[0].topic, "c-fifo-2"));
    CHECK(each[1].rocketmq_code == 41302 && each[2].code == RMQ_ERR_INVALID_MESSAGE);
    CHECK(strstr(rmq_span_str(sent, each[2].message).ptr, "an earlier message of its group"));
    CHECK(is_empty(queue));
}

static void a_duration_option_is_given_in_milliseconds(void) {
    rmq_config_t config = new_config(RMQ_CLIENT_PRODUCER, SETTINGS("close-timeout", "2m"));
    uint64_t millis;
    OK(rmq_config_get_duration_ms(config, S("closeTimeout"), &millis, &error));
    CHECK(millis == 120000);
    OK(rmq_config_get_duration_ms(config, S("reload-interval"), &millis, &error));
    CHECK(millis == 0);
    FAILS(RMQ_ERR_INVALID_ARGUMENT,
          rmq_config_get_duration_ms(config, S("buffer.max-messages"), &millis, &error));
    FAILS(RMQ_ERR_NO_VALUE, rmq_config_get_duration_ms(config, S("await-duration"), &millis, &error));
    OK(rmq_config_release(config, &error));
}

static void a_full_buffer_pushes_back_and_fifo_order_holds(void) {
    rmq_client_t producer = started_client(
        RMQ_CLIENT_PRODUCER, SETTINGS("topics", "c-fifo-1", "buffer.max-messages", "2"));
    rmq_queue_t sends = new_queue(), waits = new_queue();
    rmq_message_t message = {.body = S("x"), .message_group = S("order-1")};
    int pushed_back = 0;
    for (uint64_t tag = 0; tag < 30; tag++) {
        while (rmq_client_send_async(producer, &message, sends, tag, &error)) {
            CHECK(error.code == RMQ_ERR_BUFFER_FULL);
            pushed_back++;
            OK(rmq_client_wait_for_room_async(producer, waits, 1, &error));
            expect_done(waits, 1, RMQ_OK);
        }
    }
    OK(rmq_client_flush(producer, &error));
    CHECK(pushed_back > 0);
    int64_t last_offset = -1;
    for (uint64_t tag = 0; tag < 30; tag++) {
        CHECK(!is_empty(sends));
        const rmq_sent_event_t *sent = expect(sends, RMQ_EVENT_SENT);
        CHECK(sent->event.tag == tag && sent->offset > last_offset);
        SPAN_IS(sent, transaction, NULL);
        last_offset = sent->offset;
    }
    char statistics[1024];
    size_t length;
    OK(rmq_client_get_statistics(producer, statistics, sizeof statistics, &length, &error));
    CHECK(strstr(statistics, "\"sent\":30,") && strstr(statistics, "\"buffered_messages\":0,"));
}

static void enqueued_sends_wait_for_room_in_order_and_a_close_covers_them(void) {
    rmq_client_t producer = started_client(
        RMQ_CLIENT_PRODUCER, SETTINGS("topics", "c-fifo-1", "buffer.max-messages", "1"));
    rmq_queue_t sends = new_queue(), waits = new_queue();
    rmq_message_t many[50];
    for (size_t i = 0; i < 50; i++) {
        many[i] = (rmq_message_t){.body = S("x"), .message_group = S("order-2")};
    }
    uint64_t place = 1;
    OK(rmq_client_enqueue_async(producer, many, &place, sends, 1, &error));
    CHECK(place == 0);
    OK(rmq_client_send_many_async(producer, many, 50, sends, 2, &error));
    OK(rmq_client_enqueue_async(producer, many, &place, sends, 3, &error));
    CHECK(place != 0);
    OK(rmq_client_enqueue_async(producer, many, NULL, sends, 4, &error));
    OK(rmq_client_wait_admitted_async(producer, place, waits, 5, &error));
    rmq_queue_t closes = new_queue();
    OK(rmq_client_close_async(producer, closes, 6, &error));
    FAILS(RMQ_ERR_CLOSED, rmq_client_enqueue_async(producer, many, NULL, sends, 7, &error));
    expect_done(closes, 6, RMQ_OK);
    expect_done(waits, 5, RMQ_OK);
    for (uint64_t tag = 1; tag <= 4; tag++) {
        CHECK(!is_empty(sends));
        const rmq_event_t *sent = expect(sends, tag == 2 ? RMQ_EVENT_SENT_MANY : RMQ_EVENT_SENT);
        CHECK(sent->tag == tag && sent->code == RMQ_OK);
    }
}

static void a_push_consumer_asks_again_after_a_failure(void) {
    rmq_client_t producer = started_client(RMQ_CLIENT_PRODUCER, SETTINGS("topics", "c-normal-3"));
    rmq_client_t consumer = consumer_of(RMQ_CLIENT_PUSH_CONSUMER, "c-normal-3", "c-retry-group-1");
    rmq_queue_t queue = new_queue();
    OK(rmq_client_serve(consumer, RMQ_EVENT_CONSUME, queue, 5, &error));
    FAILS(RMQ_ERR_INVALID_STATE, rmq_client_serve(consumer, RMQ_EVENT_CONSUME, queue, 5, &error));
    OK(rmq_client_start(consumer, &error));
    rmq_send_result_t sent;
    OK(rmq_client_send(producer, &(rmq_message_t){.body = S("x")}, &sent, &error));

    for (uint32_t attempt = 1; attempt <= 2; attempt++) {
        const rmq_messages_event_t *request = expect(queue, RMQ_EVENT_CONSUME);
        const rmq_delivery_t *got = rmq_span_array(request, request->deliveries);
        CHECK(request->event.tag == 5 && got->delivery_attempt == attempt);
        SPAN_IS(got, message_id, sent.message_id);
        // The close drains, so it waits for this answer.
        if (attempt == 2) OK(rmq_client_close_async(consumer, queue, 6, &error));
        uint32_t answer = attempt == 1 ? RMQ_ANSWER_FAILED : RMQ_ANSWER_OK;
        OK(rmq_request_answer(request->event.request, answer, S(NULL), &error));
    }
    expect_done(queue, 6, RMQ_OK);
    char statistics[1024];
    size_t length;
    OK(rmq_client_get_statistics(consumer, statistics, sizeof statistics, &length, &error));
    CHECK(strstr(statistics, "\"acked\":1,"));
}

static void transactions_end_and_delayed_messages_are_recalled(void) {
    rmq_client_t producer = started_client(RMQ_CLIENT_PRODUCER, NULL);
    rmq_queue_t queue = new_queue();
    rmq_message_t half = {
        .flags = RMQ_MESSAGE_TRANSACTIONAL, .topic = S("c-transaction-1"), .body = S("kept")};
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_client_send(producer, &half, NULL, &error));
    FAILS(RMQ_ERR_INVALID_STATE, rmq_client_send_async(producer, &half, queue, 1, &error));
    OK(rmq_client_serve(producer, RMQ_EVENT_CHECK_TRANSACTION, new_queue(), 9, &error));
    OK(rmq_client_send_async(producer, &half, queue, 1, &error));
    const rmq_sent_event_t *sent = expect(queue, RMQ_EVENT_SENT);
    OK(rmq_client_end_transaction(producer, rmq_span_str(sent, sent->transaction),
                                  RMQ_ANSWER_COMMIT, &error));
    const rmq_delivery_t *committed =
        receive_one(simple_consumer_of("c-transaction-1", "c-group-3"));
    SPAN_IS(committed, body, "kept");

    rmq_message_t delayed = {.topic = S("c-delay-1"), .body = S("x")};
    OK(rmq_client_send_async(producer, &delayed, queue, 2, &error));
    CHECK(expect_done(queue, 2, RMQ_ERR_INVALID_MESSAGE)->rocketmq_code == 40014);
    delayed.deliver_at_ms = (time(NULL) + 600) * 1000;
    OK(rmq_client_send_async(producer, &delayed, queue, 3, &error));
    sent = expect(queue, RMQ_EVENT_SENT);
    CHECK(sent->recall_handle.len > 0);
    OK(rmq_client_recall(producer, rmq_span_str(sent, sent->topic),
                         rmq_span_str(sent, sent->recall_handle), &error));

    rmq_message_t lowest = {
        .flags = RMQ_MESSAGE_HAS_PRIORITY, .topic = S("c-priority-1"), .body = S("x")};
    OK(rmq_client_send(producer, &lowest, NULL, &error));
    CHECK(receive_one(simple_consumer_of("c-priority-1", "c-group-4"))->priority == 0);
}

const test_t messaging_tests[] = {
    TEST(a_message_keeps_every_field),
    TEST(each_of_many_messages_has_its_own_result),
    TEST(one_completion_reports_many_sends_and_a_failed_group_leaves_no_gap),
    TEST(a_duration_option_is_given_in_milliseconds),
    TEST(a_full_buffer_pushes_back_and_fifo_order_holds),
    TEST(enqueued_sends_wait_for_room_in_order_and_a_close_covers_them),
    TEST(a_push_consumer_asks_again_after_a_failure),
    TEST(transactions_end_and_delayed_messages_are_recalled),
    {NULL, NULL},
};
