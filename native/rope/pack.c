/* The stored form of nodes. A child in the same pack is written as its slot number, and its
 * fingerprint comes back by hashing it. The decoder trusts no length, count or slot. */
#include "measure.h"
#include "node.h"

enum { PACK_MAX_NODES = 65535, KIND_SHIFT = 6, LEVEL_MASK = 63 };

enum { UNNAMED, BEING_NAMED, NAMED };

/* A slot that was decoded once keeps its name, so that other parents need not hash it again. */
typedef struct {
    const uint8_t *payload;
    uint32_t size;
    uint8_t kind, level;
    _Atomic uint8_t naming;
    entry name;
} slot;

struct hrope_pack {
    size_t count;
    slot slots[];
};

size_t node_packed_bound(const node *n) {
    return 1 + VARINT_CAPACITY +
           (n->head.level ? n->head.width * (1u + ENTRY_CAPACITY) : n->head.counts.bytes);
}

size_t hrope_pack_plan(const hrope_batch *batch, size_t start, size_t target_bytes, size_t *stop) {
    size_t size = VARINT_CAPACITY, last = least(hrope_batch_count(batch), start + PACK_MAX_NODES);
    for (*stop = start; *stop < last && (*stop == start || size < target_bytes);)
        size += node_packed_bound(batch_node(batch, (*stop)++));
    return size;
}

static uint8_t *encode_children(const hrope_batch *batch, size_t start, size_t index,
                                uint8_t *out) {
    const node *n = batch_node(batch, index);
    for (size_t i = 0; i < n->head.width; i++) {
        size_t child = batch_find(batch, n->entries[i].fingerprint);
        /* A slot can't say that a damaged entry disagrees with its child. */
        if (child >= start && child < index &&
            node_fits(batch_node(batch, child), &n->entries[i], n->head.kind, n->head.level - 1u))
            out = put_varint(out, child - start + 1);
        else
            out = entry_encode(put_varint(out, 0), &n->entries[i]);
    }
    return out;
}

size_t hrope_pack_encode(const hrope_batch *batch, size_t start, size_t stop, uint8_t *out) {
    uint8_t children[FAN_MAX * (1 + ENTRY_CAPACITY)], *at = put_varint(out, stop - start);
    for (size_t index = start; index < stop; index++) {
        const node *n = batch_node(batch, index);
        size_t size = n->head.level
                          ? (size_t)(encode_children(batch, start, index, children) - children)
                          : n->head.counts.bytes;
        *at++ = (uint8_t)(n->head.kind << KIND_SHIFT | n->head.level);
        at = put_varint(at, size);
        memcpy(at, n->head.level ? children : leaf_bytes(n), size);
        at += size;
    }
    return (size_t)(at - out);
}

/* Counts up to just past `most`, a node that stands in two places twice. */
static size_t count_unstored(const node *n, size_t most) {
    size_t count = n && !n->stored;
    for (size_t i = 0; count && i < n->head.width && count <= most; i++)
        count += count_unstored(n->entries[i].child, most - count);
    return count;
}

int64_t hrope_pack_few(hrope *rope, uint8_t most, hrope_cache *cache, uint8_t *out) {
    if (count_unstored(as_node(rope), most) > most)
        return 0;
    hrope_batch *batch = hrope_batch_new();
    int64_t size = -1;
    if (batch && hrope_batch_add_rope(batch, rope)) {
        size_t count = hrope_batch_count(batch), head = 1 + count * FINGERPRINT_SIZE;
        out[0] = (uint8_t)count;
        hrope_batch_fingerprints(batch, out + 1);
        size = (int64_t)(head + hrope_pack_encode(batch, 0, count, out + head));
        hrope_cache_adopt(cache, batch);
    }
    hrope_batch_free(batch);
    return size;
}

typedef struct {
    const uint8_t *at, *end;
} reader;

static bool take(reader *r, size_t size, const uint8_t **bytes) {
    if (size > (size_t)(r->end - r->at))
        return hrope_fail(HROPE_CORRUPT, 0);
    *bytes = r->at;
    r->at += size;
    return true;
}

static bool take_varint(reader *r, uint64_t most, uint64_t *value) {
    const uint8_t *byte;
    *value = 0;
    for (unsigned i = 0; i < VARINT_CAPACITY && take(r, 1, &byte); i++) {
        *value |= (uint64_t)(*byte & 127) << 7 * i;
        if (*byte < 128)
            return *value <= most || hrope_fail(HROPE_CORRUPT, 0);
    }
    return hrope_fail(HROPE_CORRUPT, 0);
}

