/* Writes sound packs into the working folder, for the pack fuzzer to start from. */
#include "harness.h"

int main(void) {
    for (unsigned seed = 0; seed < 48; seed++) {
        uint8_t random[64];
        fill_random(random, sizeof random, seed);
        choices c = {random, random + sizeof random};
        flat f = flat_choose(&c, (hrope_kind)(seed % 3), 3 * LEAF_MAX + 60);
        hrope *rope = hrope_build(f.kind, f.bytes, f.size);
        store s = {.cache = hrope_cache_new(0)};
        REQUIRE(store_add_rope(&s, rope, seed % 4 ? SIZE_MAX : f.size));
        char name[32];
        snprintf(name, sizeof name, "seed-%u", seed);
        FILE *file = fopen(name, "wb");
        stored_pack last = s.packs[s.count - 1];
        REQUIRE(file && fwrite(last.body, last.size, 1, file) == 1 && !fclose(file));
        store_free(&s);
        hrope_release(rope);
        free(f.bytes);
    }
    return 0;
}
