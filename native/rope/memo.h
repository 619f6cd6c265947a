/* What feeding a subtree did to a builder, by subtree and by the state that it met.
 *
 * Periodic content may never fall back into step with its old cuts, so an edit would rebuild all
 * that follows it. But the same (subtree, state) pairs recur, and each need be worked only once.
 * A memo belongs to one builder. */
#ifndef HROPE_MEMO_H
#define HROPE_MEMO_H

#include "node.h"

typedef struct {
    entry entry;
    unsigned level; /* of the node that it will be a child of */
} memo_push;

typedef struct memo_step {
    struct memo_step *same_bucket;
    memo_push *pushes; /* replayed in order on empty lower levels, they give the state after */
    size_t push_count, push_capacity;
    uint8_t *leaf; /* the unfinished leaf after */
    size_t leaf_size, key_size;
    uint8_t key[]; /* starts with a fingerprint */
} memo_step;

typedef struct {
    memo_step **buckets;
    size_t memory;
} memo;

/* The caller fills in the key. */
memo_step *memo_step_new(size_t key_size);
/* Takes its own reference to the entry's child. */
bool memo_step_push(memo_step *step, const entry *e, unsigned level);
void memo_step_free(memo_step *step);

/* A finished step with the same key. It lasts until the memo is trimmed or cleared. */
const memo_step *memo_find(const memo *m, const memo_step *like);
/* Finishes the step and, on success, takes it over. */
bool memo_add(memo *m, memo_step *step, const uint8_t *leaf, size_t leaf_size);
/* Forgets everything if it has grown too large. */
void memo_trim(memo *m);
void memo_clear(memo *m);

#endif
