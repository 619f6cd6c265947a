/* Every way to make a rope, against a flat buffer and against a fresh build of that buffer. */
#include "harness.h"

enum { VALUES = 3, MAX_STEPS = 24, MAX_EDITS = 6 };

typedef struct {
    hrope *rope; /* NULL after a failed allocation */
    flat flat;
} value;

typedef struct {
    choices c;
    hrope_kind kind;
    store store;
    hrope_source source;
    value values[VALUES];
} script;

static value any_value(script *s) {
    return s->values[choose(&s->c, VALUES)];
}

static void choose_range(script *s, flat f, size_t *start, size_t *stop) {
    *start = flat_boundary(f, &s->c);
    *stop = *start + flat_boundary((flat){f.kind, f.bytes + *start, f.size - *start}, &s->c);
}

static void splice_in_place(flat *f, size_t start, size_t stop, const uint8_t *bytes, size_t size) {
    flat old = *f;
    *f = flat_splice(old, start, stop, bytes, size);
    free(old.bytes);
}

static flat empty(hrope_kind kind) {
    return (flat){kind, malloc(1), 0};
}

static flat copy(flat f) {
    return flat_splice(f, 0, 0, f.bytes, 0);
}

static value build(script *s) {
    flat f = flat_choose(&s->c, s->kind, FLAT_MAX_BYTES);
    return (value){hrope_build(s->kind, f.bytes, f.size), f};
}

static value splice(script *s) {
    value old = any_value(s);
    hrope_unit unit = choose_unit(&s->c, s->kind);
    size_t start, stop;
    choose_range(s, old.flat, &start, &stop);
    uint64_t from = flat_rank(old.flat, start, unit), to = flat_rank(old.flat, stop, unit);
    flat added = flat_choose(&s->c, s->kind, FLAT_MAX_BYTES - old.flat.size);
    value v = {hrope_splice(&s->source, old.rope, from, to - from, unit, added.bytes, added.size),
               flat_splice(old.flat, (size_t)flat_seek(old.flat, from, unit),
                           (size_t)flat_seek(old.flat, to, unit), added.bytes, added.size)};
    free(added.bytes);
    return v;
}

/* Inserts bytes that the rope already has, around some new ones, so that its nodes are reused. */
static value echo(script *s) {
    value old = any_value(s);
    size_t start, stop, from, to;
    choose_range(s, old.flat, &start, &stop);
    choose_range(s, old.flat, &from, &to);
    size_t room = FLAT_MAX_BYTES - (old.flat.size - (stop - start));
    flat part = {s->kind, old.flat.bytes + from, to - from <= room ? to - from : 0};
    flat fresh = flat_choose(&s->c, s->kind, least(room - part.size, LEAF_MAX));
    size_t at = flat_boundary(part, &s->c);
    flat added = flat_splice(part, at, at, fresh.bytes, fresh.size);
    value v = {hrope_splice(&s->source, old.rope, start, stop - start, HROPE_BYTE, added.bytes,
                            added.size),
               flat_splice(old.flat, start, stop, added.bytes, added.size)};
    free(fresh.bytes);
    free(added.bytes);
    return v;
}

static value edit(script *s) {
    value old = any_value(s), v = {NULL, copy(old.flat)};
    flat inserts = empty(s->kind);
    int64_t offsets[MAX_EDITS], deletes[MAX_EDITS], lengths[MAX_EDITS];
    size_t count = choose(&s->c, MAX_EDITS + 1), start, stop;
    for (size_t i = 0; i < count; i++) {
        choose_range(s, v.flat, &start, &stop);
        flat added = flat_choose(&s->c, s->kind, FLAT_MAX_BYTES - v.flat.size);
        offsets[i] = (int64_t)flat_rank(v.flat, start, HROPE_ITEM);
        deletes[i] = (int64_t)flat_rank(v.flat, stop, HROPE_ITEM) - offsets[i];
        lengths[i] = (int64_t)flat_rank(added, added.size, HROPE_ITEM);
        splice_in_place(&v.flat, start, stop, added.bytes, added.size);
        splice_in_place(&inserts, inserts.size, inserts.size, added.bytes, added.size);
        free(added.bytes);
    }
    hrope *added = hrope_build(s->kind, inserts.bytes, inserts.size);
    if (added)
        v.rope = hrope_edit(&s->source, old.rope, added, offsets, deletes, lengths, count);
    hrope_release(added);
    free(inserts.bytes);
    return v;
}

static value repeat(script *s) {
    value old = any_value(s);
    size_t size = old.flat.size, times = choose(&s->c, FLAT_MAX_BYTES / (size + !size) + 1);
    flat f = {s->kind, malloc(times * size + 1), times * size};
    for (size_t at = 0; at < f.size; at += size)
        memcpy(f.bytes + at, old.flat.bytes, size);
    return (value){hrope_repeat(&s->source, old.rope, times), f};
}

static size_t choose_pack_bytes(script *s) {
    return FLAT_MAX_BYTES / 64 + choose(&s->c, FLAT_MAX_BYTES);
}

static bool drain(script *s, hrope_builder *b) {
    hrope_batch *batch = hrope_batch_new();
    bool ok =
        batch && hrope_builder_drain(b, batch) && store_add(&s->store, batch, choose_pack_bytes(s));
    hrope_batch_free(batch);
    size_t count = hrope_builder_frontier(b, NULL);
    uint8_t *fingerprints = malloc(count * FINGERPRINT_SIZE + 1);
    hrope **roots = malloc(count * sizeof *roots + 1);
    REQUIRE(hrope_builder_frontier(b, fingerprints) == count);
    ok = ok && hrope_load_many(&s->source, fingerprints, count, roots);
    for (size_t i = 0; ok && i < count; i++)
        hrope_release(roots[i]);
    free(fingerprints);
    free(roots);
    return ok;
}

