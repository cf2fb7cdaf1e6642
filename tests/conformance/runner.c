// The conformance suite's runner for the C ABI. README.md lists the steps.
//
// It has one thread and one queue. The listener is called, and submitted sends get their results,
// before each step and while a step waits for the queue.
#include <rmqcore.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_FIELDS = 32, MAX_ITEMS = 64, BODY_SIZE = 256, TEXT_SIZE = 8192 };
enum { SLICE_MS = 10, HOUR_MS = 3600000 };
// Submitted sends have the tags from TAG_SUBMITTED on.
enum { TAG_LISTENER = 1, TAG_AWAITED, TAG_SUBMITTED };
// What a step gives besides the library's codes.
enum { GAVE_UP = -1, OTHER_STEP = -2 };

static rmq_builder_t builder;
static rmq_config_t config;
static rmq_client_t client, producer, consumer;
static rmq_mock_t mock;
static rmq_queue_t queue;
static rmq_batch_t received;
static size_t received_count;
static rmq_error_t error;

static rmq_str_t fields[MAX_FIELDS];
static size_t field_count;
// The answer's values, each after a tab.
static char result[TEXT_SIZE];

static struct {
    char body[BODY_SIZE];
    uint32_t attempt;
} heard[MAX_ITEMS];
static size_t heard_count;
// The request of an `await-close` message, while it is unanswered.
static rmq_request_t awaiting_close;

static int32_t submitted[MAX_ITEMS];
static size_t submitted_count, unfinished_count;
static int is_awaiting;

static void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "runner: %s\n", what);
    exit(1);
}

static void add_value(const char *format, ...) {
    size_t used = strlen(result);
    require(used + 2 < sizeof result, "the answer is too long");
    result[used++] = '\t';
    va_list values;
    va_start(values, format);
    vsnprintf(result + used, sizeof result - used, format, values);
    va_end(values);
}

static int field_is(size_t index, const char *text) {
    return strcmp(fields[index].ptr, text) == 0;
}

static uint32_t number(size_t index) {
    return (uint32_t)strtoul(fields[index].ptr, NULL, 10);
}

