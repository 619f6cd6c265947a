/* The input is a pack's body. Whatever decodes is then read, compared, edited and packed again. */
#include "harness.h"

enum { ROOTS = 3, WHOLE_MAX_BYTES = 1 << 14 };

/* No fuzzer can guess a fingerprint, so one that names no node gets some node all the same. The
 * rope then meets what a hostile peer could send: children that disagree with their parents. */
static bool fetch_any(void *host, const uint8_t *fingerprints, size_t count, hrope **found) {
    const hrope_batch *batch = host;
    for (size_t i = 0; i < count; i++, fingerprints += FINGERPRINT_SIZE) {
        size_t index = batch_find(batch, fingerprints);
        found[i] = hrope_batch_get(batch, index == SIZE_MAX ? fingerprints[0] : index);
    }
    return true;
}

static void check_whole(hrope_source *source, hrope *rope, choices *c) {
    flat f = {rope->kind, malloc(rope->counts.bytes + 1), rope->counts.bytes};
    if (hrope_read(source, rope, 0, f.size, f.bytes)) {
        REQUIRE(check_reads(source, rope, f, c));
        size_t at = flat_boundary(f, c);
        flat added = flat_choose(c, f.kind, 64);
        flat after = flat_splice(f, at, at, added.bytes, added.size);
        hrope *edited = hrope_splice(source, rope, at, 0, HROPE_BYTE, added.bytes, added.size);
        REQUIRE(edited ? check_reads(source, edited, after, c)
                       : hrope_last_error().status == HROPE_CORRUPT);
        hrope_release(edited);
        free(added.bytes);
        free(after.bytes);
    } else {
        hrope_release(hrope_splice(source, rope, choose(c, f.size + 1), choose(c, 4),
                                   choose_unit(c, f.kind), (const uint8_t *)"abcd", 4));
    }
    hrope_release(hrope_repeat(source, rope, choose(c, 4)));
    free(f.bytes);
}

static void exercise(hrope_source *source, hrope *rope, hrope *other, choices *c) {
    uint64_t size = rope->counts.bytes, at = choose(c, size + 1);
    hrope_unit unit = (hrope_unit)choose(c, 4);
    uint8_t out[256];
    hrope_read(source, rope, at, least(at + sizeof out, size), out);
    hrope_rank(source, rope, at, unit);
    REQUIRE(hrope_seek(source, rope, at, unit) <= (int64_t)size);
    hrope_lcp(source, rope, other, unit, &(int){0});
    hrope_release(hrope_child(source, rope, choose(c, FAN_MAX)));
    uint8_t fingerprints[FAN_MAX * FINGERPRINT_SIZE];
    hrope_counts counts[FAN_MAX];
    hrope_children(rope, fingerprints, counts);
    if (size <= WHOLE_MAX_BYTES)
        check_whole(source, rope, c);
}

/* A node that decoded once keeps its fingerprint through any packing. */
static void check_repacking(hrope_batch *batch, choices *c) {
    store s = {.cache = hrope_cache_new(choose(c, 4096))};
    hrope_source source = store_source(&s);
    hrope *last = as_rope(batch_node(batch, hrope_batch_count(batch) - 1));
    hrope_batch *again = hrope_batch_new(), *some = hrope_batch_new();
    uint8_t *wanted = malloc(hrope_batch_count(batch));
    for (size_t i = 0; i < hrope_batch_count(batch); i++)
        wanted[i] = i + 1 == hrope_batch_count(batch) || choose(c, 4);
    REQUIRE(hrope_batch_add_some(some, batch, wanted) && hrope_batch_group(some));
    REQUIRE(store_add(&s, some, choose(c, hrope_batch_size(some) + 1)));
    for (size_t i = 0; i < s.count; i++)
        hrope_batch_add_pack(again, s.packs[i].pack);
    for (size_t i = 0; i < hrope_batch_count(again); i++)
        REQUIRE(batch_find(some, batch_node(again, i)->head.fingerprint) != SIZE_MAX);
    REQUIRE(hrope_batch_count(again) == hrope_batch_count(some));
    hrope *loaded = hrope_load(&source, last->fingerprint);
    REQUIRE(loaded && !memcmp(&loaded->counts, &last->counts, sizeof last->counts));
    hrope_release(loaded);
    hrope_batch_free(again);
    hrope_batch_free(some);
    store_free(&s);
    free(wanted);
}

