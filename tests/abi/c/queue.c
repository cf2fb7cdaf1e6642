// The queue's promises: one completion for each operation, and a bound on everything.
#include "support.h"

#include <pthread.h>
#include <unistd.h>
#ifndef _WIN32
#include <poll.h>
#include <sys/socket.h>
#endif

// Its start waits for credentials that never come.
static rmq_client_t stuck_client(rmq_queue_t requests) {
    rmq_client_t client = new_client(RMQ_CLIENT_PRODUCER,
                                     SETTINGS("callback-timeout", "1h", "startup-timeout", "1h"));
    OK(rmq_client_serve(client, RMQ_EVENT_CREDENTIALS, requests, 0, &error));
    return client;
}

static void a_full_queue_refuses_the_submit_until_it_is_polled(void) {
    rmq_queue_t queue;
    OK(rmq_queue_new(2, &queue, &error));
    rmq_client_t client = started_client(RMQ_CLIENT_PRODUCER, NULL);
    rmq_message_t message = {.topic = S("orders"), .body = S("x")};
    OK(rmq_client_flush_async(client, queue, 7, &error));
    OK(rmq_client_flush_async(client, queue, 7, &error));
    FAILS(RMQ_ERR_QUEUE_FULL, rmq_client_send_async(client, &message, queue, 8, &error));
    CHECK(error.flags & RMQ_FLAG_RETRIABLE);
    expect_done(queue, 7, RMQ_OK);
    expect_done(queue, 7, RMQ_OK);
    OK(rmq_client_send_async(client, &message, queue, 8, &error));
    expect(queue, RMQ_EVENT_SENT);
    CHECK(is_empty(queue));
}

static void a_cancelled_operation_completes_once(void) {
    rmq_queue_t queue = new_queue(), requests = new_queue();
    rmq_client_t client = stuck_client(requests);
    OK(rmq_client_start_async(client, queue, 1, &error));
    expect(requests, RMQ_EVENT_CREDENTIALS);
    OK(rmq_queue_cancel(queue, 2, &error));
    CHECK(is_empty(queue));
    OK(rmq_queue_cancel(queue, 1, &error));
    OK(rmq_queue_cancel(queue, 1, &error));
    expect_done(queue, 1, RMQ_ERR_CANCELLED);
    OK(rmq_client_close(client, &error));
    CHECK(is_empty(queue));
}

static void a_wait_for_a_close_begins_none_and_ends_with_it(void) {
    rmq_queue_t queue = new_queue();
    rmq_client_t client = started_client(RMQ_CLIENT_PRODUCER, NULL);
    rmq_message_t message = {.topic = S("orders"), .body = S("x")};
    OK(rmq_client_wait_closed_async(client, queue, 1, &error));
    OK(rmq_client_send(client, &message, NULL, &error));
    CHECK(is_empty(queue));
    OK(rmq_client_close(client, &error));
    expect_done(queue, 1, RMQ_OK);
    OK(rmq_client_wait_closed(client, &error));
}

static void release_cancels_and_close_ends_what_is_under_way(void) {
    rmq_queue_t queue = new_queue(), requests = new_queue();
    rmq_client_t released = stuck_client(requests), closed = stuck_client(requests);
    OK(rmq_client_start_async(released, queue, 1, &error));
    expect(requests, RMQ_EVENT_CREDENTIALS);
    OK(rmq_client_release(released, &error));
    expect_done(queue, 1, RMQ_ERR_CANCELLED);

    OK(rmq_client_start_async(closed, queue, 2, &error));
    expect(requests, RMQ_EVENT_CREDENTIALS);
    OK(rmq_client_close(closed, &error));
    expect_done(queue, 2, RMQ_ERR_CLOSED);
}

