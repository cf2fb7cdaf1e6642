// Turns bytes into a sequence of calls on the public header. No client is ever started.
#ifndef DRIVER_H
#define DRIVER_H

#define _GNU_SOURCE
#include <rmqcore.h>
#include <stdio.h>
#include <stdlib.h>

// The library reads no file outside `folder`, which must exist.
void run_calls(const char *folder, const uint8_t *input, size_t length);

void fail(const char *file, int line, const char *what);
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define COUNT(array) (sizeof(array) / sizeof *(array))

// input.c: arguments. Each has an allocation of its exact size, so that a sanitizer sees overruns.

void open_input(const uint8_t *input, size_t length);
int has_input(void);
void *scratch(size_t size);
void free_scratch(void);
unsigned below(unsigned limit);
// True for about one byte value in 32, and never once the input has run out.
int rarely(void);
// Mostly from `first` to `last`.
uint32_t constant(uint32_t first, uint32_t last);
uint64_t number(void);
rmq_str_t text(void);
// An option's key and a value that often suits it.
rmq_pair_t setting(void);
const rmq_str_t *texts(size_t count);
const rmq_pair_t *settings(size_t count);
const rmq_update_t *updates(size_t count);
const rmq_message_t *messages(size_t count);
const rmq_credentials_t *credentials(void);
const rmq_user_agent_t *user_agent(void);

// ledger.c: what the header promises, checked at each call.

typedef enum { BUILDER, CONFIG, QUEUE, CLIENT, WATCH, REQUEST, BATCH, TYPES } type_t;
enum { MAX_CALLS = 64, TAGS = 4 };

extern rmq_error_t *error;

void open_ledger(void);
// Releases everything, and waits for every completion that is still owed.
void close_ledger(void);
// Usually a live handle of this type; otherwise a released one, another type's or none at all.
uint64_t pick(type_t type);
// Checks a call's code against its error and the handles picked for it. Returns whether it is OK.
int verify(int32_t code);
// `verify`, for a call that gives a handle.
int verify_new(type_t type, int32_t code, const uint64_t *handle);
void release(type_t type, uint64_t handle);
void expect_completion(rmq_queue_t queue, uint64_t tag);
void poll_queue(rmq_queue_t queue, int64_t timeout_ms, size_t capacity, size_t misalignment);

#endif
