#include "driver.h"

// Long enough for a loaded machine, and only ever reached by a run that fails.
enum { PATIENCE_MS = 60000 };

typedef struct {
    type_t type;
    uint64_t handle;
    int is_live;
    // For a queue, the completions that each tag still has to get.
    int owed[TAGS];
} entry_t;

static entry_t entries[8 * MAX_CALLS];
static size_t entry_count;
static int picked_bad, picked_request;
static rmq_error_t detail;
rmq_error_t *error = &detail;

static int32_t (*const RELEASE[])(uint64_t, rmq_error_t *) = {
    [BUILDER] = rmq_builder_release,
    [CONFIG] = rmq_config_release,
    [QUEUE] = rmq_queue_release,
    [CLIENT] = rmq_client_release,
    [WATCH] = rmq_watch_release,
    [BATCH] = rmq_batch_release,
};

void fail(const char *file, int line, const char *what) {
    fprintf(stderr, "%s:%d: %s does not hold; last error: %s\n", file, line, what, detail.message);
    abort();
}

static entry_t *find(uint64_t handle) {
    for (size_t i = 0; i < entry_count; i++) {
        if (entries[i].handle == handle) return &entries[i];
    }
    return NULL;
}

static void record(type_t type, uint64_t handle) {
    CHECK(handle != 0 && !find(handle));
    CHECK(entry_count < COUNT(entries));
    entries[entry_count++] = (entry_t){type, handle, 1, {0}};
}

uint64_t pick(type_t type) {
    uint64_t handle = 0;
    if (rarely()) {
        handle = below(4) && entry_count ? entries[below((unsigned)entry_count)].handle : number();
    } else {
        unsigned skip = below(2);
        for (size_t i = entry_count; i-- > 0;) {
            if (entries[i].type != type || (handle && !entries[i].is_live)) continue;
            handle = entries[i].handle;
            if (entries[i].is_live && skip-- == 0) break;
        }
    }
    const entry_t *entry = find(handle);
    picked_bad |= !entry || entry->type != type || !entry->is_live;
    picked_request |= type == REQUEST;
    return handle;
}

int verify(int32_t code) {
    CHECK(code != RMQ_ERR_INTERNAL && code != RMQ_ERR_FORKED);
    CHECK(strcmp(rmq_error_name(code), rmq_error_name(-1)) != 0);
    CHECK(detail.code == code);
    CHECK(memchr(detail.message, 0, sizeof detail.message));
    CHECK((detail.message[0] == 0) == (code == RMQ_OK));
    // A request may expire at any time.
    CHECK(picked_bad ? code != RMQ_OK : picked_request || code != RMQ_ERR_INVALID_HANDLE);
    picked_bad = picked_request = 0;
    return code == RMQ_OK;
}

int verify_new(type_t type, int32_t code, const uint64_t *handle) {
    if (!verify(code)) {
        CHECK(!handle || *handle == 0);
        return 0;
    }
    if (handle) record(type, *handle);
    return 1;
}

void release(type_t type, uint64_t handle) {
    int was_live = !picked_bad;
    CHECK(verify(RELEASE[type](handle, error)) == was_live);
    if (was_live) find(handle)->is_live = 0;
}

void expect_completion(rmq_queue_t queue, uint64_t tag) { find(queue)->owed[tag]++; }

static void check_span(const rmq_event_t *event, rmq_span_t span) {
    CHECK(span.offset ? (size_t)span.offset + span.len < event->size : span.len == 0);
    CHECK(rmq_span_str(event, span).ptr[span.len] == 0);
}

static void take(entry_t *queue, const rmq_event_t *event) {
    check_span(event, event->data);
    CHECK(event->code != RMQ_ERR_INTERNAL && event->tag < TAGS);
    CHECK((event->request != 0) == (event->kind >= 200));
    if (event->kind < 100) CHECK(queue->owed[event->tag]-- > 0);
    if (event->request) record(REQUEST, event->request);
    if (event->kind == RMQ_EVENT_CHANGE || event->kind == RMQ_EVENT_VALIDATE) {
        const rmq_key_event_t *change = (const rmq_key_event_t *)event;
        check_span(event, change->key);
        check_span(event, change->old_value);
        check_span(event, change->new_value);
        check_span(event, change->source);
    }
}

void poll_queue(rmq_queue_t queue, int64_t timeout_ms, size_t capacity, size_t misalignment) {
    char *memory = malloc(capacity + misalignment), *buffer = memory + misalignment;
    size_t length = SIZE_MAX;
    int32_t code = rmq_queue_poll(queue, timeout_ms, buffer, capacity, &length, error);
    if (verify(code)) {
        CHECK(misalignment == 0 && length <= capacity);
        CHECK(length > 0 || timeout_ms < PATIENCE_MS);
        for (size_t at = 0; at < length;) {
            const rmq_event_t *event = (const rmq_event_t *)(buffer + at);
            CHECK(event->size >= sizeof *event && event->size % 8 == 0);
            CHECK((at += event->size) <= length);
            take(find(queue), event);
        }
    } else {
        CHECK(code == RMQ_ERR_BUFFER_TOO_SMALL ? length > capacity : length == 0);
    }
    free(memory);
}

void open_ledger(void) { entry_count = 0; }

static void release_all(type_t type) {
    for (size_t i = 0; i < entry_count; i++) {
        if (entries[i].type == type && entries[i].is_live) release(type, entries[i].handle);
    }
}

void close_ledger(void) {
    enum { ROOMY = 1 << 16 };
    release_all(CLIENT);
    for (entry_t *queue = entries; queue < entries + entry_count; queue++) {
        if (queue->type != QUEUE || !queue->is_live) continue;
        for (int tag = 0; tag < TAGS; tag++) {
            while (queue->owed[tag]) poll_queue(queue->handle, PATIENCE_MS, ROOMY, 0);
        }
        poll_queue(queue->handle, 0, ROOMY, 0);
    }
    release_all(QUEUE);
    release_all(WATCH);
    release_all(CONFIG);
    release_all(BUILDER);
}