static void one_poll_takes_many_events(void) {
    rmq_queue_t queue = new_queue();
    rmq_client_t client = new_client(RMQ_CLIENT_PRODUCER, NULL);
    OK(rmq_client_listen(client, S("max-attempts"), queue, 0, NULL, &error));
    const char *values[] = {"4", "55", "6"};
    for (int n = 0; n < 3; n++) OK(rmq_client_set(client, S("max-attempts"), S(values[n]), &error));

    uint64_t buffer[256];
    size_t length;
    FAILS(RMQ_ERR_INVALID_ARGUMENT,
          rmq_queue_poll(queue, 0, (char *)buffer + 1, 512, &length, &error));
    OK(rmq_queue_poll(queue, 0, buffer, sizeof buffer, &length, &error));
    const rmq_event_t *event = (const void *)buffer;
    for (int n = 0; n < 3; n++, event = rmq_event_next(event)) {
        SPAN_IS((const rmq_key_event_t *)event, new_value, values[n]);
    }
    CHECK((const char *)event == (const char *)buffer + length);
}

static void a_host_that_does_not_poll_loses_notices_but_no_completion(void) {
    rmq_queue_t queue = new_queue();
    rmq_client_t client = new_client(RMQ_CLIENT_PRODUCER, NULL);
    for (int n = 0; n < 2100; n++) {
        OK(rmq_client_listen(client, S("max-attempts"), queue, 0, NULL, &error));
    }
    OK(rmq_client_set(client, S("max-attempts"), S("4"), &error));
    OK(rmq_client_set(client, S("max-attempts"), S("5"), &error));
    rmq_queue_t requests = new_queue();
    OK(rmq_client_start_async(stuck_client(requests), queue, 9, &error));
    OK(rmq_queue_cancel(queue, 9, &error));

    for (int n = 0; n < 4096; n++) expect(queue, RMQ_EVENT_CHANGE);
    expect_done(queue, 9, RMQ_ERR_CANCELLED);
    const rmq_event_t *overflow = expect(queue, RMQ_EVENT_OVERFLOW);
    CHECK(strncmp(rmq_span_str(overflow, overflow->data).ptr, "104 notices", 11) == 0);
    CHECK(is_empty(queue));
}

#ifndef _WIN32
static void the_wake_socket_turns_readable_and_a_closed_one_is_harmless(void) {
    int sockets[2], pipes[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0 && pipe(pipes) == 0);
    rmq_queue_t queue = new_queue();
    rmq_client_t client = new_client(RMQ_CLIENT_PRODUCER, NULL);
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_queue_set_wake_socket(queue, pipes[1], &error));
    OK(rmq_queue_set_wake_socket(queue, sockets[1], &error));
    close(sockets[1]);

    struct pollfd readable = {sockets[0], POLLIN, 0};
    CHECK(poll(&readable, 1, 0) == 0);
    OK(rmq_client_flush_async(client, queue, 1, &error));
    CHECK(poll(&readable, 1, PATIENCE_MS) == 1 && readable.revents == POLLIN);
    CHECK(!is_empty(queue));

    // A poll that leaves an event behind now writes to a closed socket, with SIGPIPE fatal.
    close(sockets[0]);
    expect_done(queue, 1, RMQ_OK);
}
#endif

static void *wait_until_closed(void *reader) {
    while (rmq_wake_socket_wait(*(int64_t *)reader, &error) == RMQ_OK) continue;
    CHECK(error.code == RMQ_ERR_CLOSED);
    return NULL;
}

