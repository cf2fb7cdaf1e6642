// The C client of run.py.
#include <rmqcore.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_QUEUES = 64 };

static rmq_error_t error;

static void fail(const char *reason) {
    fprintf(stderr, "%s\n", reason);
    exit(1);
}

static void check(int32_t code) {
    if (code != RMQ_OK) fail(error.message);
}

static void print_text(const rmq_delivery_t *message, rmq_span_t span, const char *then) {
    fwrite(rmq_span_str(message, span).ptr, 1, span.len, stdout);
    fputs(then, stdout);
}

static void print_number(int64_t value, int64_t absent) {
    if (value != absent) printf("%lld", (long long)value);
    putchar('\t');
}

// Prints an array of spans, with the two separators in turn between them.
static void print_list(const rmq_delivery_t *message, rmq_span_t list, const char *first,
                       const char *second) {
    const rmq_span_t *items = rmq_span_array(message, list);
    for (uint32_t index = 0; index < list.len; index++)
        print_text(message, items[index], index + 1 == list.len ? "" : index % 2 ? second : first);
    putchar('\t');
}

static void print(const rmq_delivery_t *message) {
    print_text(message, message->topic, "\t");
    print_text(message, message->broker, "\t");
    printf("%d\t%lld\t", (int)message->queue_id, (long long)message->queue_offset);
    print_text(message, message->message_id, "\t");
    print_text(message, message->tag, "\t");
    print_list(message, message->keys, " ", " ");
    print_text(message, message->message_group, "\t");
    print_text(message, message->lite_topic, "\t");
    print_number(message->priority, -1);
    print_text(message, message->trace_context, "\t");
    print_text(message, message->born_host, "\t");
    print_number(message->born_at_ms, 0);
    print_number(message->stored_at_ms, 0);
    print_number(message->deliver_at_ms, 0);
    print_number(message->delivery_attempt, 0);
    // The core has sorted them.
    print_list(message, message->properties, "=", ",");
    rmq_str_t body = rmq_span_str(message, message->body);
    for (size_t at = 0; at < body.len; at++) printf("%02x", (unsigned char)body.ptr[at]);
    putchar('\n');
}

static int64_t offset_of(rmq_client_t client, const rmq_topic_queue_t *queue, uint32_t position) {
    int64_t offset;
    check(rmq_client_get_offset(client, queue, position, 0, &offset, &error));
    return offset;
}

static void print_next_batch(rmq_client_t client) {
    rmq_batch_t batch;
    size_t count;
    check(rmq_client_poll(client, 32, 100, &batch, &count, &error));
    for (size_t index = 0; index < count; index++) {
        const rmq_delivery_t *message;
        check(rmq_batch_get(batch, index, &message, &error));
        print(message);
    }
    check(rmq_batch_release(batch, &error));
}

int main(void) {
    const char *from_ms = getenv("REPLAY_FROM_MS");
    if (!from_ms) fail("REPLAY_FROM_MS is not set");
    rmq_builder_t builder;
    rmq_config_t config;
    rmq_client_t client;
    check(rmq_builder_new(RMQ_CLIENT_PULL_CONSUMER, &builder, &error));
    check(rmq_builder_load_env(builder, NULL, 0, &error));
    check(rmq_builder_build(builder, &config, &error));
    check(rmq_client_new(config, NULL, &client, &error));
    check(rmq_client_start(client, &error));
    check(rmq_client_seek(client, NULL, RMQ_ALL_QUEUES, RMQ_POSITION_TIME, atoll(from_ms), &error));

    uint64_t buffer[2048];
    size_t length;
    check(rmq_client_get_queues(client, rmq_str(""), (char *)buffer, sizeof buffer, &length,
                                &error));
    const rmq_queues_event_t *list = (const void *)buffer;
    const rmq_listed_queue_t *listed = rmq_span_array(list, list->queues);
    size_t count = list->queues.len;
    if (count > MAX_QUEUES) fail("the topic has too many queues");
    rmq_topic_queue_t queues[MAX_QUEUES];
    int64_t ends[MAX_QUEUES];
    for (size_t index = 0; index < count; index++) {
        queues[index] = (rmq_topic_queue_t){.topic = rmq_span_str(list, listed[index].topic),
                                            .broker = rmq_span_str(list, listed[index].broker),
                                            .id = listed[index].id};
        ends[index] = offset_of(client, &queues[index], RMQ_POSITION_END);
    }
    for (size_t index = 0; index < count; index++)
        while (offset_of(client, &queues[index], RMQ_POSITION_CURRENT) < ends[index])
            print_next_batch(client);
    check(rmq_client_close(client, &error));
    return fflush(stdout) != 0;
}