static void split(char *line) {
    for (size_t at = 0; at < MAX_FIELDS; at++) fields[at] = rmq_str("");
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

static int word_is(const char *words, const char *word) {
    return strcspn(words, ",") == strlen(word) && strncmp(words, word, strlen(word)) == 0;
}

static void consume(const rmq_event_t *event) {
    const rmq_delivery_t *delivery =
        rmq_span_array(event, ((const rmq_messages_event_t *)event)->deliveries);
    const char *body = rmq_span_str(delivery, delivery->body).ptr, *words = body;
    for (size_t at = 0; at < heard_count; at++) {
        if (strcmp(heard[at].body, body) == 0 && strchr(words, ',')) words = strchr(words, ',') + 1;
    }
    require(heard_count < MAX_ITEMS, "too many listener calls");
    snprintf(heard[heard_count].body, BODY_SIZE, "%s", body);
    heard[heard_count++].attempt = delivery->delivery_attempt;

    rmq_consume_result_t outcome = {.answer = RMQ_ANSWER_FAILED};
    if (word_is(words, "success")) outcome.answer = RMQ_ANSWER_OK;
    if (word_is(words, "dead-letter")) outcome.answer = RMQ_ANSWER_DEAD_LETTER;
    if (word_is(words, "retry")) outcome.answer = RMQ_ANSWER_RETRY_AFTER;
    if (word_is(words, "suspend")) outcome.answer = RMQ_ANSWER_SUSPEND;
    if (word_is(words, "retry") || word_is(words, "suspend")) outcome.delay_ms = HOUR_MS;
    if (word_is(words, "await-close")) awaiting_close = event->request;
    else rmq_request_answer_results(event->request, &outcome, 1, NULL);
}

static void finish_awaited(const rmq_event_t *event) {
    is_awaiting = 0;
    error.code = event->code;
    error.rocketmq_code = event->rocketmq_code;
    snprintf(error.message, sizeof error.message, "%s", rmq_span_str(event, event->data).ptr);
}

static void take_events(int64_t timeout_ms) {
    static uint64_t buffer[TEXT_SIZE];
    size_t length;
    require(rmq_queue_poll(queue, timeout_ms, buffer, sizeof buffer, &length, NULL) == RMQ_OK,
            "the poll failed");
    const rmq_event_t *end = (const rmq_event_t *)(buffer + length / sizeof *buffer);
    for (const rmq_event_t *event = (void *)buffer; event < end; event = rmq_event_next(event)) {
        if (event->tag == TAG_LISTENER) {
            consume(event);
        } else if (event->tag == TAG_AWAITED) {
            finish_awaited(event);
        } else {
            submitted[event->tag - TAG_SUBMITTED] = event->code;
            unfinished_count--;
        }
    }
    uint32_t is_closing = 0;
    if (awaiting_close) rmq_client_is_closing(consumer, &is_closing, NULL);
    if (is_closing) {
        rmq_request_answer(awaiting_close, RMQ_ANSWER_OK, rmq_str(NULL), NULL);
        awaiting_close = 0;
    }
}

// Waits for the operation with TAG_AWAITED, given what the call that began it returned. Unless
// `limit_ms` is zero, it cancels the operation after about that long.
static int32_t await(int32_t begun, uint32_t limit_ms) {
    if (begun != RMQ_OK) return begun;
    is_awaiting = 1;
    int gave_up = 0;
    for (uint32_t waited = 0; is_awaiting; waited += SLICE_MS) {
        gave_up = limit_ms && waited >= limit_ms;
        if (gave_up) rmq_queue_cancel(queue, TAG_AWAITED, NULL);
        take_events(SLICE_MS);
    }
    return gave_up && error.code == RMQ_ERR_CANCELLED ? GAVE_UP : error.code;
}

static const rmq_delivery_t *delivery_at(rmq_batch_t batch, size_t index) {
    const rmq_delivery_t *delivery;
    require(rmq_batch_get(batch, index, &delivery, NULL) == RMQ_OK, "the batch is too short");
    return delivery;
}

static int32_t list_messages(rmq_str_t topic, rmq_str_t group) {
    rmq_batch_t batch;
    size_t count;
    if (rmq_mock_get_messages(mock, topic, group, &batch, &count, &error)) return error.code;
    for (size_t at = 0; at < count; at++) {
        const rmq_delivery_t *delivery = delivery_at(batch, at);
        add_value("%s", rmq_span_str(delivery, delivery->body).ptr);
    }
    return rmq_batch_release(batch, &error);
}

static int32_t mock_step(void) {
    if (field_is(0, "mock")) return rmq_mock_start(NULL, &mock, &error);
    if (field_is(0, "use-mock")) {
        char endpoints[64];
        size_t length;
        if (rmq_mock_get_endpoints(mock, endpoints, sizeof endpoints, &length, &error)) {
            return error.code;
        }
        return rmq_builder_set(builder, rmq_str("endpoints"), rmq_str(endpoints), &error);
    }
    if (field_is(0, "mock-topic")) {
        rmq_mock_topic_t topic = {.size = sizeof topic, .message_type = fields[2]};
        return rmq_mock_create_topic(mock, fields[1], &topic, &error);
    }
    if (field_is(0, "mock-group")) {
        rmq_mock_group_t group = {.size = sizeof group,
                                  .flags = field_is(2, "fifo") ? RMQ_MOCK_GROUP_FIFO : 0,
                                  .max_attempts = number(3),
                                  .backoff_ms = number(4)};
        return rmq_mock_create_group(mock, fields[1], &group, &error);
    }
    if (field_is(0, "mock-fault")) {
        rmq_mock_fault_t fault = {.size = sizeof fault,
                                  .rpc = fields[1],
                                  .rocketmq_code = (int32_t)number(2),
                                  .delay_ms = number(3),
                                  .times = number(4)};
        return rmq_mock_inject(mock, &fault, &error);
    }
    if (field_is(0, "mock-clear")) return rmq_mock_clear_faults(mock, &error);
    if (field_is(0, "mock-stop")) return rmq_mock_stop_proxy(mock, &error);
    if (field_is(0, "mock-resume")) return rmq_mock_resume_proxy(mock, &error);
    if (field_is(0, "mock-advance")) return rmq_mock_advance(mock, number(1), &error);
    if (field_is(0, "mock-messages")) return list_messages(fields[1], rmq_str(NULL));
    if (field_is(0, "mock-backlog")) return list_messages(fields[1], fields[2]);
    return OTHER_STEP;
}

static int32_t start(rmq_client_t *started) {
    rmq_client_release(*started, NULL);
    rmq_config_release(config, NULL);
    int failed = rmq_builder_build(builder, &config, &error) ||
                 rmq_client_new(config, NULL, started, &error) ||
                 (field_is(0, "push-consumer") &&
                  rmq_client_serve(*started, RMQ_EVENT_CONSUME, queue, TAG_LISTENER, &error)) ||
                 rmq_client_start(*started, &error);
    return failed ? error.code : RMQ_OK;
}

static int32_t producer_step(void) {
    rmq_message_t message = {.topic = fields[1], .body = fields[2], .message_group = fields[3]};
    if (field_is(0, "producer")) return start(&producer);
    if (field_is(0, "send")) return rmq_client_send(producer, &message, NULL, &error);
    if (field_is(0, "flush")) return rmq_client_flush(producer, &error);
    if (field_is(0, "send-within")) {
        message = (rmq_message_t){.topic = fields[2], .body = fields[3]};
        return await(rmq_client_enqueue_async(producer, &message, NULL, queue, TAG_AWAITED, &error),
                     number(1));
    }
    if (field_is(0, "submit")) {
        require(submitted_count < MAX_ITEMS, "too many submitted sends");
        uint64_t tag = TAG_SUBMITTED + submitted_count;
        if (rmq_client_send_async(producer, &message, queue, tag, &error)) return error.code;
        submitted_count++;
        unfinished_count++;
        return RMQ_OK;
    }
    if (field_is(0, "results")) {
        while (unfinished_count > 0) take_events(SLICE_MS);
        for (size_t at = 0; at < submitted_count; at++) {
            if (submitted[at] == RMQ_OK) add_value("sent");
            else add_value("%d", (int)submitted[at]);
        }
        submitted_count = 0;
        return RMQ_OK;
    }
    return OTHER_STEP;
}

static int32_t consumer_step(void) {
    if (field_is(0, "simple-consumer") || field_is(0, "push-consumer")) return start(&consumer);
    if (field_is(0, "receive")) {
        rmq_batch_release(received, NULL);
        received_count = 0;
        int32_t code =
            rmq_client_receive(consumer, number(1), 0, &received, &received_count, &error);
        for (size_t at = 0; at < received_count; at++) {
            const rmq_delivery_t *delivery = delivery_at(received, at);
            add_value("%s@%u", rmq_span_str(delivery, delivery->body).ptr,
                      (unsigned)delivery->delivery_attempt);
        }
        return code;
    }
    if (field_is(0, "receive-within")) {
        return await(rmq_client_receive_async(consumer, 1, 0, queue, TAG_AWAITED, &error),
                     number(1));
    }
    if (field_is(0, "ack")) {
        rmq_str_t receipts[MAX_ITEMS];
        require(received_count <= MAX_ITEMS, "too many receipts");
        for (size_t at = 0; at < received_count; at++) {
            const rmq_delivery_t *delivery = delivery_at(received, at);
            receipts[at] = rmq_span_str(delivery, delivery->receipt);
        }
        return rmq_client_ack(consumer, receipts, received_count, &error);
    }
    if (field_is(0, "heard")) {
        for (size_t at = 0; at < heard_count; at++) {
            add_value("%s@%u", heard[at].body, (unsigned)heard[at].attempt);
        }
        return RMQ_OK;
    }
    return OTHER_STEP;
}

static int32_t client_step(void) {
    rmq_client_t named = field_is(1, "producer") ? producer : consumer;
    if (field_is(0, "close")) {
        return await(rmq_client_close_async(named, queue, TAG_AWAITED, &error), 0);
    }
    if (field_is(0, "health")) {
        uint32_t status;
        char reason[TEXT_SIZE];
        size_t length;
        if (rmq_client_get_health(named, &status, reason, sizeof reason, &length, &error)) {
            return error.code;
        }
        add_value(status == RMQ_HEALTH_HEALTHY    ? "healthy"
                  : status == RMQ_HEALTH_DEGRADED ? "degraded"
                                                  : "unhealthy");
        return RMQ_OK;
    }
    return OTHER_STEP;
}

static int32_t read_step(void) {
    char text[TEXT_SIZE] = "";
    size_t length;
    int32_t code;
    if (client) {
        rmq_config_release(config, NULL);
        rmq_client_get_config(client, &config, NULL);
    }
    if (field_is(0, "get")) {
        code = rmq_config_get(config, fields[1], text, sizeof text, &length, &error);
    } else if (field_is(0, "source")) {
        code = rmq_config_get_source(config, fields[1], text, sizeof text, &length, &error);
    } else if (field_is(0, "settings")) {
        char bytes[TEXT_SIZE / 2];
        code = client
                   ? rmq_client_get_settings(client, bytes, sizeof bytes, &length, &error)
                   : rmq_config_encode_settings(config, NULL, bytes, sizeof bytes, &length, &error);
        for (size_t at = 0; code == RMQ_OK && at < length; at++) {
            sprintf(text + 2 * at, "%02x", (unsigned char)bytes[at]);
        }
    } else {
        return OTHER_STEP;
    }
    add_value("%s", text);
    return code;
}

static int32_t configuration_step(void) {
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
    return OTHER_STEP;
}

static int32_t step(void) {
    int32_t (*const kinds[])(void) = {configuration_step, read_step,     mock_step,
                                      producer_step,      consumer_step, client_step};
    int32_t code = OTHER_STEP;
    for (size_t at = 0; code == OTHER_STEP; at++) {
        require(at < sizeof kinds / sizeof *kinds, "unknown step");
        code = kinds[at]();
    }
    return code;
}

int main(void) {
    char line[TEXT_SIZE];
    require(rmq_queue_new(0, &queue, &error) == RMQ_OK, error.message);
    while (fgets(line, sizeof line, stdin)) {
        split(line);
        result[0] = '\0';
        take_events(0);
        int32_t code = step();
        if (code == RMQ_OK) {
            printf("ok%s", result);
        } else if (code == GAVE_UP) {
            printf("cancelled");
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
        fflush(stdout);
    }
    rmq_batch_release(received, NULL);
    rmq_client_release(client, NULL);
    rmq_client_release(producer, NULL);
    rmq_client_release(consumer, NULL);
    rmq_queue_release(queue, NULL);
    rmq_mock_release(mock, NULL);
    return 0;
}
