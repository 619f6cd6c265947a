/* The two layouts that put popular chunks first. Ties go to the heavier chunk, then the earlier. */
#include "methods.h"

static uint64_t popularity(const problem *p, uint32_t chunk, uint32_t wanted_by) {
    return (uint64_t)wanted_by << 32 | p->weights[chunk];
}

void order_by_frequency(work *w, const problem *p, uint32_t *orders) {
    problem index = transpose(w, p);
    uint64_t *keys = NEW(w, uint64_t, p->chunk_count);
    for (uint32_t c = 0; c < p->chunk_count; c++)
        keys[c] = popularity(p, c, row(&index, c).size);
    uint32_t *ranked = new_range(w, p->chunk_count), *filled = NEW(w, uint32_t, p->request_count);
    sort_by(w, ranked, p->chunk_count, larger_key, keys);
    for (uint32_t rank = 0; rank < p->chunk_count; rank++) {
        span requests = row(&index, ranked[rank]);
        for (uint32_t i = 0; i < requests.size; i++)
            orders[p->starts[requests.at[i]] + filled[requests.at[i]]++] = ranked[rank];
    }
}

/* The requests that pass through one trie node: a stretch of `requests`. */
typedef struct {
    uint32_t start, size, depth;
} branch;

typedef struct {
    work *w;
    const problem *p;
    uint32_t *orders;
    uint32_t *requests;
    branch *pending;
    uint32_t pending_count;
    uint32_t *local; /* scratch: each chunk's number within one branch, or NONE */
} hitting_set;

/* What the requests of a branch have yet to place, with the chunks numbered afresh. */
static problem leftovers(hitting_set *h, branch b, uint32_t **original) {
    uint32_t *starts = NEW(h->w, uint32_t, (size_t)b.size + 1), count = 0;
    for (uint32_t i = 0; i < b.size; i++)
        starts[i + 1] = starts[i] + row(h->p, h->requests[b.start + i]).size - b.depth;
    uint32_t *chunks = NEW(h->w, uint32_t, starts[b.size]);
    *original = NEW(h->w, uint32_t, starts[b.size]);
    for (uint32_t i = 0; i < b.size; i++) {
        const uint32_t *next = h->orders + h->p->starts[h->requests[b.start + i]] + b.depth;
        for (uint32_t at = starts[i]; at < starts[i + 1]; at++, next++) {
            if (h->local[*next] == NONE)
                (*original)[h->local[*next] = count++] = *next;
            chunks[at] = h->local[*next];
        }
    }
    for (uint32_t c = 0; c < count; c++)
        h->local[(*original)[c]] = NONE;
    return (problem){b.size, count, starts, chunks, NULL};
}

static void split(hitting_set *h, branch b) {
    work_mark mark = h->w->top;
    uint32_t *original;
    problem rest = leftovers(h, b, &original), index = transpose(h->w, &rest);
    uint32_t *members = NEW(h->w, uint32_t, b.size); /* NONE once given to a child */
    memcpy(members, h->requests + b.start, b.size * sizeof *members);
    ranking wanted = ranking_new(h->w, rest.chunk_count);
    for (uint32_t c = 0; c < rest.chunk_count; c++)
        ranking_set(&wanted, c, popularity(h->p, original[c], row(&index, c).size));

    const uint64_t one_request = (uint64_t)1 << 32;
    for (uint32_t top; wanted.keys[top = ranking_top(&wanted)] >= 2 * one_request;) {
        branch child = {b.start, 0, b.depth + 1};
        span takers = row(&index, top);
        for (const uint32_t *taker = takers.at; taker < takers.at + takers.size; taker++) {
            uint32_t request = members[*taker];
            if (request == NONE)
                continue;
            members[*taker] = NONE;
            h->requests[child.start + child.size++] = request;
            bring_forward(h->orders + h->p->starts[request] + b.depth, original[top]);
            span chunks = row(&rest, *taker);
            work_step(h->w, chunks.size);
            for (uint32_t i = 0; i < chunks.size; i++)
                ranking_set(&wanted, chunks.at[i], wanted.keys[chunks.at[i]] - one_request);
        }
        b.start += child.size;
        h->pending[h->pending_count++] = child;
    }
    work_release(h->w, mark);
}

void order_by_hitting_set(work *w, const problem *p, uint32_t *orders) {
    memcpy(orders, p->chunks, entry_count(p) * sizeof *orders);
    hitting_set h = {.w = w,
                     .p = p,
                     .orders = orders,
                     .requests = new_range(w, p->request_count),
                     .pending = NEW(w, branch, p->request_count),
                     .local = new_filled(w, p->chunk_count, NONE)};
    split(&h, (branch){0, p->request_count, 0});
    while (h.pending_count > 0)
        split(&h, h.pending[--h.pending_count]);
}
