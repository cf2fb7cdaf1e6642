// The library as a guest in someone else's process: fork, signals, threads and races.
#include "support.h"

#include <dirent.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static const rmq_message_t MESSAGE = {.topic = {"orders", 6}, .body = {"x", 1}};

static void *send_until_refused(void *client) {
    while (rmq_client_send(*(rmq_client_t *)client, &MESSAGE, NULL, &error) == RMQ_OK) continue;
    CHECK(error.code == RMQ_ERR_CLOSED || error.code == RMQ_ERR_CANCELLED ||
          error.code == RMQ_ERR_INVALID_HANDLE);
    return NULL;
}

static void use_a_new_client_in_the_child(rmq_client_t inherited, rmq_queue_t queue,
                                          const char *parent_id) {
    char id[512];
    size_t length;
    FAILS(RMQ_ERR_FORKED, rmq_client_send(inherited, &MESSAGE, NULL, &error));
    SAYS("fork");
    FAILS(RMQ_ERR_FORKED, rmq_client_set(inherited, S("max-attempts"), S("1"), &error));
    FAILS(RMQ_ERR_FORKED, rmq_client_close(inherited, &error));
    FAILS(RMQ_ERR_FORKED, rmq_client_release(inherited, &error));
    FAILS(RMQ_ERR_FORKED, rmq_queue_poll(queue, -1, NULL, 0, &length, &error));

    rmq_client_t client = started_client(RMQ_CLIENT_PRODUCER, NULL);
    OK(rmq_client_send(client, &MESSAGE, NULL, &error));
    OK(rmq_client_get_id(client, id, sizeof id, &length, &error));
    CHECK(strcmp(strrchr(id, '@'), strrchr(parent_id, '@')) != 0);
    OK(rmq_client_close(client, &error));
}

// ASan's own allocator may be locked at a fork, so the harness runs this one without it.
static void a_fork_under_load_harms_neither_side(void) {
    rmq_client_t client = started_client(RMQ_CLIENT_PRODUCER, NULL);
    rmq_queue_t queue = new_queue();
    char id[512], statistics[1024];
    size_t length;
    pthread_t sender;
    OK(rmq_client_get_id(client, id, sizeof id, &length, &error));
    CHECK(!pthread_create(&sender, NULL, send_until_refused, &client));
    for (int n = 0; n < 20; n++) {
        int status;
        pid_t child = fork();
        if (child == 0) {
            alarm(PATIENCE_MS / 1000);
            use_a_new_client_in_the_child(client, queue, id);
            exit(0);
        }
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    OK(rmq_client_send(client, &MESSAGE, NULL, &error));
    OK(rmq_client_get_statistics(client, statistics, sizeof statistics, &length, &error));
    CHECK(strstr(statistics, "\"disconnects\":0,"));
    OK(rmq_client_close(client, &error));
    CHECK(!pthread_join(sender, NULL));
}

static void close_and_release_may_race_with_calls(void) {
    for (int round = 0; round < 20; round++) {
        rmq_client_t client = started_client(RMQ_CLIENT_PRODUCER, NULL);
        pthread_t senders[4];
        for (int n = 0; n < 4; n++) {
            CHECK(!pthread_create(&senders[n], NULL, send_until_refused, &client));
        }
        OK(rmq_client_send(client, &MESSAGE, NULL, &error));
        if (round % 2) rmq_client_close(client, &error);
        OK(rmq_client_release(client, &error));
        for (int n = 0; n < 4; n++) CHECK(!pthread_join(senders[n], NULL));
    }
}

static rmq_client_t closed_at_exit;

static void send_and_close(void) {
    OK(rmq_client_send(closed_at_exit, &MESSAGE, NULL, &error));
    OK(rmq_client_set(closed_at_exit, S("max-attempts"), S("2"), &error));
    OK(rmq_client_close(closed_at_exit, &error));
}

// By then this thread's thread-locals have been destroyed.
static void blocking_calls_work_in_an_exit_handler(void) {
    closed_at_exit = started_client(RMQ_CLIENT_PRODUCER, NULL);
    OK(rmq_client_send(closed_at_exit, &MESSAGE, NULL, &error));
    CHECK(atexit(send_and_close) == 0);
}

// Counts the threads other than this one, and checks that each blocks the host's signals.
static int core_threads(void) {
    const unsigned long long wanted =
        1ull << (SIGINT - 1) | 1ull << (SIGTERM - 1) | 1ull << (SIGPIPE - 1);
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) {
        if (task->d_name[0] == '.' || atoi(task->d_name) == getpid()) continue;
        char path[300], line[256];
        unsigned long long blocked = 0;
        snprintf(path, sizeof path, "/proc/self/task/%s/status", task->d_name);
        FILE *status = fopen(path, "r");
        while (fgets(line, sizeof line, status)) sscanf(line, "SigBlk: %llx", &blocked);
        fclose(status);
        CHECK((blocked & wanted) == wanted);
        count++;
    }
    closedir(tasks);
    return count;
}

