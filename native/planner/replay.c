/* Serves a layout through the cache model, a window of arrivals at a time. */
#include "cache.h"

typedef struct {
    work *w;
    const problem *layout;
    const uint32_t *names;
    cache cache;
    uint64_t *reused;
} engine;

static uint64_t match(engine *e, uint32_t request) {
    work_step(e->w, row(e->layout, request).size + 1);
    return cache_match(&e->cache, e->layout, e->names, request);
}

static void serve(engine *e, uint32_t request) {
    e->reused[request] = match(e, request);
    cache_serve(&e->cache, e->layout, e->names, request);
}

typedef struct {
    const problem *layout;
    const uint32_t *arrivals;
} waiting_room;

static bool arrival_precedes(const void *context, uint32_t a, uint32_t b) {
    const waiting_room *room = context;
    return row_precedes(room->layout, room->arrivals[a], room->arrivals[b]);
}

/* Always serves the waiting request with the longest match, and the earliest on a tie.
 *
 * A waiting request's key is 1 more than a ceiling on its match. Eviction only lowers matches,
 * which is found out when a request comes to the top. Serving raises those of its neighbours in the
 * trie. */
static void serve_longest_first(engine *e, uint32_t *window, uint32_t count) {
    work_mark mark = e->w->top;
    uint32_t *arrivals = memcpy(NEW(e->w, uint32_t, count), window, count * sizeof *window);
    uint32_t *sorted = new_range(e->w, count);
    sort_by(e->w, sorted, count, arrival_precedes, &(waiting_room){e->layout, arrivals});
    uint32_t (*beside)[2] = work_alloc(e->w, count, sizeof *beside); /* among those that wait */
    ranking waiting = ranking_new(e->w, count);
    for (uint32_t i = 0; i < count; i++) {
        beside[sorted[i]][0] = i > 0 ? sorted[i - 1] : NONE;
        beside[sorted[i]][1] = i + 1 < count ? sorted[i + 1] : NONE;
        ranking_set(&waiting, i, 1 + match(e, arrivals[i]));
    }
    for (uint32_t served = 0; served < count;) {
        uint32_t top = ranking_top(&waiting);
        uint64_t key = 1 + match(e, arrivals[top]);
        if (key < waiting.keys[top]) {
            ranking_set(&waiting, top, key);
            continue;
        }
        serve(e, window[served++] = arrivals[top]);
        ranking_set(&waiting, top, 0);
        for (int side = 0; side < 2; side++) {
            if (beside[top][side] != NONE)
                beside[beside[top][side]][!side] = beside[top][!side];
            for (uint32_t at = beside[top][side]; at != NONE; at = beside[at][side]) {
                span shared = row(e->layout, arrivals[at]);
                shared.size = common_prefix(shared, row(e->layout, arrivals[top]));
                uint64_t blocks = weigh(e->layout, shared) / e->cache.block_tokens;
                if (1 + MIN(blocks, e->cache.block_limit) * e->cache.block_tokens <= key)
                    break;
                ranking_set(&waiting, at, 1 + match(e, arrivals[at]));
            }
        }
    }
    work_release(e->w, mark);
}

static void replay(work *w, const problem *layout, const hplan_cache_options *options,
                   uint32_t *schedule, uint64_t *reused) {
    engine e = {w, layout, new_range(w, layout->chunk_count),
                cache_new(options->capacity_tokens, options->block_tokens, NONE), reused};
    size_t room = cache_room_for(&e.cache, layout);
    cache_move(&e.cache, NEW(w, cache_node, room), (uint32_t)room);
    for (uint32_t start = 0, count; start < layout->request_count; start += count) {
        count = MIN(options->window, layout->request_count - start);
        if (options->policy == HPLAN_LONGEST_PREFIX) {
            serve_longest_first(&e, schedule + start, count);
            continue;
        }
        if (options->policy == HPLAN_DEPTH_FIRST)
            sort_by(w, schedule + start, count, row_precedes, layout);
        for (uint32_t i = start; i < start + count; i++)
            serve(&e, schedule[i]);
    }
}

hplan_status hplan_replay(const problem *layout, const hplan_cache_options *options,
                          uint32_t *schedule, uint64_t *reused, hplan_flag *stop) {
    WORK_RUN(stop, replay(w, layout, options, schedule, reused));
}
