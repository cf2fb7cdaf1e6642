// Runs the driver on seeded random input, with no fuzzer: replay FOLDER RUNS
#include "driver.h"

#include <sys/stat.h>

int main(int argc, char **argv) {
    CHECK(argc == 3);
    for (long run = 0; run < atol(argv[2]); run++) {
        uint8_t input[1024];
        char folder[2048];
        srand48(run);
        for (size_t i = 0; i < sizeof input; i++) input[i] = (uint8_t)(lrand48() >> 8);
        snprintf(folder, sizeof folder, "%s/%ld", argv[1], run);
        CHECK(mkdir(folder, 0700) == 0);
        run_calls(folder, input, sizeof input);
    }
    return 0;
}
