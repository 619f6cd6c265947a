/* Stands the requests in a line so that each chunk's are adjacent, and halves the line.
 *
 * Two chunks overlap if they share a request and neither's requests contain the other's. Chunks
 * that are connected by overlaps form a family, which fixes the order of its requests up to
 * reversal and ties. Families nest like brackets, so sorting on each request's places in its
 * families, outermost first, gives the line. Nothing is checked on the way: the line is, at the
 * end.
 */
#include "methods.h"

/* Requests that the family's chunks so far don't tell apart. */
typedef struct {
    uint32_t beside[2]; /* to the left and right */
    uint32_t size;
    uint32_t hits;  /* how many of them the current chunk has */
    uint32_t place; /* from the left, once the family is whole */
} group;

typedef struct {
    uint32_t request, family, place;
} placing;

typedef struct {
    work *w;
    const problem *p;
    problem index;
    group *groups;
    uint32_t group_count, ends[2];
    uint32_t *group_of; /* for each request, or NONE outside the current family */
    uint32_t *shared;   /* scratch: requests in common with the current chunk */
    bool *reached;
    placing *placings;
    uint32_t placing_count;
} line;

static uint32_t add_group(line *l, uint32_t beside, int side) {
    uint32_t fresh = l->group_count++,
             beyond = beside == NONE ? NONE : l->groups[beside].beside[side];
    l->groups[fresh] = (group){0};
    l->groups[fresh].beside[side] = beyond;
    l->groups[fresh].beside[!side] = beside;
    *(beside == NONE ? &l->ends[!side] : &l->groups[beside].beside[side]) = fresh;
    *(beyond == NONE ? &l->ends[side] : &l->groups[beyond].beside[!side]) = fresh;
    return fresh;
}

static void move_requests(line *l, span requests, uint32_t from, uint32_t to) {
    for (uint32_t i = 0; i < requests.size; i++) {
        if (l->group_of[requests.at[i]] != from)
            continue;
        l->group_of[requests.at[i]] = to;
        l->groups[to].size++;
        if (from != NONE)
            l->groups[from].size--;
        else
            l->placings[l->placing_count++].request = requests.at[i];
    }
}

/* Splits groups, and adds one at an end, so that `requests` are a stretch of whole groups. */
static void refine(line *l, span requests) {
    group *groups = l->groups;
    uint32_t newcomers = 0, edge[2] = {NONE, NONE};
    for (uint32_t i = 0; i < requests.size; i++) {
        uint32_t g = l->group_of[requests.at[i]];
        if (g == NONE)
            newcomers++;
        else
            groups[edge[0] = edge[1] = g].hits++;
    }
    if (edge[0] == NONE) {
        move_requests(l, requests, NONE, add_group(l, NONE, 1));
        return;
    }
    for (int side = 0; side < 2; side++)
        for (uint32_t g = edge[side]; g != NONE && groups[g].hits; g = groups[g].beside[side])
            edge[side] = g;
    bool partial[2];
    for (int side = 0; side < 2; side++)
        partial[side] = groups[edge[side]].hits < groups[edge[side]].size;
    for (uint32_t i = 0; i < requests.size; i++)
        if (l->group_of[requests.at[i]] != NONE)
            groups[l->group_of[requests.at[i]]].hits = 0;

    if (newcomers) {
        int side = edge[1] == l->ends[1] && (edge[0] == edge[1] || !partial[1]);
        move_requests(l, requests, NONE, add_group(l, l->ends[side], side));
        partial[side] = false;
    }
    for (int side = 0; side < 2; side++)
        if (partial[side])
            move_requests(l, requests, edge[side], add_group(l, edge[side], !side));
}

/* Appends the unreached chunks that overlap `chunk` to `queue`, and returns its new end. */
static uint32_t *find_overlaps(line *l, uint32_t chunk, uint32_t *queue) {
    span requests = row(&l->index, chunk);
    for (int counted = 0; counted < 2; counted++) {
        for (uint32_t i = 0; i < requests.size; i++) {
            span others = row(l->p, requests.at[i]);
            work_step(l->w, others.size);
            for (const uint32_t *other = others.at; other < others.at + others.size; other++) {
                uint32_t shared = l->shared[*other];
                l->shared[*other] = counted ? 0 : shared + 1;
                if (counted && shared && !l->reached[*other] &&
                    shared < MIN(requests.size, row(&l->index, *other).size))
                    l->reached[ *queue++ = *other] = true;
            }
        }
    }
    return queue;
}

