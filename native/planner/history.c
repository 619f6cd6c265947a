#include "history.h"

#include <stdlib.h>

enum {
    VOTERS_A_CHUNK = 32, /* the most recent */
    MOST_PICKS = 32,     /* in one run: few requests would follow further */
    FULL_VOTE = 1 << 16,
    /* Rank has a say worth this many votes, and gives a chunk a chance between these percentages.
     */
    RANK_VOTES = FULL_VOTE / 8,
    FIRST_RANK_CHANCE = 70,
    LAST_RANK_CHANCE = 25,
};

void history_add(work *w, history *h, const problem *window, const uint32_t *names) {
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

/* One chunk of that request, and the voters that hold it. */
typedef struct {
    voter **at;
    uint32_t size;
    bool open; /* it is in the run, and not yet placed */
} candidate;

static candidate *find_voters(work *w, const history *h, span order, const uint32_t *names) {
    candidate *found = NEW(w, candidate, order.size);
    uint64_t *requests = NEW(w, uint64_t, (size_t)order.size *VOTERS_A_CHUNK);
    size_t total = 0;
    for (uint32_t i = 0; i < order.size; i++) {
        for (uint64_t entry = h->latest[names[order.at[i]]];
             entry && entry + HISTORY_ENTRIES > h->entry_count && found[i].size < VOTERS_A_CHUNK;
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

/* A voter that could follow the order so far has the cube of its overlap. One that has all the
 * request's chunks would follow any order, so it has no say. */
static uint64_t vote(const voter *v, uint32_t depth, uint32_t request_size) {
    uint64_t share = 256 * v->overlap / request_size;
    return v->held == depth && v->overlap < request_size ? share * share * share / 256 : 0;
}

static uint64_t count_votes(const candidate *c, uint32_t depth, uint32_t request_size) {
    uint64_t votes = 0;
    for (uint32_t i = 0; i < c->size; i++)
        votes += vote(c->at[i], depth, request_size);
    return votes;
}

static uint32_t rank_of(span given, uint32_t chunk) {
    uint32_t rank = 0;
    while (given.at[rank] != chunk)
        rank++;
    return rank;
}

/* A later request reuses chunks up to the first that it lacks. If it has each with some chance, it
 * reuses most when they go by weight times odds, as in Smith's rule for scheduling. */
static uint32_t elect(const problem *window, span given, const candidate *candidates,
                      uint32_t depth, uint64_t turnout) {
    uint32_t winner = NONE;
    uint64_t best = 0;
    for (uint32_t rank = 0; rank < given.size; rank++) {
        if (!candidates[rank].open)
            continue;
        uint64_t chance =
            FIRST_RANK_CHANCE - (FIRST_RANK_CHANCE - LAST_RANK_CHANCE) * rank / given.size;
        uint64_t ayes =
            count_votes(&candidates[rank], depth, given.size) + RANK_VOTES * chance / 100;
        uint64_t noes = turnout + RANK_VOTES - ayes;
        uint64_t score = (ayes << 16) / noes * window->weights[given.at[rank]];
        if (winner == NONE || score > best) {
            winner = rank;
            best = score;
        }
    }
    return winner;
}

void history_arrange(work *w, const history *h, const problem *window, const uint32_t *names,
                     trie_run run) {
    work_mark mark = w->top;
    span given = row(window, run.request);
    candidate *candidates = find_voters(w, h, given, names);
    for (uint32_t depth = run.start; depth < run.stop; depth++)
        candidates[rank_of(given, run.order[depth])].open = true;
    uint64_t turnout = 0; /* the votes of all who could follow so far */
    for (const candidate *c = candidates; c < candidates + given.size; c++)
        for (uint32_t i = 0; i < c->size; i++)
            turnout += (vote(c->at[i], 0, given.size) + c->at[i]->overlap - 1) / c->at[i]->overlap;

    for (uint32_t depth = 0; depth + 1 < run.stop && depth < run.start + MOST_PICKS; depth++) {
        uint32_t rank = depth < run.start ? rank_of(given, run.order[depth])
                                          : elect(window, given, candidates, depth, turnout);
        work_step(w, (uint64_t)given.size * (depth < run.start ? 1 : VOTERS_A_CHUNK));
        bring_forward(run.order + depth, given.at[rank]);
        candidate *placed = &candidates[rank];
        placed->open = false;
        turnout = count_votes(placed, depth, given.size);
        for (uint32_t i = 0; i < placed->size; i++)
            placed->at[i]->held++;
    }
    work_release(w, mark);
}
