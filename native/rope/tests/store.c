/* A host that keeps encoded packs in memory. */
#include "harness.h"

bool store_add(store *s, const hrope_batch *batch, size_t pack_bytes) {
    uint8_t *fingerprints = malloc(hrope_batch_count(batch) * FINGERPRINT_SIZE + 1);
    hrope_batch_fingerprints(batch, fingerprints);
    bool ok = true;
    for (size_t start = 0, stop; ok && start < hrope_batch_count(batch); start = stop) {
        stored_pack p = {.body = malloc(hrope_pack_plan(batch, start, pack_bytes, &stop))};
        p.size = hrope_pack_encode(batch, start, stop, p.body);
        p.count = stop - start;
        p.fingerprints = malloc(p.count * FINGERPRINT_SIZE);
        memcpy(p.fingerprints, fingerprints + start * FINGERPRINT_SIZE, p.count * FINGERPRINT_SIZE);
        ok = (p.pack = hrope_pack_open(p.body, p.size));
        s->packs = realloc(s->packs, (s->count + 1) * sizeof p);
        s->packs[s->count++] = p;
    }
    free(fingerprints);
    return ok;
}

bool store_add_rope(store *s, hrope *rope, size_t pack_bytes) {
    hrope_batch *batch = hrope_batch_new();
    bool ok = batch && hrope_batch_add_rope(batch, rope) &&
              (pack_bytes % 2 || hrope_batch_group(batch)) && store_add(s, batch, pack_bytes);
    if (ok && pack_bytes % 3 == 1)
        hrope_cache_adopt(s->cache, batch);
    hrope_batch_free(batch);
    return ok;
}

__attribute__((no_sanitize("coverage"))) static uint32_t slot_of(const stored_pack *p,
                                                                 const uint8_t *fingerprint) {
    uint32_t slot = 0;
    for (const uint8_t *at = p->fingerprints; slot < p->count; slot++, at += FINGERPRINT_SIZE)
        if (*at == *fingerprint && same_fingerprint(at, fingerprint))
            break;
    return slot;
}

static bool fetch(void *host, const uint8_t *fingerprints, size_t count, hrope **found) {
    const store *s = host;
    for (uint32_t i = 0; i < count; i++) {
        for (const stored_pack *p = s->packs; !found[i]; p++) {
            REQUIRE(p < s->packs + s->count); /* or the rope never handed that node over */
            uint32_t hint[] = {i, slot_of(p, fingerprints + i * FINGERPRINT_SIZE)};
            if (hint[1] == p->count)
                continue;
            int64_t supplied = hrope_pack_supply(p->pack, s->cache, hint, 1, fingerprints, found);
            if (supplied < 0)
                return false;
            REQUIRE(supplied == 1);
        }
    }
    return true;
}

hrope_source store_source(store *s) {
    return (hrope_source){s->cache, fetch, s};
}

void store_free(store *s) {
    for (size_t i = 0; i < s->count; i++) {
        hrope_pack_free(s->packs[i].pack);
        free(s->packs[i].body);
        free(s->packs[i].fingerprints);
    }
    free(s->packs);
    hrope_cache_free(s->cache);
}
