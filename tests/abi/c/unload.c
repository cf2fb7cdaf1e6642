// A plug-in host: it loads the library, starts its thread, unloads it and goes on. unload LIBRARY
#define _GNU_SOURCE
#include <dlfcn.h>
#include <rmqcore.h>

#define CALL(function, ...) (__extension__(__typeof__(function) *) dlsym(library, #function))(__VA_ARGS__)

int main(int argc, char **argv) {
    void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
    rmq_builder_t builder;
    rmq_config_t config;
    rmq_client_t client;
    if (!library || CALL(rmq_builder_new, RMQ_CLIENT_PRODUCER, &builder, NULL) ||
        CALL(rmq_builder_load_env, builder, NULL, 0, NULL) ||
        CALL(rmq_builder_build, builder, &config, NULL) ||
        CALL(rmq_client_new, config, NULL, &client, NULL) || CALL(rmq_client_start, client, NULL)) {
        return 1;
    }
    dlclose(library);
    // The running thread's code must still be there.
    return dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD) ? 0 : 3;
}
