/* The ways to choose a layout, and to bound its cost.
 *
 * Threads and ownership: as in work.h.
 */
#ifndef HPLAN_METHODS_H
#define HPLAN_METHODS_H

#include "forest.h"

/* What hplan_layout does. */
void lay_out(work *w, const problem *p, const hplan_options *options, uint32_t *orders);

static inline bool builds_hierarchy(hplan_method method) {
    return method >= HPLAN_GREEDY;
}

/* These write orders directly. */
void order_by_frequency(work *w, const problem *p, uint32_t *orders);
void order_by_hitting_set(work *w, const problem *p, uint32_t *orders);

/* These take one part of a reduction, write fewer merges than it has requests, and count them.
 * Greedy is exact unless that would take it more than `budget` steps. */
uint32_t merge_greedily(work *w, const problem *part, uint64_t budget, merge *merges);
uint32_t merge_exactly(work *w, const problem *part, merge *merges);
uint32_t merge_along_line(work *w, const problem *part, merge *merges);

typedef struct {
    uint64_t budget; /* in steps */
    uint64_t sweeps; /* the most worth making, whatever the budget */
    uint64_t seed;
    int64_t heat; /* the first temperature, in 256ths of the mean chunk's weight */
    /* If set: the weight that a tree with these chunks in common gets for nothing. */
    uint64_t (*cached)(void *context, span chunks);
    void *context;
} annealing;

enum { ANNEAL_HEAT = 64 }; /* suits retrieval traces */

void anneal(forest *f, const annealing *settings);

/* A cost that no layout of the part beats, found in about `budget` steps at most. */
uint64_t dual_bound(work *w, const problem *part, uint64_t budget);

#endif
