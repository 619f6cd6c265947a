/* Simulated annealing over hierarchies: prune a subtree, and graft it where it saves most, give or
 * take some noise that dies away.
 */
#include "methods.h"

enum {
    SCALE = 256,        /* scores and temperatures are in 1/SCALE of a token */
    COLD = 10,          /* the last temperature, in 1/SCALE of the mean chunk's weight */
    STAGES = 64,        /* of cooling */
    FROZEN_STAGES = 2,  /* at the end, with no noise */
    STEPS_A_MOVE = 250, /* roughly */
    PROBES = 8,         /* requests near which a move looks for a place */
};

typedef struct {
    forest *f;
    const annealing *settings;
    problem index;
    uint64_t random;
    int64_t temperature;
    uint32_t *marked;  /* the weights of the moving subtree's chunks, and 0 for others */
    uint32_t *scratch; /* a set of chunks */
    uint32_t *path;
    uint64_t move;
    uint64_t *scored_in; /* for each node, the last move that scored it */
    int64_t *below;      /* and what grafting anywhere below it then lost or gained on the way */
    uint32_t best;
    int64_t best_score;
} annealer;

static uint32_t random_below(annealer *a, uint32_t bound) {
    return (uint32_t)((mix(a->random += 0x9e3779b97f4a7c15u) >> 32) * bound >> 32);
}

/* The temperature times -log2 of a uniform draw, with the logarithm linear between powers of 2. */
static int64_t noise(annealer *a) {
    uint32_t draw = random_below(a, UINT32_MAX) | 1;
    int zeros = __builtin_clz(draw);
    int64_t bits = 256 * (zeros + 2) - (int64_t)(draw << zeros >> 23);
    return a->temperature * bits / 256;
}

static void consider(annealer *a, uint32_t target, int64_t gain) {
    int64_t score = gain * SCALE + noise(a);
    if (score > a->best_score) {
        a->best = target;
        a->best_score = score;
    }
}

static int64_t cached(const annealer *a, span chunks) {
    return a->settings->cached ? (int64_t)a->settings->cached(a->settings->context, chunks) : 0;
}

/* What the cache gives a tree that has only those of a node's chunks that the subtree has too. */
static int64_t cached_overlap(const annealer *a, span chunks) {
    uint32_t size = 0;
    for (uint32_t i = 0; i < chunks.size; i++)
        if (a->marked[chunks.at[i]])
            a->scratch[size++] = chunks.at[i];
    return cached(a, (span){a->scratch, size});
}

/* Scores each place from the root down to `node`. Grafting at a place gains what the subtree shares
 * with it, and loses what the subtree lacks of each ancestor. */
static void score_path(annealer *a, uint32_t node) {
    const forest *f = a->f;
    uint32_t length = 0;
    for (; node != f->root && a->scored_in[node] != a->move; node = f->nodes[node].parent) {
        if (node == NONE || f->nodes[node].parent == NONE)
            return; /* it is inside the moving subtree */
        a->path[length++] = node;
    }
    int64_t carried = a->below[node], overlap_above = 0;
    for (uint32_t i = 0; i < f->nodes[node].size; i++)
        overlap_above += a->marked[f->nodes[node].chunks[i]];
    while (length > 0) {
        node = a->path[--length];
        span chunks = forest_chunks(f, node);
        int64_t overlap = 0;
        for (uint32_t i = 0; i < chunks.size; i++)
            overlap += a->marked[chunks.at[i]];
        work_step(f->w, 8 + chunks.size);
        if (a->settings->cached && overlap > 0 && overlap_above == 0) {
            bool is_top = f->nodes[node].parent == f->root;
            if (!is_top || overlap < f->nodes[node].weight)
                carried += cached_overlap(a, chunks) - (is_top ? cached(a, chunks) : 0);
        }
        if (overlap > overlap_above)
            consider(a, node, carried + overlap);
        carried -= f->nodes[node].weight - overlap;
        overlap_above = overlap;
        a->scored_in[node] = a->move;
        a->below[node] = carried;
    }
}

static void move_subtree(annealer *a, uint32_t node) {
    forest *f = a->f;
    span own = forest_chunks(f, node);
    uint32_t home = forest_prune(f, node);
    a->move++;
    a->best_score = INT64_MIN;
    for (uint32_t i = 0; i < own.size; i++)
        a->marked[own.at[i]] = f->p->weights[own.at[i]];
    consider(a, f->root, cached(a, own));
    score_path(a, home);
    for (int probe = 0; probe < PROBES && own.size > 0; probe++) {
        span holders = row(&a->index, own.at[random_below(a, own.size)]);
        score_path(a, holders.at[random_below(a, holders.size)]);
    }
    for (uint32_t i = 0; i < own.size; i++)
        a->marked[own.at[i]] = 0;
    work_step(f->w, 8 * PROBES + own.size);
    forest_graft(f, node, a->best);
}

void anneal(forest *f, const annealing *settings) {
    work *w = f->w;
    const problem *p = f->p;
    size_t node_limit = 2 * (size_t)p->request_count + 1;
    annealer a = {.f = f,
                  .settings = settings,
                  .index = transpose(w, p),
                  .random = mix(settings->seed),
                  .marked = NEW(w, uint32_t, p->chunk_count),
                  .scratch = NEW(w, uint32_t, p->chunk_count),
                  .path = NEW(w, uint32_t, node_limit),
                  .scored_in = NEW(w, uint64_t, node_limit),
                  .below = NEW(w, int64_t, node_limit)};
    uint64_t total = weigh(p, (span){p->chunks, entry_count(p)}), entries = MAX(entry_count(p), 1);
    int64_t mean_weight = (int64_t)(total / entries * SCALE + total % entries * SCALE / entries);

    /* Heat that there is no time to cool from would only do harm. */
    uint64_t sweeps = settings->budget / (STEPS_A_MOVE * (uint64_t)f->count);
    int64_t hot = (int64_t)MIN((uint64_t)settings->heat, sweeps), cold = MIN(hot / 2, COLD);

    uint32_t node = 0;
    for (int stage = STAGES - 1; stage >= 0; stage--) {
        int64_t warm_stages = STAGES - FROZEN_STAGES, heat = stage - FROZEN_STAGES;
        a.temperature =
            heat < 0 ? 0 : mean_weight * (cold + (hot - cold) * heat / warm_stages) / SCALE;
        uint64_t deadline = w->steps + settings->budget / STAGES;
        for (uint64_t visits = settings->sweeps * f->count / STAGES + 1;
             visits > 0 && w->steps < deadline; visits--) {
            node = node + 1 < f->count ? node + 1 : 0;
            if (f->nodes[node].parent != NONE)
                move_subtree(&a, node);
        }
    }
}
