/* A hierarchy over the requests of a problem whose rows are sorted.
 *
 * Node r is request r. Each inner node has at least two children, and holds the chunks common to
 * them. Nodes with nothing in common hang from the root, so no path is much longer than a request.
 *
 * Threads and ownership: as in work.h. An inner node's number dies when the forest next changes.
 */
#ifndef HPLAN_FOREST_H
#define HPLAN_FOREST_H

#include "problem.h"

typedef struct {
    uint32_t *chunks; /* sorted */
    uint32_t size, capacity;
    uint32_t parent; /* NONE for the root, and for a node that is pruned or unused */
    uint32_t first_child, child_count;
    uint32_t previous, next;
    int64_t weight;
} forest_node;

typedef struct {
    work *w;
    const problem *p;
    forest_node *nodes;
    uint32_t root;   /* the first number after the requests */
    uint32_t count;  /* numbers used so far */
    uint32_t unused; /* a list through `next` */
    uint32_t *common;
} forest;

/* A step of a binary hierarchy: the cluster named by request `from` joins that named by `into`. */
typedef struct {
    uint32_t into, from;
} merge;

forest forest_new(work *w, const problem *p, const merge *merges, uint32_t merge_count);

static inline span forest_chunks(const forest *f, uint32_t node) {
    return (span){f->nodes[node].chunks, f->nodes[node].size};
}

/* Takes a subtree out, and returns the node where grafting it would undo that. */
uint32_t forest_prune(forest *f, uint32_t node);

/* Pairs a pruned subtree with `target`, whose ancestors lose the chunks that the subtree lacks.
 * Grafted at the root, it stands alone. */
void forest_graft(forest *f, uint32_t node, uint32_t target);

/* The weight that the hierarchy saves against no sharing. */
uint64_t forest_saving(const forest *f);

/* Writes each request's chunks in the order in which they become common. */
void forest_emit(const forest *f, uint32_t *orders);

#endif
