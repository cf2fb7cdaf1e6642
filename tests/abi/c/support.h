// What the C tests share. The Rust side starts a server and names it in ROCKETMQ_ENDPOINTS.
#ifndef SUPPORT_H
#define SUPPORT_H

#define _GNU_SOURCE
#include <rmqcore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Long enough for a loaded machine, and only ever reached by a test that fails.
enum { PATIENCE_MS = 60000 };

extern __thread rmq_error_t error;

void fail(const char *file, int line, const char *what);

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define OK(call) CHECK((call) == RMQ_OK)
#define FAILS(expected, call) CHECK((call) == (expected) && error.code == (expected))
#define SAYS(text) CHECK(strstr(error.message, text))
// `owner` is evaluated twice.
#define SPAN_IS(owner, span, text) CHECK(span_is(owner, (owner)->span, text))
#define S(text) rmq_str(text)

int span_is(const void *owner, rmq_span_t span, const char *text);

// `settings` is a list of keys and values that ends with NULL.
rmq_config_t new_config(uint32_t type, const char *const *settings);
rmq_client_t new_client(uint32_t type, const char *const *settings);
rmq_client_t started_client(uint32_t type, const char *const *settings);
#define SETTINGS(...) ((const char *const[]){__VA_ARGS__, NULL})

rmq_queue_t new_queue(void);

// Takes exactly one event, which must be of this kind. It is valid until this thread's next call.
const void *expect(rmq_queue_t queue, uint32_t kind);
// Takes one completion of the plain kind, which must have this tag and code.
const rmq_event_t *expect_done(rmq_queue_t queue, uint64_t tag, int32_t code);
int is_empty(rmq_queue_t queue);

// Whether the value in force is `expected`; NULL stands for no value.
int value_is(rmq_client_t client, const char *key, const char *expected);

typedef struct {
    const char *name;
    void (*run)(void);
} test_t;
#define TEST(function) {#function, function}

// Each list ends with a NULL name.
extern const test_t misuse_tests[], queue_tests[], dynamic_tests[], messaging_tests[],
    process_tests[], consumer_tests[];

#endif
