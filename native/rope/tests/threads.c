/* Threads read and edit the same ropes, through one cache that is too small for them. */
#include <pthread.h>

#include "harness.h"

enum { THREADS = 4, ROUNDS = 150 };

static store shared;
static flat content;
static hrope *in_memory, *stored;

static void *work(void *seed) {
    hrope_source source = store_source(&shared);
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint8_t random[32];
        fill_random(random, sizeof random, (uintptr_t)seed * ROUNDS + round);
        choices c = {random, random + sizeof random};
        size_t at = flat_boundary(content, &c);
        flat after = flat_splice(content, at, at, random, 1);
        hrope *edited =
            hrope_splice(&source, round % 2 ? in_memory : stored, at, 0, HROPE_BYTE, random, 1);
        REQUIRE(edited && check_reads(&source, edited, after, &c));
        REQUIRE(hrope_lcp(&source, edited, stored, HROPE_BYTE, NULL) >= (int64_t)at);
        hrope_batch *batch = hrope_batch_new();
        REQUIRE(hrope_batch_add_rope(batch, edited));
        hrope_cache_adopt(shared.cache, batch);
        hrope_batch_free(batch);
        hrope_release(edited);
        free(after.bytes);
    }
    return NULL;
}

int main(void) {
    content = (flat){HROPE_BYTES, malloc(FLAT_MAX_BYTES), FLAT_MAX_BYTES};
    fill_random(content.bytes, content.size, 1);
    shared.cache = hrope_cache_new(10 * FLAT_MAX_BYTES);
    hrope_source source = store_source(&shared);
    in_memory = hrope_build(content.kind, content.bytes, content.size);
    REQUIRE(store_add_rope(&shared, in_memory, FLAT_MAX_BYTES));
    stored = hrope_load(&source, in_memory->fingerprint);
    pthread_t threads[THREADS];
    for (uintptr_t i = 0; i < THREADS; i++)
        REQUIRE(!pthread_create(&threads[i], NULL, work, (void *)i));
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    hrope_release(in_memory);
    hrope_release(stored);
    store_free(&shared);
    free(content.bytes);
    printf("%d threads agreed with the flat content\n", THREADS);
    return 0;
}