/* Places the requests of the family of `chunk`, and returns a key that sorts outer families first.
 */
static uint64_t place_family(line *l, uint32_t chunk, uint32_t *queue) {
    uint32_t first = l->placing_count, *end = queue + 1;
    l->group_count = 0;
    l->reached[ *queue = chunk] = true;
    for (uint32_t *next = queue; next < end; next++) {
        refine(l, row(&l->index, *next));
        end = find_overlaps(l, *next, end);
    }
    for (uint32_t g = l->ends[0], place = 0; g != NONE; g = l->groups[g].beside[1])
        l->groups[g].place = place++;
    for (placing *at = l->placings + first; at < l->placings + l->placing_count; at++) {
        *at = (placing){at->request, chunk, l->groups[l->group_of[at->request]].place};
        l->group_of[at->request] = NONE;
    }
    return (uint64_t)(l->placing_count - first) << 33 | (uint64_t)(end == queue + 1) << 32 | chunk;
}

static const uint32_t *find_line(work *w, const problem *p) {
    line l = {.w = w,
              .p = p,
              .index = transpose(w, p),
              .groups = NEW(w, group, 3 * (size_t)p->chunk_count),
              .group_of = new_filled(w, p->request_count, NONE),
              .shared = NEW(w, uint32_t, p->chunk_count),
              .reached = NEW(w, bool, p->chunk_count),
              .placings = NEW(w, placing, entry_count(p))};
    uint32_t *queue = NEW(w, uint32_t, p->chunk_count);
    uint64_t *family_keys = NEW(w, uint64_t, p->chunk_count);
    for (uint32_t c = 0; c < p->chunk_count; c++)
        if (!l.reached[c])
            family_keys[c] = place_family(&l, c, queue);

    uint64_t *keys = NEW(w, uint64_t, l.placing_count);
    uint32_t *starts = NEW(w, uint32_t, (size_t)p->request_count + 2);
    for (uint32_t i = 0; i < l.placing_count; i++) {
        keys[i] = family_keys[l.placings[i].family];
        starts[l.placings[i].request + 2] += 2;
    }
    for (uint32_t r = 0; r < p->request_count; r++)
        starts[r + 2] += starts[r + 1];
    uint32_t *outermost_first = new_range(w, l.placing_count);
    sort_by(w, outermost_first, l.placing_count, larger_key, keys);
    uint32_t *addresses = NEW(w, uint32_t, 2 * (size_t)l.placing_count);
    for (uint32_t i = 0; i < l.placing_count; i++) {
        placing at = l.placings[outermost_first[i]];
        addresses[starts[at.request + 1]++] = at.family;
        addresses[starts[at.request + 1]++] = at.place;
    }
    return trie_of(w, &(problem){p->request_count, 0, starts, addresses, NULL}).rows;
}

uint32_t merge_along_line(work *w, const problem *p, merge *merges) {
    work_mark mark = w->top;
    const uint32_t *requests = find_line(w, p);
    uint32_t *last_place = new_filled(w, p->chunk_count, NONE), merge_count = 0;
    for (uint32_t place = 0; place < p->request_count; place++) {
        span chunks = row(p, requests[place]);
        for (uint32_t i = 0; i < chunks.size; i++) {
            uint32_t *last = &last_place[chunks.at[i]];
            if (*last != NONE && *last + 1 != place)
                work_fail(w, HPLAN_NOT_INTERVAL);
            *last = place;
        }
    }
    for (uint32_t width = 1; width < p->request_count; width *= 2)
        for (uint32_t place = 0; place + width < p->request_count; place += 2 * width)
            merges[merge_count++] = (merge){requests[place], requests[place + width]};
    work_release(w, mark);
    return merge_count;
}