static bool take_slot(reader *r, slot *s) {
    const uint8_t *tag;
    uint64_t size;
    if (!take(r, 1, &tag) || !take_varint(r, UINT32_MAX, &size))
        return false;
    s->size = (uint32_t)size;
    s->kind = *tag >> KIND_SHIFT;
    s->level = *tag & LEVEL_MASK;
    return take(r, size, &s->payload);
}

/* A slot whose frame is broken ends the pack: those before it are still served. */
hrope_pack *hrope_pack_open(const uint8_t *body, size_t size) {
    reader r = {body, body + size};
    uint64_t count;
    if (!take_varint(&r, PACK_MAX_NODES, &count))
        return NULL;
    hrope_pack *pack = hrope_zeroed(1, sizeof *pack + count * sizeof(slot));
    if (!pack)
        return NULL;
    pack->count = count;
    size_t framed = 0;
    while (framed < count && take_slot(&r, &pack->slots[framed]))
        framed++;
    while (framed < count)
        pack->slots[framed++].level = LEVELS;
    return pack;
}

size_t hrope_pack_memory(const hrope_pack *pack) {
    return sizeof *pack + pack->count * sizeof(slot);
}

void hrope_pack_free(hrope_pack *pack) {
    free(pack);
}

/* `cache`, unless NULL, gets each node that is decoded. */
typedef struct {
    hrope_pack *pack;
    hrope_cache *cache;
} decoder;

static node *decode(decoder d, size_t index);
static bool name_leaves(decoder d, const size_t *indexes, size_t count);

static bool is_named(slot *s) {
    return atomic_load_explicit(&s->naming, memory_order_acquire) == NAMED;
}

static bool take_name(decoder d, size_t index, entry *e) {
    if (is_named(&d.pack->slots[index])) {
        *e = d.pack->slots[index].name;
        return true;
    }
    node *n = decode(d, index);
    if (!n)
        return false;
    *e = entry_of(n);
    node_release(n);
    return true;
}

static bool take_entry(decoder d, reader *r, size_t parent_index, entry *e) {
    uint64_t reference;
    if (!take_varint(r, parent_index, &reference))
        return false;
    if (reference) {
        const slot *parent = &d.pack->slots[parent_index], *s = &d.pack->slots[reference - 1];
        if (s->kind != parent->kind || s->level + 1 != parent->level)
            return hrope_fail(HROPE_CORRUPT, 0);
        if (!take_name(d, reference - 1, e))
            return false;
    } else {
        const uint8_t *fingerprint;
        hrope_counts *c = &e->counts;
        if (!take(r, FINGERPRINT_SIZE, &fingerprint) ||
            !take_varint(r, ROPE_MAX_BYTES, &c->bytes) || !take_varint(r, c->bytes, &c->items) ||
            !take_varint(r, c->bytes, &c->utf16) || !take_varint(r, c->bytes, &c->newlines))
            return false;
        memcpy(e->fingerprint, fingerprint, FINGERPRINT_SIZE);
    }
    e->child = NULL;
    return e->counts.bytes > 0 || hrope_fail(HROPE_CORRUPT, 0);
}

static node *corrupt(void) {
    hrope_fail(HROPE_CORRUPT, 0);
    return NULL;
}

/* Names the leaves that a node of level 1 has in this pack. Damage is left for decoding to find. */
static bool name_children(decoder d, size_t index) {
    const slot *s = &d.pack->slots[index];
    reader r = {s->payload, s->payload + s->size};
    size_t indexes[FAN_MAX], count = 0;
    const uint8_t *fingerprint;
    for (uint64_t value; r.at < r.end && count < FAN_MAX && take_varint(&r, index, &value);) {
        if (value)
            indexes[count++] = value - 1;
        else if (take(&r, FINGERPRINT_SIZE, &fingerprint))
            for (int i = 0; i < 4; i++)
                take_varint(&r, ROPE_MAX_BYTES, &value);
    }
    return name_leaves(d, indexes, count);
}

static node *decode_inner(decoder d, size_t index) {
    const slot *s = &d.pack->slots[index];
    reader r = {s->payload, s->payload + s->size};
    entry entries[FAN_MAX];
    size_t count = 0;
    if (s->level == 1 && d.cache && !name_children(d, index))
        return NULL;
    for (uint64_t size = 0; r.at < r.end; count++) {
        if (count == FAN_MAX)
            return corrupt();
        if (!take_entry(d, &r, index, &entries[count]))
            return NULL;
        if ((size += entries[count].counts.bytes) > ROPE_MAX_BYTES)
            return corrupt();
    }
    return count ? node_inner(s->kind, s->level, entries, count) : corrupt();
}

