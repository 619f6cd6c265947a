/* The one builder behind every operation. It is fed bytes and old subtrees in order, and keeps an
 * unfinished node at each level. A subtree is taken whole if nothing is unfinished at its level or
 * below, since the same cuts would then be made in it again. Otherwise it is opened. */
#include "cut.h"
#include "measure.h"
#include "memo.h"
#include "reuse.h"

/* Ordinary content is back in step after a node or two a level, and never pays for the memo. */
enum { OPENED_BEFORE_MEMO = 8 };
/* The last byte of a memo key says which sort it is. */
enum { KEY_OF_FEED, KEY_OF_CHILDREN };

struct hrope_builder {
    hrope_kind kind;
    uint64_t total_bytes;
    size_t opened; /* whole subtrees, in this feed */
    memo memo;
    reuse reuse;
    memo_step *recording[LEVELS]; /* the step, if any, that notes what is pushed to each level */
    size_t pending[LEVELS];       /* bytes at level 0, children above it */
    uint8_t leaf[LEAF_CAPACITY];
    entry children[LEVELS][FAN_MAX];
};

/* A range of a subtree. The rope's right edge was ended by the rope and not by a cut, so it can be
 * taken whole only if the new rope ends there too. */
typedef struct {
    const entry *entry;
    unsigned level;
    uint64_t start, stop;
    bool right_edge;
} piece;

hrope_builder *hrope_builder_new(hrope_kind kind) {
    hrope_builder *b = hrope_allocate(sizeof *b);
    if (b) {
        memset(b, 0, offsetof(hrope_builder, leaf));
        b->kind = kind;
    }
    return b;
}

static void discard_level(hrope_builder *b, unsigned level) {
    while (b->pending[level])
        node_release(b->children[level][--b->pending[level]].child);
}

static void discard_pending(hrope_builder *b, unsigned top_level) {
    b->pending[0] = 0;
    for (unsigned level = 1; level <= top_level; level++)
        discard_level(b, level);
}

void hrope_builder_free(hrope_builder *b) {
    if (!b)
        return;
    discard_pending(b, LEVELS - 1);
    memo_clear(&b->memo);
    hrope_batch_free(b->reuse.nodes);
    free(b);
}

reuse *builder_reuse(hrope_builder *b) {
    return &b->reuse;
}

static bool finish_inner(hrope_builder *b, unsigned level);

/* Adds a child to the unfinished node of `level`, with a reference of its own. */
static bool push(hrope_builder *b, unsigned level, const entry *e) {
    if (level >= LEVELS)
        return hrope_fail(HROPE_CORRUPT,
                          0); /* no canonical tree within the size limit is so deep */
    if (b->recording[level] && !memo_step_push(b->recording[level], e, level))
        return false;
    node_retain(e->child);
    b->children[level][b->pending[level]++] = *e;
    return !cut_inner(e, b->pending[level]) || finish_inner(b, level);
}

/* Uses up the caller's reference to `n`, which may be the NULL of a failure. */
static bool push_node(hrope_builder *b, node *n) {
    if (!n)
        return false;
    entry e = entry_of(reuse_twin(&b->reuse, n));
    bool ok = push(b, n->head.level + 1u, &e);
    node_release(n);
    return ok;
}

static bool uses_memo(const hrope_builder *b) {
    return b->opened > OPENED_BEFORE_MEMO;
}

static uint8_t *put_pending_fingerprints(const hrope_builder *b, unsigned level, uint8_t *out) {
    for (size_t i = 0; i < b->pending[level]; i++, out += FINGERPRINT_SIZE)
        memcpy(out, b->children[level][i].fingerprint, FINGERPRINT_SIZE);
    return out;
}

static node *seal_level(hrope_builder *b, unsigned level) {
    node *n = node_inner(b->kind, level, b->children[level], b->pending[level]);
    if (n)
        b->pending[level] = 0;
    return n;
}

/* One wide old node can turn into many narrow new ones that are all alike. */
static node *seal_level_memoised(hrope_builder *b, unsigned level) {
    memo_step *step = memo_step_new(b->pending[level] * FINGERPRINT_SIZE + 1);
    if (!step)
        return NULL;
    *put_pending_fingerprints(b, level, step->key) = KEY_OF_CHILDREN;
    const memo_step *known = memo_find(&b->memo, step);
    if (known) {
        memo_step_free(step);
        discard_level(b, level);
        return node_retain(known->pushes[0].entry.child);
    }
    node *n = seal_level(b, level);
    entry e = n ? entry_of(n) : (entry){0};
    if (n && memo_step_push(step, &e, level + 1) && memo_add(&b->memo, step, b->leaf, 0))
        return n;
    memo_step_free(step);
    node_release(n);
    return NULL;
}

