// Dynamic keys, reloads and credentials, as a C host sees them.
#include "support.h"

#define RATE S("custom.rate")

static int overrides_are(rmq_client_t client, const char *expected) {
    char json[256];
    size_t length;
    OK(rmq_client_get_overrides(client, json, sizeof json, &length, &error));
    return strcmp(json, expected) == 0;
}

static void expect_change(rmq_queue_t queue, const char *old_value, const char *new_value) {
    const rmq_key_event_t *change = expect(queue, RMQ_EVENT_CHANGE);
    SPAN_IS(change, old_value, old_value);
    SPAN_IS(change, new_value, new_value);
}

static rmq_request_t expect_proposal(rmq_queue_t queue, const char *value) {
    const rmq_key_event_t *proposal = expect(queue, RMQ_EVENT_VALIDATE);
    CHECK(proposal->event.tag == 42);
    SPAN_IS(proposal, key, "custom.rate");
    SPAN_IS(proposal, new_value, value);
    return proposal->event.request;
}

static void set_rate_async(rmq_client_t client, const char *value, rmq_queue_t queue) {
    rmq_update_t update = {.kind = RMQ_UPDATE_SET, .key = RATE, .value = S(value)};
    OK(rmq_client_update_async(client, &update, 1, queue, 1, &error));
}

static void a_key_is_registered_once_and_before_it_is_used(void) {
    rmq_client_t client = new_client(RMQ_CLIENT_PRODUCER, NULL);
    rmq_queue_t queue = new_queue();
    FAILS(RMQ_ERR_NOT_DYNAMIC, rmq_client_listen(client, RATE, queue, 0, NULL, &error));
    FAILS(RMQ_ERR_NOT_DYNAMIC, rmq_client_set(client, RATE, S("1"), &error));
    FAILS(RMQ_ERR_NOT_DYNAMIC, rmq_client_listen(client, S("endpoints"), queue, 0, NULL, &error));
    OK(rmq_client_register(client, RATE, 0, 0, &error));
    FAILS(RMQ_ERR_ALREADY_REGISTERED, rmq_client_register(client, RATE, 0, 0, &error));

    char keys[4096];
    size_t length;
    OK(rmq_client_get_dynamic_keys(client, keys, sizeof keys, &length, &error));
    CHECK(strstr(keys, "{\"key\":\"custom.rate\",\"custom\":true,\"operator_settable\":true}"));
    CHECK(overrides_are(client, "{}"));
}

static void listeners_hear_each_real_change_and_delete_falls_back(void) {
    rmq_client_t client = new_client(RMQ_CLIENT_PRODUCER, SETTINGS("custom.rate", "0.1"));
    rmq_queue_t queue = new_queue();
    rmq_watch_t watch;
    OK(rmq_client_register(client, RATE, 0, 0, &error));
    OK(rmq_client_register(client, S("custom.unset"), 0, 0, &error));
    OK(rmq_client_listen(client, RATE, queue, 0, &watch, &error));
    OK(rmq_client_listen(client, S("custom.unset"), queue, 0, NULL, &error));

    OK(rmq_client_set(client, RATE, S("0.2"), &error));
    OK(rmq_client_set(client, RATE, S("0.2"), &error));
    expect_change(queue, "0.1", "0.2");
    CHECK(is_empty(queue) && overrides_are(client, "{\"custom.rate\":\"0.2\"}"));

    OK(rmq_client_delete(client, RATE, &error));
    expect_change(queue, "0.2", "0.1");
    CHECK(value_is(client, "custom.rate", "0.1") && overrides_are(client, "{}"));

    OK(rmq_client_set(client, S("custom.unset"), S(""), &error));
    OK(rmq_client_delete(client, S("custom.unset"), &error));
    expect_change(queue, NULL, "");
    expect_change(queue, "", NULL);

    OK(rmq_watch_release(watch, &error));
    OK(rmq_client_set(client, RATE, S("0.3"), &error));
    CHECK(is_empty(queue));
}

