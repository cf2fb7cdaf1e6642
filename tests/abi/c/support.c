#include "support.h"

__thread rmq_error_t error;

void fail(const char *file, int line, const char *what) {
    fprintf(stderr, "%s:%d: failed: %s\nlast result: %s: %s\n", file, line, what,
            rmq_error_name(error.code), error.message);
    _Exit(1);
}

int span_is(const void *owner, rmq_span_t span, const char *text) {
    if (!text || !span.offset) return !text && !span.offset;
    return span.len == strlen(text) && strcmp(rmq_span_str(owner, span).ptr, text) == 0;
}

rmq_config_t new_config(uint32_t type, const char *const *settings) {
    rmq_builder_t builder;
    rmq_config_t config;
    OK(rmq_builder_new(type, &builder, &error));
    OK(rmq_builder_load_env(builder, NULL, 0, &error));
    for (; settings && *settings; settings += 2) {
        OK(rmq_builder_set(builder, S(settings[0]), S(settings[1]), &error));
    }
    OK(rmq_builder_build(builder, &config, &error));
    OK(rmq_builder_release(builder, &error));
    return config;
}

rmq_client_t new_client(uint32_t type, const char *const *settings) {
    rmq_config_t config = new_config(type, settings);
    rmq_client_t client;
    OK(rmq_client_new(config, NULL, &client, &error));
    OK(rmq_config_release(config, &error));
    return client;
}

rmq_client_t started_client(uint32_t type, const char *const *settings) {
    rmq_client_t client = new_client(type, settings);
    OK(rmq_client_start(client, &error));
    return client;
}

rmq_queue_t new_queue(void) {
    rmq_queue_t queue;
    OK(rmq_queue_new(0, &queue, &error));
    return queue;
}

const void *expect(rmq_queue_t queue, uint32_t kind) {
    static __thread uint64_t buffer[8192];
    size_t size, length;
    FAILS(RMQ_ERR_BUFFER_TOO_SMALL, rmq_queue_poll(queue, PATIENCE_MS, NULL, 0, &size, &error));
    CHECK(size <= sizeof buffer);
    OK(rmq_queue_poll(queue, 0, buffer, size, &length, &error));
    const rmq_event_t *event = (const void *)buffer;
    CHECK(length == size && event->size == size && size % 8 == 0);
    if (event->kind != kind) {
        fprintf(stderr, "got kind %u: %s\n", event->kind, rmq_span_str(event, event->data).ptr);
    }
    CHECK(event->kind == kind);
    return event;
}

const rmq_event_t *expect_done(rmq_queue_t queue, uint64_t tag, int32_t code) {
    const rmq_event_t *event = expect(queue, RMQ_EVENT_DONE);
    if (event->code != code) fprintf(stderr, "got: %s\n", rmq_span_str(event, event->data).ptr);
    CHECK(event->tag == tag && event->code == code && event->request == 0);
    return event;
}

int is_empty(rmq_queue_t queue) {
    size_t length;
    return rmq_queue_poll(queue, 0, NULL, 0, &length, &error) == RMQ_OK && length == 0;
}

int value_is(rmq_client_t client, const char *key, const char *expected) {
    rmq_config_t config;
    char value[256];
    size_t length;
    OK(rmq_client_get_config(client, &config, &error));
    int32_t code = rmq_config_get(config, S(key), value, sizeof value, &length, &error);
    OK(rmq_config_release(config, NULL));
    return expected ? code == RMQ_OK && strcmp(value, expected) == 0 : code == RMQ_ERR_NO_VALUE;
}

#ifndef SMOKE
// Runs the test that is named, or lists them all.
int main(int argc, char **argv) {
#ifdef ON_CLUSTER
    const test_t *lists[] = {consumer_tests};
#else
    const test_t *lists[] = {misuse_tests, queue_tests, dynamic_tests, messaging_tests,
                             process_tests};
#endif
    for (size_t list = 0; list < sizeof lists / sizeof *lists; list++) {
        for (const test_t *test = lists[list]; test->name; test++) {
            if (argc == 1) {
                puts(test->name);
            } else if (strcmp(argv[1], test->name) == 0) {
                test->run();
                return 0;
            }
        }
    }
    return argc == 1 ? 0 : 2;
}
#endif
