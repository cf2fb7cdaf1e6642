// Sends one message: hello CONFIG_DIR
#include <rmqcore.h>
#include <stdio.h>

int main(int argc, char **argv) {
    rmq_error_t error = {0};
    rmq_builder_t builder = 0;
    rmq_config_t config = 0;
    rmq_client_t client = 0;
    rmq_message_t message = {.topic = rmq_str("orders"), .body = rmq_str("hello")};
    rmq_send_result_t sent;

    int failed = rmq_builder_new(RMQ_CLIENT_PRODUCER, &builder, &error) ||
                 rmq_builder_load_dir(builder, rmq_str(argc > 1 ? argv[1] : "."), &error) ||
                 rmq_builder_load_env(builder, NULL, 0, &error) ||
                 rmq_builder_build(builder, &config, &error) ||
                 rmq_client_new(config, NULL, &client, &error) ||
                 rmq_client_start(client, &error) ||
                 rmq_client_send(client, &message, &sent, &error) ||
                 rmq_client_close(client, &error);
    if (failed) fprintf(stderr, "%s: %s\n", rmq_error_name(error.code), error.message);
    else printf("sent %s\n", sent.message_id);

    rmq_client_release(client, NULL);
    rmq_config_release(config, NULL);
    rmq_builder_release(builder, NULL);
    return failed;
}
