/* A lower bound by Wong's dual ascent.
 *
 * Take the intersections of requests as nodes, with an arc from each to those just above it that
 * costs the weight added. A layout is then a tree from the empty set that reaches every request.
 * So it enters each set of nodes that holds a request and not the root, and we may charge that cut
 * as much as its cheapest arc has left. The charges add up to a bound, whenever we stop.
 *
 * The lattice can be huge, so a node's arcs are found only when a cut first needs them.
 */
#include "methods.h"

enum {
    WIDEST = 64,       /* chunks that count in one request: dropping some only lowers the optimum */
    STEPS_A_WORD = 40, /* makes the budget a limit on memory too */
    EMPTY_SET = 0,
};

typedef struct {
    uint32_t from;
    uint64_t slack; /* the part of its cost not yet charged */
} arc;

typedef struct {
    span chunks;
    arc *arcs; /* that enter it; NULL until they are needed */
    uint32_t arc_count;
    uint32_t next;    /* in its hash bucket */
    uint32_t request; /* that it equals, while that has a cut of its own; or NONE */
    uint32_t seen;
} lattice_node;

typedef struct {
    work *w;
    problem p, index;
    lattice_node *nodes;
    uint32_t node_count, node_room;
    uint32_t *buckets, bucket_count;
    uint64_t *bits;    /* scratch: for each chunk, its place in a node, as a mask */
    uint64_t *maximal; /* scratch: subsets of that node */
    uint32_t *inside, inside_count, inside_room; /* the nodes that reach a request for nothing */
    arc **cut;
    uint32_t cut_size, cut_room;
    uint32_t search;
} lattice;

static uint32_t *bucket_of(const lattice *l, span chunks) {
    uint64_t hash = 0;
    for (uint32_t i = 0; i < chunks.size; i++)
        hash = mix(hash + chunks.at[i] + 1);
    return &l->buckets[hash & (l->bucket_count - 1)];
}

static void hash_in(lattice *l, uint32_t node) {
    uint32_t *bucket = bucket_of(l, l->nodes[node].chunks);
    l->nodes[node].next = *bucket;
    *bucket = node;
}

static uint32_t node_for(lattice *l, span chunks) {
    for (uint32_t at = *bucket_of(l, chunks); at != NONE; at = l->nodes[at].next)
        if (l->nodes[at].chunks.size == chunks.size &&
            common_prefix(l->nodes[at].chunks, chunks) == chunks.size)
            return at;
    if (l->node_count == l->bucket_count) {
        l->buckets = new_filled(l->w, l->bucket_count *= 2, NONE);
        for (uint32_t node = 0; node < l->node_count; node++)
            hash_in(l, node);
    }
    work_step(l->w, STEPS_A_WORD * (16 + (uint64_t)chunks.size / 2));
    uint32_t *copy = NEW(l->w, uint32_t, chunks.size);
    memcpy(copy, chunks.at, chunks.size * sizeof *copy);
    l->nodes = work_grow(l->w, l->nodes, &l->node_room, l->node_count + 1, sizeof *l->nodes);
    l->nodes[l->node_count] = (lattice_node){.chunks = {copy, chunks.size}, .request = NONE};
    hash_in(l, l->node_count);
    return l->node_count++;
}

/* Adds a mask to those that no other covers, and returns their new count. */
static uint32_t keep_maximal(uint64_t *masks, uint32_t count, uint64_t mask) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++)
        if ((mask & ~masks[i]) == 0)
            return count;
    for (uint32_t i = 0; i < count; i++)
        if (masks[i] & ~mask)
            masks[kept++] = masks[i];
    masks[kept] = mask;
    return kept + 1;
}

/* Finds the largest proper subsets that requests cut from `chunks`, as masks, and counts them. It
 * looks rarest chunk first, and stops once a subset covers all the chunks not yet scanned. */
static uint32_t find_maximal(lattice *l, span chunks) {
    uint64_t all = UINT64_MAX >> (WIDEST - chunks.size);
    uint32_t count = 1, covered_from = chunks.size;
    l->maximal[0] = 0;
    for (uint32_t i = 0; i < chunks.size; i++)
        l->bits[chunks.at[i]] = (uint64_t)1 << i;
    for (uint32_t i = 0; i < covered_from; i++) {
        span holders = row(&l->index, chunks.at[i]);
        for (uint32_t h = 0; h < holders.size && i < covered_from; h++) {
            span other = row(&l->p, holders.at[h]);
            uint64_t mask = 0;
            for (uint32_t j = 0; j < other.size; j++)
                mask |= l->bits[other.at[j]];
            work_step(l->w, 4 + other.size + count);
            if (mask == all)
                continue;
            count = keep_maximal(l->maximal, count, mask);
            covered_from = MIN(covered_from, WIDEST - (uint32_t)__builtin_clzll(all ^ mask));
        }
    }
    for (uint32_t i = 0; i < chunks.size; i++)
        l->bits[chunks.at[i]] = 0;
    return count;
}

