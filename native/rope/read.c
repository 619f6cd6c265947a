/* Seeking, reading and comparing. */
#include "measure.h"
#include "node.h"

/* A read holds this much of a tree at once, and asks its source for a level of it in one call. */
enum { READ_WINDOW_BYTES = 4 << 20 };

static int64_t failure(hrope_status status, uint64_t detail) {
    hrope_fail(status, detail);
    return -1;
}

/* Swaps the reference to `parent` for one to its child. */
static node *step_down(hrope_source *source, node *parent, size_t index) {
    node *child = node_open_child(source, parent, index);
    node_release(parent);
    return child;
}

/* The first leaf by whose end `*offset` units have passed. Makes `*offset` relative to that leaf,
 * and gives in `*passed` the length, in `passed_unit`, of all before it. */
static node *find_leaf(hrope_source *source, hrope *rope, uint64_t *offset, hrope_unit unit,
                       uint64_t *passed, hrope_unit passed_unit) {
    node *n = node_retain(as_node(rope));
    *passed = 0;
    while (n && n->head.level) {
        size_t i = 0;
        for (; i + 1 < n->head.width && counts_in(&n->entries[i].counts, unit) < *offset; i++) {
            *offset -= counts_in(&n->entries[i].counts, unit);
            *passed += counts_in(&n->entries[i].counts, passed_unit);
        }
        n = step_down(source, n, i);
    }
    return n;
}

int64_t hrope_length(hrope_source *source, hrope *rope, hrope_unit unit) {
    int64_t length = (int64_t)counts_in(&rope->counts, unit);
    if (unit != HROPE_LINE || !rope->counts.bytes)
        return length;
    uint8_t last;
    if (!hrope_read(source, rope, rope->counts.bytes - 1, rope->counts.bytes, &last))
        return -1;
    return length + (last != '\n');
}

int64_t hrope_seek(hrope_source *source, hrope *rope, uint64_t offset, hrope_unit unit) {
    uint64_t total = counts_in(&rope->counts, unit), rest = offset, before;
    if (offset == 0)
        return 0;
    if (offset > total || (offset == total && unit != HROPE_LINE)) {
        int64_t length = hrope_length(source, rope, unit);
        if (length < 0)
            return -1;
        return offset == (uint64_t)length ? (int64_t)rope->counts.bytes
                                          : failure(HROPE_OUT_OF_RANGE, offset);
    }
    if (unit != HROPE_LINE && rope->counts.items == rope->counts.bytes)
        return (int64_t)offset; /* every item is one byte */
    node *leaf = find_leaf(source, rope, &rest, unit, &before, HROPE_BYTE);
    if (!leaf)
        return -1;
    size_t at = measure_seek(rope->kind, leaf_bytes(leaf), &leaf->head.counts, rest, unit);
    node_release(leaf);
    return at == SIZE_MAX ? failure(HROPE_INSIDE_ITEM, offset) : (int64_t)(before + at);
}

/* The whole units in a leaf's first `size` bytes. */
static uint64_t units_before(const node *leaf, size_t size, hrope_unit unit) {
    size = measure_floor(leaf->head.kind, leaf_bytes(leaf), leaf->head.counts.bytes, size);
    hrope_counts counts = measure(leaf->head.kind, leaf_bytes(leaf), size);
    return counts_in(&counts, unit);
}

int64_t hrope_rank(hrope_source *source, hrope *rope, uint64_t offset_bytes, hrope_unit unit) {
    if (offset_bytes > rope->counts.bytes)
        return failure(HROPE_OUT_OF_RANGE, offset_bytes);
    uint64_t passed;
    node *leaf = find_leaf(source, rope, &offset_bytes, HROPE_BYTE, &passed, unit);
    if (!leaf)
        return -1;
    passed += units_before(leaf, offset_bytes, unit);
    node_release(leaf);
    return (int64_t)passed;
}

