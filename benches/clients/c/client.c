// The works, through the C API: client ENDPOINT TOPIC. ../README.md has the commands.
#define _POSIX_C_SOURCE 200809L
#include <rmqcore.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BATCH = 32, MAX_CLIENTS = 100, MAX_TOPICS = 1000, NAME_BYTES = 160, EVENT_WORDS = 32768 };
enum { MAX_QUEUES = 64 };

static const char *endpoint;
static char body[1024];
static rmq_error_t error;
static rmq_client_t producers[MAX_CLIENTS], simple_consumer, pull_consumer;
static rmq_queue_t completions;
// The commands `clients`, `topics` and `window` change these.
static size_t producer_count, topic_count = 1, window = 64;
static char topics[MAX_TOPICS][NAME_BYTES];
// Assigning starts the fetch, so it waits for the command `pull`, which is timed.
static rmq_topic_queue_t unassigned[MAX_QUEUES];
static size_t unassigned_count;
static int64_t *latencies;
static size_t latency_count;

static void fail(const char *reason) {
    fprintf(stderr, "%s\n", reason);
    exit(1);
}

static void check(int32_t code) {
    if (code != RMQ_OK) fail(error.message);
}

static void check_event(const rmq_event_t *event) {
    if (event->code != RMQ_OK) fail(rmq_span_str(event, event->data).ptr);
}

static void *allocate(size_t bytes) {
    void *memory = malloc(bytes);
    if (!memory) fail("out of memory");
    return memory;
}

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static rmq_client_t new_client(uint32_t type, const char *topic, const char *group) {
    rmq_builder_t builder;
    rmq_config_t config;
    rmq_client_t client;
    check(rmq_builder_new(type, &builder, &error));
    check(rmq_builder_load_env(builder, NULL, 0, &error));
    check(rmq_builder_set(builder, rmq_str("endpoints"), rmq_str(endpoint), &error));
    if (topic) check(rmq_builder_set(builder, rmq_str("topic"), rmq_str(topic), &error));
    if (group) check(rmq_builder_set(builder, rmq_str("group"), rmq_str(group), &error));
    check(rmq_builder_build(builder, &config, &error));
    check(rmq_client_new(config, NULL, &client, &error));
    rmq_config_release(config, NULL);
    rmq_builder_release(builder, NULL);
    return client;
}

static void start_producers(size_t count, const char *topic) {
    for (; producer_count < count; producer_count++) {
        producers[producer_count] = new_client(RMQ_CLIENT_PRODUCER, topic, NULL);
        check(rmq_client_start(producers[producer_count], &error));
    }
}

static void name_topics(const char *topic) {
    snprintf(topics[0], NAME_BYTES, "%s", topic);
    for (size_t index = 1; index < topic_count; index++)
        snprintf(topics[index], NAME_BYTES, "%s-%zu", topic, index);
}

static rmq_message_t message_number(size_t index) {
    return (rmq_message_t){.topic = rmq_str(topics[index % topic_count]),
                           .body = {body, sizeof body}};
}

// Waits for events, and gives the end of those that it put in `buffer`.
static const rmq_event_t *poll_events(rmq_queue_t queue, uint64_t buffer[EVENT_WORDS]) {
    size_t length;
    check(rmq_queue_poll(queue, -1, buffer, EVENT_WORDS * sizeof *buffer, &length, &error));
    return (const void *)(buffer + length / sizeof *buffer);
}

static void send_each(size_t count) {
    for (size_t index = 0; index < count; index++) {
        int64_t began = now_ns();
        rmq_message_t message = message_number(index);
        rmq_send_result_t result;
        check(rmq_client_send(producers[index % producer_count], &message, &result, &error));
        latencies[latency_count++] = now_ns() - began;
    }
}

static void send_in_flight(size_t count) {
    static uint64_t buffer[EVENT_WORDS];
    for (size_t sent = 0; latency_count < count;) {
        for (; sent < count && sent - latency_count < window; sent++) {
            rmq_message_t message = message_number(sent);
            uint64_t began = (uint64_t)now_ns();
            check(rmq_client_send_async(producers[sent % producer_count], &message, completions,
                                        began, &error));
        }
        const rmq_event_t *end = poll_events(completions, buffer);
        for (const rmq_event_t *event = (void *)buffer; event < end;
             event = rmq_event_next(event)) {
            check_event(event);
            latencies[latency_count++] = now_ns() - (int64_t)event->tag;
        }
    }
}

static void receive(size_t left, const char *topic, const char *group) {
    if (!simple_consumer) {
        simple_consumer = new_client(RMQ_CLIENT_SIMPLE_CONSUMER, topic, group);
        check(rmq_client_start(simple_consumer, &error));
    }
    while (left > 0) {
        int64_t began = now_ns();
        rmq_batch_t batch;
        rmq_str_t receipts[BATCH];
        size_t count;
        uint32_t most = left < BATCH ? (uint32_t)left : BATCH;
        check(rmq_client_receive(simple_consumer, most, 0, &batch, &count, &error));
        for (size_t index = 0; index < count; index++) {
            const rmq_delivery_t *message;
            check(rmq_batch_get(batch, index, &message, &error));
            receipts[index] = rmq_span_str(message, message->receipt);
        }
        check(rmq_client_ack(simple_consumer, receipts, count, &error));
        check(rmq_batch_release(batch, &error));
        left -= count;
        if (count > 0) latencies[latency_count++] = now_ns() - began;
    }
}

