// Receives one batch, prints it and acknowledges it: receive CONFIG_DIR
#include <rmqcore.h>
#include <stdio.h>

enum { MAX_MESSAGES = 32 };

static int32_t receive(rmq_client_t client, rmq_error_t *error) {
    rmq_batch_t batch;
    size_t count;
    if (rmq_client_receive(client, MAX_MESSAGES, 0, &batch, &count, error)) return error->code;

    rmq_str_t receipts[MAX_MESSAGES];
    for (size_t index = 0; index < count; index++) {
        const rmq_delivery_t *message;
        rmq_batch_get(batch, index, &message, NULL);
        printf("received %s, %u bytes\n", rmq_span_str(message, message->message_id).ptr,
               (unsigned)message->body.len);
        receipts[index] = rmq_span_str(message, message->receipt);
    }
    int32_t code = rmq_client_ack(client, receipts, count, error);
    rmq_batch_release(batch, NULL);
    return code;
}

int main(int argc, char **argv) {
    rmq_error_t error = {0};
    rmq_builder_t builder = 0;
    rmq_config_t config = 0;
    rmq_client_t client = 0;

    int failed = rmq_builder_new(RMQ_CLIENT_SIMPLE_CONSUMER, &builder, &error) ||
                 rmq_builder_load_dir(builder, rmq_str(argc > 1 ? argv[1] : "."), &error) ||
                 rmq_builder_load_env(builder, NULL, 0, &error) ||
                 rmq_builder_build(builder, &config, &error) ||
                 rmq_client_new(config, NULL, &client, &error) ||
                 rmq_client_start(client, &error) || receive(client, &error) ||
                 rmq_client_close(client, &error);
    if (failed) fprintf(stderr, "%s: %s\n", rmq_error_name(error.code), error.message);

    rmq_client_release(client, NULL);
    rmq_config_release(config, NULL);
    rmq_builder_release(builder, NULL);
    return failed;
}
