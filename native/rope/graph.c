/* The graph of a store's nodes, without their content, for gc, verify and stats. */
#include "node.h"

static uint32_t *cell_of(const hrope_graph *g, const uint8_t *fingerprint) {
    for (size_t at = fingerprint_hash(fingerprint, g);; at++) {
        uint32_t *cell = &g->cells[at & (g->cell_count - 1)];
        if (!*cell || same_fingerprint(g->vertices[*cell - 1].fingerprint, fingerprint))
            return cell;
    }
}

static uint32_t intern(hrope_graph *g, const uint8_t *fingerprint) {
    uint32_t *cell = cell_of(g, fingerprint);
    if (!*cell) {
        hrope_vertex *v = &g->vertices[g->vertex_count++];
        memset(v, 0, sizeof *v);
        memcpy(v->fingerprint, fingerprint, FINGERPRINT_SIZE);
        *cell = (uint32_t)g->vertex_count;
    }
    return *cell - 1;
}

void hrope_graph_index(hrope_graph *g) {
    for (size_t i = 0; i < g->vertex_count; i++)
        *cell_of(g, g->vertices[i].fingerprint) = (uint32_t)i + 1;
}

size_t hrope_batch_edges(const hrope_batch *batch) {
    size_t count = 0;
    for (size_t i = 0; i < hrope_batch_count(batch); i++)
        count += batch_node(batch, i)->head.width;
    return count;
}

void hrope_graph_add(hrope_graph *g, const hrope_batch *batch, uint32_t *ids) {
    for (size_t i = 0; i < hrope_batch_count(batch); i++) {
        const node *n = batch_node(batch, i);
        hrope_vertex *v = &g->vertices[ids[i] = intern(g, n->head.fingerprint)];
        if (v->flags & HROPE_SEEN) {
            v->flags |= HROPE_REPEATED;
            continue;
        }
        v->flags |= HROPE_SEEN;
        v->first_edge = g->edge_count;
        v->width = (uint8_t)n->head.width;
        v->leaf_bytes = n->head.level ? 0 : (uint16_t)n->head.counts.bytes;
        v->packed_bytes = (uint16_t)node_packed_bound(n);
        for (size_t k = 0; k < v->width; k++)
            g->edges[g->edge_count++] = intern(g, n->entries[k].fingerprint);
    }
}

typedef struct {
    uint8_t *fingerprints;
    size_t count, capacity;
} wanted_list;

/* Returns whether all of the tree is known. A node too deep for any sound tree counts as lost. */
static bool mark(hrope_graph *g, hrope_vertex *v, unsigned depth, wanted_list *unseen) {
    if (v->flags & HROPE_COMPLETE)
        return true;
    if (v->pass == g->pass || unseen->count == unseen->capacity)
        return false;
    v->pass = g->pass;
    if (depth > LEVELS || (v->flags & (HROPE_SEEN | HROPE_LOST)) == HROPE_LOST) {
        memcpy(g->last_lost, v->fingerprint, FINGERPRINT_SIZE);
        return false;
    }
    if (!(v->flags & HROPE_SEEN)) {
        uint8_t *out = unseen->fingerprints + unseen->count++ * FINGERPRINT_SIZE;
        memcpy(out, v->fingerprint, FINGERPRINT_SIZE);
        return false;
    }
    if (!(v->flags & HROPE_REACHED))
        g->reached_leaf_bytes += v->leaf_bytes;
    v->flags |= HROPE_REACHED;
    bool complete = true;
    for (size_t k = 0; k < v->width; k++)
        complete &= mark(g, &g->vertices[g->edges[v->first_edge + k]], depth + 1, unseen);
    v->flags |= complete ? HROPE_COMPLETE : 0;
    return complete;
}

int64_t hrope_graph_mark(hrope_graph *g, const uint8_t *roots, size_t count, uint8_t *unseen,
                         size_t capacity) {
    wanted_list list = {unseen, 0, capacity};
    bool complete = true;
    g->pass++;
    for (size_t i = 0; i < count; i++)
        complete &= mark(g, &g->vertices[intern(g, roots + i * FINGERPRINT_SIZE)], 0, &list);
    return complete || list.count ? (int64_t)list.count : -1;
}

void hrope_graph_flag(hrope_graph *g, const uint8_t *fingerprints, size_t count, uint8_t flags) {
    for (size_t i = 0; i < count; i++)
        g->vertices[intern(g, fingerprints + i * FINGERPRINT_SIZE)].flags |= flags;
}

void hrope_graph_test(const hrope_graph *g, const uint32_t *ids, size_t count, uint8_t mask,
                      uint8_t flags, uint8_t *matches) {
    for (size_t i = 0; i < count; i++)
        matches[i] = (g->vertices[ids[i]].flags & mask) == flags;
}

void hrope_graph_fingerprints(const hrope_graph *g, const uint32_t *ids, size_t count,
                              uint8_t *fingerprints) {
    for (size_t i = 0; i < count; i++)
        memcpy(fingerprints + i * FINGERPRINT_SIZE, g->vertices[ids[i]].fingerprint,
               FINGERPRINT_SIZE);
}

void hrope_graph_sweep(hrope_graph *g, const uint32_t *ids, size_t count) {
    for (size_t i = 0; i < count; i++) {
        hrope_vertex *v = &g->vertices[ids[i]];
        uint8_t verdict = v->flags & HROPE_REACHED ? HROPE_KEPT : HROPE_DROPPED;
        if (v->flags & verdict)
            continue;
        v->flags |= verdict;
        if (verdict == HROPE_KEPT)
            g->kept_leaf_bytes += v->leaf_bytes;
        else
            g->dropped_nodes++, g->dropped_bytes += v->packed_bytes;
    }
}
