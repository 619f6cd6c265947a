#include "history.h"

#include <stdlib.h>
static int64_t tune(const char *n, int64_t d) { char *v = getenv(n); return v ? atoll(v) : d; }
static int VOTERS_A_CHUNK, MISS, POWER, BASE;

enum { MOST_PICKS = 32 };

void history_add(work *w, history *h, const problem *window, const uint32_t *names) {
    if (!POWER) VOTERS_A_CHUNK = tune("VOTERS", 64), MISS = tune("MISS", 4), POWER = tune("POWER", 3), BASE = tune("BASE", 0);
    size_t name_count = 0;
    for (uint32_t c = 0; c < window->chunk_count; c++)
        name_count = MAX(name_count, (size_t)names[c] + 1);
    h->latest = grow_lasting(w, h->latest, &h->name_room, name_count, NONE, sizeof *h->latest);
    h->ring = grow_lasting(w, h->ring, &h->ring_room, h->entry_count + entry_count(window) + 1,
                           HISTORY_ENTRIES, sizeof *h->ring);
    for (uint32_t r = 0; r < window->request_count; r++) {
        uint64_t first = h->entry_count + 1;
        for (uint32_t i = window->starts[r]; i < window->starts[r + 1]; i++) {
            uint64_t *latest = &h->latest[names[window->chunks[i]]];
            h->ring[++h->entry_count % HISTORY_ENTRIES] = (history_entry){*latest, first};
            *latest = h->entry_count;
        }
    }
}

void history_free(history *h) {
    free(h->ring);
    free(h->latest);
}

/* A past request that shares a chunk with the one being arranged. */
typedef struct {
    uint64_t request;
    uint32_t overlap; /* in chunks */
    uint32_t held;    /* how many of those are placed */
} voter;

/* The voters that hold one chunk. */
typedef struct {
    voter **at;
    uint32_t size;
} backers;

static backers *find_backers(work *w, const history *h, span order, const uint32_t *names) {
    backers *found = NEW(w, backers, order.size);
    uint64_t *requests = NEW(w, uint64_t, (size_t)order.size * VOTERS_A_CHUNK);
    size_t total = 0;
    for (uint32_t i = 0; i < order.size; i++) {
        for (uint64_t entry = h->latest[names[order.at[i]]];
             entry && entry + HISTORY_ENTRIES > h->entry_count && found[i].size < (uint32_t)VOTERS_A_CHUNK;
             entry = h->ring[entry % HISTORY_ENTRIES].previous, found[i].size++)
            requests[total++] = h->ring[entry % HISTORY_ENTRIES].request;
    }
    work_step(w, total);
    size_t slots = 2 * total + 1;
    voter *table = NEW(w, voter, slots), **next = NEW(w, voter *, total);
    for (uint32_t i = 0; i < order.size; i++) {
        found[i].at = next;
        for (uint32_t left = found[i].size; left > 0; left--, requests++) {
            size_t slot = (mix(*requests) >> 32) * slots >> 32;
            while (table[slot].request && table[slot].request != *requests)
                slot = slot + 1 < slots ? slot + 1 : 0;
            table[slot].request = *requests;
            table[slot].overlap++;
            *next++ = &table[slot];
        }
    }
    return found;
}

/* A vote grows with the cube of the overlap, and shrinks for each placed chunk that is lacked. */
static uint64_t count_votes(backers chunk, uint32_t depth) {
    uint64_t votes = 0;
    for (uint32_t i = 0; i < chunk.size; i++) {
        uint64_t overlap = chunk.at[i]->overlap + BASE, lacked = depth - chunk.at[i]->held;
        uint64_t v = 1; for (int q = 0; q < POWER; q++) v *= overlap;
        votes += v << 16 >> MIN(MISS * lacked, 16);
    }
    return votes;
}

void history_arrange(work *w, const history *h, const problem *window, const uint32_t *names,
                     trie_run run) {
    work_mark mark = w->top;
    backers *chunks = find_backers(w, h, (span){run.order, row(window, run.request).size}, names);
    for (uint32_t depth = 0; depth + 1 < run.stop && depth < run.start + MOST_PICKS; depth++) {
        uint32_t best = depth;
        uint64_t best_votes = 0;
        for (uint32_t i = depth; i < run.stop && depth >= run.start; i++) {
            uint64_t votes = count_votes(chunks[i], depth);
            work_step(w, chunks[i].size);
            if (votes > best_votes)
                best = i, best_votes = votes;
        }
        backers winner = chunks[best];
        memmove(chunks + depth + 1, chunks + depth, (best - depth) * sizeof *chunks);
        bring_forward(run.order + depth, run.order[best]);
        for (uint32_t i = 0; i < winner.size; i++)
            winner.at[i]->held++;
    }
    work_release(w, mark);
}
