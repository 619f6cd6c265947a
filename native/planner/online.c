/* Places a window of arrivals in the live trie. */
#include "cache.h"
#include "history.h"
#include "methods.h"

#include <stdlib.h>

enum {
    SEARCH_STEPS = 1 << 16,
    GREEDY_STEPS_A_REQUEST = 10000,
    ANNEAL_STEPS_A_REQUEST = 40000,
    MOST_SWEEPS = 48,
};

struct hplan_online {
    cache live;
    history past;
};

hplan_online *hplan_online_new(uint64_t capacity_tokens, uint32_t capacity_nodes) {
    hplan_online *online = hplan_realloc(NULL, sizeof *online);
    if (online)
        *online = (hplan_online){.live = cache_new(capacity_tokens, 1, capacity_nodes)};
    return online;
}

void hplan_online_free(hplan_online *online) {
    free(online->live.nodes);
    history_free(&online->past);
    free(online);
}

uint64_t hplan_online_tokens(const hplan_online *online) {
    return online->live.block_count;
}

uint32_t hplan_online_names(const hplan_online *online) {
    return (uint32_t)MAX(online->live.node_count, MIN(online->past.entry_count, HISTORY_ENTRIES));
}

/* A path of the live trie. */
typedef struct {
    uint32_t node, length;
    uint64_t tokens;
} prefix;

typedef struct {
    work *w;
    const hplan_online *online;
    const problem *window;
    const uint32_t *names;
    uint32_t *chunks; /* of the current search, with its path in front */
    uint32_t chunk_count;
    uint64_t deadline;
    prefix best;
} placer;

static placer placer_new(work *w, const hplan_online *online, const problem *window,
                         const uint32_t *names) {
    return (placer){w, online, window, names, .chunks = NEW(w, uint32_t, window->chunk_count)};
}

static void swap(uint32_t *a, uint32_t *b) {
    uint32_t kept = *a;
    *a = *b;
    *b = kept;
}

static void search_below(placer *p, prefix at) {
    const cache *live = &p->online->live;
    if (at.tokens > p->best.tokens)
        p->best = at;
    uint32_t unseen = live->node_count ? live->nodes[at.node].child_count : 0;
    for (uint32_t i = at.length; i < p->chunk_count && unseen && p->w->steps < p->deadline; i++) {
        uint32_t chunk = p->chunks[i], child = cache_child(live, at.node, p->names[chunk]);
        work_step(p->w, 2);
        if (child == CACHE_ROOT)
            continue;
        unseen--;
        uint32_t tokens = MIN(live->nodes[child].blocks, p->window->weights[chunk]);
        swap(&p->chunks[at.length], &p->chunks[i]);
        search_below(p, (prefix){child, at.length + 1, at.tokens + tokens});
        swap(&p->chunks[at.length], &p->chunks[i]);
    }
}

/* The heaviest path that uses only these chunks. */
static prefix deepest(placer *p, span chunks) {
    memcpy(p->chunks, chunks.at, chunks.size * sizeof *chunks.at);
    p->chunk_count = chunks.size;
    p->deadline = p->w->steps + SEARCH_STEPS + (uint64_t)chunks.size * chunks.size;
    p->best = (prefix){CACHE_ROOT, 0, 0};
    search_below(p, p->best);
    return p->best;
}

static uint64_t deepest_tokens(void *context, span chunks) {
    return deepest(context, chunks).tokens;
}

/* Permutes the first `size` chunks of an order so that they start with their heaviest path. */
static prefix lead_with_deepest(placer *p, uint32_t *order, uint32_t size) {
    const cache_node *nodes = p->online->live.nodes;
    prefix path = deepest(p, (span){order, size});
    for (uint32_t at = path.node; at != CACHE_ROOT; at = nodes[at].parent) {
        uint32_t i = 0;
        while (p->names[order[i]] != nodes[at].name)
            i++;
        bring_forward(order, order[i]);
    }
    return path;
}

/* Each request takes its deepest prefix, and the method lays out what is left. */
static void place_separately(placer *p, const hplan_options *options, uint32_t *orders) {
    work *w = p->w;
    const problem *window = p->window;
    uint32_t count = window->request_count, entries = entry_count(window);
    uint64_t *nodes = NEW(w, uint64_t, count);
    uint32_t *starts = NEW(w, uint32_t, (size_t)count + 1);
    for (uint32_t r = 0; r < count; r++) {
        prefix path = lead_with_deepest(p, orders + window->starts[r], row(window, r).size);
        nodes[r] = path.node;
        starts[r + 1] = starts[r] + row(window, r).size - path.length;
    }
    if (count == 1)
        return;

    /* Below different nodes nothing can be shared, so there a chunk gets different numbers. */
    uint32_t *by_node = new_range(w, count), *number = new_filled(w, window->chunk_count, NONE);
    uint32_t *chunks = NEW(w, uint32_t, entries), *weights = NEW(w, uint32_t, entries);
    uint32_t *original = NEW(w, uint32_t, entries), *rest = NEW(w, uint32_t, entries);
    problem left = {count, 0, starts, chunks, weights};
    sort_by(w, by_node, count, larger_key, nodes);
    for (uint32_t i = 0, first_number = 0; i < count; i++) {
        uint32_t r = by_node[i];
        if (i > 0 && nodes[r] != nodes[by_node[i - 1]])
            first_number = left.chunk_count;
        const uint32_t *chunk = orders + window->starts[r + 1] - row(&left, r).size;
        for (uint32_t at = starts[r]; at < starts[r + 1]; at++, chunk++) {
            if (number[*chunk] == NONE || number[*chunk] < first_number) {
                original[left.chunk_count] = *chunk;
                weights[left.chunk_count] = window->weights[*chunk];
                number[*chunk] = left.chunk_count++;
            }
            chunks[at] = number[*chunk];
        }
    }
    lay_out(w, &left, options, rest);
    for (uint32_t r = 0; r < count; r++)
        for (uint32_t at = starts[r]; at < starts[r + 1]; at++)
            orders[window->starts[r + 1] - (starts[r + 1] - at)] = original[rest[at]];
}