/* Cuts the input into messages, for each hasher that this CPU has. */
static void check_lanes(const uint8_t *bytes, size_t size, choices *c) {
    enum { MESSAGES = 20 };
    hrope_message messages[MESSAGES];
    uint8_t digests[MESSAGES][32], expected[32];
    size_t count = choose(c, MESSAGES + 1);
    for (size_t i = 0; i < count; i++) {
        size_t length = choose(c, least(size, 300) + 1); /* at the end, where an overrun shows */
        messages[i] = (hrope_message){bytes + size - length, length, digests[i]};
    }
    for (hrope_hasher hasher = HROPE_FASTEST; hasher <= HROPE_AVX512; hasher++) {
        memset(digests, 0, sizeof digests);
        bool is_supported = hrope_sha256_many(messages, count, hasher);
        for (size_t i = 0; is_supported && i < count; i++) {
            hrope_sha256(messages[i].bytes, messages[i].size, true, expected);
            REQUIRE(same_fingerprint(digests[i], expected));
        }
    }
}

/* In arrays of just the size that rope.h asks for. What it marks must be complete or unseen. */
static void check_graph(const hrope_batch *batch) {
    size_t count = hrope_batch_count(batch), edges = hrope_batch_edges(batch), cells = 1;
    while (cells <= count + edges)
        cells *= 2;
    hrope_graph graph = {.vertices = malloc((count + edges) * sizeof(hrope_vertex)),
                         .edges = malloc(edges * sizeof(uint32_t) + 1),
                         .cells = calloc(cells, sizeof(uint32_t)),
                         .cell_count = cells};
    uint32_t *ids = malloc(count * sizeof *ids);
    const uint8_t *root = batch_node(batch, count - 1)->head.fingerprint;
    uint8_t unseen[2 * FINGERPRINT_SIZE];
    int64_t result;
    hrope_graph_add(&graph, batch, ids);
    while ((result = hrope_graph_mark(&graph, root, 1, unseen, 2)) > 0)
        hrope_graph_flag(&graph, unseen, (size_t)result, HROPE_LOST);
    REQUIRE(!result == !!(graph.vertices[ids[count - 1]].flags & HROPE_COMPLETE));
    hrope_graph_sweep(&graph, ids, count);
    REQUIRE(graph.dropped_nodes < count && graph.kept_leaf_bytes == graph.reached_leaf_bytes);
    free(ids), free(graph.vertices), free(graph.edges), free(graph.cells);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    hrope_pack *pack = hrope_pack_open(bytes, size);
    if (!pack)
        return 0;
    uint8_t digest[32], random[256];
    uint64_t seed;
    hrope_sha256(bytes, size, size % 2, digest);
    memcpy(&seed, digest, sizeof seed);
    fill_random(random, sizeof random, seed);
    choices c = {random, random + sizeof random};

    hrope *found = NULL;
    uint32_t hint[] = {0, (uint32_t)choose(&c, 8)};
    REQUIRE(hrope_pack_supply(pack, NULL, hint, 1, digest, &found) == 0 && !found);

    hrope_batch *batch = hrope_batch_new();
    REQUIRE(hrope_batch_add_pack(batch, pack) >= 0);
    hrope_source source = {hrope_cache_new(0), fetch_any, batch};
    size_t count = hrope_batch_count(batch);
    for (size_t i = count - least(count, ROOTS); i < count; i++)
        exercise(&source, as_rope(batch_node(batch, i)),
                 as_rope(batch_node(batch, choose(&c, count))), &c);
    if (count) {
        check_repacking(batch, &c);
        check_graph(batch);
    }
    check_lanes(bytes, size, &(choices){random, random + sizeof random});
    hrope_cache_free(source.cache);
    hrope_batch_free(batch);
    hrope_pack_free(pack);
    return 0;
}
