/* The planner's kernels: layouts, lower bounds, the cache model and online placement.
 *
 * Threads: calls share no state, so any number may run at once, except that calls on one
 * hplan_online must not overlap. Any thread may call hplan_stop at any time.
 *
 * Ownership: the caller owns every array, and none is kept after a call returns. Outputs hold
 * nothing of use after a status other than HPLAN_OK.
 *
 * Results depend on the arguments alone: the arithmetic is integer, and effort is counted in steps.
 */
#ifndef HPLAN_H
#define HPLAN_H

#include <stdint.h>

typedef enum {
    HPLAN_OK,
    HPLAN_NO_MEMORY,
    HPLAN_STOPPED,
    HPLAN_TOO_LARGE,    /* for HPLAN_EXACT */
    HPLAN_NOT_INTERVAL, /* for HPLAN_INTERVAL */
} hplan_status;

typedef enum {
    HPLAN_INPUT,
    HPLAN_FREQUENCY,
    HPLAN_HITTING_SET,
    HPLAN_GREEDY,
    HPLAN_INTERVAL,
    HPLAN_ANNEAL,
    HPLAN_EXACT,
    HPLAN_AUTO,
} hplan_method;

typedef enum { HPLAN_IN_ORDER, HPLAN_LONGEST_PREFIX, HPLAN_DEPTH_FIRST } hplan_policy;

/* Request r is chunks[starts[r]] up to chunks[starts[r + 1]]: distinct numbers below chunk_count,
 * at most a few thousand. Weights are below 2^31. "Orders" is an array shaped like `chunks`. */
typedef struct {
    uint32_t request_count;
    uint32_t chunk_count;
    const uint32_t *starts;
    const uint32_t *chunks;
    const uint32_t *weights;
} hplan_problem;

/* Makes the arrays of a problem, in place. Before, starts[0] is 0, starts[r + 1] is the length of
 * request r, and each entry of `chunks` is the index of the first entry that names the same chunk.
 * After, chunks are numbered in order of first use, and a repeat within a request is gone. */
hplan_status hplan_number(uint32_t request_count, uint32_t *starts, uint32_t *chunks);

typedef struct {
    uint64_t total;       /* the weight of all requests */
    uint32_t most_chunks; /* in one request */
    uint32_t heaviest;    /* of the chunks */
} hplan_measures;

/* Also takes requests that are too long, and weights that are too large, for the other calls. */
hplan_measures hplan_measure(const hplan_problem *problem);

typedef struct {
    hplan_method method;
    uint32_t exact_limit; /* the most entangled requests that HPLAN_EXACT takes on: at most 30 */
    uint64_t seed;
} hplan_options;

/* A flag that makes the calls it was passed to return HPLAN_STOPPED soon. They also take NULL. */
typedef struct hplan_flag hplan_flag;
hplan_flag *hplan_flag_new(void);
void hplan_stop(hplan_flag *flag);
void hplan_flag_free(hplan_flag *flag);

/* Orders each request's chunks. */
hplan_status hplan_layout(const hplan_problem *problem, const hplan_options *options,
                          uint32_t *orders, hplan_flag *stop);

/* Takes the requests in the order of their trie, depth first. reused[r] is the weight that r shares
 * with the request before it. Both outputs have one entry a request. */
hplan_status hplan_schedule(const hplan_problem *layout, uint32_t *schedule, uint64_t *reused,
                            hplan_flag *stop);

/* Costs that no layout beats. `best` takes the better bound on each independent part. */
typedef struct {
    uint64_t tree;
    uint64_t dual;
    uint64_t best;
} hplan_bounds;

hplan_status hplan_bound(const hplan_problem *problem, hplan_bounds *bounds, hplan_flag *stop);

typedef struct {
    uint64_t capacity_tokens;
    uint32_t block_tokens; /* at least 1 */
    uint32_t window;       /* at least 1 */
    hplan_policy policy;
} hplan_cache_options;

/* Serves a layout through an LRU prefix cache. `schedule` holds the order of arrival, and is left
 * holding the order of service. */
hplan_status hplan_replay(const hplan_problem *layout, const hplan_cache_options *options,
                          uint32_t *schedule, uint64_t *reused, hplan_flag *stop);

/* A live trie, and a memory of recent requests. Each window numbers its chunks from 0, and names[c]
 * is the lasting name of its chunk c. Names are distinct and small: memory grows with the largest.
 * A call that fails leaves the trie as it was. */
typedef struct hplan_online hplan_online;
hplan_online *hplan_online_new(uint64_t capacity_tokens, uint32_t capacity_nodes);
void hplan_online_free(hplan_online *online);

hplan_status hplan_online_place(const hplan_problem *window, const uint32_t *names,
                                hplan_online *online, const hplan_options *options,
                                uint32_t *orders, uint32_t *schedule, uint64_t *reused,
                                hplan_flag *stop);

/* The weight of each request's deepest usable prefix. */
hplan_status hplan_online_match(const hplan_problem *window, const uint32_t *names,
                                const hplan_online *online, uint64_t *matched, hplan_flag *stop);

uint64_t hplan_online_tokens(const hplan_online *online);

/* The most names that the trie or the memory can be holding. Both forget the oldest first. */
uint32_t hplan_online_names(const hplan_online *online);

#endif