static void a_vetoed_value_changes_nothing_and_notifies_nobody(void) {
    rmq_client_t client =
        new_client(RMQ_CLIENT_PRODUCER, SETTINGS("custom.rate", "0.1", "callback-timeout", "1m"));
    rmq_queue_t queue = new_queue();
    OK(rmq_client_register_async(client, RATE, queue, 42, queue, 1, &error));
    OK(rmq_request_answer(expect_proposal(queue, "0.1"), RMQ_ANSWER_OK, S(NULL), &error));
    expect_done(queue, 1, RMQ_OK);
    OK(rmq_client_listen(client, RATE, queue, 0, NULL, &error));

    set_rate_async(client, "7", queue);
    rmq_request_t request = expect_proposal(queue, "7");
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_request_answer(request, RMQ_ANSWER_COMMIT, S(""), &error));
    OK(rmq_request_answer(request, RMQ_ANSWER_FAILED, S("must be below 1 \xb5s"), &error));
    FAILS(RMQ_ERR_INVALID_HANDLE, rmq_request_answer(request, RMQ_ANSWER_OK, S(""), &error));
    const rmq_event_t *done = expect_done(queue, 1, RMQ_ERR_PRECONDITION_FAILED);
    CHECK(strstr(rmq_span_str(done, done->data).ptr, "must be below 1 \xef\xbf\xbds"));
    CHECK(is_empty(queue) && value_is(client, "custom.rate", "0.1") && overrides_are(client, "{}"));

    set_rate_async(client, "0.5", queue);
    OK(rmq_request_answer(expect_proposal(queue, "0.5"), RMQ_ANSWER_OK, S(NULL), &error));
    expect_change(queue, "0.1", "0.5");
    expect_done(queue, 1, RMQ_OK);
}

static void a_silent_validator_blocks_nothing_else(void) {
    rmq_client_t client = started_client(RMQ_CLIENT_PRODUCER, SETTINGS("callback-timeout", "1h"));
    rmq_queue_t queue = new_queue();
    OK(rmq_client_register(client, RATE, queue, 42, &error));
    set_rate_async(client, "7", queue);
    expect_proposal(queue, "7");
    OK(rmq_client_set(client, S("properties.version"), S("2"), &error));
    OK(rmq_client_register(client, S("custom.other"), 0, 0, &error));
    OK(rmq_client_set(client, S("custom.other"), S("x"), &error));
    CHECK(is_empty(queue));
    OK(rmq_client_close(client, &error));
    expect_done(queue, 1, RMQ_ERR_CLOSED);
}

static void a_validator_that_never_answers_is_a_veto(void) {
    rmq_client_t client = new_client(RMQ_CLIENT_PRODUCER, SETTINGS("callback-timeout", "50ms"));
    rmq_queue_t never_polled = new_queue();
    OK(rmq_client_register(client, RATE, never_polled, 42, &error));
    FAILS(RMQ_ERR_PRECONDITION_FAILED, rmq_client_set(client, RATE, S("7"), &error));
    CHECK(value_is(client, "custom.rate", NULL));
    // The expired request is gone, so a host that stops polling does not grow the queue.
    CHECK(is_empty(never_polled));
}

static void claimed_requests_count_until_answered_and_the_257th_fails_at_once(void) {
    rmq_client_t client = new_client(RMQ_CLIENT_PRODUCER, SETTINGS("callback-timeout", "2s"));
    rmq_queue_t requests = new_queue(), results = new_queue();
    rmq_request_t stuck = 0;
    OK(rmq_client_register(client, RATE, requests, 42, &error));
    for (int count = 0; count < 256; count++) {
        set_rate_async(client, "7", results);
        OK(rmq_request_claim(stuck = expect_proposal(requests, "7"), &error));
    }
    for (int count = 0; count < 256; count++) expect_done(results, 1, RMQ_ERR_PRECONDITION_FAILED);

    set_rate_async(client, "8", results);
    FAILS(RMQ_ERR_QUEUE_FULL, rmq_request_claim(expect_proposal(requests, "8"), &error));
    SAYS("256 earlier calls");
    expect_done(results, 1, RMQ_ERR_PRECONDITION_FAILED);

    // A late answer changes nothing, but makes room.
    FAILS(RMQ_ERR_INVALID_HANDLE, rmq_request_answer(stuck, RMQ_ANSWER_OK, S(""), &error));
    FAILS(RMQ_ERR_INVALID_HANDLE, rmq_request_claim(stuck, &error));
    CHECK(value_is(client, "custom.rate", NULL));
    set_rate_async(client, "9", results);
    rmq_request_t next = expect_proposal(requests, "9");
    OK(rmq_request_claim(next, &error));
    OK(rmq_request_answer(next, RMQ_ANSWER_OK, S(""), &error));
    expect_done(results, 1, RMQ_OK);
}

