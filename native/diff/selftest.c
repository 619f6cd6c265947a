/* Checks random alignments against dynamic programming, and fails each allocation in turn. */
#include <stdio.h>
#include <stdlib.h>

static int allocations_until_failure;

static void *failing_calloc(size_t count, size_t size) {
    return --allocations_until_failure == 0 ? NULL : calloc(count, size);
}

#define calloc failing_calloc
#define malloc(size) failing_calloc(1, size)
#include "align.c"

enum { MOST = 60, ROUNDS = 40000 };

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "line %d: %s\n", __LINE__, #condition);                                \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

static uint32_t below(size_t bound) {
    static uint64_t state = 1;
    state = state * UINT64_C(6364136223846793005) + 1;
    return (uint32_t)((state >> 33) % bound);
}

static size_t shortest_cost(const uint32_t *a, size_t n, const uint32_t *b, size_t m) {
    static size_t cost[MOST + 1][MOST + 1];
    for (size_t x = 0; x <= n; x++)
        for (size_t y = 0; y <= m; y++)
            cost[x][y] = !x || !y               ? x + y
                         : a[x - 1] == b[y - 1] ? cost[x - 1][y - 1]
                                                : 1 + least(cost[x - 1][y], cost[x][y - 1]);
    return cost[n][m];
}

static size_t checked_cost(const uint32_t *a, size_t n, const uint32_t *b, size_t m,
                           const hdiff_hunk *hunks, int64_t count) {
    size_t x = 0, y = 0, cost = 0;
    REQUIRE(count >= 0 && (size_t)count <= least(n, m) + 1);
    for (const hdiff_hunk *h = hunks; h < hunks + count; h++) {
        REQUIRE(h == hunks || h->a_start > x);
        REQUIRE(h->a_start - x == h->b_start - y && !memcmp(a + x, b + y, (h->a_start - x) * 4));
        cost += h->a_stop - h->a_start + h->b_stop - h->b_start;
        x = h->a_stop, y = h->b_stop;
    }
    REQUIRE(x <= n && n - x == m - y && !memcmp(a + x, b + y, (n - x) * 4));
    return cost;
}

int main(void) {
    uint32_t a[MOST], b[MOST];
    hdiff_hunk hunks[MOST + 1];
    for (int round = 0; round < ROUNDS; round++) {
        size_t n = below(MOST), m = below(MOST), alphabet = 1 + below(round % 2 ? 4 : MOST);
        alphabet = least(alphabet, n + m);
        for (size_t x = 0; x < n; x++)
            a[x] = below(alphabet);
        for (size_t y = 0; y < m; y++)
            b[y] = y < n && round % 3 && below(8) ? a[y] : below(alphabet);
        int64_t count, effort;
        int failing = 0;
        do {
            allocations_until_failure = ++failing;
            effort = round % 7 ? INT64_MAX : below(50);
            count = hdiff_align(a, n, b, m, &effort, hunks);
            REQUIRE((count == HDIFF_NO_MEMORY) == (allocations_until_failure <= 0));
        } while (count == HDIFF_NO_MEMORY);
        size_t cost = checked_cost(a, n, b, m, hunks, count), best = shortest_cost(a, n, b, m);
        REQUIRE(cost == best || effort <= 0 || best > 2 * HDIFF_MAX_COST);
    }
    a[0] = 2, b[0] = 0;
    REQUIRE(hdiff_align(a, 1, b, 1, &(int64_t){1}, hunks) == HDIFF_BAD_INPUT);
    return 0;
}
