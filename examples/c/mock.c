// A unit test on the mock cluster, which needs no server: mock
#include <rmqcore.h>
#include <stdio.h>
#include <stdlib.h>

static rmq_error_t error;

static void expect(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "expected that %s. %s\n", what, error.message);
    exit(1);
}

static void check(int32_t code) {
    expect(code == RMQ_OK, "the call succeeds");
}

static rmq_client_t start_producer(const char *endpoints) {
    rmq_builder_t builder;
    rmq_config_t config;
    rmq_client_t client;
    check(rmq_builder_new(RMQ_CLIENT_PRODUCER, &builder, &error));
    check(rmq_builder_set(builder, rmq_str("endpoints"), rmq_str(endpoints), &error));
    check(rmq_builder_build(builder, &config, &error));
    check(rmq_client_new(config, NULL, &client, &error));
    check(rmq_client_start(client, &error));
    rmq_config_release(config, NULL);
    rmq_builder_release(builder, NULL);
    return client;
}

int main(void) {
    rmq_message_t message = {.topic = rmq_str("orders"), .body = rmq_str("hello")};
    rmq_mock_t mock;
    rmq_batch_t stored;
    char endpoints[64];
    size_t length, count;

    check(rmq_mock_start(NULL, &mock, &error));
    check(rmq_mock_get_endpoints(mock, endpoints, sizeof endpoints, &length, &error));
    rmq_client_t client = start_producer(endpoints);

    check(rmq_client_send(client, &message, NULL, &error));
    check(rmq_mock_get_messages(mock, rmq_str("orders"), rmq_str(NULL), &stored, &count, &error));
    expect(count == 1, "the message is stored");

    rmq_mock_fault_t fault = {
        .size = sizeof fault, .rpc = rmq_str("SendMessage"), .rocketmq_code = 40300};
    check(rmq_mock_inject(mock, &fault, &error));
    expect(rmq_client_send(client, &message, NULL, &error) == RMQ_ERR_UNAUTHORIZED, "it fails");

    uint32_t status;
    char reason[sizeof error.message];
    check(rmq_client_get_health(client, &status, reason, sizeof reason, &length, &error));
    expect(status == RMQ_HEALTH_DEGRADED, "the refusal shows in the client's health");

    check(rmq_client_close(client, &error));
    rmq_client_release(client, NULL);
    rmq_batch_release(stored, NULL);
    rmq_mock_release(mock, NULL);
    puts("passed");
    return 0;
}