/* Ranges and new bytes, fed to one builder that is drained now and then. */
static value assemble(script *s) {
    value v = {NULL, empty(s->kind)};
    hrope_builder *b = hrope_builder_new(s->kind);
    bool ok = b;
    for (uint64_t left = choose(&s->c, 8); ok && left--;) {
        uint64_t action = choose(&s->c, 5);
        size_t size = v.flat.size;
        if (action == 0) {
            ok = drain(s, b);
        } else if (action == 1) {
            flat added = flat_choose(&s->c, s->kind, FLAT_MAX_BYTES - size);
            ok = hrope_builder_write(b, added.bytes, added.size);
            splice_in_place(&v.flat, size, size, added.bytes, added.size);
            free(added.bytes);
        } else {
            value from = any_value(s);
            size_t start = 0, stop = from.flat.size;
            if (action > 2)
                choose_range(s, from.flat, &start, &stop);
            if (size + stop - start > FLAT_MAX_BYTES)
                continue;
            ok = hrope_builder_feed(b, &s->source, from.rope, start, stop, !left);
            splice_in_place(&v.flat, size, size, from.flat.bytes + start, stop - start);
        }
    }
    v.rope = ok ? hrope_builder_finish(b, &s->source) : NULL;
    hrope_builder_free(b);
    return v;
}

/* The short way out must give the nodes that a batch does. */
static bool check_few(script *s, hrope *rope) {
    uint8_t most = (uint8_t)choose(&s->c, 12), *out = malloc(1 + most * 8192u + 8);
    int64_t size = hrope_pack_few(rope, most, s->store.cache, out);
    hrope_batch *batch = size > 0 ? hrope_batch_new() : NULL;
    bool ok = !size || (batch && hrope_batch_add_rope(batch, rope));
    REQUIRE(!ok || !size || (out[0] == hrope_batch_count(batch) && out[0] <= most));
    for (size_t i = 0; ok && size && i < out[0]; i++)
        REQUIRE(batch_find(batch, out + 1 + i * FINGERPRINT_SIZE) == i);
    hrope_batch_free(batch);
    free(out);
    return ok;
}

static value reload(script *s) {
    value old = any_value(s);
    bool ok = store_add_rope(&s->store, old.rope, choose_pack_bytes(s)) && check_few(s, old.rope);
    return (value){ok ? hrope_load(&s->source, old.rope->fingerprint) : NULL, copy(old.flat)};
}

static int flat_order(flat a, flat b, size_t common) {
    if (common == a.size || common == b.size)
        return (a.size > b.size) - (a.size < b.size);
    uint64_t x = 0, y = 0;
    size_t width = a.kind == HROPE_TOKENS ? 4 : 1, start = common / width * width;
    for (size_t i = 0; i < width; i++) {
        x |= (uint64_t)a.bytes[start + i] << 8 * i;
        y |= (uint64_t)b.bytes[start + i] << 8 * i;
    }
    return x > y ? 1 : -1;
}

static bool check_lcp(script *s, value a, value b) {
    hrope_unit unit = choose_unit(&s->c, s->kind);
    int order;
    int64_t length = hrope_lcp(&s->source, a.rope, b.rope, unit, &order);
    if (length < 0)
        return false;
    size_t common = 0;
    while (common < least(a.flat.size, b.flat.size) && a.flat.bytes[common] == b.flat.bytes[common])
        common++;
    REQUIRE(order == flat_order(a.flat, b.flat, common));
    bool open_line = unit == HROPE_LINE && !order && common && a.flat.bytes[common - 1] != '\n';
    REQUIRE((uint64_t)length == flat_rank(a.flat, common, unit) + open_line);
    return true;
}

static bool check(script *s, value v) {
    hrope *fresh = hrope_build(s->kind, v.flat.bytes, v.flat.size);
    if (!fresh)
        return false;
    REQUIRE(same_fingerprint(fresh->fingerprint, v.rope->fingerprint));
    hrope_release(fresh);
    return check_reads(&s->source, v.rope, v.flat, &s->c) && check_lcp(s, v, any_value(s));
}

static void drop(value v) {
    hrope_release(v.rope);
    free(v.flat.bytes);
}

bool run_script(choices c) {
    static value (*const OPERATIONS[])(script *) = {build,    splice, edit, repeat,
                                                    assemble, reload, echo};
    script s = {.c = c};
    s.kind = (hrope_kind)choose(&s.c, 3);
    bool ok = (s.store.cache = hrope_cache_new(choose(&s.c, 256) * (FLAT_MAX_BYTES / 32)));
    s.source = store_source(&s.store);
    for (size_t i = 0; ok && i < VALUES; i++) {
        flat f = empty(s.kind);
        s.values[i] = (value){hrope_build(s.kind, f.bytes, 0), f};
        ok = s.values[i].rope;
    }
    for (size_t step = 0; ok && step < MAX_STEPS && s.c.at < s.c.end; step++) {
        value v = OPERATIONS[choose(&s.c, sizeof OPERATIONS / sizeof *OPERATIONS)](&s);
        ok = v.rope && check(&s, v);
        drop(s.values[step % VALUES]);
        s.values[step % VALUES] = v;
    }
    for (size_t i = 0; i < VALUES; i++)
        drop(s.values[i]);
    store_free(&s.store);
    return ok;
}
