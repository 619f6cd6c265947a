#include "forest.h"

static void link_child(forest *f, uint32_t parent, uint32_t child) {
    forest_node *above = &f->nodes[parent], *node = &f->nodes[child];
    node->parent = parent;
    node->previous = NONE;
    node->next = above->child_count++ ? above->first_child : NONE;
    if (node->next != NONE)
        f->nodes[node->next].previous = child;
    above->first_child = child;
}

/* Returns the parent that it had. */
static uint32_t unlink_child(forest *f, uint32_t child) {
    forest_node *node = &f->nodes[child];
    uint32_t parent = node->parent;
    if (node->previous != NONE)
        f->nodes[node->previous].next = node->next;
    else
        f->nodes[parent].first_child = node->next;
    if (node->next != NONE)
        f->nodes[node->next].previous = node->previous;
    f->nodes[parent].child_count--;
    node->parent = NONE;
    return parent;
}

static void recycle(forest *f, uint32_t node) {
    f->nodes[node].next = f->unused;
    f->unused = node;
}

/* Leaves the result in f->common, which `a` may be. */
static span intersect(forest *f, span a, span b) {
    work_step(f->w, a.size + b.size);
    return (span){f->common, intersect_into(f->common, a, b)};
}

static void set_chunks(forest *f, uint32_t index, span chunks) {
    forest_node *node = &f->nodes[index];
    node->chunks = work_grow(f->w, node->chunks, &node->capacity, chunks.size, sizeof(uint32_t));
    memcpy(node->chunks, chunks.at, chunks.size * sizeof(uint32_t));
    node->size = chunks.size;
    node->weight = (int64_t)weigh(f->p, chunks);
}

/* Returns a loose node over two loose nodes that have `common` in common. */
static uint32_t pair(forest *f, uint32_t a, uint32_t b, span common) {
    bool a_fits = a > f->root && f->nodes[a].size == common.size;
    bool b_fits = b > f->root && f->nodes[b].size == common.size;
    if (b_fits && (!a_fits || f->nodes[b].child_count > f->nodes[a].child_count))
        return pair(f, b, a, common);
    if (!a_fits) {
        uint32_t fresh = f->unused == NONE ? f->count++ : f->unused;
        f->unused = f->unused == NONE ? NONE : f->nodes[fresh].next;
        f->nodes[fresh].parent = NONE;
        set_chunks(f, fresh, common);
        link_child(f, fresh, a);
        a = fresh;
    }
    if (!b_fits) {
        link_child(f, a, b);
        return a;
    }
    while (f->nodes[b].child_count > 0) {
        uint32_t child = f->nodes[b].first_child;
        unlink_child(f, child);
        link_child(f, a, child);
    }
    recycle(f, b);
    return a;
}

/* Gives a node all that its children have in common. Returns whether that is more than it had. */
static bool regrow(forest *f, uint32_t index) {
    const forest_node *node = &f->nodes[index];
    span common = forest_chunks(f, node->first_child);
    for (uint32_t child = f->nodes[node->first_child].next;
         child != NONE && common.size > node->size; child = f->nodes[child].next)
        common = intersect(f, common, forest_chunks(f, child));
    if (common.size == node->size)
        return false;
    set_chunks(f, index, common);
    return true;
}

/* Repairs an inner node that lost a child. Returns the node in its place, or NONE if no change. */
static uint32_t repair(forest *f, uint32_t index) {
    if (f->nodes[index].child_count > 1)
        return regrow(f, index) ? index : NONE;
    uint32_t child = f->nodes[index].first_child;
    unlink_child(f, child);
    link_child(f, unlink_child(f, index), child);
    recycle(f, index);
    return child;
}

uint32_t forest_prune(forest *f, uint32_t node) {
    uint32_t parent = unlink_child(f, node);
    uint32_t rest = parent == f->root ? NONE : repair(f, parent);
    if (rest == NONE)
        return parent;
    for (uint32_t above = f->nodes[rest].parent; above != f->root && regrow(f, above);)
        above = f->nodes[above].parent;
    return rest;
}

void forest_graft(forest *f, uint32_t node, uint32_t target) {
    while (target != f->root) {
        uint32_t parent = f->nodes[target].parent;
        uint32_t kept = intersect(f, forest_chunks(f, node), forest_chunks(f, parent)).size;
        span common = intersect(f, forest_chunks(f, node), forest_chunks(f, target));
        bool parent_fits = kept == f->nodes[parent].size;
        if (common.size == kept && (parent_fits || kept == 0)) {
            link_child(f, parent_fits ? parent : f->root, node);
            return;
        }
        unlink_child(f, target);
        node = pair(f, node, target, common);
        if (parent_fits) {
            link_child(f, parent, node);
            return;
        }
        /* The pair leaves the parent, and is in turn paired with what remains of that. */
        uint32_t rest = repair(f, parent);
        target = rest == NONE ? parent : rest;
    }
    link_child(f, f->root, node);
}

forest forest_new(work *w, const problem *p, const merge *merges, uint32_t merge_count) {
    uint32_t root = p->request_count;
    forest f = {w,        p,    NEW(w, forest_node, 2 * (size_t)root + 1),   root,
                root + 1, NONE, NEW(w, uint32_t, (size_t)p->chunk_count + 1)};
    f.nodes[root].parent = NONE;
    for (uint32_t r = 0; r < root; r++) {
        span chunks = row(p, r);
        f.nodes[r].chunks = (uint32_t *)chunks.at;
        f.nodes[r].size = chunks.size;
        f.nodes[r].weight = (int64_t)weigh(p, chunks);
        link_child(&f, root, r);
    }
    uint32_t *top = new_range(w, root); /* of each cluster; NONE once it has nothing in common */
    for (const merge *m = merges; merge_count > 0; m++, merge_count--) {
        uint32_t a = top[m->into], b = top[m->from];
        top[m->into] = NONE;
        if (a == NONE || b == NONE)
            continue;
        span common = intersect(&f, forest_chunks(&f, a), forest_chunks(&f, b));
        if (common.size == 0)
            continue;
        unlink_child(&f, a);
        unlink_child(&f, b);
        link_child(&f, root, top[m->into] = pair(&f, a, b, common));
    }
    return f;
}

uint64_t forest_saving(const forest *f) {
    uint64_t saving = 0;
    for (const forest_node *node = f->nodes + f->root + 1; node < f->nodes + f->count; node++)
        if (node->parent != NONE)
            saving += (node->child_count - 1) * (uint64_t)node->weight;
    return saving;
}

void forest_emit(const forest *f, uint32_t *orders) {
    for (uint32_t r = 0; r < f->root; r++) {
        for (uint32_t at = r; at != f->root; at = f->nodes[at].parent) {
            span own = forest_chunks(f, at), above = forest_chunks(f, f->nodes[at].parent);
            uint32_t *next = orders + f->p->starts[r] + above.size;
            work_step(f->w, own.size + 1);
            const uint32_t *end = next + (own.size - above.size);
            for (uint32_t i = 0, j = 0; next < end; i++) {
                bool is_above = j < above.size && above.at[j] == own.at[i];
                *next = own.at[i];
                next += !is_above;
                j += is_above;
            }
        }
    }
}
