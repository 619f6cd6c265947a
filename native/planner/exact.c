/* The best hierarchy, by a recurrence over sets of requests in O(3^m):
 * saving(B) = weight common to B + the most that two halves of B save.
 */
#include "methods.h"

/* Calls the half that holds the set's lowest request `low | part`, and returns the best such. */
static uint32_t best_half(const uint64_t *saving, uint32_t set) {
    uint32_t low = set & -set, rest = set ^ low, best = low;
    for (uint32_t part = (rest - 1) & rest; part; part = (part - 1) & rest)
        if (saving[low | part] + saving[rest ^ part] > saving[best] + saving[set ^ best])
            best = low | part;
    return best;
}

/* What best_half's halves save. This is the hot loop, so it keeps no more than the maximum. */
static uint64_t best_split(const uint64_t *saving, uint32_t set) {
    uint32_t rest = set & (set - 1);
    uint64_t best = 0;
    for (uint32_t part = rest; part; part = (part - 1) & rest)
        best = MAX(best, saving[part] + saving[set ^ part]);
    return best;
}

static merge *write_merges(const uint64_t *saving, uint32_t set, merge *next) {
    if ((set & (set - 1)) == 0)
        return next;
    uint32_t half = best_half(saving, set);
    next = write_merges(saving, set ^ half, write_merges(saving, half, next));
    *next = (merge){(uint32_t)__builtin_ctz(half), (uint32_t)__builtin_ctz(set ^ half)};
    return next + 1;
}

uint32_t merge_exactly(work *w, const problem *p, merge *merges) {
    work_mark mark = w->top;
    uint32_t all = (1u << p->request_count) - 1;
    uint32_t *wanted_by = NEW(w, uint32_t, p->chunk_count);
    for (uint32_t r = 0; r < p->request_count; r++)
        for (uint32_t i = p->starts[r]; i < p->starts[r + 1]; i++)
            wanted_by[p->chunks[i]] |= 1u << r;

    /* First the weight common to each set: a sum over its supersets. */
    uint64_t *saving = NEW(w, uint64_t, (size_t)all + 1);
    for (uint32_t c = 0; c < p->chunk_count; c++)
        saving[wanted_by[c]] += p->weights[c];
    for (uint32_t bit = 1; bit <= all; bit *= 2)
        for (uint32_t set = 0; set <= all; set++)
            if (set & bit)
                saving[set ^ bit] += saving[set];

    for (uint32_t set = 1; set <= all; set++) {
        saving[set] = set & (set - 1) ? saving[set] + best_split(saving, set) : 0;
        work_step(w, (uint64_t)1 << __builtin_popcount(set));
    }
    write_merges(saving, all, merges);
    work_release(w, mark);
    return p->request_count - 1;
}
