/* Runs every kernel on random problems under the sanitizers: plainly, with each allocation failing
 * in turn, and with a raised stop flag. */
#include "../problem.h"

#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                                           \
    if (!(condition)) {                                                                            \
        fprintf(stderr, "%s:%d: seed %u: %s\n", __FILE__, __LINE__, seed, #condition);             \
        exit(1);                                                                                   \
    }

enum { REQUESTS = 40, CHUNKS = 100, ENTRIES = REQUESTS * CHUNKS, EXACT_LIMIT = 9 };

static unsigned seed;
static uint64_t draws;
static long allocations_left = -1;

static uint32_t starts[REQUESTS + 1], chunks[ENTRIES], weights[CHUNKS], names[CHUNKS];
static uint32_t orders[ENTRIES], schedule[REQUESTS];
static uint64_t reused[REQUESTS];
static problem p;

static void *failing_realloc(void *memory, size_t size) {
    return allocations_left-- == 0 ? NULL : realloc(memory, size);
}

static uint32_t below(uint32_t bound) {
    return (uint32_t)(mix(++draws) % bound);
}

/* Every fourth problem has consecutive ones, and a few have long requests or huge weights. */
static void make_problem(uint32_t most_requests) {
    draws = (uint64_t)seed << 32;
    uint32_t density = 1 + below(9), heaviest = below(8) ? 1 + below(20) : INT32_MAX;
    p = (problem){below(most_requests + 1), 1 + below(below(16) ? 12 : CHUNKS), starts, chunks,
                  weights};
    uint32_t first[CHUNKS], length[CHUNKS], used = 0;
    for (uint32_t c = 0; c < p.chunk_count; c++) {
        weights[c] = heaviest - below(MIN(heaviest + 1, 21));
        names[c] = c;
        first[c] = below(p.request_count + 1);
        length[c] = below(p.request_count + 1);
    }
    for (uint32_t r = 0; r < p.request_count; r++) {
        for (uint32_t i = 0, turn = below(p.chunk_count); i < p.chunk_count; i++) {
            uint32_t c = (i + turn) % p.chunk_count, place = r * 41 % p.request_count;
            if (seed % 4 == 0 ? place - first[c] < length[c] : below(10) < density)
                chunks[used++] = c;
        }
        starts[r + 1] = used;
    }
}

/* Checks that `orders` permutes each request, and weighs its trie by comparing all pairs. */
static uint64_t recount(void) {
    problem layout = laid_out(&p, orders);
    uint64_t cost = 0;
    for (uint32_t r = 0; r < p.request_count; r++) {
        int balance[CHUNKS] = {0};
        for (uint32_t i = starts[r]; i < starts[r + 1]; i++) {
            CHECK(orders[i] < p.chunk_count);
            balance[orders[i]]++;
            balance[chunks[i]]--;
        }
        for (uint32_t c = 0; c < p.chunk_count; c++)
            CHECK(balance[c] == 0);
        span order = row(&layout, r);
        uint32_t shared = 0;
        for (uint32_t earlier = 0; earlier < r; earlier++)
            shared = MAX(shared, common_prefix(row(&layout, earlier), order));
        cost += weigh(&p, (span){order.at + shared, order.size - shared});
    }
    return cost;
}

static uint64_t computed(void) {
    uint64_t cost = hplan_measure(&p).total;
    for (uint32_t r = 0; r < p.request_count; r++)
        cost -= reused[r];
    return cost;
}

static hplan_status lay_out(int method, hplan_flag *stop) {
    return hplan_layout(&p, &(hplan_options){method, EXACT_LIMIT, seed}, orders, stop);
}

static hplan_status replay(uint64_t capacity, uint32_t block, uint32_t window, int policy) {
    problem layout = laid_out(&p, orders);
    for (uint32_t r = 0; r < p.request_count; r++)
        schedule[r] = r;
    return hplan_replay(&layout, &(hplan_cache_options){capacity, block, window, policy}, schedule,
                        reused, NULL);
}

static hplan_status place(hplan_online *online, int method) {
    hplan_options options = {method, EXACT_LIMIT, seed};
    return hplan_online_place(&p, names, online, &options, orders, schedule, reused, NULL);
}

static bool is_refusal(int method, hplan_status status) {
    return (method == HPLAN_EXACT && status == HPLAN_TOO_LARGE) ||
           (method == HPLAN_INTERVAL && status == HPLAN_NOT_INTERVAL);
}

/* Each request is given twice over, and comes back once, with its chunks numbered afresh. */
static hplan_status renumber(void) {
    static uint32_t sizes[REQUESTS + 1], given[2 * ENTRIES];
    uint32_t first[CHUNKS], number[CHUNKS], used = 0, count = 0;
    memset(first, 0xff, sizeof first);
    for (uint32_t r = 0; r < p.request_count; r++) {
        span request = row(&p, r);
        sizes[r + 1] = 2 * request.size;
        for (uint32_t i = 0; i < 2 * request.size; i++) {
            uint32_t c = request.at[i % request.size];
            if (first[c] == NONE) {
                first[c] = used;
                number[c] = count++;
            }
            given[used++] = first[c];
        }
    }
    hplan_status status = hplan_number(p.request_count, sizes, given);
    for (uint32_t r = 0; r <= p.request_count && status == HPLAN_OK; r++)
        CHECK(sizes[r] == starts[r]);
    for (uint32_t i = 0; i < entry_count(&p) && status == HPLAN_OK; i++)
        CHECK(given[i] == number[chunks[i]]);
    return status;
}

static void test_methods(void) {
    hplan_bounds bounds;
    CHECK(hplan_bound(&p, &bounds, NULL) == HPLAN_OK);
    for (int method = HPLAN_INPUT; method <= HPLAN_AUTO; method++) {
        if (method == HPLAN_ANNEAL && seed % 8 != 1)
            continue;
        hplan_status status = lay_out(method, NULL);
        CHECK(status == HPLAN_OK || is_refusal(method, status));
        CHECK(status != HPLAN_NOT_INTERVAL || seed % 4 != 0);
        if (status != HPLAN_OK)
            continue;
        uint64_t cost = recount();
        CHECK(MAX(bounds.tree, bounds.dual) <= bounds.best && bounds.best <= cost);
        problem layout = laid_out(&p, orders);
        CHECK(hplan_schedule(&layout, schedule, reused, NULL) == HPLAN_OK && computed() == cost);
        int policy = (int)below(3);
        CHECK(replay(UINT64_MAX, 1, 1 + below(9), policy) == HPLAN_OK && computed() == cost);
        CHECK(replay(below(99), 1 + below(9), 1 + below(9), policy) == HPLAN_OK &&
              computed() >= cost);
    }
}

static void test_online(hplan_online *online, uint64_t capacity) {
    int method = (int)below(HPLAN_AUTO + 1);
    hplan_status status = place(online, method);
    CHECK(status == HPLAN_OK || is_refusal(method, status));
    if (status == HPLAN_OK)
        recount();
    CHECK(hplan_online_tokens(online) <= capacity);
    CHECK(hplan_online_match(&p, names, online, reused, NULL) == HPLAN_OK);
    for (uint32_t r = 0; r < p.request_count; r++)
        CHECK(reused[r] <= MIN(capacity, weigh(&p, row(&p, r))));
}

/* Fails each allocation of `call` in turn, until it gets through. */
#define SWEEP(call, after_failure)                                                                 \
    for (long nth = 0;; nth++) {                                                                   \
        allocations_left = nth;                                                                    \
        hplan_status status = (call);                                                              \
        bool failed = allocations_left < 0;                                                        \
        allocations_left = -1;                                                                     \
        CHECK(failed == (status == HPLAN_NO_MEMORY));                                              \
        if (!failed)                                                                               \
            break;                                                                                 \
        CHECK(after_failure);                                                                      \
    }

static void test_failed_allocations(void) {
    hplan_bounds bounds;
    hplan_online *online = hplan_online_new(100, 20);
    problem layout = laid_out(&p, orders);
    for (int method = HPLAN_INPUT; method <= HPLAN_AUTO; method++) {
        uint64_t tokens = hplan_online_tokens(online);
        SWEEP(place(online, method), hplan_online_tokens(online) == tokens);
        SWEEP(lay_out(method, NULL), true);
    }
    SWEEP(hplan_online_match(&p, names, online, reused, NULL), true);
    SWEEP(renumber(), true);
    SWEEP(hplan_bound(&p, &bounds, NULL), true);
    SWEEP(hplan_schedule(&layout, schedule, reused, NULL), true);
    SWEEP(replay(50, 2, 4, HPLAN_LONGEST_PREFIX), true);
    hplan_online_free(online);
    allocations_left = 0;
    CHECK(!hplan_online_new(1, 1));
    allocations_left = 0;
    CHECK(!hplan_flag_new());
}

static void test_stop(void) {
    hplan_flag *stop = hplan_flag_new();
    hplan_stop(stop);
    for (int method = HPLAN_FREQUENCY; method <= HPLAN_AUTO && p.request_count > 1; method++)
        CHECK(lay_out(method, stop) == HPLAN_STOPPED);
    hplan_flag_free(stop);
}

int main(void) {
    hplan_realloc = failing_realloc;
    hplan_online *small = hplan_online_new(200, 30), *large = hplan_online_new(UINT64_MAX, 5000);
    for (seed = 0; seed < 600; seed++) {
        make_problem(seed % 10 ? 10 : REQUESTS);
        CHECK(renumber() == HPLAN_OK);
        test_methods();
        test_online(small, 200);
        test_online(large, UINT64_MAX);
        test_stop();
    }
    hplan_online_free(small);
    hplan_online_free(large);
    for (seed = 0; seed < 16; seed++) {
        make_problem(7);
        test_failed_allocations();
    }
    puts("planner kernels: ok");
    return 0;
}