static void find_arcs(lattice *l, uint32_t node) {
    span chunks = l->nodes[node].chunks;
    uint32_t count = find_maximal(l, chunks);
    arc *arcs = NEW(l->w, arc, count);
    work_step(l->w, STEPS_A_WORD * 2 * (uint64_t)count);
    for (uint32_t a = 0; a < count; a++) {
        uint32_t subset[WIDEST], size = 0;
        for (uint32_t i = 0; i < chunks.size; i++) {
            if (l->maximal[a] >> i & 1)
                subset[size++] = chunks.at[i];
            else
                arcs[a].slack += l->p.weights[chunks.at[i]];
        }
        arcs[a].from = node_for(l, (span){subset, size});
    }
    l->nodes[node].arcs = arcs;
    l->nodes[node].arc_count = count;
}

static void enclose(lattice *l, uint32_t node) {
    l->inside = work_grow(l->w, l->inside, &l->inside_room, l->inside_count + 1, sizeof node);
    l->inside[l->inside_count++] = node;
    l->nodes[node].seen = l->search;
}

/* Extends the cut past the nodes enclosed since `first`, and all that reach them for nothing.
 * Returns false on meeting the root, or another request's node, whose cuts will do for both. */
static bool extend_cut(lattice *l, uint32_t first) {
    for (uint32_t i = first; i < l->inside_count; i++) {
        uint32_t node = l->inside[i];
        if (node == EMPTY_SET || (i > 0 && l->nodes[node].request != NONE))
            return false;
        if (!l->nodes[node].arcs)
            find_arcs(l, node);
        arc *arcs = l->nodes[node].arcs;
        uint32_t count = l->nodes[node].arc_count;
        work_step(l->w, 4 * (uint64_t)count);
        l->cut = work_grow(l->w, l->cut, &l->cut_room, (size_t)l->cut_size + count, sizeof arcs);
        for (arc *a = arcs; a < arcs + count; a++) {
            if (l->nodes[a->from].seen == l->search)
                continue;
            if (a->slack == 0)
                enclose(l, a->from);
            else
                l->cut[l->cut_size++] = a;
        }
    }
    uint32_t kept = 0;
    work_step(l->w, l->cut_size);
    for (uint32_t i = 0; i < l->cut_size; i++)
        if (l->nodes[l->cut[i]->from].seen != l->search)
            l->cut[kept++] = l->cut[i];
    l->cut_size = kept;
    return true;
}

/* Charges the cut all that it can bear, and encloses the nodes that this makes free. */
static uint64_t charge_cut(lattice *l) {
    uint64_t charge = UINT64_MAX;
    for (uint32_t i = 0; i < l->cut_size; i++)
        charge = MIN(charge, l->cut[i]->slack);
    for (uint32_t i = 0; i < l->cut_size; i++)
        if ((l->cut[i]->slack -= charge) == 0 && l->nodes[l->cut[i]->from].seen != l->search)
            enclose(l, l->cut[i]->from);
    return charge;
}

static problem narrowed(work *w, const problem *p) {
    uint32_t *starts = NEW(w, uint32_t, (size_t)p->request_count + 1);
    uint32_t *chunks = NEW(w, uint32_t, entry_count(p));
    for (uint32_t r = 0; r < p->request_count; r++) {
        uint32_t size = MIN(row(p, r).size, WIDEST);
        memcpy(chunks + starts[r], row(p, r).at, size * sizeof *chunks);
        starts[r + 1] = starts[r] + size;
    }
    return (problem){p->request_count, p->chunk_count, starts, chunks, p->weights};
}

uint64_t dual_bound(work *w, const problem *part, uint64_t budget) {
    uint32_t count = part->request_count;
    uint64_t deadline = w->steps + budget, bound = 0;
    lattice l = {.w = w,
                 .p = narrowed(w, part),
                 .buckets = new_filled(w, 1, NONE),
                 .bucket_count = 1,
                 .bits = NEW(w, uint64_t, part->chunk_count),
                 .maximal = NEW(w, uint64_t, (size_t)count + 1)};
    l.index = transpose(w, &l.p);
    node_for(&l, (span){l.p.chunks, 0});

    /* The smallest cut goes first, since it uses up the fewest arcs. Keys are sizes, inverted. */
    ranking open = ranking_new(w, count);
    uint32_t *node_of = NEW(w, uint32_t, count);
    for (uint32_t r = 0; r < count && w->steps < deadline; r++) {
        node_of[r] = node_for(&l, row(&l.p, r));
        if (l.nodes[node_of[r]].request == NONE)
            ranking_set(&open, l.nodes[node_of[r]].request = r, UINT64_MAX);
    }
    for (uint32_t r; w->steps < deadline && open.keys[r = ranking_top(&open)] > 0;) {
        uint64_t small = ~open.keys[r] + ~open.keys[r] / 4;
        l.search++;
        l.inside_count = l.cut_size = 0;
        enclose(&l, node_of[r]);
        bool has_cut = extend_cut(&l, 0);
        while (has_cut && l.cut_size <= small && w->steps < deadline) {
            uint32_t first = l.inside_count;
            bound += charge_cut(&l);
            has_cut = extend_cut(&l, first);
        }
        ranking_set(&open, r, has_cut ? ~(uint64_t)l.cut_size : 0);
        if (!has_cut)
            l.nodes[node_of[r]].request = NONE;
    }
    return bound;
}