static void push(size_t count, const char *topic, const char *group) {
    static uint64_t buffer[EVENT_WORDS];
    rmq_client_t consumer = new_client(RMQ_CLIENT_PUSH_CONSUMER, topic, group);
    rmq_queue_t requests;
    check(rmq_queue_new(0, &requests, &error));
    check(rmq_client_serve(consumer, RMQ_EVENT_CONSUME, requests, 0, &error));
    check(rmq_client_start(consumer, &error));
    for (size_t calls = 0; calls < count;) {
        const rmq_event_t *end = poll_events(requests, buffer);
        for (const rmq_event_t *event = (void *)buffer; event < end;
             event = rmq_event_next(event)) {
            if (++calls == 1) puts("first");
            check(rmq_request_answer(event->request, RMQ_ANSWER_OK, rmq_str(NULL), &error));
        }
    }
}

static void open_pull_consumer(const char *topic, const char *group) {
    if (pull_consumer) {
        check(rmq_client_close(pull_consumer, &error));
        check(rmq_client_release(pull_consumer, &error));
    }
    pull_consumer = new_client(RMQ_CLIENT_PULL_CONSUMER, NULL, group);
    check(rmq_client_start(pull_consumer, &error));

    static uint64_t buffer[EVENT_WORDS];
    size_t length;
    check(rmq_client_get_queues(pull_consumer, rmq_str(topic), (char *)buffer, sizeof buffer,
                                &length, &error));
    const rmq_queues_event_t *list = (const void *)buffer;
    const rmq_listed_queue_t *listed = rmq_span_array(list, list->queues);
    unassigned_count = list->queues.len;
    if (unassigned_count > MAX_QUEUES) fail("the topic has too many queues");
    for (size_t index = 0; index < unassigned_count; index++)
        unassigned[index] = (rmq_topic_queue_t){.topic = rmq_span_str(list, listed[index].topic),
                                                .broker = rmq_span_str(list, listed[index].broker),
                                                .id = listed[index].id};
}

static void pull(size_t left) {
    if (unassigned_count > 0)
        check(rmq_client_assign(pull_consumer, unassigned, unassigned_count, &error));
    unassigned_count = 0;
    long long offsets = 0;
    while (left > 0) {
        rmq_batch_t batch;
        size_t count;
        uint32_t most = left < BATCH ? (uint32_t)left : BATCH;
        check(rmq_client_poll(pull_consumer, most, -1, &batch, &count, &error));
        for (size_t index = 0; index < count; index++) {
            const rmq_delivery_t *message;
            check(rmq_batch_get(batch, index, &message, &error));
            offsets += message->queue_offset;
        }
        check(rmq_batch_release(batch, &error));
        left -= count;
    }
    printf("%lld\n", offsets);
}

static int ascending(const void *left, const void *right) {
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

static void print_latency(void) {
    if (latency_count == 0) fail("no latency has been recorded");
    qsort(latencies, latency_count, sizeof *latencies, ascending);
    printf("%lld %lld\n", (long long)latencies[latency_count / 2],
           (long long)latencies[latency_count * 99 / 100]);
}

static void run(const char *work, size_t count, const char *topic, const char *group) {
    free(latencies);
    latencies = allocate(count * sizeof *latencies);
    latency_count = 0;
    name_topics(topic);
    if (!strcmp(work, "send")) send_each(count);
    else if (!strcmp(work, "flight")) send_in_flight(count);
    else if (!strcmp(work, "receive")) receive(count, topic, group);
    else if (!strcmp(work, "push")) push(count, topic, group);
    else if (!strcmp(work, "open")) open_pull_consumer(topic, group);
    else if (!strcmp(work, "pull")) pull(count);
    else if (!strcmp(work, "clients") && count <= MAX_CLIENTS) start_producers(count, topic);
    else if (!strcmp(work, "topics") && count > 0 && count <= MAX_TOPICS) topic_count = count;
    else if (!strcmp(work, "window") && count > 0) window = count;
    else fail("unknown work, or a count out of range");
    puts("done");
}

int main(int argc, char **argv) {
    if (argc != 3) fail("usage: client ENDPOINT TOPIC");
    setvbuf(stdout, NULL, _IOLBF, 0);
    memset(body, 'x', sizeof body);
    endpoint = argv[1];
    check(rmq_queue_new(0, &completions, &error));
    start_producers(1, argv[2]);
    puts("ready");

    char work[16], topic[128], group[128];
    size_t count;
    while (scanf("%15s %zu %127s %127s", work, &count, topic, group) == 4) {
        if (!strcmp(work, "latency")) print_latency();
        else run(work, count, topic, group);
    }
    return 0;
}
