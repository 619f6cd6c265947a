/* Lower bounds, part by part, and the first of the two: no hierarchy saves more than a maximum
 * spanning tree of the requests' pairwise overlaps.
 */
#include "methods.h"

static const uint64_t TREE_STEPS = 200000000, TREE_STEPS_A_REQUEST = 2000;
static const uint64_t DUAL_STEPS = 200000000, DUAL_STEPS_A_REQUEST = 300000;
static const uint64_t MOST_DUAL_STEPS = 2000000000;

/* Prim's algorithm, over the chunks below `chunk_limit`. */
static uint64_t spanning_tree(work *w, const problem *p, const problem *index,
                              uint32_t chunk_limit) {
    ranking outside = ranking_new(w, p->request_count); /* keys are 1 more than the best overlap */
    uint64_t *overlap = NEW(w, uint64_t, p->request_count), weight = 0;
    for (uint32_t r = 0; r < p->request_count; r++)
        ranking_set(&outside, r, 1);
    for (uint32_t top; outside.keys[top = ranking_top(&outside)] > 0;) {
        weight += outside.keys[top] - 1;
        ranking_set(&outside, top, 0);
        span chunks = row(p, top);
        for (uint32_t i = 0; i < chunks.size && chunks.at[i] < chunk_limit; i++) {
            span others = row(index, chunks.at[i]);
            work_step(w, others.size);
            for (const uint32_t *other = others.at; other < others.at + others.size; other++) {
                uint64_t key = 1 + (overlap[*other] += p->weights[chunks.at[i]]);
                if (outside.keys[*other] > 0 && key > outside.keys[*other])
                    ranking_set(&outside, *other, key);
            }
        }
        for (uint32_t i = 0; i < chunks.size && chunks.at[i] < chunk_limit; i++) {
            span others = row(index, chunks.at[i]);
            for (uint32_t j = 0; j < others.size; j++)
                overlap[others.at[j]] = 0;
        }
    }
    return weight;
}

/* Chunks too popular for the budget are left out of the tree, and charged once each. */
static uint64_t tree_bound(work *w, const problem *part, uint64_t budget) {
    problem index = transpose(w, part);
    uint64_t cost = 0;
    uint32_t chunk_limit = 0;
    for (uint32_t c = 0; c < part->chunk_count; c++) {
        uint64_t wanted_by = row(&index, c).size;
        bool affordable = c == chunk_limit && wanted_by * wanted_by <= budget;
        budget -= affordable ? wanted_by * wanted_by : 0;
        chunk_limit += affordable;
        cost += part->weights[c] * (affordable ? wanted_by : 1);
    }
    return cost - spanning_tree(w, part, &index, chunk_limit);
}

static void bound(work *w, const problem *p, hplan_bounds *bounds) {
    reduction reduced = reduce(w, p);
    uint64_t easy = 0;
    for (uint32_t c = 0; c < p->chunk_count; c++)
        if (reduced.wanted_by[c] > 0 && !is_contested(p, reduced.wanted_by, c))
            easy += p->weights[c];
    *bounds = (hplan_bounds){easy, easy, easy};
    for (const problem *part = reduced.parts; part < reduced.parts + reduced.part_count; part++) {
        work_mark mark = w->top;
        uint64_t tree =
            tree_bound(w, part, share(&reduced, part, TREE_STEPS, TREE_STEPS_A_REQUEST));
        work_release(w, mark);
        uint64_t budget = MIN(share(&reduced, part, DUAL_STEPS, DUAL_STEPS_A_REQUEST),
                              share(&reduced, part, MOST_DUAL_STEPS, 0));
        uint64_t dual = dual_bound(w, part, budget);
        work_release(w, mark);
        bounds->tree += tree;
        bounds->dual += dual;
        bounds->best += MAX(tree, dual);
    }
}

hplan_status hplan_bound(const problem *p, hplan_bounds *bounds, hplan_flag *stop) {
    WORK_RUN(stop, bound(w, p, bounds));
}
