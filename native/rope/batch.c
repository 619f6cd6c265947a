/* A list of distinct nodes, with an open-addressed table to find them by fingerprint. */
#include "node.h"

struct hrope_batch {
    node **nodes;
    size_t *table; /* 2 * capacity cells, each an index into nodes plus one, or 0 */
    size_t count, capacity;
};

hrope_batch *hrope_batch_new(void) {
    return hrope_zeroed(1, sizeof(hrope_batch));
}

void hrope_batch_free(hrope_batch *batch) {
    if (!batch)
        return;
    for (size_t i = 0; i < batch->count; i++)
        node_release(batch->nodes[i]);
    free(batch->nodes);
    free(batch->table);
    free(batch);
}

static size_t *cell_of(const hrope_batch *batch, const uint8_t *fingerprint) {
    for (size_t at = fingerprint_hash(fingerprint, batch);; at++) {
        size_t *cell = &batch->table[at & (2 * batch->capacity - 1)];
        if (!*cell || same_fingerprint(batch->nodes[*cell - 1]->head.fingerprint, fingerprint))
            return cell;
    }
}

static void reindex(hrope_batch *batch) {
    if (batch->table)
        memset(batch->table, 0, 2 * batch->capacity * sizeof *batch->table);
    for (size_t i = 0; i < batch->count; i++)
        *cell_of(batch, batch->nodes[i]->head.fingerprint) = i + 1;
}

static bool grow(hrope_batch *batch) {
    size_t capacity = batch->capacity ? 4 * batch->capacity : 16;
    node **nodes = hrope_resize(batch->nodes, capacity * sizeof *nodes);
    if (!nodes)
        return false;
    batch->nodes = nodes;
    size_t *table = hrope_resize(batch->table, 2 * capacity * sizeof *table);
    if (!table)
        return false;
    batch->table = table;
    batch->capacity = capacity;
    reindex(batch);
    return true;
}

size_t batch_find(const hrope_batch *batch, const uint8_t *fingerprint) {
    return batch->count ? *cell_of(batch, fingerprint) - 1 : SIZE_MAX;
}

bool batch_add(hrope_batch *batch, node *n) {
    if (batch->count == batch->capacity && !grow(batch))
        return false;
    size_t *cell = cell_of(batch, n->head.fingerprint);
    if (!*cell) {
        batch->nodes[batch->count++] = node_retain(n);
        *cell = batch->count;
    }
    return true;
}

bool hrope_batch_add_rope(hrope_batch *batch, hrope *rope) {
    node *n = as_node(rope);
    if (!n || n->stored || batch_find(batch, rope->fingerprint) != SIZE_MAX)
        return true;
    for (size_t i = 0; i < rope->width; i++)
        if (!hrope_batch_add_rope(batch, as_rope(n->entries[i].child)))
            return false;
    return batch_add(batch, n);
}

bool hrope_batch_add_root(hrope_batch *batch, hrope *rope) {
    return batch_add(batch, as_node(rope));
}

size_t hrope_batch_count(const hrope_batch *batch) {
    return batch->count;
}

node *batch_node(const hrope_batch *batch, size_t index) {
    return batch->nodes[index];
}

hrope *hrope_batch_get(const hrope_batch *batch, size_t index) {
    if (index < batch->count)
        return as_rope(node_retain(batch->nodes[index]));
    hrope_fail(HROPE_OUT_OF_RANGE, index);
    return NULL;
}

uint64_t hrope_batch_size(const hrope_batch *batch) {
    uint64_t size = 0;
    for (size_t i = 0; i < batch->count; i++)
        size += node_packed_bound(batch->nodes[i]);
    return size;
}

void hrope_batch_fingerprints(const hrope_batch *batch, uint8_t *fingerprints) {
    for (size_t i = 0; i < batch->count; i++)
        memcpy(fingerprints + i * FINGERPRINT_SIZE, batch->nodes[i]->head.fingerprint,
               FINGERPRINT_SIZE);
}

bool hrope_batch_add_some(hrope_batch *batch, const hrope_batch *other, const uint8_t *wanted) {
    for (size_t i = 0; i < other->count; i++)
        if (wanted[i] && !batch_add(batch, other->nodes[i]))
            return false;
    return true;
}

bool hrope_batch_group(hrope_batch *batch) {
    node **grouped = hrope_allocate(batch->capacity * sizeof *grouped);
    if (!grouped)
        return false;
    for (size_t level = 0, count = 0; count < batch->count; level++)
        for (size_t i = 0; i < batch->count; i++)
            if (batch->nodes[i]->head.level == level)
                grouped[count++] = batch->nodes[i];
    free(batch->nodes);
    batch->nodes = grouped;
    reindex(batch);
    return true;
}
