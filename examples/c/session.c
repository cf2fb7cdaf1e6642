// Holds a bare session open until it is interrupted. It answers the server's commands, and lets an
// operator change one key of its own:
//   session producer|simple-consumer|push-consumer CONFIG_DIR
#define _POSIX_C_SOURCE 200809L
#include <rmqcore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static rmq_error_t error;
static volatile sig_atomic_t waiting = 1;

static void on_signal(int number) {
    (void)number;
    waiting = 0;
}

static void fail(int32_t code, const char *message) {
    fprintf(stderr, "%s: %s\n", rmq_error_name(code), message);
    exit(1);
}

static void check(int32_t code) {
    if (code != RMQ_OK) fail(code, error.message);
}

static uint32_t client_type(const char *name) {
    if (strcmp(name, "producer") == 0) return RMQ_CLIENT_PRODUCER;
    if (strcmp(name, "simple-consumer") == 0) return RMQ_CLIENT_SIMPLE_CONSUMER;
    return strcmp(name, "push-consumer") == 0 ? RMQ_CLIENT_PUSH_CONSUMER : 0;
}

static rmq_client_t new_client(uint32_t type, const char *config_dir) {
    rmq_builder_t builder;
    rmq_config_t config;
    rmq_client_t client;
    check(rmq_builder_new(type, &builder, &error));
    check(rmq_builder_load_dir(builder, rmq_str(config_dir), &error));
    check(rmq_builder_load_env(builder, NULL, 0, &error));
    check(rmq_builder_build(builder, &config, &error));
    check(rmq_client_new(config, NULL, &client, &error));
    rmq_config_release(config, NULL);
    rmq_builder_release(builder, NULL);
    return client;
}

static void print_server_settings(rmq_client_t client) {
    static const char *const keys[] = {
        "server.max-attempts",       "server.backoff",
        "server.max-body-size",      "server.fifo",
        "server.receive-batch-size", "server.long-polling-timeout",
        "server.metrics-enabled",
    };
    rmq_config_t in_force;
    check(rmq_client_get_config(client, &in_force, &error));
    for (size_t index = 0; index < sizeof keys / sizeof *keys; index++) {
        char value[4096];
        size_t length;
        // A key of the other role has no value.
        if (!rmq_config_get(in_force, rmq_str(keys[index]), value, sizeof value, &length, NULL)) {
            printf("%s=%s\n", keys[index], value);
        }
    }
    rmq_config_release(in_force, NULL);
}

static void answer_about_message(const rmq_event_t *event, const char *verdict, uint32_t answer) {
    const rmq_messages_event_t *request = (const rmq_messages_event_t *)event;
    const rmq_delivery_t *message = rmq_span_array(request, request->deliveries);
    printf("%s %s\n", verdict, rmq_span_str(message, message->message_id).ptr);
    rmq_request_answer(event->request, answer, rmq_str(NULL), NULL);
}

static void validate_rate(const rmq_key_event_t *proposal) {
    const char *text = rmq_span_str(proposal, proposal->new_value).ptr;
    char *end;
    double rate = strtod(text, &end);
    int is_fine = end != text && !*end && rate >= 0 && rate <= 1;
    rmq_request_answer(proposal->event.request, is_fine ? RMQ_ANSWER_OK : RMQ_ANSWER_FAILED,
                       rmq_str("a discount rate is from 0 to 1"), NULL);
}

static void print_change(const rmq_key_event_t *change) {
    printf("%s is now %s (%s)\n", rmq_span_str(change, change->key).ptr,
           rmq_span_str(change, change->new_value).ptr, rmq_span_str(change, change->source).ptr);
}

static void handle(const rmq_event_t *event) {
    switch (event->kind) {
    case RMQ_EVENT_LOG:
        fprintf(stderr, "log: %s\n", rmq_span_str(event, event->data).ptr);
        break;
    case RMQ_EVENT_DONE:
        if (event->code != RMQ_OK) fail(event->code, rmq_span_str(event, event->data).ptr);
        waiting = 0;
        break;
    case RMQ_EVENT_VALIDATE:
        validate_rate((const rmq_key_event_t *)event);
        break;
    case RMQ_EVENT_CHANGE:
        print_change((const rmq_key_event_t *)event);
        break;
    case RMQ_EVENT_STACK_TRACE:
        rmq_request_answer(event->request, RMQ_ANSWER_OK, rmq_str("main: polling"), NULL);
        break;
    case RMQ_EVENT_VERIFY_MESSAGE:
        answer_about_message(event, "verified", RMQ_ANSWER_OK);
        break;
    case RMQ_EVENT_CHECK_TRANSACTION:
        // A real application looks the transaction up in its own database.
        answer_about_message(event, "committed", RMQ_ANSWER_COMMIT);
        break;
    default:
        break;
    }
}

// Handles events until an operation completes or a signal comes.
static void serve(rmq_queue_t queue) {
    static size_t capacity;
    static void *buffer;
    while (waiting) {
        size_t length;
        int32_t code = rmq_queue_poll(queue, 100, buffer, capacity, &length, &error);
        if (code == RMQ_ERR_BUFFER_TOO_SMALL) {
            capacity = 2 * length;
            if (!(buffer = realloc(buffer, capacity))) abort();
            continue;
        }
        check(code);
        for (size_t at = 0; at < length;) {
            const rmq_event_t *event = (const void *)((const char *)buffer + at);
            handle(event);
            at += event->size;
        }
    }
    waiting = 1;
}

int main(int argc, char **argv) {
    if (argc != 3 || !client_type(argv[1])) {
        fprintf(stderr, "usage: session producer|simple-consumer|push-consumer CONFIG_DIR\n");
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    rmq_client_t client = new_client(client_type(argv[1]), argv[2]);

    rmq_queue_t queue;
    check(rmq_queue_new(0, &queue, &error));
    check(rmq_client_watch(client, RMQ_EVENT_LOG, queue, 0, NULL, &error));
    check(rmq_client_serve(client, RMQ_EVENT_STACK_TRACE, queue, 0, &error));
    check(rmq_client_serve(client, RMQ_EVENT_VERIFY_MESSAGE, queue, 0, &error));
    check(rmq_client_serve(client, RMQ_EVENT_CHECK_TRANSACTION, queue, 0, &error));

    // These two may need this thread's validator, so they must not block it.
    rmq_str_t rate = rmq_str("custom.discount-rate");
    check(rmq_client_register_async(client, rate, queue, 0, queue, 0, &error));
    serve(queue);
    check(rmq_client_listen(client, rate, queue, 0, NULL, &error));
    check(rmq_client_start_async(client, queue, 0, &error));
    serve(queue);
    signal(SIGINT, on_signal);
    signal(SIGTERM, on_signal);

    char id[512];
    size_t length;
    check(rmq_client_get_id(client, id, sizeof id, &length, &error));
    print_server_settings(client);
    printf("ready %s\n", id);
    serve(queue);

    check(rmq_client_close(client, &error));
    rmq_client_release(client, NULL);
    rmq_queue_release(queue, NULL);
    return 0;
}
