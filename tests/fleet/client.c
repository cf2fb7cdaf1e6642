// The C client of run.py.
#include <pthread.h>
#include <rmqcore.h>
#include <stdio.h>

static void *print_changes(void *queue) {
    uint64_t buffer[512];
    size_t length;
    while (!rmq_queue_poll(*(rmq_queue_t *)queue, -1, buffer, sizeof buffer, &length, NULL)) {
        for (size_t at = 0; at < length;) {
            const rmq_key_event_t *change = (const void *)((const char *)buffer + at);
            printf("now %s\n", rmq_span_str(change, change->new_value).ptr);
            at += change->event.size;
        }
    }
    return NULL;
}

int main(void) {
    rmq_error_t error = {0};
    rmq_builder_t builder;
    rmq_config_t config;
    rmq_client_t client;
    rmq_queue_t queue;
    pthread_t printer;
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (rmq_builder_new(RMQ_CLIENT_PRODUCER, &builder, &error) ||
        rmq_builder_load_external(builder, NULL, 0, &error) ||
        rmq_builder_build(builder, &config, &error) ||
        rmq_client_new(config, NULL, &client, &error) || rmq_queue_new(0, &queue, &error) ||
        rmq_client_register(client, rmq_str("custom.rate"), 0, 0, &error) ||
        rmq_client_listen(client, rmq_str("custom.rate"), queue, 0, NULL, &error) ||
        rmq_client_start(client, &error) || pthread_create(&printer, NULL, print_changes, &queue)) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    puts("ready");
    while (getchar() != EOF) continue;
    return rmq_client_close(client, NULL) || rmq_queue_release(queue, NULL) ||
           pthread_join(printer, NULL);
}
