/* Nodes, and what the files of the rope share. Private: rope.h has the rules.
 *
 * A node is immutable once sealed, and counts its references. An entry owns a reference to its
 * child, or has none and must go to a source for it. */
#ifndef HROPE_NODE_H
#define HROPE_NODE_H

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "rope.h"

#ifdef HROPE_TINY /* for tests: short strings make deep trees */
enum { LEAF_MIN = 4, LEAF_MAX = 16, LEAF_CUT_BITS = 2 };
enum { FAN_MIN = 2, FAN_MAX = 5, FAN_CUT_MASK = 1, LEVELS = 40 };
#else
enum { LEAF_MIN = 512, LEAF_MAX = 4096, LEAF_CUT_BITS = 9 };
enum { FAN_MIN = 8, FAN_MAX = 96, FAN_CUT_MASK = 15, LEVELS = 12 };
#endif

enum {
    TREE_SCHEME = 1,
    HEADER_SIZE = 3,
    FINGERPRINT_SIZE = 32,
    LEAF_CAPACITY = LEAF_MAX + 3, /* a cut waits for the end of its character */
    VARINT_CAPACITY = 6,
    HASHED_TOGETHER = 128,
    ENTRY_CAPACITY = FINGERPRINT_SIZE + 4 * VARINT_CAPACITY,
};

#define ROPE_MAX_BYTES (UINT64_C(64) << 30)

typedef struct node node;

typedef struct {
    uint8_t fingerprint[FINGERPRINT_SIZE];
    hrope_counts counts;
    node *child;
} entry;

struct node {
    hrope head;
    atomic_size_t references;
    bool stored;        /* it and all below it are in the store; it points to no child */
    bool recently_used; /* this and the next two are its cache's, under that cache's lock */
    node *same_bucket, *newer;
    entry entries[]; /* in a leaf: the header and the bytes, as they are hashed */
};

extern _Thread_local hrope_work hrope_tally;
extern _Thread_local hrope_error hrope_failure;

static inline node *as_node(hrope *rope) {
    return (node *)rope;
}

static inline hrope *as_rope(node *n) {
    return (hrope *)n;
}

static inline const uint8_t *leaf_bytes(const node *leaf) {
    return (const uint8_t *)leaf->entries + HEADER_SIZE;
}

static inline node *node_retain(node *n) {
    if (n)
        atomic_fetch_add_explicit(&n->references, 1, memory_order_relaxed);
    return n;
}

static inline void node_release(node *n) {
    hrope_release(as_rope(n));
}

/* An entry that borrows `n`. */
static inline entry entry_of(node *n) {
    entry e = {.counts = n->head.counts, .child = n};
    memcpy(e.fingerprint, n->head.fingerprint, FINGERPRINT_SIZE);
    return e;
}

static inline bool same_fingerprint(const uint8_t *a, const uint8_t *b) {
    return memcmp(a, b, FINGERPRINT_SIZE) == 0;
}

static inline bool node_fits(const node *n, const entry *e, unsigned kind, unsigned level) {
    return n->head.kind == kind && n->head.level == level &&
           !memcmp(&n->head.counts, &e->counts, sizeof e->counts);
}

/* Spreads fingerprints over a table. The table's address salts it against crafted collisions. */
static inline size_t fingerprint_hash(const uint8_t *fingerprint, const void *table) {
    uint64_t word;
    memcpy(&word, fingerprint + 8, sizeof word);
    return (size_t)(((word ^ (uintptr_t)table) * UINT64_C(0x9e3779b97f4a7c15)) >> 32);
}

static inline uint64_t least(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint8_t *put_varint(uint8_t *out, uint64_t value) {
    for (; value >= 128; value >>= 7)
        *out++ = (uint8_t)(value | 128);
    *out++ = (uint8_t)value;
    return out;
}

static inline bool hrope_fail(hrope_status status, uint64_t detail) {
    hrope_failure = (hrope_error){status, detail};
    return false;
}

/* realloc and calloc, which record their failure. */
void *hrope_resize(void *memory, size_t size);
void *hrope_zeroed(size_t count, size_t size);

static inline void *hrope_allocate(size_t size) {
    return hrope_resize(NULL, size);
}

node *node_leaf(hrope_kind kind, const uint8_t *bytes, size_t size);
/* The same in two steps, which is faster for many: up to HASHED_TOGETHER of them. */
node *node_unhashed_leaf(hrope_kind kind, const uint8_t *bytes, size_t size);
void node_hash_leaves(node *const *leaves, size_t count);
/* On success the node has taken over the entries' references. */
node *node_inner(hrope_kind kind, unsigned level, const entry *entries, size_t count);
/* A copy that is marked stored, and points to no child. */
node *node_stored_copy(const node *n);
size_t node_memory(const node *n);
uint8_t *entry_encode(uint8_t *out, const entry *e);

/* A reference to the node behind each entry, checked against it. All, or none. */
bool node_open_many(hrope_source *source, const entry *entries, size_t count, unsigned kind,
                    unsigned level, node **out);
node *node_open(hrope_source *source, const entry *e, unsigned kind, unsigned level);

static inline node *node_open_child(hrope_source *source, const node *parent, size_t index) {
    return node_open(source, &parent->entries[index], parent->head.kind, parent->head.level - 1u);
}

/* Both leave the caller's references as they are. */
node *cache_find(hrope_cache *cache, const uint8_t *fingerprint);
void cache_keep(hrope_cache *cache, node *stored);

bool batch_add(hrope_batch *batch, node *n);
node *batch_node(const hrope_batch *batch, size_t index);
/* The index of that node, or SIZE_MAX. */
size_t batch_find(const hrope_batch *batch, const uint8_t *fingerprint);
size_t node_packed_bound(const node *n);

#endif
