/* Merges the two clusters with the heaviest intersection, again and again.
 *
 * A merge never brings a cluster nearer to a third, so two clusters that are each other's nearest
 * may merge at once: a chain of nearest neighbours finds them with no priority queue.
 */
#include "methods.h"

enum { FEWEST_STEPS_A_SEARCH = 1024, LOOK_AHEAD = 8 };

typedef struct {
    uint32_t start, size; /* in `chunks`; empty once merged away or found to have no neighbour */
    uint32_t seen;        /* the last search that weighed it, or NONE while it is in the chain */
} cluster;

typedef struct {
    uint32_t cluster;
    uint64_t overlap;
} neighbour;

typedef struct {
    work *w;
    const problem *p;
    cluster *clusters;
    uint32_t *chunks;
    problem index; /* for each chunk, the clusters that have it, and some that no longer do */
    uint32_t *listed;
    uint32_t *marked; /* the weights of the searching cluster's chunks, and 0 for others */
    uint32_t search;
} greedy;

static span chunks_of(const greedy *g, uint32_t c) {
    return (span){g->chunks + g->clusters[c].start, g->clusters[c].size};
}

/* Improves on `best` among the clusters that have `chunk`, none of which can pass `ceiling`. */
static uint64_t scan(greedy *g, uint32_t chunk, uint64_t ceiling, uint64_t limit, neighbour *best) {
    uint32_t *list = (uint32_t *)row(&g->index, chunk).at;
    uint64_t steps = 0;
    for (uint32_t i = g->listed[chunk]; i-- > 0 && best->overlap < ceiling && steps < limit;) {
        if (i >= 2 * LOOK_AHEAD) {
            __builtin_prefetch(&g->clusters[list[i - 2 * LOOK_AHEAD]]);
            __builtin_prefetch(chunks_of(g, list[i - LOOK_AHEAD]).at);
        }
        cluster *other = &g->clusters[list[i]];
        if (other->seen >= g->search) {
            steps++;
            continue;
        }
        span chunks = chunks_of(g, list[i]);
        uint64_t overlap = 0;
        bool has_chunk = false;
        for (uint32_t j = 0; j < chunks.size; j++) {
            overlap += g->marked[chunks.at[j]];
            has_chunk |= chunks.at[j] == chunk;
        }
        other->seen = g->search;
        if (overlap > best->overlap)
            *best = (neighbour){list[i], overlap};
        if (has_chunk)
            steps += 8 + chunks.size;
        else
            list[i] = list[--g->listed[chunk]];
    }
    return steps;
}

/* Looks rarest chunk first, and stops once the chunks not yet scanned can't beat the best. */
static neighbour find_nearest(greedy *g, uint32_t c, neighbour best, uint64_t limit) {
    span own = chunks_of(g, c);
    uint64_t unscanned = weigh(g->p, own);
    g->search++;
    for (uint32_t i = 0; i < own.size; i++)
        g->marked[own.at[i]] = g->p->weights[own.at[i]];
    for (uint32_t i = 0; i < own.size && best.overlap < unscanned; i++) {
        uint64_t share = limit / MIN(own.size - i, 3);
        uint64_t steps = scan(g, own.at[i], unscanned, share, &best);
        limit -= MIN(steps, limit);
        unscanned -= g->marked[own.at[i]];
        work_step(g->w, steps + 1);
    }
    for (uint32_t i = 0; i < own.size; i++)
        g->marked[own.at[i]] = 0;
    return best;
}

static void absorb(greedy *g, uint32_t into, uint32_t from) {
    span other = chunks_of(g, from);
    cluster *kept = &g->clusters[into];
    uint32_t *own = g->chunks + kept->start, size = 0;
    for (uint32_t i = 0, j = 0; i < kept->size; i++) {
        while (j < other.size && other.at[j] < own[i])
            j++;
        if (j < other.size && other.at[j] == own[i])
            own[size++] = own[i];
    }
    *kept = (cluster){kept->start, size, 0};
    g->clusters[from] = (cluster){0};
}

uint32_t merge_greedily(work *w, const problem *p, uint64_t budget, merge *merges) {
    work_mark mark = w->top;
    uint32_t count = p->request_count, merge_count = 0, remaining = count;
    greedy g = {.w = w,
                .p = p,
                .clusters = NEW(w, cluster, count),
                .chunks = NEW(w, uint32_t, entry_count(p)),
                .index = transpose(w, p),
                .listed = count_requests(w, p),
                .marked = NEW(w, uint32_t, p->chunk_count)};
    memcpy(g.chunks, p->chunks, entry_count(p) * sizeof *g.chunks);
    for (uint32_t r = 0; r < count; r++)
        g.clusters[r] = (cluster){p->starts[r], row(p, r).size, 0};

    uint64_t deadline = w->steps + budget;
    neighbour *chain = NEW(w, neighbour, count); /* each with its overlap with the one before */
    for (uint32_t first = 0, length = 0; first < count;) {
        if (length == 0 && g.clusters[first].size == 0) {
            first++;
            continue;
        }
        if (length == 0)
            chain[length++] = (neighbour){first, 0};
        uint32_t last = chain[length - 1].cluster;
        uint32_t before = length > 1 ? chain[length - 2].cluster : NONE;
        uint64_t limit = (deadline - MIN(deadline, w->steps)) / remaining;
        g.clusters[last].seen = NONE;
        neighbour nearest =
            find_nearest(&g, last, (neighbour){before, chain[length - 1].overlap},
                         MAX(limit, FEWEST_STEPS_A_SEARCH + 64 * (uint64_t)g.clusters[last].size));
        if (nearest.cluster != before) {
            chain[length++] = nearest;
            continue;
        }
        remaining--;
        if (before == NONE) {
            g.clusters[last] = (cluster){0};
            length = 0;
        } else {
            merge step = merges[merge_count++] = (merge){MIN(before, last), MAX(before, last)};
            absorb(&g, step.into, step.from);
            length -= 2;
        }
    }
    work_release(w, mark);
    return merge_count;
}
