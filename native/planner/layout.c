/* Runs a method. Those that build a hierarchy do so one independent part at a time. */
#include "methods.h"

/* Steps for a whole problem: a fixed sum, and some for each request. A step takes 1 to 3 ns. */
static const uint64_t GREEDY_STEPS = 600000000, GREEDY_STEPS_A_REQUEST = 8000;
static const uint64_t ANNEAL_STEPS = 450000000, ANNEAL_STEPS_A_REQUEST = 20000;
static const uint64_t AUTO_STEPS_A_REQUEST = 3000;
enum { ANNEAL_SWEEPS = 500, SMALL_PART = 300, MOST_ROUNDS = 24, AUTO_EXACT_LIMIT = 16 };

static bool affords_exact(const problem *part, uint64_t budget) {
    uint64_t steps = 1;
    for (uint32_t r = 0; r < part->request_count && r < AUTO_EXACT_LIMIT; r++)
        steps *= 3;
    return part->request_count <= AUTO_EXACT_LIMIT && steps <= budget;
}

/* Anneals, and then starts hotter while the budget lasts and the part is small, since dense parts
 * have deep traps. Writes the orders of whichever hierarchy saves most. */
static void improve(forest *f, uint64_t budget, uint64_t seed, uint32_t *orders) {
    uint64_t best = forest_saving(f), deadline = f->w->steps + budget;
    uint32_t rounds = MIN(1 + SMALL_PART / f->p->request_count, MOST_ROUNDS);
    for (uint32_t round = 0; round < rounds && f->w->steps + budget / 2 < deadline; round++) {
        anneal(f, &(annealing){.budget = deadline - f->w->steps,
                               .sweeps = MIN(ANNEAL_SWEEPS, 16 * (uint64_t)f->p->request_count),
                               .seed = seed + ((uint64_t)round << 32),
                               .heat = ANNEAL_HEAT << round % 4});
        if (forest_saving(f) > best) {
            best = forest_saving(f);
            forest_emit(f, orders);
        }
    }
}

static void lay_out_part(work *w, const reduction *reduced, const problem *part,
                         const hplan_options *options, uint32_t *orders) {
    hplan_method method = options->method;
    uint64_t each = method == HPLAN_AUTO ? AUTO_STEPS_A_REQUEST : ANNEAL_STEPS_A_REQUEST;
    uint64_t budget = share(reduced, part, ANNEAL_STEPS, each);
    if (method == HPLAN_AUTO)
        method = affords_exact(part, budget) ? HPLAN_EXACT : HPLAN_ANNEAL;

    merge *merges = NEW(w, merge, part->request_count);
    uint32_t merge_count;
    if (method == HPLAN_EXACT)
        merge_count = merge_exactly(w, part, merges);
    else if (method == HPLAN_INTERVAL)
        merge_count = merge_along_line(w, part, merges);
    else
        merge_count = merge_greedily(
            w, part, share(reduced, part, GREEDY_STEPS, GREEDY_STEPS_A_REQUEST), merges);
    forest f = forest_new(w, part, merges, merge_count);
    forest_emit(&f, orders);
    if (method == HPLAN_ANNEAL && part->request_count > 2)
        improve(&f, budget, options->seed, orders);
}

/* Each order is the chunks that all requests want, then the part's order, then the request's own.
 */
static void assemble(const problem *p, const reduction *reduced, const uint32_t *part_orders,
                     uint32_t *orders) {
    problem parts = laid_out(&reduced->all, part_orders);
    uint32_t universal = 0;
    for (uint32_t i = 0; i < p->starts[1]; i++)
        if (reduced->wanted_by[p->chunks[i]] == p->request_count)
            orders[universal++] = p->chunks[i];
    for (uint32_t r = 0; r < p->request_count; r++) {
        uint32_t *order = memmove(orders + p->starts[r], orders, universal * sizeof *orders);
        uint32_t *next = order + universal;
        if (reduced->row_of[r] != NONE) {
            span contested = row(&parts, reduced->row_of[r]);
            memcpy(next, contested.at, contested.size * sizeof *orders);
            next += contested.size;
        }
        const uint32_t *end = orders + p->starts[r + 1];
        for (const uint32_t *chunk = row(p, r).at; next < end; chunk++) {
            *next = *chunk;
            next += reduced->wanted_by[*chunk] == 1;
        }
    }
}

static void lay_out_by_parts(work *w, const problem *p, const hplan_options *options,
                             uint32_t *orders) {
    work_mark whole = w->top;
    reduction reduced = reduce(w, p);
    for (uint32_t i = 0; i < reduced.part_count; i++)
        if (options->method == HPLAN_EXACT && reduced.parts[i].request_count > options->exact_limit)
            work_fail(w, HPLAN_TOO_LARGE);
    uint32_t *part_orders = NEW(w, uint32_t, entry_count(&reduced.all)), *next = part_orders;
    for (uint32_t i = 0; i < reduced.part_count; i++) {
        work_mark mark = w->top;
        lay_out_part(w, &reduced, &reduced.parts[i], options, next);
        for (uint32_t left = entry_count(&reduced.parts[i]); left > 0; left--, next++)
            *next = reduced.original[i][*next];
        work_release(w, mark);
    }
    assemble(p, &reduced, part_orders, orders);
    work_release(w, whole);
    arrange_runs(w, p, orders, arrange_as_given, NULL);
}

static uint64_t trie_saving(work *w, const problem *layout) {
    trie sorted = trie_of(w, layout);
    uint64_t saving = 0;
    for (uint32_t i = 1; i < layout->request_count; i++)
        saving += weigh(layout, (span){row(layout, sorted.rows[i]).at, sorted.shared[i]});
    return saving;
}

void lay_out(work *w, const problem *p, const hplan_options *options, uint32_t *orders) {
    bool keep_input = options->method == HPLAN_INPUT;
    if (options->method == HPLAN_FREQUENCY)
        order_by_frequency(w, p, orders);
    else if (options->method == HPLAN_HITTING_SET)
        order_by_hitting_set(w, p, orders);
    else if (!keep_input && p->request_count > 1)
        lay_out_by_parts(w, p, options, orders);
    else
        keep_input = true;

    problem layout = laid_out(p, orders);
    if (keep_input ||
        (options->method == HPLAN_AUTO && trie_saving(w, p) >= trie_saving(w, &layout)))
        memcpy(orders, p->chunks, entry_count(p) * sizeof *orders);
}

hplan_status hplan_layout(const problem *p, const hplan_options *options, uint32_t *orders,
                          hplan_flag *stop) {
    WORK_RUN(stop, lay_out(w, p, options, orders));
}
