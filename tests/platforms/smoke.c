// The portable tests of the C ABI as one program, each on a mock cluster of its own. It needs only an
// installed rmqcore and POSIX threads, which MinGW has too. It writes a file in the current folder.
#define SMOKE
#include "../abi/c/support.c"

#include "../abi/c/dynamic.c"
#include "../abi/c/messaging.c"
#include "../abi/c/misuse.c"
#include "../abi/c/queue.c"

// The tests leave their clients running, so the cluster is never released.
static void use_new_cluster(void) {
    static const char *const topics[][2] = {
        {"orders", "normal"},         {"refunds", "normal"},
        {"c-normal-1", "normal"},     {"c-normal-2", "normal"},
        {"c-normal-3", "normal"},     {"c-fifo-1", "fifo"},
        {"c-fifo-2", "fifo"},         {"c-delay-1", "delay"},
        {"c-priority-1", "priority"}, {"c-transaction-1", "transaction"},
    };
    rmq_mock_options_t options = {.size = sizeof options, .flags = RMQ_MOCK_NO_AUTO_CREATE};
    rmq_mock_group_t retries_soon = {.size = sizeof retries_soon, .backoff_ms = 10};
    rmq_mock_t mock;
    OK(rmq_mock_start(&options, &mock, &error));
    OK(rmq_mock_create_group(mock, S("c-retry-group-1"), &retries_soon, &error));
    for (size_t n = 0; n < sizeof topics / sizeof *topics; n++) {
        rmq_mock_topic_t topic = {.size = sizeof topic, .queues = 1};
        topic.message_type = S(topics[n][1]);
        OK(rmq_mock_create_topic(mock, S(topics[n][0]), &topic, &error));
    }

    static char variable[96];
    char endpoints[64];
    size_t length;
    OK(rmq_mock_get_endpoints(mock, endpoints, sizeof endpoints, &length, &error));
    snprintf(variable, sizeof variable, "ROCKETMQ_ENDPOINTS=%s", strstr(endpoints, "127.0.0.1"));
    CHECK(putenv(variable) == 0);
}

int main(void) {
    static char no_tls[] = "ROCKETMQ_SSL_ENABLED=false";
    CHECK(putenv(no_tls) == 0);
    const test_t *lists[] = {misuse_tests, queue_tests, dynamic_tests, messaging_tests};
    int count = 0;
    for (size_t list = 0; list < sizeof lists / sizeof *lists; list++) {
        for (const test_t *test = lists[list]; test->name; test++, count++) {
            puts(test->name);
            fflush(stdout);
            use_new_cluster();
            test->run();
        }
    }
    printf("%d passed\n", count);
    return 0;
}
