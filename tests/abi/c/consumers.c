// The blocking calls for pull, lite topics and listener results. They need a cluster of real
// RocketMQ, on which tests/abi/rocketmq.rs makes `c-pull` and `c-lite`.
#include "support.h"

static void send_to(const char *topic, const char *lite_topic, const char *bodies) {
    rmq_client_t producer = started_client(RMQ_CLIENT_PRODUCER, SETTINGS("topics", topic));
    for (; *bodies; bodies++) {
        rmq_message_v2_t lite = {{.size = sizeof lite, .body = {bodies, 1}}, S(lite_topic)};
        OK(rmq_client_send(producer, &lite.message, NULL, &error));
    }
    OK(rmq_client_close(producer, &error));
}

// The batch is never released, so the message stays valid.
static const rmq_delivery_t *poll_one(rmq_client_t consumer) {
    rmq_batch_t batch;
    size_t count;
    const rmq_delivery_t *message;
    OK(rmq_client_poll(consumer, 1, PATIENCE_MS, &batch, &count, &error));
    OK(rmq_batch_get(batch, 0, &message, &error));
    return message;
}

static int64_t offset_of(rmq_client_t consumer, const rmq_topic_queue_t *queue, uint32_t position) {
    int64_t offset;
    OK(rmq_client_get_offset(consumer, queue, position, 0, &offset, &error));
    return offset;
}

static void a_batch_has_a_result_for_each_message(void) {
    send_to("c-single-1", NULL, "abc");
    rmq_client_t consumer = new_client(
        RMQ_CLIENT_PUSH_CONSUMER, SETTINGS("topic", "c-single-1", "group", "c-retry-group-1",
                                           "listener.batch-size", "3", "listener.batch-wait", "10s"));
    rmq_queue_t queue = new_queue();
    OK(rmq_client_serve(consumer, RMQ_EVENT_CONSUME_BATCH, queue, 5, &error));
    OK(rmq_client_start(consumer, &error));
    const rmq_messages_event_t *request = expect(queue, RMQ_EVENT_CONSUME_BATCH);
    CHECK(request->deliveries.len == 3);
    rmq_consume_result_t results[3] = {{0}};
    rmq_request_t handle = request->event.request;
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_request_answer_results(handle, results, 3, &error));
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_request_answer(handle, RMQ_ANSWER_SUSPEND, S(NULL), &error));
    const rmq_delivery_t *got = rmq_span_array(request, request->deliveries);
    for (int at = 0; at < 3; at++, got = rmq_delivery_next(got)) {
        char body = *rmq_span_str(got, got->body).ptr;
        results[at].answer = body == 'a'   ? RMQ_ANSWER_OK
                             : body == 'b' ? RMQ_ANSWER_RETRY_AFTER
                                           : RMQ_ANSWER_DEAD_LETTER;
    }
    OK(rmq_client_set(consumer, S("listener.batch-wait"), S("0s"), &error));
    OK(rmq_request_answer_results(handle, results, 3, &error));

    request = expect(queue, RMQ_EVENT_CONSUME_BATCH);
    got = rmq_span_array(request, request->deliveries);
    CHECK(request->deliveries.len == 1 && got->delivery_attempt == 2);
    SPAN_IS(got, body, "b");
    uint32_t is_closing;
    CHECK(rmq_client_is_closing(consumer, &is_closing, &error) == RMQ_OK && !is_closing);
    OK(rmq_client_close_async(consumer, queue, 6, &error));
    CHECK(rmq_client_is_closing(consumer, &is_closing, &error) == RMQ_OK && is_closing);
    OK(rmq_request_answer(request->event.request, RMQ_ANSWER_OK, S(NULL), &error));
    expect_done(queue, 6, RMQ_OK);

    rmq_client_t reader =
        started_client(RMQ_CLIENT_PULL_CONSUMER, SETTINGS("topic", "%DLQ%c-retry-group-1"));
    got = poll_one(reader);
    SPAN_IS(got, body, "c");
    SPAN_IS(got, original_topic, "c-single-1");
    SPAN_IS(got, original_message_id, rmq_span_str(got, got->message_id).ptr);
}