static bool finish_inner(hrope_builder *b, unsigned level) {
    node *known = reuse_expected_parent(&b->reuse, b->children[level], b->pending[level]);
    if (known) {
        discard_level(b, level);
        return push_node(b, node_retain(known));
    }
    return push_node(b, uses_memo(b) ? seal_level_memoised(b, level) : seal_level(b, level));
}

/* Leaves that have been cut, and wait to be hashed together. */
typedef struct {
    size_t count;
    node *leaves[HASHED_TOGETHER];
} leaf_run;

/* Empties the run, even if it fails. */
static bool push_run(hrope_builder *b, leaf_run *run) {
    bool ok = true;
    node_hash_leaves(run->leaves, run->count);
    for (size_t i = 0; i < run->count; i++)
        if (ok)
            ok = push_node(b, run->leaves[i]);
        else
            node_release(run->leaves[i]);
    run->count = 0;
    return ok;
}

static bool write_bytes(hrope_builder *b, const uint8_t *bytes, size_t size) {
    leaf_run run;
    run.count = 0;
    for (size_t misses = 0; size;) {
        node *known = b->pending[0] ? NULL : reuse_expected_leaf(&b->reuse, bytes, size);
        if (known) {
            entry e = entry_of(known);
            if (!push_run(b, &run) || !push(b, 1, &e))
                return false;
            bytes += e.counts.bytes;
            size -= e.counts.bytes;
            misses = 0;
            continue;
        }
        size_t held = b->pending[0], taken = least(size, LEAF_CAPACITY - held);
        const uint8_t *leaf = bytes;
        if (held || size < LEAF_MAX) { /* otherwise a cut is certain, and nothing need be copied */
            memcpy(b->leaf + held, bytes, taken);
            leaf = b->leaf;
        }
        size_t end = cut_leaf(b->kind, leaf, held, held + taken);
        b->pending[0] = end ? 0 : held + taken;
        if (!end)
            break;
        if (!(run.leaves[run.count] = node_unhashed_leaf(b->kind, leaf, end))) {
            push_run(b, &run);
            return false;
        }
        /* Only a leaf's hash can show that reuse is back in step, so there runs start short. */
        size_t longest =
            b->reuse.nodes ? least(1 + misses++ / 4, HASHED_TOGETHER) : HASHED_TOGETHER;
        if (++run.count >= longest && !push_run(b, &run))
            return false;
        bytes += end - held;
        size -= end - held;
    }
    return push_run(b, &run);
}

static bool grow(hrope_builder *b, uint64_t size) {
    if (size > ROPE_MAX_BYTES - b->total_bytes)
        return hrope_fail(HROPE_TOO_LONG, b->total_bytes + size);
    b->total_bytes += size;
    return true;
}

bool hrope_builder_write(hrope_builder *b, const uint8_t *bytes, size_t size) {
    size_t valid = measure_valid(b->kind, bytes, size);
    if (valid < size)
        return hrope_fail(HROPE_BAD_CONTENT, valid);
    b->opened = 0;
    return grow(b, size) && write_bytes(b, bytes, size);
}

static bool feed(hrope_builder *b, hrope_source *source, piece p, bool last);

static bool feed_opened(hrope_builder *b, hrope_source *source, piece p, bool last) {
    node *n = node_open(source, p.entry, b->kind, p.level);
    bool ok = n && (p.level || write_bytes(b, leaf_bytes(n) + p.start, p.stop - p.start));
    uint64_t at = 0;
    for (size_t i = 0; ok && i < n->head.width && at < p.stop; at += n->entries[i++].counts.bytes) {
        uint64_t size = n->entries[i].counts.bytes;
        if (at + size <= p.start)
            continue;
        piece child = {&n->entries[i], p.level - 1, p.start > at ? p.start - at : 0,
                       least(p.stop - at, size), p.right_edge && i + 1 == n->head.width};
        ok = feed(b, source, child, last);
    }
    node_release(n);
    return ok;
}

/* A new step, keyed by the subtree and by all that is unfinished at its level and below. */
static memo_step *step_for(const hrope_builder *b, piece p) {
    size_t size = FINGERPRINT_SIZE + (p.level + 1) * sizeof b->pending[0] + b->pending[0] + 1;
    for (unsigned level = 1; level <= p.level; level++)
        size += b->pending[level] * FINGERPRINT_SIZE;
    memo_step *step = memo_step_new(size);
    if (!step)
        return NULL;
    uint8_t *out = step->key;
    memcpy(out, p.entry->fingerprint, FINGERPRINT_SIZE);
    out += FINGERPRINT_SIZE;
    memcpy(out, b->pending, (p.level + 1) * sizeof b->pending[0]);
    out += (p.level + 1) * sizeof b->pending[0];
    for (unsigned level = 1; level <= p.level; level++)
        out = put_pending_fingerprints(b, level, out);
    memcpy(out, b->leaf, b->pending[0]);
    out[b->pending[0]] = KEY_OF_FEED;
    return step;
}

