// Prints a topic's messages of the last hour, and stops at the end:
//   ROCKETMQ_ENDPOINTS=http://127.0.0.1:8081 ROCKETMQ_TOPIC=orders replay
#include <rmqcore.h>
#include <stdio.h>
#include <time.h>

enum { MAX_MESSAGES = 32, WAIT_MS = 200, HOUR = 3600 };

static int32_t print_some(rmq_client_t client, rmq_error_t *error) {
    rmq_batch_t batch;
    size_t count;
    if (rmq_client_poll(client, MAX_MESSAGES, WAIT_MS, &batch, &count, error)) return error->code;
    for (size_t index = 0; index < count; index++) {
        const rmq_delivery_t *message;
        rmq_batch_get(batch, index, &message, NULL);
        printf("%s, stored at %lld, %u bytes\n", rmq_span_str(message, message->message_id).ptr,
               (long long)message->stored_at_ms, (unsigned)message->body.len);
    }
    return rmq_batch_release(batch, error);
}

// An empty poll is no sign of the end: it may only have been quicker than the server.
static int32_t read_to_end(rmq_client_t client, const rmq_topic_queue_t *queue,
                           rmq_error_t *error) {
    int64_t end, position;
    if (rmq_client_get_offset(client, queue, RMQ_POSITION_END, 0, &end, error)) return error->code;
    while (!rmq_client_get_offset(client, queue, RMQ_POSITION_CURRENT, 0, &position, error)) {
        if (position >= end) return RMQ_OK;
        if (print_some(client, error)) break;
    }
    return error->code;
}

static int32_t replay(rmq_client_t client, rmq_error_t *error) {
    int64_t from_ms = ((int64_t)time(NULL) - HOUR) * 1000;
    uint64_t buffer[4096];
    size_t length;
    // NULL, and the empty topic, each stand for all the queues that the consumer reads.
    if (rmq_client_seek(client, NULL, RMQ_ALL_QUEUES, RMQ_POSITION_TIME, from_ms, error) ||
        rmq_client_get_queues(client, rmq_str(""), (char *)buffer, sizeof buffer, &length, error))
        return error->code;

    const rmq_queues_event_t *list = (const void *)buffer;
    const rmq_listed_queue_t *listed = rmq_span_array(list, list->queues);
    // A poll reads from every queue, so the later ones are often finished by their turn.
    for (uint32_t index = 0; index < list->queues.len; index++) {
        rmq_topic_queue_t queue = {.topic = rmq_span_str(list, listed[index].topic),
                                   .broker = rmq_span_str(list, listed[index].broker),
                                   .id = listed[index].id};
        if (read_to_end(client, &queue, error)) return error->code;
    }
    return RMQ_OK;
}

int main(void) {
    rmq_error_t error = {0};
    rmq_builder_t builder = 0;
    rmq_config_t config = 0;
    rmq_client_t client = 0;

    int failed = rmq_builder_new(RMQ_CLIENT_PULL_CONSUMER, &builder, &error) ||
                 rmq_builder_load_env(builder, NULL, 0, &error) ||
                 rmq_builder_build(builder, &config, &error) ||
                 rmq_client_new(config, NULL, &client, &error) ||
                 rmq_client_start(client, &error) || replay(client, &error) ||
                 rmq_client_close(client, &error);
    if (failed) fprintf(stderr, "%s: %s\n", rmq_error_name(error.code), error.message);

    rmq_client_release(client, NULL);
    rmq_config_release(config, NULL);
    rmq_builder_release(builder, NULL);
    return failed;
}