/* Anneals the window's hierarchy with the live trie in the objective, so that a request may give
 * up its deepest prefix to share more with other arrivals. */
static void place_together(placer *p, uint64_t seed, uint32_t *orders) {
    work *w = p->w;
    uint32_t count = p->window->request_count;
    problem index = transpose(w, p->window), sorted = transpose(w, &index);
    sorted.weights = p->window->weights;
    merge *merges = NEW(w, merge, count);
    uint64_t greedy_budget = (uint64_t)GREEDY_STEPS_A_REQUEST * count;
    forest f = forest_new(w, &sorted, merges, merge_greedily(w, &sorted, greedy_budget, merges));
    anneal(&f, &(annealing){.budget = (uint64_t)ANNEAL_STEPS_A_REQUEST * count,
                            .sweeps = MIN(8 + count / 2, MOST_SWEEPS),
                            .seed = seed,
                            .heat = ANNEAL_HEAT,
                            .cached = deepest_tokens,
                            .context = p});
    forest_emit(&f, orders);
    for (uint32_t r = 0; r < count; r++) {
        uint32_t top = r;
        while (f.nodes[top].parent != f.root)
            top = f.nodes[top].parent;
        lead_with_deepest(p, orders + sorted.starts[r], f.nodes[top].size);
    }
}

static void arrange_new_part(work *w, const problem *window, trie_run run, void *context) {
    placer *p = context;
    uint32_t length = 0;
    for (uint32_t at = CACHE_ROOT; length < run.stop; length++)
        if ((at = cache_child(&p->online->live, at, p->names[run.order[length]])) == CACHE_ROOT)
            break;
    run.start = MAX(run.start, length);
    if (run.start + 1 < run.stop) {
        arrange_as_given(w, window, run, NULL);
        history_arrange(w, &p->online->past, window, p->names, run);
    }
}

static void place(work *w, const problem *window, const uint32_t *names, hplan_online *online,
                  const hplan_options *options, uint32_t *orders, uint32_t *schedule,
                  uint64_t *reused) {
    cache *live = &online->live;
    uint32_t room = live->room;
    size_t needed = cache_room_for(live, window), most = MAX(needed, live->node_limit + (size_t)1);
    cache_node *nodes = grow_lasting(w, live->nodes, &room, needed, most, sizeof *nodes);
    if (room > live->room)
        cache_move(live, nodes, room);
    history_add(w, &online->past, window, names);

    memcpy(orders, window->chunks, entry_count(window) * sizeof *orders);
    placer p = placer_new(w, online, window, names);
    bool anneals = options->method == HPLAN_AUTO || options->method == HPLAN_ANNEAL;
    if (anneals && window->request_count > 1)
        place_together(&p, options->seed, orders);
    else if (options->method != HPLAN_INPUT)
        place_separately(&p, options, orders);
    if (builds_hierarchy(options->method))
        arrange_runs(w, window, orders, arrange_new_part, &p);

    problem layout = laid_out(window, orders);
    memcpy(schedule, trie_of(w, &layout).rows, window->request_count * sizeof *schedule);
    for (uint32_t i = 0; i < window->request_count; i++) { /* nothing fails from here on */
        reused[schedule[i]] = cache_match(live, &layout, names, schedule[i]);
        cache_serve(live, &layout, names, schedule[i]);
    }
}

hplan_status hplan_online_place(const problem *window, const uint32_t *names, hplan_online *online,
                                const hplan_options *options, uint32_t *orders, uint32_t *schedule,
                                uint64_t *reused, hplan_flag *stop) {
    WORK_RUN(stop, place(w, window, names, online, options, orders, schedule, reused));
}

static void match_each(work *w, const problem *window, const uint32_t *names,
                       const hplan_online *online, uint64_t *matched) {
    placer p = placer_new(w, online, window, names);
    for (uint32_t r = 0; r < window->request_count; r++)
        matched[r] = deepest(&p, row(window, r)).tokens;
}

hplan_status hplan_online_match(const problem *window, const uint32_t *names,
                                const hplan_online *online, uint64_t *matched, hplan_flag *stop) {
    WORK_RUN(stop, match_each(w, window, names, online, matched));
}
