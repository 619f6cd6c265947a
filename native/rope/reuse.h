/* Stored nodes that new content is likely to repeat. A builder that has them compares the new bytes
 * with the leaf that it expects next, and cuts and hashes only where that fails. */
#ifndef HROPE_REUSE_H
#define HROPE_REUSE_H

#include "node.h"

typedef struct {
    hrope_batch *nodes;    /* children before parents, and so leaves in order. NULL for none. */
    size_t expected;       /* the index from which to look for the next leaf */
    const node *last_leaf; /* of the old rope, which no cut ended */
} reuse;

/* Gathers the nodes of that range of `rope` that are cached, each with all that lies below it. */
bool reuse_gather(reuse *r, hrope_cache *cache, node *rope, uint64_t start_bytes,
                  uint64_t stop_bytes);
/* The expected leaf, if `bytes` begin with it. These three lend their result. */
node *reuse_expected_leaf(reuse *r, const uint8_t *bytes, size_t size);
/* The expected inner node, if it has just these children. */
node *reuse_expected_parent(reuse *r, const entry *children, size_t count);
/* The stored twin of `n`, or else `n`. The leaf that follows a twin is expected next. */
node *reuse_twin(reuse *r, node *n);

/* The builder's own, which it frees. */
reuse *builder_reuse(hrope_builder *builder);

#endif