static void the_log_level_follows_its_option_and_outlives_a_close(void) {
    rmq_client_t client = new_client(RMQ_CLIENT_PRODUCER, SETTINGS("log-level", "off"));
    uint32_t level = 9;
    OK(rmq_client_get_log_level(client, &level, &error));
    CHECK(level == 0);
    OK(rmq_client_set(client, S("log-level"), S("debug"), &error));
    OK(rmq_client_close(client, &error));
    OK(rmq_client_get_log_level(client, &level, &error));
    CHECK(level == RMQ_LOG_DEBUG);
}

static void json_is_flattened_to_paths_and_values(void) {
    const char expected[] = "/a.b\0say \"x\"\0/q/0/on\0true\0/q/1\0-7\0";
    const char *json = "{\"a.b\": \"say \\\"x\\\"\", \"n\": null, \"q\": [{\"on\": true}, -7]}";
    char flat[64];
    size_t length;
    OK(rmq_json_flatten(S(json), flat, sizeof flat, &length, &error));
    CHECK(length == sizeof expected - 1 && memcmp(flat, expected, length) == 0);
    FAILS(RMQ_ERR_INVALID_ARGUMENT, rmq_json_flatten(S("{"), flat, sizeof flat, &length, &error));
}

static int holds(const char *bytes, size_t length, const char *text) {
    for (size_t at = 0; at + strlen(text) <= length; at++) {
        if (memcmp(bytes + at, text, strlen(text)) == 0) return 1;
    }
    return 0;
}

static void a_running_session_changes_topics_properties_and_subscriptions(void) {
    rmq_client_t client = started_client(
        RMQ_CLIENT_SIMPLE_CONSUMER, SETTINGS("group", "g", "topic", "orders", "properties.a", "1"));
    rmq_update_t swap[] = {
        {.kind = RMQ_UPDATE_SUBSCRIBE_SQL92, .key = S("refunds"), .value = S("amount > 9")},
        {.kind = RMQ_UPDATE_UNSUBSCRIBE, .key = S("orders")},
        {.kind = RMQ_UPDATE_REMOVE_PROPERTY, .key = S("a")},
    };
    OK(rmq_client_update(client, swap, 3, &error));
    CHECK(value_is(client, "properties.a", NULL));
    rmq_pair_t properties[] = {{S("app"), S("billing")}, {S("9"), S("x")}};
    FAILS(RMQ_ERR_INVALID_PROPERTIES, rmq_client_replace_properties(client, properties, 2, &error));
    CHECK(error.rocketmq_code == 40021);
    OK(rmq_client_replace_properties(client, properties, 1, &error));
    rmq_update_t unknown = {.kind = RMQ_UPDATE_SUBSCRIBE_TAG, .key = S("absent"), .value = S("*")};
    FAILS(RMQ_ERR_TOPIC_NOT_FOUND, rmq_client_update(client, &unknown, 1, &error));

    char text[4096];
    size_t length;
    OK(rmq_client_get_settings(client, text, sizeof text, &length, &error));
    CHECK(holds(text, length, "amount > 9") && holds(text, length, "billing"));
    CHECK(!holds(text, length, "orders") && !holds(text, length, "absent"));
    OK(rmq_client_get_route(client, S("refunds"), text, sizeof text, &length, &error));
    CHECK(strstr(text, "\"topic\":\"refunds\"") && strstr(text, getenv("ROCKETMQ_ENDPOINTS")));
    CHECK(value_is(client, "server.receive-batch-size", "32"));
}

static void save(const char *path, const char *content) {
    FILE *file = fopen(path, "w");
    CHECK(file && fputs(content, file) >= 0 && fclose(file) == 0);
}

