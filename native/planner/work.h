/* The scratch memory and step count of one call, and the small tools that every kernel uses.
 *
 * Threads: a `work` belongs to the thread that made it.
 *
 * Ownership: memory from work_alloc dies at work_release to an earlier mark, or when the call ends.
 * A function that takes a `work` may not return: on failure it jumps back to WORK_RUN. So it must
 * hold nothing but the work's memory, and leave lasting state sound.
 */
#ifndef HPLAN_WORK_H
#define HPLAN_WORK_H

#include "hplan.h"

#include <setjmp.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#define NONE UINT32_MAX
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

typedef struct work_block work_block;

typedef struct {
    work_block *block;
    size_t used;
} work_mark;

typedef struct {
    work_mark top;
    uint64_t steps;
    uint64_t next_poll;
    hplan_flag *stop;
    hplan_status status;
    jmp_buf escape;
} work;

/* The body of a public function: runs `statement` with a `work *w`, and returns the status. */
#define WORK_RUN(stop, statement)                                                                  \
    work *const w = work_new(stop);                                                                \
    if (!w)                                                                                        \
        return HPLAN_NO_MEMORY;                                                                    \
    if (!setjmp(w->escape))                                                                        \
        statement;                                                                                 \
    return work_end(w)

work *work_new(hplan_flag *stop);
hplan_status work_end(work *w);
_Noreturn void work_fail(work *w, hplan_status status);
void work_poll(work *w);

static inline void work_step(work *w, uint64_t steps) {
    if ((w->steps += steps) >= w->next_poll)
        work_poll(w);
}

/* Zeroed memory. */
void *work_alloc(work *w, size_t count, size_t size);
#define NEW(w, type, count) ((type *)work_alloc(w, count, sizeof(type)))
void work_release(work *w, work_mark mark);

/* Returns `items`, or a larger copy that has room for `needed`. */
void *work_grow(work *w, void *items, uint32_t *capacity, size_t needed, size_t size);

/* Likewise for memory that outlives the call, which the caller frees. The new room is zeroed, and
 * stops at `most` items. */
void *grow_lasting(work *w, void *items, uint32_t *capacity, size_t needed, size_t most,
                   size_t size);

/* All lasting and scratch memory comes through this, so that tests can make it fail. */
extern void *(*hplan_realloc)(void *memory, size_t size);

uint32_t *new_filled(work *w, size_t count, uint32_t value);
uint32_t *new_range(work *w, uint32_t count);

/* Moves an item, which must be there, to the front. The others keep their order. */
void bring_forward(uint32_t *items, uint32_t item);

/* A stable sort. */
typedef bool (*precedes)(const void *context, uint32_t a, uint32_t b);
void sort_by(work *w, uint32_t *items, uint32_t count, precedes before, const void *context);
/* For sort_by, where the context is an array of uint64_t keys. */
bool larger_key(const void *keys, uint32_t a, uint32_t b);

/* An item with a key, for a sort that compares nothing and is several times as fast. */
typedef struct {
    uint32_t key, item;
} keyed;

/* Stable, and from the smallest key. It overwrites `spare`, which is as long as `items`. */
void sort_keyed(work *w, keyed *items, keyed *spare, uint32_t count);

/* Keys that change, and the item with the largest: the lowest on a tie. Keys start at 0. */
typedef struct {
    uint32_t leaves;
    uint32_t *winners;
    uint64_t *keys;
} ranking;

ranking ranking_new(work *w, uint32_t count);
void ranking_set(ranking *r, uint32_t item, uint64_t key);
static inline uint32_t ranking_top(const ranking *r) {
    return r->winners[1];
}

/* The finaliser of SplitMix64, as a hash and as a generator. */
static inline uint64_t mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9u;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebu;
    return x ^ (x >> 31);
}

#endif
