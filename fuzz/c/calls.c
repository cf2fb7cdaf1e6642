#include "driver.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static char directory[4096];
static int sockets[2];
// A blocking change would wait for its answer, which only this thread gives.
static int has_validator;

#define TRY(function, ...) verify(function(__VA_ARGS__, error))

#define NEW(type, function, ...)                                                    \
    do {                                                                            \
        uint64_t *made = rarely() ? NULL : scratch(sizeof *made);                   \
        if (made) *made = 1;                                                        \
        verify_new(type, function(__VA_ARGS__, made, error), made);                 \
    } while (0)

#define SUBMIT(function, ...)                                                       \
    do {                                                                            \
        rmq_queue_t queue = pick(QUEUE);                                            \
        uint64_t tag = below(TAGS);                                                 \
        if (TRY(function, __VA_ARGS__, queue, tag)) expect_completion(queue, tag);  \
    } while (0)

#define BLOCK_OR_SUBMIT(function, ...)                                              \
    do {                                                                            \
        if (has_validator || below(2)) SUBMIT(function##_async, __VA_ARGS__);       \
        else TRY(function, __VA_ARGS__);                                            \
    } while (0)

#define FETCH(function, ...)                                                        \
    do {                                                                            \
        size_t capacity = below(2) ? 1 << 14 : below(256), length = SIZE_MAX;       \
        char *buffer = rarely() ? NULL : memset(scratch(capacity), 1, capacity);    \
        int32_t code = function(__VA_ARGS__, buffer, capacity, &length, error);     \
        verify_buffer(code, buffer, capacity, length);                              \
    } while (0)

static void verify_buffer(int32_t code, const char *buffer, size_t capacity, size_t length) {
    if (verify(code)) {
        CHECK(length < capacity && buffer[length] == 0);
        return;
    }
    if (code == RMQ_ERR_BUFFER_TOO_SMALL) CHECK(length >= capacity && length != SIZE_MAX);
    if (buffer && capacity) CHECK(buffer[0] == 1);
}

static void new_builder(void) {
    rmq_builder_t builder = 1;
    uint32_t type = constant(RMQ_CLIENT_PRODUCER, RMQ_CLIENT_PUSH_CONSUMER);
    if (!verify_new(BUILDER, rmq_builder_new(type, &builder, error), &builder)) return;
    // In place of the process's environment, whose values could lead a placeholder anywhere.
    const rmq_pair_t variable = {rmq_str("X"), rmq_str("x")};
    CHECK(TRY(rmq_builder_load_env, builder, &variable, 1));
    CHECK(TRY(rmq_builder_set_default, builder, rmq_str("endpoints"), rmq_str("127.0.0.1:1")));
    CHECK(TRY(rmq_builder_set_default, builder, rmq_str("group"), rmq_str("g")));
}

static rmq_str_t some_file(void) {
    static const char *const NAMES[] = {"client.properties", "client-go.properties",
                                        "consumer.yaml", "application.properties"};
    char *path = scratch(sizeof directory + 32);
    sprintf(path, "%s/%s", directory, NAMES[below(COUNT(NAMES))]);
    return rmq_str(path);
}

static void write_file(void) {
    FILE *file = fopen(some_file().ptr, "w");
    CHECK(file);
    for (unsigned lines = below(4); lines > 0; lines--) {
        rmq_pair_t pair = setting();
        if (!pair.key.ptr || !pair.value.ptr || (pair.key.len | pair.value.len) > 256) continue;
        fwrite(pair.key.ptr, 1, pair.key.len, file);
        fputs(": ", file);
        fwrite(pair.value.ptr, 1, pair.value.len, file);
        fputs("\n", file);
    }
    CHECK(fclose(file) == 0);
}

static void builder_call(void) {
    rmq_builder_t builder = pick(BUILDER);
    rmq_pair_t pair = setting();
    size_t count = below(4);
    switch (below(16)) {
    case 0: TRY(rmq_builder_set, builder, pair.key, pair.value); break;
    case 1: TRY(rmq_builder_set_default, builder, pair.key, pair.value); break;
    case 2: TRY(rmq_builder_set_name, builder, pair.key); break;
    case 3: TRY(rmq_builder_set_profile, builder, pair.key); break;
    case 4: TRY(rmq_builder_set_property, builder, pair.key, pair.value); break;
    case 5: TRY(rmq_builder_replace_properties, builder, settings(count), count); break;
    case 6: TRY(rmq_builder_remove_property, builder, pair.key); break;
    case 7: TRY(rmq_builder_clear_properties, builder); break;
    case 8: TRY(rmq_builder_subscribe, builder, pair.key, constant(1, 2), pair.value); break;
    case 9: TRY(rmq_builder_load_file, builder, some_file()); break;
    case 10: TRY(rmq_builder_load_application_file, builder, some_file()); break;
    case 11: TRY(rmq_builder_load_dir, builder, rmq_str(directory)); break;
    case 12: TRY(rmq_builder_load_pairs, builder, pair.key, settings(count), count); break;
    case 13: TRY(rmq_builder_load_env, builder, settings(count + 1), count); break;
    case 14: FETCH(rmq_builder_check, builder); break;
    default: NEW(CONFIG, rmq_builder_build, builder);
    }
}

static void config_call(void) {
    rmq_config_t config = pick(CONFIG);
    switch (below(7)) {
    case 0: TRY(rmq_config_get_client_type, config, rarely() ? NULL : scratch(4)); break;
    case 1: FETCH(rmq_config_get, config, text()); break;
    case 2: FETCH(rmq_config_get_source, config, text()); break;
    case 3: FETCH(rmq_config_to_json, config); break;
    case 4: FETCH(rmq_config_encode_settings, config, user_agent()); break;
    case 5: TRY(rmq_config_get_duration_ms, config, text(), rarely() ? NULL : scratch(8)); break;
    default: NEW(CLIENT, rmq_client_new, config, user_agent());
    }
}

static void queue_call(void) {
    const int64_t descriptors[] = {sockets[0], -1, -2, INT64_MAX, INT64_MIN};
    switch (below(8)) {
    case 0: NEW(QUEUE, rmq_queue_new, (uint32_t)number()); break;
    case 1: TRY(rmq_queue_cancel, pick(QUEUE), below(TAGS)); break;
    case 2: TRY(rmq_queue_set_wake_socket, pick(QUEUE), descriptors[below(5)]); break;
    case 3: TRY(rmq_request_answer, pick(REQUEST), constant(1, 4), text()); break;
    case 4: TRY(rmq_request_answer_credentials, pick(REQUEST), credentials()); break;
    default: poll_queue(pick(QUEUE), below(2), below(2) ? 4096 : below(256), (size_t)rarely());
    }
}

static void session_call(void) {
    rmq_client_t client = pick(CLIENT);
    uint32_t notice = constant(RMQ_EVENT_LOG, RMQ_EVENT_SESSION);
    uint32_t request = constant(RMQ_EVENT_VALIDATE, RMQ_EVENT_CONSUME);
    switch (below(10)) {
    case 0: FETCH(rmq_client_get_id, client); break;
    case 1: FETCH(rmq_client_get_settings, client); break;
    case 2: FETCH(rmq_client_get_headers, client); break;
    case 3: FETCH(rmq_client_get_statistics, client); break;
    case 4: FETCH(rmq_client_get_route, client, text()); break;
    case 5: SUBMIT(rmq_client_get_route_async, client, text()); break;
    case 6: NEW(CONFIG, rmq_client_get_config, client); break;
    case 7: NEW(WATCH, rmq_client_watch, client, notice, pick(QUEUE), below(TAGS)); break;
    case 8: TRY(rmq_client_serve, client, request, pick(QUEUE), below(TAGS)); break;
    default: BLOCK_OR_SUBMIT(rmq_client_close, client);
    }
}

static void register_validated(rmq_client_t client, rmq_str_t key) {
    has_validator = 1;
    rmq_queue_t validator = pick(QUEUE);
    // Zero would mean no validator, and so be no bad handle.
    SUBMIT(rmq_client_register_async, client, key, validator ? validator : 1, below(TAGS));
}

static void dynamic_call(void) {
    rmq_client_t client = pick(CLIENT);
    rmq_pair_t pair = setting();
    size_t count = below(4);
    switch (below(12)) {
    case 0: BLOCK_OR_SUBMIT(rmq_client_register, client, pair.key, 0, 0); break;
    case 1: register_validated(client, pair.key); break;
    case 2: NEW(WATCH, rmq_client_listen, client, pair.key, pick(QUEUE), below(TAGS)); break;
    case 3: BLOCK_OR_SUBMIT(rmq_client_replace_properties, client, settings(count), count); break;
    case 4: BLOCK_OR_SUBMIT(rmq_client_set_credentials, client, credentials()); break;
    case 5: SUBMIT(rmq_client_reload_async, client); break;
    case 6: FETCH(rmq_client_get_dynamic_keys, client); break;
    case 7: FETCH(rmq_client_get_overrides, client); break;
    case 8:
        if (!has_validator) {
            TRY(rmq_client_set, client, pair.key, pair.value);
            break;
        }
        // fall through
    default: BLOCK_OR_SUBMIT(rmq_client_update, client, updates(count), count);
    }
}

static void message_call(void) {
    rmq_client_t client = pick(CLIENT);
    size_t count = below(4);
    uint64_t place;
    rmq_send_result_t *results = scratch(count * sizeof *results);
    switch (below(13)) {
    case 0: CHECK(!TRY(rmq_client_send, client, messages(1), count ? results : NULL)); break;
    case 1: TRY(rmq_client_send_many, client, messages(count), count, results); break;
    case 2: SUBMIT(rmq_client_send_async, client, messages(1)); break;
    case 3: SUBMIT(rmq_client_wait_for_room_async, client); break;
    case 4: BLOCK_OR_SUBMIT(rmq_client_flush, client); break;
    case 5: BLOCK_OR_SUBMIT(rmq_client_end_transaction, client, text(), constant(3, 4)); break;
    case 6: BLOCK_OR_SUBMIT(rmq_client_recall, client, text(), text()); break;
    case 7: SUBMIT(rmq_client_receive_async, client, (uint32_t)number(), number()); break;
    case 8: BLOCK_OR_SUBMIT(rmq_client_ack, client, texts(count), count); break;
    case 9: SUBMIT(rmq_client_send_many_async, client, messages(count), count); break;
    case 10: SUBMIT(rmq_client_enqueue_async, client, messages(1), count ? &place : NULL); break;
    case 11: SUBMIT(rmq_client_wait_admitted_async, client, number()); break;
    default: FETCH(rmq_client_change_invisible, client, text(), number());
    }
}

static void release_call(void) {
    type_t type = (type_t)below(TYPES);
    if (type != REQUEST) release(type, pick(type));
}

static void new_client(void) {
    NEW(CONFIG, rmq_builder_build, pick(BUILDER));
    NEW(CLIENT, rmq_client_new, pick(CONFIG), NULL);
}

void run_calls(const char *folder, const uint8_t *input, size_t length) {
    static void (*const CALLS[])(void) = {
        dynamic_call, dynamic_call, dynamic_call, queue_call,   queue_call,
        builder_call, builder_call, config_call,  session_call, message_call,
        release_call, write_file,   new_builder,  new_client,
    };
    // One level down, so that `..` is ours too.
    CHECK(snprintf(directory, sizeof directory, "%s/config", folder) < (int)sizeof directory);
    CHECK(mkdir(directory, 0700) == 0);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    has_validator = 0;
    open_input(input, length);
    open_ledger();
    NEW(QUEUE, rmq_queue_new, 0);
    new_builder();
    new_client();
    for (int call = 0; call < MAX_CALLS && has_input(); call++) {
        CALLS[below(COUNT(CALLS))]();
        free_scratch();
    }
    close_ledger();
    free_scratch();
    close(sockets[0]);
    close(sockets[1]);
}
