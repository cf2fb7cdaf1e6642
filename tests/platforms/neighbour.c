// Uses rmqcore's static archive and another Rust one, neighbour.rs, in one program.
#include <stdbool.h>

#define main use_rmqcore
#include "../../examples/c/mock.c"
#undef main

bool neighbour_catches_a_panic(void);

int main(void) {
    expect(neighbour_catches_a_panic(), "the other library catches its panic");
    expect(use_rmqcore() == 0, "rmqcore works beside it");
    puts("2 passed");
    return 0;
}
