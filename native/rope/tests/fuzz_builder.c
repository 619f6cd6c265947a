/* The input is a script of operations. */
#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    REQUIRE(run_script((choices){bytes, bytes + size}));
    return 0;
}
