#include "reuse.h"

typedef enum { NO_MEMORY, PARTLY, WHOLLY } gathered;

static gathered gather(reuse *r, hrope_cache *cache, node *n, uint64_t start, uint64_t stop,
                       bool right_edge) {
    gathered result = n->stored ? WHOLLY : PARTLY;
    uint64_t at = 0;
    for (size_t i = 0; result && i < n->head.width; at += n->entries[i++].counts.bytes) {
        const entry *e = &n->entries[i];
        node *child = NULL;
        if (at < stop && at + e->counts.bytes > start)
            child = e->child ? node_retain(e->child) : cache_find(cache, e->fingerprint);
        gathered below = PARTLY;
        if (child && node_fits(child, e, n->head.kind, n->head.level - 1u))
            below = gather(r, cache, child, start > at ? start - at : 0, stop - at,
                           right_edge && i + 1 == n->head.width);
        node_release(child);
        result = below < result ? below : result;
    }
    if (result != WHOLLY)
        return result;
    if (!batch_add(r->nodes, n))
        return NO_MEMORY;
    if (right_edge && !n->head.level)
        r->last_leaf = batch_node(r->nodes, batch_find(r->nodes, n->head.fingerprint));
    return WHOLLY;
}

bool reuse_gather(reuse *r, hrope_cache *cache, node *rope, uint64_t start_bytes,
                  uint64_t stop_bytes) {
    r->nodes = hrope_batch_new();
    return r->nodes && gather(r, cache, rope, start_bytes, stop_bytes, true) != NO_MEMORY;
}

node *reuse_expected_leaf(reuse *r, const uint8_t *bytes, size_t size) {
    size_t count = r->nodes ? hrope_batch_count(r->nodes) : 0;
    while (r->expected < count && batch_node(r->nodes, r->expected)->head.level)
        r->expected++;
    node *leaf = r->expected < count ? batch_node(r->nodes, r->expected) : NULL;
    if (!leaf || leaf == r->last_leaf || leaf->head.counts.bytes > size ||
        memcmp(leaf_bytes(leaf), bytes, leaf->head.counts.bytes))
        return NULL;
    r->expected++;
    return leaf;
}

node *reuse_expected_parent(reuse *r, const entry *children, size_t count) {
    if (!r->nodes || r->expected >= hrope_batch_count(r->nodes))
        return NULL;
    node *parent = batch_node(r->nodes, r->expected);
    if (parent->head.width != count)
        return NULL;
    for (size_t i = 0; i < count; i++)
        if (!same_fingerprint(parent->entries[i].fingerprint, children[i].fingerprint))
            return NULL;
    r->expected++;
    return parent;
}

node *reuse_twin(reuse *r, node *n) {
    size_t index = r->nodes ? batch_find(r->nodes, n->head.fingerprint) : SIZE_MAX;
    if (index == SIZE_MAX)
        return n;
    if (!n->head.level)
        r->expected = index + 1;
    return batch_node(r->nodes, index);
}