static void one_socket_pair_serves_many_queues_and_a_close_ends_its_wait(void) {
    int64_t reader, writer;
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_wake_socket_pair(&reader, NULL, &error));
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_wake_socket_wait(-1, &error));
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_wake_socket_close(-1, &error));
    OK(rmq_wake_socket_pair(&reader, &writer, &error));

    rmq_client_t client = started_client(RMQ_CLIENT_PRODUCER, NULL);
    rmq_message_t message = {.topic = S("orders"), .body = S("x")};
    for (int n = 0; n < 3; n++) {
        rmq_queue_t queue = new_queue();
        OK(rmq_queue_set_wake_socket(queue, writer, &error));
        OK(rmq_client_send_async(client, &message, queue, 1, &error));
        OK(rmq_wake_socket_wait(reader, &error));
        uint64_t buffer[256];
        size_t length;
        OK(rmq_queue_poll(queue, 0, buffer, sizeof buffer, &length, &error));
        const rmq_event_t *event = (const void *)buffer;
        CHECK(length > 0 && event->kind == RMQ_EVENT_SENT);
    }

    // The queues still hold their duplicates of the writer.
    pthread_t waiter;
    CHECK(!pthread_create(&waiter, NULL, wait_until_closed, &reader));
    OK(rmq_wake_socket_close(writer, &error));
    CHECK(!pthread_join(waiter, NULL));
    OK(rmq_wake_socket_close(reader, &error));
}

static void *poll_for_good(void *queue) {
    size_t length;
    FAILS(RMQ_ERR_INVALID_HANDLE,
          rmq_queue_poll(*(rmq_queue_t *)queue, -1, NULL, 0, &length, &error));
    return NULL;
}

static void releasing_a_queue_ends_its_polls(void) {
    rmq_queue_t queue = new_queue();
    pthread_t pollers[3];
    size_t length;
    for (int n = 0; n < 3; n++) CHECK(!pthread_create(&pollers[n], NULL, poll_for_good, &queue));
    OK(rmq_queue_poll(queue, 50, NULL, 0, &length, &error));
    CHECK(length == 0);
    OK(rmq_queue_release(queue, &error));
    for (int n = 0; n < 3; n++) CHECK(!pthread_join(pollers[n], NULL));
}

static void a_cancel_that_races_with_a_receive_strands_no_message(void) {
    enum { MESSAGES = 400 };
    static uint64_t buffer[4096];
    rmq_client_t producer = started_client(RMQ_CLIENT_PRODUCER, SETTINGS("topics", "orders"));
    rmq_message_t message = {.body = S("x")};
    for (int sent = 0; sent < MESSAGES; sent++) OK(rmq_client_send(producer, &message, NULL, &error));
    rmq_client_t consumer = started_client(
        RMQ_CLIENT_SIMPLE_CONSUMER,
        SETTINGS("topic", "orders", "group", "billing", "invisible-duration", "1h"));
    rmq_queue_t queue = new_queue();
    // Half are received with cancels at all moments, and the other half must then still come.
    for (size_t received = 0, length, round = 0; received < MESSAGES; round++) {
        OK(rmq_client_receive_async(consumer, 4, 0, queue, 1, &error));
        if (received < MESSAGES / 2 && round < 4000) {
            usleep(round * 37 % 400);
            OK(rmq_queue_cancel(queue, 1, &error));
        }
        OK(rmq_queue_poll(queue, PATIENCE_MS, buffer, sizeof buffer, &length, &error));
        const rmq_messages_event_t *result = (const void *)buffer;
        if (result->event.code == RMQ_ERR_CANCELLED) continue;
        CHECK(result->event.code == RMQ_OK && result->deliveries.len > 0);
        received += result->deliveries.len;
    }
}

const test_t queue_tests[] = {
    TEST(a_cancel_that_races_with_a_receive_strands_no_message),
    TEST(a_full_queue_refuses_the_submit_until_it_is_polled),
    TEST(a_cancelled_operation_completes_once),
    TEST(a_wait_for_a_close_begins_none_and_ends_with_it),
    TEST(release_cancels_and_close_ends_what_is_under_way),
    TEST(one_poll_takes_many_events),
    TEST(a_host_that_does_not_poll_loses_notices_but_no_completion),
#ifndef _WIN32
    TEST(the_wake_socket_turns_readable_and_a_closed_one_is_harmless),
#endif
    TEST(one_socket_pair_serves_many_queues_and_a_close_ends_its_wait),
    TEST(releasing_a_queue_ends_its_polls),
    {NULL, NULL},
};
