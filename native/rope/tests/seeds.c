/* Writes packs into the working folder, for the pack fuzzer to start from. */
#include "harness.h"

static void save(unsigned seed, const uint8_t *body, size_t size) {
    char name[32];
    snprintf(name, sizeof name, "seed-%u", seed);
    FILE *file = fopen(name, "wb");
    REQUIRE(file && fwrite(body, size, 1, file) == 1 && !fclose(file));
}

/* A leaf, and a parent that has its fingerprint but gives it the wrong size. */
static void save_disagreement(unsigned seed) {
    uint8_t body[43] = {2, 0, 1, (uint8_t)seed, 1, 37, 0, [39] = 2, 2, 2, 0};
    hrope_sha256((const uint8_t[]){TREE_SCHEME, 0, 0, body[3]}, 4, false, body + 7);
    save(seed, body, sizeof body);
}

int main(void) {
    for (unsigned seed = 48; seed < 56; seed++)
        save_disagreement(seed);
    for (unsigned seed = 0; seed < 48; seed++) {
        uint8_t random[64];
        fill_random(random, sizeof random, seed);
        choices c = {random, random + sizeof random};
        flat f = flat_choose(&c, (hrope_kind)(seed % 3), 3 * LEAF_MAX + 60);
        hrope *rope = hrope_build(f.kind, f.bytes, f.size);
        store s = {.cache = hrope_cache_new(0)};
        REQUIRE(store_add_rope(&s, rope, seed % 4 ? SIZE_MAX : f.size));
        save(seed, s.packs[s.count - 1].body, s.packs[s.count - 1].size);
        store_free(&s);
        hrope_release(rope);
        free(f.bytes);
    }
    return 0;
}
