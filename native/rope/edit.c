/* Build, splice, edit and repeat: each a few ranges and bytes fed to a builder. */
#include "reuse.h"

static hrope *finish(hrope_builder *b, hrope_source *source, bool ok) {
    hrope *rope = ok ? hrope_builder_finish(b, source) : NULL;
    hrope_builder_free(b);
    return rope;
}

hrope *hrope_build(hrope_kind kind, const uint8_t *bytes, size_t size) {
    hrope_builder *b = hrope_builder_new(kind);
    return finish(b, NULL, b && hrope_builder_write(b, bytes, size));
}

static bool seek_range(hrope_source *source, hrope *rope, uint64_t offset, uint64_t count,
                       hrope_unit unit, uint64_t *start_bytes, uint64_t *stop_bytes) {
    if (count > UINT64_MAX - offset)
        return hrope_fail(HROPE_OUT_OF_RANGE, UINT64_MAX);
    int64_t start = hrope_seek(source, rope, offset, unit);
    int64_t stop = start < 0 || !count ? start : hrope_seek(source, rope, offset + count, unit);
    *start_bytes = (uint64_t)start;
    *stop_bytes = (uint64_t)stop;
    return stop >= 0;
}

/* A new version resembles what it replaces, and a new record the one before it. Looking costs
 * time in proportion to the insert, whatever the size of the rope. */
static bool expect_repeats(hrope_builder *b, hrope_source *source, hrope *rope, uint64_t start,
                           uint64_t stop, size_t size) {
    if (!source || size < LEAF_MAX)
        return true;
    uint64_t before = least(start, size + size / 4 + LEAF_MAX);
    return reuse_gather(builder_reuse(b), source->cache, as_node(rope), start - before,
                        least(stop, start + 4 * (uint64_t)size));
}

hrope *hrope_splice(hrope_source *source, hrope *rope, uint64_t offset, uint64_t count,
                    hrope_unit unit, const uint8_t *bytes, size_t size) {
    uint64_t start, stop;
    if (!seek_range(source, rope, offset, count, unit, &start, &stop))
        return NULL;
    hrope_builder *b = hrope_builder_new(rope->kind);
    return finish(b, source,
                  b && expect_repeats(b, source, rope, start, stop, size) &&
                      hrope_builder_feed(b, source, rope, 0, start, false) &&
                      hrope_builder_write(b, bytes, size) &&
                      hrope_builder_feed(b, source, rope, stop, rope->counts.bytes, true));
}

static hrope *concatenate(hrope_source *source, hrope *left, hrope *right) {
    hrope_builder *b = hrope_builder_new(left->kind);
    return finish(b, source,
                  b && hrope_builder_feed(b, source, left, 0, left->counts.bytes, false) &&
                      hrope_builder_feed(b, source, right, 0, right->counts.bytes, true));
}

hrope *hrope_repeat(hrope_source *source, hrope *rope, uint64_t times) {
    if (!times || !rope->counts.bytes)
        return hrope_build(rope->kind, (const uint8_t *)"", 0);
    if (times > ROPE_MAX_BYTES / rope->counts.bytes) {
        hrope_fail(HROPE_TOO_LONG, 0);
        return NULL;
    }
    if (times == 1)
        return as_rope(node_retain(as_node(rope)));
    hrope *most = hrope_repeat(source, rope, times % 2 ? times - 1 : times / 2);
    hrope *all = most ? concatenate(source, most, times % 2 ? rope : most) : NULL;
    hrope_release(most);
    return all;
}

/* A list of edits is first reduced to the runs of old and added items that make up its result.
 * Edits never reorder, so two such scripts compose in one pass, and n edits in O(n log n). */

typedef struct {
    bool added;
    uint64_t start, count;
} run;

typedef struct {
    run *runs;
    size_t count;
} script;

typedef struct {
    const int64_t *offsets, *deletes, *lengths;
    uint64_t length, added_so_far; /* as they stand before the next edit */
} edit_list;

static void append(script *s, run next) {
    run *last = s->count ? &s->runs[s->count - 1] : NULL;
    if (last && last->added == next.added && last->start + last->count == next.start)
        last->count += next.count;
    else if (next.count)
        s->runs[s->count++] = next;
}

static bool script_of_one(edit_list *edits, size_t index, script *out) {
    uint64_t offset = (uint64_t)edits->offsets[index], deleted = (uint64_t)edits->deletes[index];
    uint64_t inserted = (uint64_t)edits->lengths[index];
    if (offset > edits->length || deleted > edits->length - offset || inserted > ROPE_MAX_BYTES)
        return hrope_fail(HROPE_OUT_OF_RANGE, index);
    if (!(out->runs = hrope_allocate(3 * sizeof(run))))
        return false;
    append(out, (run){false, 0, offset});
    append(out, (run){true, edits->added_so_far, inserted});
    append(out, (run){false, offset + deleted, edits->length - offset - deleted});
    edits->length += inserted - deleted;
    edits->added_so_far += inserted;
    return true;
}

/* `second` takes its old items from the result of `first`. */
static bool compose(script first, script second, script *out) {
    if (!(out->runs = hrope_allocate((first.count + second.count) * sizeof(run))))
        return false;
    const run *from = first.runs;
    uint64_t from_offset = 0;
    for (size_t i = 0; i < second.count; i++) {
        run wanted = second.runs[i];
        if (wanted.added)
            append(out, wanted);
        while (!wanted.added && wanted.count) {
            while (from_offset + from->count <= wanted.start)
                from_offset += from++->count;
            uint64_t skipped = wanted.start - from_offset;
            uint64_t count = least(wanted.count, from->count - skipped);
            append(out, (run){from->added, from->start + skipped, count});
            wanted.start += count;
            wanted.count -= count;
        }
    }
    return true;
}

static bool script_of(edit_list *edits, size_t start, size_t count, script *out) {
    if (count == 1)
        return script_of_one(edits, start, out);
    script first = {0}, second = {0};
    bool ok = script_of(edits, start, count / 2, &first) &&
              script_of(edits, start + count / 2, count - count / 2, &second) &&
              compose(first, second, out);
    free(first.runs);
    free(second.runs);
    return ok;
}

hrope *hrope_edit(hrope_source *source, hrope *rope, hrope *added, const int64_t *offsets,
                  const int64_t *deletes, const int64_t *lengths, size_t count) {
    if (!count)
        return as_rope(node_retain(as_node(rope)));
    edit_list edits = {offsets, deletes, lengths, rope->counts.items, 0};
    script s = {0};
    hrope_builder *b = script_of(&edits, 0, count, &s) ? hrope_builder_new(rope->kind) : NULL;
    bool ok = b;
    for (size_t i = 0; ok && i < s.count; i++) {
        hrope *from = s.runs[i].added ? added : rope;
        uint64_t start, stop;
        ok =
            seek_range(source, from, s.runs[i].start, s.runs[i].count, HROPE_ITEM, &start, &stop) &&
            hrope_builder_feed(b, source, from, start, stop, i + 1 == s.count);
    }
    free(s.runs);
    return finish(b, source, ok);
}
