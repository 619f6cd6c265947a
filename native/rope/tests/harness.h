/* What the rope's test programs share: a flat oracle, a store in memory, and a script of edits.
 *
 * Threads. A store that nobody adds to may be read by many, each through a source of its own.
 * Ownership. As in rope.h. The harness allocates with malloc, which HROPE_FAULTS never fails.
 * Errors. A wrong answer aborts. `false` means that the rope reported a failed allocation. */
#ifndef HROPE_HARNESS_H
#define HROPE_HARNESS_H

#include <stdio.h>

#include "../node.h"

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0                                                                         \
                 : (fprintf(stderr, "%s:%d: not %s\n", __FILE__, __LINE__, #condition), abort()))

/* Enough for three levels, and in the tiny build for many more. */
enum { FLAT_MAX_BYTES = LEAF_MAX < 100 ? 3000 : 200000 };

/* The choices of one run. Once they are used up, each is 0. */
typedef struct {
    const uint8_t *at, *end;
} choices;

uint64_t choose(choices *c, uint64_t bound);
void fill_random(uint8_t *bytes, size_t size, uint64_t seed);

typedef struct {
    hrope_kind kind;
    uint8_t *bytes;
    size_t size;
} flat;

flat flat_splice(flat f, size_t start, size_t stop, const uint8_t *bytes, size_t size);
/* Whole items, which may be literal, periodic or random, in at most `most_bytes`. */
flat flat_choose(choices *c, hrope_kind kind, size_t most_bytes);
/* The start of some item, or the end. */
size_t flat_boundary(flat f, choices *c);
uint64_t flat_rank(flat f, size_t offset_bytes, hrope_unit unit);
/* -1 if the offset is out of range, or inside an item. */
int64_t flat_seek(flat f, uint64_t offset, hrope_unit unit);
hrope_unit choose_unit(choices *c, hrope_kind kind);

typedef struct {
    uint8_t *body, *fingerprints;
    size_t size, count;
    hrope_pack *pack;
} stored_pack;

typedef struct {
    stored_pack *packs;
    size_t count;
    hrope_cache *cache;
} store;

bool store_add(store *s, const hrope_batch *batch, size_t pack_bytes);
bool store_add_rope(store *s, hrope *rope, size_t pack_bytes);
hrope_source store_source(store *s);
void store_free(store *s);

/* Whether reading, seeking and ranking worked. They must agree with `f`. */
bool check_reads(hrope_source *source, hrope *rope, flat f, choices *c);
/* Runs the operations that `c` spells, on ropes and on flat buffers alike. */
bool run_script(choices c);

#endif