static void threads_start_late_are_shared_and_leave_signals_alone(void) {
    struct sigaction before[32], after;
    for (int number = 1; number < 32; number++) sigaction(number, NULL, &before[number]);
    rmq_client_t first = new_client(RMQ_CLIENT_PRODUCER, NULL);
    CHECK(core_threads() == 0);
    OK(rmq_client_start(first, &error));

    // A name has to be looked up, on a thread of its own.
    char by_name[64];
    snprintf(by_name, sizeof by_name, "localhost%s", strchr(getenv("ROCKETMQ_ENDPOINTS"), ':'));
    for (int n = 0; n < 20; n++) started_client(RMQ_CLIENT_PRODUCER, SETTINGS("endpoints", by_name));
    CHECK(core_threads() >= 2 && core_threads() <= 4);

    sigset_t mask;
    CHECK(!pthread_sigmask(SIG_BLOCK, NULL, &mask) && !sigismember(&mask, SIGINT));
    for (int number = 1; number < 32; number++) {
        sigaction(number, NULL, &after);
        CHECK(after.sa_handler == before[number].sa_handler);
    }
}

static void logs_and_session_events_come_as_notices(void) {
    rmq_client_t client = new_client(RMQ_CLIENT_PRODUCER, NULL);
    rmq_queue_t logs = new_queue(), events = new_queue();
    OK(rmq_client_watch(client, RMQ_EVENT_LOG, logs, 1, NULL, &error));
    OK(rmq_client_watch(client, RMQ_EVENT_SESSION, events, 2, NULL, &error));
    OK(rmq_client_start(client, &error));
    const rmq_log_event_t *log = expect(logs, RMQ_EVENT_LOG);
    CHECK(log->level == RMQ_LOG_INFO && strstr(rmq_span_str(log, log->event.data).ptr, "connected"));
    const char *in_order[] = {"server-settings", "connected", "ready"};
    for (int n = 0; n < 3; n++) {
        const rmq_event_t *event = expect(events, RMQ_EVENT_SESSION);
        CHECK(event->tag == 2 && strstr(rmq_span_str(event, event->data).ptr, in_order[n]));
    }

    while (!is_empty(logs)) expect(logs, RMQ_EVENT_LOG);
    OK(rmq_client_set(client, S("log-level"), S("warn"), &error));
    OK(rmq_client_close(client, &error));
    const rmq_event_t *last = expect(events, RMQ_EVENT_SESSION);
    SPAN_IS(last, data, "{\"event\":\"closed\"}");
    CHECK(is_empty(logs));
}

const test_t process_tests[] = {
    TEST(a_fork_under_load_harms_neither_side),
    TEST(blocking_calls_work_in_an_exit_handler),
    TEST(close_and_release_may_race_with_calls),
    TEST(threads_start_late_are_shared_and_leave_signals_alone),
    TEST(logs_and_session_events_come_as_notices),
    {NULL, NULL},
};
