// Mistakes that a host can make. Each is an error, never a crash.
#include "support.h"

static void null_pointers_are_refused(void) {
    rmq_builder_t builder;
    rmq_queue_t queue = new_queue();
    rmq_client_t client = new_client(RMQ_CLIENT_PRODUCER, NULL);
    rmq_str_t dangling = {NULL, 3};
    size_t length;
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_builder_new(RMQ_CLIENT_PRODUCER, NULL, &error));
    SAYS("`builder` is NULL");
    CHECK(rmq_builder_new(RMQ_CLIENT_PRODUCER, NULL, NULL) == RMQ_ERR_INVALID_ARGUMENT);
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_builder_new(99, &builder, &error));
    CHECK(builder == 0);

    OK(rmq_builder_new(RMQ_CLIENT_PRODUCER, &builder, &error));
    CHECK(error.code == RMQ_OK && error.message[0] == '\0');
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_builder_set(builder, S("key"), dangling, &error));
    SAYS("`value` is NULL");
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_builder_replace_properties(builder, NULL, 1, &error));
    OK(rmq_builder_replace_properties(builder, NULL, 0, &error));
    OK(rmq_builder_set_property(builder, S("empty"), S(NULL), &error));
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_builder_build(builder, NULL, &error));
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_queue_new(0, NULL, &error));
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_queue_poll(queue, 0, NULL, 8, &length, &error));
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_queue_poll(queue, 0, NULL, 0, NULL, &error));
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_client_get_id(client, NULL, 8, &length, &error));
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_client_get_config(client, NULL, &error));
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_client_update(client, NULL, 2, &error));
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_client_set_credentials(client, NULL, &error));
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_client_send(client, NULL, NULL, &error));
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_client_send_async(client, NULL, queue, 1, &error));
    CHECK(is_empty(queue));
}

static void bad_utf8_is_refused_and_located(void) {
    rmq_builder_t builder;
    OK(rmq_builder_new(RMQ_CLIENT_PRODUCER, &builder, &error));
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_builder_set(builder, S("ab\xff"), S("x"), &error));
    SAYS("`key` is not UTF-8, from byte 2");
    rmq_pair_t lone_surrogate = {S("app"), S("\xed\xa0\x80")};
    FAILS(RMQ_ERR_INVALID_ARGUMENT,
          rmq_builder_replace_properties(builder, &lone_surrogate, 1, &error));

    // Someone else's variable must not stop the client.
    rmq_pair_t variables[] = {{S("LS_COLORS"), S("\xff")}, {S("ROCKETMQ_ENDPOINTS"), S("a:1")}};
    rmq_config_t config;
    OK(rmq_builder_load_env(builder, variables, 2, &error));
    OK(rmq_builder_build(builder, &config, &error));
}

static void stale_and_mistyped_handles_are_refused(void) {
    rmq_config_t config = new_config(RMQ_CLIENT_PRODUCER, NULL);
    rmq_queue_t queue = new_queue();
    rmq_client_t client, later;
    OK(rmq_client_new(config, NULL, &client, &error));

    FAILS(RMQ_ERR_INVALID_HANDLE, rmq_client_start(0, &error));
    SAYS("client handle is zero");
    FAILS(RMQ_ERR_INVALID_HANDLE, rmq_client_release(config, &error));
    SAYS("another type");
    FAILS(RMQ_ERR_INVALID_HANDLE, rmq_client_start_async(queue, client, 1, &error));
    FAILS(RMQ_ERR_INVALID_HANDLE, rmq_client_start(client + 1000, &error));
    FAILS(RMQ_ERR_INVALID_HANDLE, rmq_request_answer(UINT64_MAX, RMQ_ANSWER_OK, S(""), &error));

    OK(rmq_client_release(client, &error));
    OK(rmq_client_new(config, NULL, &later, &error));
    CHECK(later != client);
    FAILS(RMQ_ERR_INVALID_HANDLE, rmq_client_release(client, &error));
    SAYS("has been released");
    FAILS(RMQ_ERR_INVALID_HANDLE, rmq_client_close(client, &error));
    OK(rmq_queue_release(queue, &error));
    FAILS(RMQ_ERR_INVALID_HANDLE, rmq_client_start_async(later, queue, 1, &error));
    OK(rmq_config_release(config, &error));
    FAILS(RMQ_ERR_INVALID_HANDLE, rmq_config_release(config, &error));
}

static void close_is_legal_in_any_state_and_final(void) {
    rmq_message_t message = {.topic = S("orders"), .body = S("x")};
    rmq_client_t never_started = new_client(RMQ_CLIENT_PRODUCER, NULL);
    rmq_send_result_t result = {0};
    FAILS(RMQ_ERR_INVALID_HANDLE, rmq_client_send(0, &message, &result, &error));
    CHECK(result.code == RMQ_ERR_INVALID_HANDLE);
    FAILS(RMQ_ERR_INVALID_STATE, rmq_client_send(never_started, &message, NULL, &error));
    OK(rmq_client_close(never_started, &error));
    FAILS(RMQ_ERR_CLOSED, rmq_client_start(never_started, &error));

    rmq_client_t failed = new_client(RMQ_CLIENT_PRODUCER, SETTINGS("topics", "absent"));
    FAILS(RMQ_ERR_TOPIC_NOT_FOUND, rmq_client_start(failed, &error));
    CHECK(error.rocketmq_code == 40402 && !(error.flags & RMQ_FLAG_RETRIABLE));
    OK(rmq_client_close(failed, &error));

    rmq_client_t client = started_client(RMQ_CLIENT_PRODUCER, NULL);
    OK(rmq_client_close(client, &error));
    OK(rmq_client_close(client, &error));
    FAILS(RMQ_ERR_CLOSED, rmq_client_send(client, &message, NULL, &error));
    FAILS(RMQ_ERR_CLOSED, rmq_client_set(client, S("request-timeout"), S("1s"), &error));
    OK(rmq_client_release(client, &error));
}