static void a_reload_applies_what_is_dynamic_and_a_broken_file_changes_nothing(void) {
    rmq_builder_t builder;
    rmq_config_t config;
    rmq_client_t client;
    rmq_queue_t queue = new_queue();
    save("producer.properties", "endpoints=a:1\nmax-attempts=4\n");
    OK(rmq_builder_new(RMQ_CLIENT_PRODUCER, &builder, &error));
    OK(rmq_builder_load_file(builder, S("producer.properties"), &error));
    OK(rmq_builder_build(builder, &config, &error));
    OK(rmq_client_new(config, NULL, &client, &error));

    save("producer.properties", "endpoints=b:1\nmax-attempts=5\n");
    OK(rmq_client_reload_async(client, queue, 1, &error));
    const rmq_event_t *done = expect_done(queue, 1, RMQ_OK);
    SPAN_IS(done, data, "{\"changed\":[\"max-attempts\"],\"needs_restart\":[\"endpoints\"]}");

    save("producer.properties", "endpoints=a:1\nmax-atempts=6\n");
    FAILS(RMQ_ERR_CONFIG, rmq_client_reload(client, &error));
    SAYS("producer.properties:2");
    CHECK(value_is(client, "max-attempts", "5") && value_is(client, "endpoints", "a:1"));

    char report[1024];
    size_t length;
    OK(rmq_builder_check(builder, report, sizeof report, &length, &error));
    CHECK(strstr(report, "\"line\":2") && strstr(report, "did you mean `max-attempts`"));
}

static int signs_as(rmq_client_t client, const char *expected) {
    char headers[1024];
    size_t length;
    OK(rmq_client_get_headers(client, headers, sizeof headers, &length, &error));
    CHECK(!strstr(headers, "marker-secret"));
    return strstr(headers, expected) != NULL;
}

static void credentials_are_swapped_by_a_call_or_by_a_provider(void) {
    rmq_credentials_t keys = {.access_key = S("first"), .secret_key = S("marker-secret")};
    rmq_client_t client = new_client(RMQ_CLIENT_PRODUCER, SETTINGS("callback-timeout", "1m"));
    OK(rmq_client_set_credentials(client, &keys, &error));
    CHECK(signs_as(client, "Credential=first,") && value_is(client, "secret-key", "******"));

    rmq_queue_t requests = new_queue(), queue = new_queue();
    OK(rmq_client_serve(client, RMQ_EVENT_CREDENTIALS, requests, 0, &error));
    OK(rmq_client_start_async(client, queue, 1, &error));
    keys.access_key = S("second");
    keys.security_token = S("token-2");
    keys.lifetime_ms = 100;
    const rmq_event_t *request = expect(requests, RMQ_EVENT_CREDENTIALS);
    OK(rmq_request_answer_credentials(request->request, &keys, &error));
    expect_done(queue, 1, RMQ_OK);

    // Asked again before they expire; a failure keeps them, and brings another request.
    request = expect(requests, RMQ_EVENT_CREDENTIALS);
    OK(rmq_request_answer(request->request, RMQ_ANSWER_FAILED, S("vault is down"), &error));
    expect(requests, RMQ_EVENT_CREDENTIALS);
    CHECK(signs_as(client, "Credential=second,") && signs_as(client, "token: token-2\n"));
}

const test_t dynamic_tests[] = {
    TEST(a_key_is_registered_once_and_before_it_is_used),
    TEST(listeners_hear_each_real_change_and_delete_falls_back),
    TEST(a_vetoed_value_changes_nothing_and_notifies_nobody),
    TEST(a_silent_validator_blocks_nothing_else),
    TEST(a_validator_that_never_answers_is_a_veto),
    TEST(claimed_requests_count_until_answered_and_the_257th_fails_at_once),
    TEST(the_log_level_follows_its_option_and_outlives_a_close),
    TEST(json_is_flattened_to_paths_and_values),
    TEST(a_running_session_changes_topics_properties_and_subscriptions),
    TEST(a_reload_applies_what_is_dynamic_and_a_broken_file_changes_nothing),
    TEST(credentials_are_swapped_by_a_call_or_by_a_provider),
    {NULL, NULL},
};
