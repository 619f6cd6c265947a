/* Getting nodes: from memory, from the cache, or from the host. */
#include "node.h"

static void release_all(node **nodes, size_t count) {
    for (size_t i = 0; i < count; i++)
        node_release(nodes[i]);
}

/* Asks the host, in one call, for the `missing` nodes that `out` lacks. */
static bool fetch(hrope_source *source, const uint8_t *fingerprints, size_t stride, size_t count,
                  size_t missing, node **out) {
    if (!source->fetch)
        return hrope_fail(HROPE_NOT_CACHED, 0);
    hrope **found = hrope_zeroed(missing, sizeof *found + FINGERPRINT_SIZE);
    if (!found)
        return false;
    uint8_t *wanted = (uint8_t *)(found + missing);
    for (size_t i = 0, k = 0; i < count; i++)
        if (!out[i])
            memcpy(wanted + k++ * FINGERPRINT_SIZE, fingerprints + i * stride, FINGERPRINT_SIZE);
    bool ok = source->fetch(source->host, wanted, missing, found);
    for (size_t i = 0, k = 0; i < count; i++)
        if (!out[i] && !(out[i] = as_node(found[k++])))
            ok = false;
    free(found);
    return ok || hrope_fail(HROPE_HOST_FAILED, 0);
}

/* Fills the NULLs of `out`, or releases all of it. Fingerprint i is at `i * stride`. */
static bool fill(hrope_source *source, const uint8_t *fingerprints, size_t stride, size_t count,
                 node **out) {
    size_t missing = 0;
    for (size_t i = 0; i < count; i++) {
        if (!out[i] && source)
            out[i] = cache_find(source->cache, fingerprints + i * stride);
        missing += !out[i];
    }
    if (!missing || (source ? fetch(source, fingerprints, stride, count, missing, out)
                            : hrope_fail(HROPE_CORRUPT, 0)))
        return true;
    release_all(out, count);
    return false;
}

bool node_open_many(hrope_source *source, const entry *entries, size_t count, unsigned kind,
                    unsigned level, node **out) {
    hrope_tally.visited += count;
    for (size_t i = 0; i < count; i++)
        out[i] = node_retain(entries[i].child);
    if (!fill(source, (const uint8_t *)entries, sizeof(entry), count, out))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!node_fits(out[i], &entries[i], kind, level)) {
            release_all(out, count);
            return hrope_fail(HROPE_CORRUPT, 0);
        }
    }
    return true;
}

node *node_open(hrope_source *source, const entry *e, unsigned kind, unsigned level) {
    node *n;
    return node_open_many(source, e, 1, kind, level, &n) ? n : NULL;
}

bool hrope_load_many(hrope_source *source, const uint8_t *fingerprints, size_t count,
                     hrope **ropes) {
    node **nodes = hrope_zeroed(count, sizeof *nodes);
    bool ok = nodes && fill(source, fingerprints, FINGERPRINT_SIZE, count, nodes);
    for (size_t i = 0; ok && i < count; i++)
        ropes[i] = as_rope(nodes[i]);
    free(nodes);
    return ok;
}

hrope *hrope_load(hrope_source *source, const uint8_t *fingerprint) {
    node *n = NULL;
    return fill(source, fingerprint, 0, 1, &n) ? as_rope(n) : NULL;
}

hrope *hrope_child(hrope_source *source, hrope *rope, size_t index) {
    if (index < rope->width)
        return as_rope(node_open_child(source, as_node(rope), index));
    hrope_fail(HROPE_OUT_OF_RANGE, index);
    return NULL;
}

void hrope_children(hrope *rope, uint8_t *fingerprints, hrope_counts *counts) {
    for (size_t i = 0; i < rope->width; i++) {
        const entry *e = &as_node(rope)->entries[i];
        memcpy(fingerprints + i * FINGERPRINT_SIZE, e->fingerprint, FINGERPRINT_SIZE);
        counts[i] = e->counts;
    }
}
