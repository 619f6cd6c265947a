/* Fails the Nth allocation of a script, for every N. The sanitizer reports what leaks. */
#include "harness.h"

enum { ALLOCATIONS_PER_SCRIPT = 500 }; /* a sweep is quadratic, so longer scripts are cut short */

static uint64_t count_allocations(choices c) {
    hrope_fail_allocation(UINT64_MAX);
    REQUIRE(run_script(c));
    return UINT64_MAX - hrope_fail_allocation(0);
}

int main(int argc, char **argv) {
    uint64_t wanted = argc > 1 ? strtoull(argv[1], NULL, 10) : 10000, failed = 0, seed = 0;
    for (; failed < wanted; seed++) {
        uint8_t random[160];
        fill_random(random, sizeof random, seed);
        choices c = {random, random + sizeof random};
        while (count_allocations(c) > ALLOCATIONS_PER_SCRIPT)
            c.end = c.at + (c.end - c.at) * 3 / 4;
        for (uint64_t nth = 1;; nth++, failed++) {
            hrope_failure.status = HROPE_OK;
            hrope_fail_allocation(nth);
            bool ok = run_script(c);
            if (hrope_fail_allocation(0)) {
                REQUIRE(ok);
                break;
            }
            hrope_status status = hrope_last_error().status;
            REQUIRE(ok || status == HROPE_NO_MEMORY || status == HROPE_HOST_FAILED);
        }
    }
    printf("%llu allocations failed in turn, over %llu scripts\n", (unsigned long long)failed,
           (unsigned long long)seed);
    return 0;
}