static void a_queue_is_assigned_paused_sought_and_committed(void) {
    send_to("c-pull", NULL, "abcd");
    rmq_client_t consumer = started_client(RMQ_CLIENT_PULL_CONSUMER, SETTINGS("group", "c-group-7"));
    uint64_t buffer[128];
    size_t length, count;
    OK(rmq_client_get_queues(consumer, S("c-pull"), (char *)buffer, sizeof buffer, &length, &error));
    const rmq_queues_event_t *list = (const void *)buffer;
    const rmq_listed_queue_t *listed = rmq_span_array(list, list->queues);
    CHECK(list->event.kind == RMQ_EVENT_QUEUES && list->event.size == length && list->queues.len == 1);
    rmq_topic_queue_t queue = {.topic = rmq_span_str(list, listed->topic),
                               .broker = rmq_span_str(list, listed->broker),
                               .id = listed->id};
    OK(rmq_client_assign(consumer, &queue, 1, &error));
    for (int64_t offset = 0; offset < 4; offset++) CHECK(poll_one(consumer)->queue_offset == offset);
    CHECK(offset_of(consumer, &queue, RMQ_POSITION_END) == 4);

    OK(rmq_client_pause(consumer, NULL, RMQ_ALL_QUEUES, &error));
    OK(rmq_client_seek(consumer, &queue, 1, RMQ_POSITION_OFFSET, 1, &error));
    // An empty list is no queue, also when its pointer is NULL.
    OK(rmq_client_seek(consumer, NULL, 0, RMQ_POSITION_END, 0, &error));
    CHECK(offset_of(consumer, &queue, RMQ_POSITION_CURRENT) == 1);
    OK(rmq_client_resume(consumer, NULL, 0, &error));
    rmq_batch_t batch;
    CHECK(rmq_client_poll(consumer, 9, 200, &batch, &count, &error) == RMQ_OK && count == 0);
    OK(rmq_client_resume(consumer, &queue, 1, &error));
    OK(rmq_client_pause(consumer, NULL, 0, &error));
    const rmq_delivery_t *got = poll_one(consumer);
    SPAN_IS(got, body, "b");
    SPAN_IS(got, broker, "broker-b");
    SPAN_IS(got, receipt, NULL);

    OK(rmq_client_commit(consumer, NULL, 0, &error));
    CHECK(offset_of(consumer, &queue, RMQ_POSITION_COMMITTED) == -1);
    OK(rmq_client_commit(consumer, NULL, RMQ_ALL_QUEUES, &error));
    queue.offset = 5;
    FAILS(RMQ_ERR_OFFSET_OUT_OF_RANGE, rmq_client_commit(consumer, &queue, 1, &error));
    CHECK(offset_of(consumer, &queue, RMQ_POSITION_COMMITTED) == 2);
    CHECK(offset_of(consumer, &queue, RMQ_POSITION_CURRENT) == 2);
    FAILS(RMQ_ERR_INVALID_ARGUMENT,
          rmq_client_seek(consumer, NULL, RMQ_ALL_QUEUES, RMQ_POSITION_CURRENT, 0, &error));
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_client_assign(consumer, NULL, RMQ_ALL_QUEUES, &error));
    FAILS(RMQ_ERR_INVALID_ARGUMENT,
          rmq_client_get_offset(consumer, NULL, RMQ_POSITION_END, 0, &queue.offset, &error));
    FAILS(RMQ_ERR_INVALID_STATE,
          rmq_client_subscribe_lite(consumer, S("a"), RMQ_POSITION_COMMITTED, 0, &error));
}

static const rmq_delivery_t *receive_one(rmq_client_t consumer) {
    rmq_batch_t batch;
    size_t count;
    const rmq_delivery_t *message;
    OK(rmq_client_receive(consumer, 1, 0, &batch, &count, &error));
    OK(rmq_batch_get(batch, 0, &message, &error));
    return message;
}

static void a_lite_topic_is_read_from_an_offset_and_goes_on_after_a_dead_letter(void) {
    send_to("c-lite", "room", "abc");
    rmq_client_t consumer = started_client(
        RMQ_CLIENT_SIMPLE_CONSUMER,
        SETTINGS("topic", "c-lite", "group", "c-lite", "lite-topics", "hall", "await-duration", "60s"));
    OK(rmq_client_subscribe_lite(consumer, S("room"), RMQ_POSITION_OFFSET, 1, &error));
    OK(rmq_client_unsubscribe_lite(consumer, S("hall"), &error));
    char names[64];
    size_t length;
    OK(rmq_client_get_lite_topics(consumer, names, sizeof names, &length, &error));
    CHECK(strcmp(names, "room\n") == 0);
    const rmq_delivery_t *got = receive_one(consumer);
    SPAN_IS(got, body, "b");
    SPAN_IS(got, lite_topic, "room");
    OK(rmq_client_dead_letter(consumer, rmq_span_str(got, got->receipt), &error));
    got = receive_one(consumer);
    SPAN_IS(got, body, "c");
}

const test_t consumer_tests[] = {
    TEST(a_batch_has_a_result_for_each_message),
    TEST(a_queue_is_assigned_paused_sought_and_committed),
    TEST(a_lite_topic_is_read_from_an_offset_and_goes_on_after_a_dead_letter),
    {NULL, NULL},
};