static bool replay(hrope_builder *b, const memo_step *step, unsigned level) {
    discard_pending(b, level);
    memcpy(b->leaf, step->leaf, b->pending[0] = step->leaf_size);
    for (size_t i = 0; i < step->push_count; i++)
        if (!push(b, step->pushes[i].level, &step->pushes[i].entry))
            return false;
    return true;
}

static bool record(hrope_builder *b, hrope_source *source, piece p, memo_step *step) {
    b->recording[p.level + 1] = step;
    bool ok = feed_opened(b, source, p, false);
    b->recording[p.level + 1] = NULL;
    for (unsigned level = 1; level <= p.level; level++)
        for (size_t i = 0; ok && i < b->pending[level]; i++)
            ok = memo_step_push(step, &b->children[level][i], level);
    return ok && memo_add(&b->memo, step, b->leaf, b->pending[0]);
}

static bool feed_memoised(hrope_builder *b, hrope_source *source, piece p) {
    memo_trim(&b->memo);
    memo_step *step = step_for(b, p);
    if (!step)
        return false;
    const memo_step *known = memo_find(&b->memo, step);
    bool ok = known ? replay(b, known, p.level) : record(b, source, p, step);
    if (known || !ok)
        memo_step_free(step);
    return ok;
}

static bool is_in_step(const hrope_builder *b, unsigned top_level) {
    for (unsigned level = 0; level <= top_level; level++)
        if (b->pending[level])
            return false;
    return true;
}

static bool feed(hrope_builder *b, hrope_source *source, piece p, bool last) {
    bool whole = p.start == 0 && p.stop == p.entry->counts.bytes;
    if (whole && (last || !p.right_edge) && is_in_step(b, p.level))
        return push(b, p.level + 1, p.entry);
    bool recurs = whole && !p.right_edge;
    b->opened += recurs;
    return recurs && uses_memo(b) ? feed_memoised(b, source, p) : feed_opened(b, source, p, last);
}

bool hrope_builder_feed(hrope_builder *b, hrope_source *source, hrope *rope, uint64_t start_bytes,
                        uint64_t stop_bytes, bool last) {
    if (rope->kind != b->kind)
        return hrope_fail(HROPE_MIXED_KINDS, 0);
    if (start_bytes > stop_bytes || stop_bytes > rope->counts.bytes)
        return hrope_fail(HROPE_OUT_OF_RANGE, stop_bytes);
    if (start_bytes == stop_bytes)
        return true;
    entry root = entry_of(as_node(rope));
    if (!b->memo.buckets)
        b->opened = 0;
    return grow(b, stop_bytes - start_bytes) &&
           feed(b, source, (piece){&root, rope->level, start_bytes, stop_bytes, true}, last);
}

bool hrope_builder_drain(hrope_builder *b, hrope_batch *batch) {
    for (unsigned level = LEVELS - 1; level > 0; level--)
        for (size_t i = 0; i < b->pending[level]; i++) {
            node **child = &b->children[level][i].child, *copy;
            if (!*child || (*child)->stored)
                continue;
            if (!hrope_batch_add_rope(batch, as_rope(*child)) || !(copy = node_stored_copy(*child)))
                return false;
            node_release(*child);
            *child = copy;
        }
    memo_clear(&b->memo);
    return true;
}

size_t hrope_builder_frontier(hrope_builder *b, uint8_t *fingerprints) {
    size_t count = 0;
    for (unsigned level = 1; level < LEVELS; count += b->pending[level++])
        if (fingerprints)
            put_pending_fingerprints(b, level, fingerprints + count * FINGERPRINT_SIZE);
    return count;
}

static bool is_top(const hrope_builder *b, unsigned level) {
    while (++level < LEVELS)
        if (b->pending[level])
            return false;
    return true;
}

hrope *hrope_builder_finish(hrope_builder *b, hrope_source *source) {
    if (is_top(b, 0))
        return as_rope(node_leaf(b->kind, b->leaf, b->pending[0]));
    if (b->pending[0] && !push_node(b, node_leaf(b->kind, b->leaf, b->pending[0])))
        return NULL;
    unsigned level = 1;
    for (; b->pending[level] != 1 || !is_top(b, level); level++)
        if (b->pending[level] && !finish_inner(b, level))
            return NULL;
    /* A right edge that was taken whole may be a chain of only children, which no root is. */
    node *root = node_open(source, &b->children[level][0], b->kind, level - 1);
    while (root && root->head.width == 1) {
        node *child = node_open_child(source, root, 0);
        node_release(root);
        root = child;
    }
    return as_rope(root);
}