/* Copies [start, stop) of the content of `count` neighbouring nodes of one level. */
static bool read_level(hrope_source *source, node **nodes, size_t count, uint64_t start,
                       uint64_t stop, uint8_t *out) {
    const hrope *head = &nodes[0]->head;
    if (head->level == 0) {
        for (size_t i = 0; i < count; i++, start = 0) {
            uint64_t size = nodes[i]->head.counts.bytes, end = least(stop, size);
            memcpy(out, leaf_bytes(nodes[i]) + start, end - start);
            out += end - start;
            stop -= end;
        }
        return true;
    }
    size_t capacity = 0, wanted = 0;
    for (size_t i = 0; i < count; i++)
        capacity += nodes[i]->head.width;
    entry *entries = hrope_allocate(capacity * (sizeof(entry) + sizeof(node *)));
    if (!entries)
        return false;
    node **children = (node **)(entries + capacity);
    uint64_t at = 0, skipped = 0;
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < nodes[i]->head.width && at < stop; k++) {
            at += nodes[i]->entries[k].counts.bytes;
            if (at <= start)
                skipped = at;
            else
                entries[wanted++] = nodes[i]->entries[k];
        }
    bool opened = node_open_many(source, entries, wanted, head->kind, head->level - 1u, children);
    bool ok = opened && read_level(source, children, wanted, start - skipped, stop - skipped, out);
    for (size_t i = 0; opened && i < wanted; i++)
        node_release(children[i]);
    free(entries);
    return ok;
}

bool hrope_read(hrope_source *source, hrope *rope, uint64_t start_bytes, uint64_t stop_bytes,
                uint8_t *out) {
    if (start_bytes > stop_bytes || stop_bytes > rope->counts.bytes)
        return hrope_fail(HROPE_OUT_OF_RANGE, stop_bytes);
    node *root = as_node(rope);
    for (uint64_t at = start_bytes; at < stop_bytes; at += READ_WINDOW_BYTES)
        if (!read_level(source, &root, 1, at, least(at + READ_WINDOW_BYTES, stop_bytes),
                        out + (at - start_bytes)))
            return false;
    return true;
}

static int sign(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

/* Adds two leaves' common units to `*common`. Returns their order, or 0 if one begins the other. */
static int compare_leaves(const node *a, const node *b, hrope_unit unit, uint64_t *common) {
    const uint8_t *x = leaf_bytes(a), *y = leaf_bytes(b);
    size_t size = least(a->head.counts.bytes, b->head.counts.bytes), at = 0;
    while (size - at >= 16 && !memcmp(x + at, y + at, 16))
        at += 16;
    while (at < size && x[at] == y[at])
        at++;
    *common += units_before(a, at, unit);
    if (at == size)
        return 0;
    if (a->head.kind == HROPE_TOKENS) /* little-endian: the last byte that differs decides */
        for (at |= 3; x[at] == y[at];)
            at--;
    return sign(x[at], y[at]);
}

/* Equal prefixes are cut alike, so the first difference lies under the first children that differ.
 * Where one node runs out first, its rope has ended. */
int64_t hrope_lcp(hrope_source *source, hrope *a, hrope *b, hrope_unit unit, int *order) {
    if (a->kind != b->kind)
        return failure(HROPE_MIXED_KINDS, 0);
    int unused;
    order = order ? order : &unused;
    *order = 0;
    if (same_fingerprint(a->fingerprint, b->fingerprint))
        return hrope_length(source, a, unit);
    node *x = node_retain(as_node(a)), *y = node_retain(as_node(b));
    uint64_t common = 0;
    while (x && y) {
        if (x->head.level > y->head.level) {
            x = step_down(source, x, 0);
        } else if (y->head.level > x->head.level) {
            y = step_down(source, y, 0);
        } else if (x->head.level == 0) {
            *order = compare_leaves(x, y, unit, &common);
            break;
        } else {
            size_t i = 0, width = least(x->head.width, y->head.width);
            while (i < width &&
                   same_fingerprint(x->entries[i].fingerprint, y->entries[i].fingerprint))
                common += counts_in(&x->entries[i++].counts, unit);
            if (i == width)
                break;
            if ((x = step_down(source, x, i)))
                y = step_down(source, y, i);
        }
    }
    bool ok = x && y;
    node_release(x);
    node_release(y);
    *order = *order ? *order : sign(a->counts.bytes, b->counts.bytes);
    return ok ? (int64_t)common : -1;
}
