/* Merges the two clusters with the heaviest intersection, again and again.
 *
 * A merge never brings a cluster nearer to a third, so two clusters that are each other's nearest
 * may merge at once: a chain of nearest neighbours finds them with no priority queue.
 */
#include "methods.h"

enum { FEWEST_STEPS_A_SEARCH = 1024, LOOK_AHEAD = 8, FIT_IN_CACHE = 8192 };

/* Each cluster has room for at least this many chunks, padded with a number that is never marked,
 * so that most are weighed with no loop for the processor to mispredict. */
enum { ROOM = 8 };

/* Added to the mark of the chunk being scanned, so that one sum also says if a cluster has it. */
static const uint64_t SCANNED = (uint64_t)1 << 63;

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
    uint64_t *marked; /* the weights of the searching cluster's chunks, and 0 for others */
    uint32_t search;
} greedy;

static span chunks_of(const greedy *g, uint32_t c) {
    return (span){g->chunks + g->clusters[c].start, g->clusters[c].size};
}

static uint64_t sum_marks(const uint64_t *marked, span chunks) {
    uint64_t sum = 0;
#pragma GCC unroll 8
    for (uint32_t i = 0; i < ROOM; i++)
        sum += marked[chunks.at[i]];
    for (uint32_t i = ROOM; i < chunks.size; i++)
        sum += marked[chunks.at[i]];
    return sum;
}

/* Improves on `best` among the clusters that have `chunk`, none of which can pass `ceiling`. */
static uint64_t scan(greedy *g, uint32_t chunk, uint64_t ceiling, uint64_t limit, neighbour *best) {
    uint32_t *list = (uint32_t *)row(&g->index, chunk).at, listed = g->listed[chunk];
    const uint32_t search = g->search, *chunks = g->chunks;
    const uint32_t prefetch_from = g->p->request_count > FIT_IN_CACHE ? 2 * LOOK_AHEAD : NONE;
    cluster *clusters = g->clusters;
    uint64_t *marked = g->marked, steps = 0;
    marked[chunk] += SCANNED;
    for (uint32_t i = listed; i-- > 0 && steps < limit;) {
        if (i >= prefetch_from) {
            __builtin_prefetch(&clusters[list[i - 2 * LOOK_AHEAD]]);
            __builtin_prefetch(chunks + clusters[list[i - LOOK_AHEAD]].start);
        }
        uint32_t c = list[i];
        if (clusters[c].seen >= search) {
            steps++;
            continue;
        }
        clusters[c].seen = search;
        uint64_t sum = sum_marks(marked, (span){chunks + clusters[c].start, clusters[c].size});
        if (sum >= SCANNED)
            steps += 8 + clusters[c].size;
        else
            list[i] = list[--listed];
        if (sum % SCANNED > best->overlap) {
            *best = (neighbour){c, sum % SCANNED};
            if (best->overlap >= ceiling)
                break;
        }
    }
    marked[chunk] -= SCANNED;
    g->listed[chunk] = listed;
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
    uint32_t start = g->clusters[into].start;
    uint32_t size = intersect_into(g->chunks + start, chunks_of(g, into), chunks_of(g, from));
    for (uint32_t i = size; i < ROOM; i++)
        g->chunks[start + i] = g->p->chunk_count;
    g->clusters[into] = (cluster){start, size, 0};
    g->clusters[from] = (cluster){0};
}

uint32_t merge_greedily(work *w, const problem *p, uint64_t budget, merge *merges) {
    work_mark mark = w->top;
    uint32_t count = p->request_count, merge_count = 0, remaining = count;
    size_t room = ROOM; /* the first is that of all empty clusters */
    for (uint32_t r = 0; r < count; r++)
        room += MAX(row(p, r).size, ROOM);
    greedy g = {.w = w,
                .p = p,
                .clusters = NEW(w, cluster, count),
                .chunks = new_filled(w, room, p->chunk_count),
                .index = transpose(w, p),
                .listed = NEW(w, uint32_t, p->chunk_count),
                .marked = NEW(w, uint64_t, (size_t)p->chunk_count + 1)};
    for (uint32_t c = 0; c < p->chunk_count; c++)
        g.listed[c] = row(&g.index, c).size;
    for (uint32_t r = 0, start = ROOM; r < count; r++) {
        span chunks = row(p, r);
        memcpy(g.chunks + start, chunks.at, chunks.size * sizeof *chunks.at);
        g.clusters[r] = (cluster){start, chunks.size, 0};
        start += MAX(chunks.size, ROOM);
    }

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