static bool is_sound_leaf(const slot *s) {
    return !s->level && s->kind <= HROPE_TOKENS && s->size <= LEAF_CAPACITY &&
           measure_valid(s->kind, s->payload, s->size) == s->size;
}

static node *decode_leaf(slot *s) {
    if (!is_named(s))
        return is_sound_leaf(s) ? node_leaf(s->kind, s->payload, s->size) : corrupt();
    node *n = node_unhashed_leaf(s->kind, s->payload, s->size);
    if (n)
        memcpy(n->head.fingerprint, s->name.fingerprint, FINGERPRINT_SIZE);
    return n;
}

static void name_slot(slot *s, node *n) {
    uint8_t before = UNNAMED;
    if (atomic_compare_exchange_strong(&s->naming, &before, BEING_NAMED)) {
        s->name = entry_of(n);
        s->name.child = NULL;
        atomic_store_explicit(&s->naming, NAMED, memory_order_release);
    }
}

/* Names the unnamed leaves among these slots, which is faster than decoding them one by one. */
static bool name_leaves(decoder d, const size_t *indexes, size_t count) {
    node *leaves[HASHED_TOGETHER];
    slot *slots[HASHED_TOGETHER];
    size_t made = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        slot *s = slots[made] = &d.pack->slots[indexes[i]];
        if (!is_named(s) && is_sound_leaf(s))
            made += ok = (leaves[made] = node_unhashed_leaf(s->kind, s->payload, s->size));
    }
    node_hash_leaves(leaves, made);
    for (size_t i = 0; i < made; i++) {
        leaves[i]->stored = true;
        name_slot(slots[i], leaves[i]);
        if (d.cache)
            cache_keep(d.cache, leaves[i]);
        node_release(leaves[i]);
    }
    return ok;
}

static node *decode(decoder d, size_t index) {
    slot *s = &d.pack->slots[index];
    if (s->kind > HROPE_TOKENS || s->level >= LEVELS)
        return corrupt();
    node *n = d.cache && is_named(s) ? cache_find(d.cache, s->name.fingerprint) : NULL;
    if (!n && (n = s->level ? decode_inner(d, index) : decode_leaf(s))) {
        n->stored = true;
        name_slot(s, n);
        if (d.cache)
            cache_keep(d.cache, n);
    }
    return n;
}

static bool out_of_memory(void) {
    return hrope_last_error().status == HROPE_NO_MEMORY;
}

static bool name_hinted(decoder d, const uint32_t *hints, size_t count, hrope **found) {
    size_t indexes[HASHED_TOGETHER], wanted = 0;
    for (size_t k = 0; k < least(count, HASHED_TOGETHER); k++)
        if (!found[hints[2 * k]] && hints[2 * k + 1] < d.pack->count)
            indexes[wanted++] = hints[2 * k + 1];
    return wanted < 2 || name_leaves(d, indexes, wanted);
}

static bool name_from(decoder d, size_t start) {
    size_t indexes[HASHED_TOGETHER], count = least(d.pack->count - start, HASHED_TOGETHER);
    for (size_t i = 0; i < count; i++)
        indexes[i] = start + i;
    return name_leaves(d, indexes, count);
}

int64_t hrope_pack_supply(hrope_pack *pack, hrope_cache *cache, const uint32_t *hints, size_t count,
                          const uint8_t *fingerprints, hrope **found) {
    int64_t supplied = 0;
    for (size_t k = 0; k < count; k++) {
        size_t i = hints[2 * k], index = hints[2 * k + 1];
        if (k % HASHED_TOGETHER == 0 &&
            !name_hinted((decoder){pack, cache}, hints + 2 * k, count - k, found))
            return -1;
        if (found[i] || index >= pack->count)
            continue;
        node *n = decode((decoder){pack, cache}, index);
        if (!n && out_of_memory())
            return -1;
        if (n && same_fingerprint(n->head.fingerprint, fingerprints + i * FINGERPRINT_SIZE)) {
            found[i] = as_rope(node_retain(n));
            supplied++;
        }
        node_release(n);
    }
    return supplied;
}

int64_t hrope_batch_add_pack(hrope_batch *batch, hrope_pack *pack) {
    int64_t damaged = 0;
    for (size_t index = 0; index < pack->count; index++) {
        if (index % HASHED_TOGETHER == 0 && !name_from((decoder){pack, NULL}, index))
            return -1;
        node *n = decode((decoder){pack, NULL}, index);
        bool failed = n ? !batch_add(batch, n) : out_of_memory();
        damaged += !n;
        node_release(n);
        if (failed)
            return -1;
    }
    return damaged;
}
