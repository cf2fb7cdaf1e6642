// The conformance suite's runner for the C ABI. README.md lists the steps.
#include <rmqcore.h>
#include <stdio.h>
#include <string.h>

enum { MAX_FIELDS = 32, TEXT_SIZE = 8192 };

static rmq_builder_t builder;
static rmq_config_t config;
static rmq_client_t client;
static rmq_error_t error;

static rmq_str_t fields[MAX_FIELDS];
static size_t field_count;
static char result[TEXT_SIZE];
static int has_result;

static int field_is(size_t index, const char *text) {
    return strcmp(fields[index].ptr, text) == 0;
}

static void split(char *line) {
    line[strcspn(line, "\n")] = '\0';
    for (field_count = 0; line && field_count < MAX_FIELDS; field_count++) {
        char *tab = strchr(line, '\t');
        if (tab) *tab++ = '\0';
        fields[field_count] = rmq_str(line);
        line = tab;
    }
}

static size_t pairs_from(size_t first, rmq_pair_t *pairs) {
    size_t count = 0;
    for (size_t at = first; at + 1 < field_count; at += 2) {
        pairs[count++] = (rmq_pair_t){fields[at], fields[at + 1]};
    }
    return count;
}

static int32_t read_step(void) {
    size_t length;
    has_result = 1;
    if (client) {
        rmq_config_release(config, NULL);
        rmq_client_get_config(client, &config, NULL);
    }
    if (field_is(0, "get")) {
        return rmq_config_get(config, fields[1], result, sizeof result, &length, &error);
    }
    if (field_is(0, "source")) {
        return rmq_config_get_source(config, fields[1], result, sizeof result, &length, &error);
    }
    char bytes[TEXT_SIZE / 2];
    int32_t code =
        client ? rmq_client_get_settings(client, bytes, sizeof bytes, &length, &error)
               : rmq_config_encode_settings(config, NULL, bytes, sizeof bytes, &length, &error);
    for (size_t at = 0; code == RMQ_OK && at < length; at++) {
        sprintf(result + 2 * at, "%02x", (unsigned char)bytes[at]);
    }
    return code;
}

static int32_t step(void) {
    rmq_str_t first = fields[1], second = fields[2];
    rmq_pair_t pairs[MAX_FIELDS / 2];
    if (field_is(0, "new")) {
        uint32_t type = field_is(1, "producer")          ? RMQ_CLIENT_PRODUCER
                        : field_is(1, "simple-consumer") ? RMQ_CLIENT_SIMPLE_CONSUMER
                                                         : RMQ_CLIENT_PUSH_CONSUMER;
        return rmq_builder_new(type, &builder, &error);
    }
    if (field_is(0, "name")) return rmq_builder_set_name(builder, first, &error);
    if (field_is(0, "profile")) return rmq_builder_set_profile(builder, first, &error);
    if (field_is(0, "set")) return rmq_builder_set(builder, first, second, &error);
    if (field_is(0, "default")) return rmq_builder_set_default(builder, first, second, &error);
    if (field_is(0, "property")) return rmq_builder_set_property(builder, first, second, &error);
    if (field_is(0, "replace-properties")) {
        return rmq_builder_replace_properties(builder, pairs, pairs_from(1, pairs), &error);
    }
    if (field_is(0, "remove-property")) return rmq_builder_remove_property(builder, first, &error);
    if (field_is(0, "clear-properties")) return rmq_builder_clear_properties(builder, &error);
    if (field_is(0, "subscribe")) {
        uint32_t type = field_is(2, "tag") ? RMQ_FILTER_TAG : RMQ_FILTER_SQL92;
        return rmq_builder_subscribe(builder, first, type, fields[3], &error);
    }
    if (field_is(0, "file")) return rmq_builder_load_file(builder, first, &error);
    if (field_is(0, "application-file")) {
        return rmq_builder_load_application_file(builder, first, &error);
    }
    if (field_is(0, "dir")) return rmq_builder_load_dir(builder, first, &error);
    if (field_is(0, "pairs")) {
        return rmq_builder_load_pairs(builder, first, pairs, pairs_from(2, pairs), &error);
    }
    if (field_is(0, "env")) return rmq_builder_load_env(builder, NULL, 0, &error);
    if (field_is(0, "external")) return rmq_builder_load_external(builder, NULL, 0, &error);
    if (field_is(0, "build")) return rmq_builder_build(builder, &config, &error);
    if (field_is(0, "client")) return rmq_client_new(config, NULL, &client, &error);
    if (field_is(0, "register")) return rmq_client_register(client, first, 0, 0, &error);
    if (field_is(0, "update")) return rmq_client_set(client, first, second, &error);
    if (field_is(0, "delete")) return rmq_client_delete(client, first, &error);
    return read_step();
}

int main(void) {
    char line[TEXT_SIZE];
    while (fgets(line, sizeof line, stdin)) {
        split(line);
        has_result = 0;
        int32_t code = step();
        if (code == RMQ_OK) {
            printf("ok%s%s", has_result ? "\t" : "", has_result ? result : "");
        } else if (code == RMQ_ERR_NO_VALUE) {
            printf("none");
        } else {
            printf("error\t%d\t%d\t", (int)code, (int)error.rocketmq_code);
            for (const char *c = error.message; *c; c++) {
                if (*c == '\n') printf("\\n");
                else putchar(*c);
            }
        }
        putchar('\n');
    }
    return 0;
}
