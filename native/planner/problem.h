/* Views of a problem: its inverted index, its trie, and its independent parts.
 *
 * Threads and ownership: as in work.h. Whatever is returned lives in the work's memory.
 */
#ifndef HPLAN_PROBLEM_H
#define HPLAN_PROBLEM_H

#include "work.h"

typedef hplan_problem problem;

typedef struct {
    const uint32_t *at;
    uint32_t size;
} span;

static inline span row(const problem *p, uint32_t r) {
    return (span){p->chunks + p->starts[r], p->starts[r + 1] - p->starts[r]};
}

static inline uint32_t entry_count(const problem *p) {
    return p->starts[p->request_count];
}

static inline uint64_t weigh(const problem *p, span chunks) {
    uint64_t weight = 0;
    for (uint32_t i = 0; i < chunks.size; i++)
        weight += p->weights[chunks.at[i]];
    return weight;
}

/* Writes what two sorted sets have in common, and counts it. `common` may be `a`, or else needs as
 * much room. */
static inline uint32_t intersect_into(uint32_t *common, span a, span b) {
    uint32_t size = 0;
    for (uint32_t i = 0, j = 0; i < a.size && j < b.size;) {
        uint32_t x = a.at[i], y = b.at[j];
        common[size] = x;
        size += x == y;
        i += x <= y;
        j += y <= x;
    }
    return size;
}

static inline problem laid_out(const problem *p, const uint32_t *orders) {
    return (problem){p->request_count, p->chunk_count, p->starts, orders, p->weights};
}

/* How many requests want each chunk. */
uint32_t *count_requests(work *w, const problem *p);

/* Row c of the result lists the requests that want chunk c, in order. It has no weights. */
problem transpose(work *w, const problem *p);

uint32_t common_prefix(span a, span b);
bool row_precedes(const void *layout, uint32_t first, uint32_t second);

/* The trie of a layout is never built: it is its rows, sorted, and their common prefixes. */
typedef struct {
    uint32_t *rows;
    uint32_t *shared; /* for each of those, its chunks in common with the one before; then a 0 */
} trie;

trie trie_of(work *w, const problem *layout);

/* A run is a stretch of the trie with no branch in it, so its chunks may stand in any order. */
typedef struct {
    uint32_t request; /* the first that passes through */
    uint32_t *order;  /* that request's whole order, final before `start` */
    uint32_t start, stop;
    bool *marks; /* scratch: one for each chunk, all false between uses */
} trie_run;

typedef void (*arranger)(work *w, const problem *p, trie_run run, void *context);

/* Lets `arrange` permute each run, parents first. The cost can only fall. */
void arrange_runs(work *w, const problem *p, uint32_t *orders, arranger arrange, void *context);

/* Puts a run in the order in which `p` lists its chunks. It needs no context. */
void arrange_as_given(work *w, const problem *p, trie_run run, void *context);

/* A problem without its easy bits. Chunks that one request or all requests want are set aside,
 * requests that are then equal count once, and the rest fall into connected parts. In a part,
 * chunks are numbered from the rarest, and every row is sorted. */
typedef struct {
    uint32_t part_count;
    problem *parts;
    problem all;         /* the rows of all parts, end to end */
    uint32_t *row_of;    /* for each request, its row in `all`, or NONE */
    uint32_t **original; /* for each part, its chunks' original numbers */
    uint32_t *wanted_by; /* for each original chunk, its number of requests */
} reduction;

reduction reduce(work *w, const problem *p);

static inline bool is_contested(const problem *p, const uint32_t *wanted_by, uint32_t chunk) {
    return (wanted_by[chunk] > 1) & (wanted_by[chunk] < p->request_count);
}

/* A part's share of a budget that is a fixed number of steps, and some more for each request. */
static inline uint64_t share(const reduction *r, const problem *part, uint64_t fixed,
                             uint64_t each) {
    return (fixed / r->all.request_count + each) * part->request_count;
}

#endif