static void a_call_for_another_type_of_client_is_refused(void) {
    rmq_client_t producer = new_client(RMQ_CLIENT_PRODUCER, NULL);
    rmq_queue_t queue = new_queue();
    FAILS(RMQ_ERR_INVALID_STATE, rmq_client_receive_async(producer, 1, 0, queue, 1, &error));
    SAYS("is for a simple-consumer, but the client is a producer");
    FAILS(RMQ_ERR_INVALID_STATE, rmq_client_serve(producer, RMQ_EVENT_CONSUME, queue, 1, &error));
    FAILS(RMQ_ERR_INVALID_ARGUMENT,
          rmq_client_end_transaction(producer, S("junk"), RMQ_ANSWER_COMMIT, &error));
}

static void a_short_buffer_is_left_alone_and_the_length_reported(void) {
    rmq_config_t config = new_config(RMQ_CLIENT_PRODUCER, SETTINGS("properties.app", "orders"));
    rmq_str_t key = S("properties.app");
    char value[7] = "------";
    size_t length;
    FAILS(RMQ_ERR_BUFFER_TOO_SMALL, rmq_config_get(config, key, NULL, 0, &length, &error));
    CHECK(length == 6);
    FAILS(RMQ_ERR_BUFFER_TOO_SMALL, rmq_config_get(config, key, value, 6, &length, &error));
    CHECK(strcmp(value, "------") == 0);
    OK(rmq_config_get(config, key, value, 7, &length, &error));
    CHECK(length == 6 && strcmp(value, "orders") == 0);
}

static void a_struct_from_a_newer_header_works_unless_it_uses_new_fields(void) {
    rmq_config_t config = new_config(RMQ_CLIENT_PRODUCER, NULL);
    struct {
        rmq_user_agent_t agent;
        uint64_t added;
    } newer = {{.size = sizeof newer, .language = S("php"), .version = S("9.9")}, 0};
    rmq_client_t client;
    char headers[1024];
    size_t length;
    OK(rmq_client_new(config, &newer.agent, &client, &error));
    OK(rmq_client_get_headers(client, headers, sizeof headers, &length, &error));
    CHECK(strstr(headers, "x-mq-language: PHP\n") && strstr(headers, "x-mq-client-version: 9.9\n"));

    newer.added = 1;
    FAILS(RMQ_ERR_UNSUPPORTED, rmq_client_new(config, &newer.agent, &client, &error));
    newer.added = 0;
    newer.agent.reserved = 1;
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_client_new(config, &newer.agent, &client, &error));
    SAYS("reserved");
    newer.agent.size = 4;
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_client_new(config, &newer.agent, &client, &error));
    CHECK(rmq_abi_version() == RMQ_ABI_VERSION);
    CHECK(strcmp(rmq_error_name(RMQ_ERR_FORKED), "RMQ_ERR_FORKED") == 0);
    CHECK(strcmp(rmq_error_name(-5), "RMQ_ERR_UNKNOWN") == 0);
}

static void an_array_whose_elements_differ_in_size_is_refused(void) {
    rmq_message_t messages[2] = {{.size = sizeof *messages}, {.size = 4096}};
    rmq_client_t client = new_client(RMQ_CLIENT_PRODUCER, SETTINGS("topics", "orders"));
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_client_send_many(client, messages, 2, NULL, &error));
    SAYS("differ in `size`");
}

static void a_mock_takes_null_for_the_defaults_of_a_topic_and_a_group(void) {
    rmq_mock_t mock;
    OK(rmq_mock_start(NULL, &mock, &error));
    OK(rmq_mock_create_topic(mock, S("orders"), NULL, &error));
    OK(rmq_mock_create_group(mock, S("billing"), NULL, &error));
    rmq_mock_topic_t topic = {.size = sizeof topic, .queues = 65};
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_mock_create_topic(mock, S("orders"), &topic, &error));
    SAYS("queues: 65");
    OK(rmq_mock_release(mock, &error));
}

const test_t misuse_tests[] = {
    TEST(null_pointers_are_refused),
    TEST(bad_utf8_is_refused_and_located),
    TEST(stale_and_mistyped_handles_are_refused),
    TEST(close_is_legal_in_any_state_and_final),
    TEST(a_call_for_another_type_of_client_is_refused),
    TEST(a_short_buffer_is_left_alone_and_the_length_reported),
    TEST(a_struct_from_a_newer_header_works_unless_it_uses_new_fields),
    TEST(an_array_whose_elements_differ_in_size_is_refused),
    TEST(a_mock_takes_null_for_the_defaults_of_a_topic_and_a_group),
    {NULL, NULL},
};
