#include "driver.h"

static const uint8_t *next, *end;
static void *allocations[4096];
static size_t allocation_count;

static const char *const SETTINGS[][2] = {
    {"custom.a", "1"},
    {"custom.a", "${custom.b:${X}}"},
    {"custom.b", "${secret-key}"},
    {"properties.app", "orders"},
    {"request-timeout", "5s"},
    {"callback-timeout", "1ms"},
    {"log-level", "trace"},
    {"access-key", "user"},
    {"secret-key", "password"},
    {"security-token", "token"},
    {"namespace", "ns"},
    {"topic", "orders"},
    {"tag", "paid || shipped"},
    {"filter-expression-type", "sql92"},
    {"subscriptions.orders.expression", "a > 1"},
    {"subscriptions.orders.type", "sql92"},
    {"producers.go.max-attempts", "1"},
    {"server.fifo", "true"},
    {"ROCKETMQ_CLIENT_PROPERTIES", "app=orders,env=prod"},
    {"ROCKETMQ_PROFILE", "go"},
    {"orders", "*"},
    {"go", ""},
};

void open_input(const uint8_t *input, size_t length) {
    next = input;
    end = input + length;
}

int has_input(void) { return next < end; }

static uint8_t byte(void) { return has_input() ? *next++ : 0; }

unsigned below(unsigned limit) { return byte() % limit; }

int rarely(void) { return byte() >= 248; }

void *scratch(size_t size) {
    CHECK(allocation_count < COUNT(allocations));
    void *memory = calloc(1, size);
    CHECK(memory);
    return allocations[allocation_count++] = memory;
}

void free_scratch(void) {
    while (allocation_count) free(allocations[--allocation_count]);
}

uint64_t number(void) {
    uint64_t power = (uint64_t)1 << below(64);
    const uint64_t near[] = {0, 1, power, power - 1, 0 - power};
    return near[below(COUNT(near))];
}

uint32_t constant(uint32_t first, uint32_t last) {
    return rarely() ? (uint32_t)number() : first + below(last - first + 1);
}

// Drops `/`, and the `2` that any escape for it needs, so no path leaves the folder.
static rmq_str_t confined(const void *source, size_t length) {
    const char *from = source;
    char *copy = scratch(length);
    for (size_t i = 0; i < length; i++) copy[i] = from[i] == '/' || from[i] == '2' ? '3' : from[i];
    return (rmq_str_t){copy, length};
}

static rmq_str_t text_or(const char *usual) {
    if (below(8) < 6) return confined(usual, strlen(usual));
    if (rarely()) return below(2) ? (rmq_str_t){NULL, below(2)} : (rmq_str_t){"", SIZE_MAX};
    size_t length = below(2) ? below(8) : byte();
    if (length > (size_t)(end - next)) length = (size_t)(end - next);
    next += length;
    return confined(next - length, length);
}

rmq_str_t text(void) {
    const char *const *pair = SETTINGS[below(COUNT(SETTINGS))];
    return text_or(pair[below(4) == 3]);
}

rmq_pair_t setting(void) {
    const char *const *pair = SETTINGS[below(COUNT(SETTINGS))];
    rmq_str_t key = text_or(pair[0]);
    return (rmq_pair_t){key, text_or(pair[1])};
}

const rmq_str_t *texts(size_t count) {
    rmq_str_t *all = scratch(count * sizeof *all);
    for (size_t i = 0; i < count; i++) all[i] = text();
    return all;
}

const rmq_pair_t *settings(size_t count) {
    rmq_pair_t *all = scratch(count * sizeof *all);
    for (size_t i = 0; i < count; i++) all[i] = setting();
    return all;
}

const rmq_update_t *updates(size_t count) {
    rmq_update_t *all = scratch(count * sizeof *all);
    for (size_t i = 0; i < count; i++) {
        rmq_pair_t pair = setting();
        all[i].kind = constant(RMQ_UPDATE_SET, RMQ_UPDATE_UNSUBSCRIBE);
        all[i].reserved = (uint32_t)rarely();
        all[i].key = pair.key;
        all[i].value = pair.value;
    }
    return rarely() ? NULL : all;
}

// Structs that start with their size, as an old, a newer or a careless program lays them out.
static void *sized(const void *items, size_t size, size_t count) {
    const size_t claims[] = {size, size, size, size, 0, size + 8, size + 1, 4};
    uint32_t claim = (uint32_t)claims[below(COUNT(claims))];
    size_t stride = claim > size ? claim : size;
    char *all = scratch(stride * count);
    for (size_t i = 0; i < count; i++) {
        memcpy(all + i * stride, (const char *)items + i * size, size);
        memcpy(all + i * stride, &claim, sizeof claim);
        if (stride > size) all[i * stride + size] = (char)rarely();
    }
    // Only the first element's size says how long the array is.
    if (count > 1 && rarely()) memcpy(all + (count - 1) * stride, &(uint32_t){4096}, 4);
    return rarely() ? NULL : all;
}

const rmq_message_t *messages(size_t count) {
    rmq_message_t *all = scratch(count * sizeof *all);
    for (rmq_message_t *message = all; message < all + count; message++) {
        message->flags = below(4) ? 0 : constant(0, 3);
        message->topic = text_or("orders");
        message->body = text_or("body");
        message->tag = text_or("");
        message->message_group = text_or("");
        message->trace_context = text_or("");
        message->keys = texts(message->key_count = below(3));
        message->properties = settings(message->property_count = below(3));
        message->deliver_at_ms = (int64_t)number();
        message->priority = (uint32_t)number();
        message->reserved = (uint32_t)rarely();
    }
    return sized(all, sizeof *all, count);
}

const rmq_credentials_t *credentials(void) {
    rmq_credentials_t keys = {0};
    keys.access_key = text_or("user");
    keys.secret_key = text_or("password");
    keys.security_token = text_or("");
    keys.lifetime_ms = number();
    return sized(&keys, sizeof keys, 1);
}

const rmq_user_agent_t *user_agent(void) {
    rmq_user_agent_t agent = {0};
    agent.language = text_or("go");
    agent.version = text_or("1.0");
    return sized(&agent, sizeof agent, 1);
}
