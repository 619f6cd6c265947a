#include "problem.h"

uint32_t *count_requests(work *w, const problem *p) {
    uint32_t *counts = NEW(w, uint32_t, p->chunk_count);
    for (uint32_t i = 0; i < entry_count(p); i++)
        counts[p->chunks[i]]++;
    return counts;
}

problem transpose(work *w, const problem *p) {
    uint32_t *starts = NEW(w, uint32_t, (size_t)p->chunk_count + 2);
    uint32_t *requests = NEW(w, uint32_t, entry_count(p));
    for (uint32_t i = 0; i < entry_count(p); i++)
        starts[p->chunks[i] + 2]++;
    for (uint32_t c = 0; c < p->chunk_count; c++)
        starts[c + 2] += starts[c + 1];
    for (uint32_t r = 0; r < p->request_count; r++) {
        span chunks = row(p, r);
        work_step(w, chunks.size);
        for (uint32_t i = 0; i < chunks.size; i++)
            requests[starts[chunks.at[i] + 1]++] = r;
    }
    return (problem){p->chunk_count, p->request_count, starts, requests, NULL};
}

uint32_t common_prefix(span a, span b) {
    uint32_t length = 0;
    while (length < a.size && length < b.size && a.at[length] == b.at[length])
        length++;
    return length;
}

static bool goes_first(span a, span b, uint32_t common) {
    return common < b.size && (common == a.size || a.at[common] < b.at[common]);
}

bool row_precedes(const void *layout, uint32_t first, uint32_t second) {
    span a = row(layout, first), b = row(layout, second);
    return goes_first(a, b, common_prefix(a, b));
}

/* Sorts rows that agree before `depth`: by the chunk there, and then each group that has it. */
static void sort_from(work *w, const problem *layout, keyed *rows, keyed *spare, uint32_t count,
                      uint32_t depth, uint32_t *shared) {
    for (uint32_t i = 0; i < count; i++) {
        span order = row(layout, rows[i].item);
        rows[i].key = depth < order.size ? order.at[depth] + 1 : 0;
    }
    sort_keyed(w, rows, spare, count);
    for (uint32_t start = 0, stop; start < count; start = stop) {
        uint32_t key = rows[start].key;
        for (stop = start + 1; key && stop < count && rows[stop].key == key;)
            stop++;
        if (stop < count)
            shared[stop] = depth;
        if (stop - start > 2) {
            sort_from(w, layout, rows + start, spare, stop - start, depth + 1, shared + start);
        } else if (stop - start == 2) {
            keyed first = rows[start], second = rows[start + 1];
            span a = row(layout, first.item), b = row(layout, second.item);
            if (goes_first(b, a, shared[start + 1] = common_prefix(a, b))) {
                rows[start] = second;
                rows[start + 1] = first;
            }
        }
    }
}

trie trie_of(work *w, const problem *layout) {
    uint32_t count = layout->request_count;
    trie sorted = {NEW(w, uint32_t, count), NEW(w, uint32_t, (size_t)count + 1)};
    work_mark mark = w->top;
    keyed *rows = NEW(w, keyed, count);
    for (uint32_t r = 0; r < count; r++)
        rows[r].item = r;
    sort_from(w, layout, rows, NEW(w, keyed, count), count, 0, sorted.shared);
    for (uint32_t i = 0; i < count; i++)
        sorted.rows[i] = rows[i].item;
    work_release(w, mark);
    return sorted;
}

static void schedule_depth_first(work *w, const problem *layout, uint32_t *schedule,
                                 uint64_t *reused) {
    trie sorted = trie_of(w, layout);
    for (uint32_t i = 0; i < layout->request_count; i++) {
        uint32_t r = schedule[i] = sorted.rows[i];
        reused[r] = weigh(layout, (span){row(layout, r).at, sorted.shared[i]});
    }
}

hplan_status hplan_schedule(const problem *layout, uint32_t *schedule, uint64_t *reused,
                            hplan_flag *stop) {
    WORK_RUN(stop, schedule_depth_first(w, layout, schedule, reused));
}

void arrange_runs(work *w, const problem *p, uint32_t *orders, arranger arrange, void *context) {
    problem layout = laid_out(p, orders);
    uint32_t count = p->request_count;
    trie paths = trie_of(w, &layout);
    const uint32_t *sorted = paths.rows, *shared = paths.shared;
    uint32_t *branches = NEW(w, uint32_t, (size_t)p->chunk_count + 1); /* depths, deepest first */
    bool *marks = NEW(w, bool, p->chunk_count);
    for (uint32_t i = 0; i < count; i++) {
        trie_run run = {sorted[i], orders + p->starts[sorted[i]], shared[i], 0, marks};
        uint32_t depth = row(p, run.request).size, branch_count = 0;
        if (i > 0)
            memcpy(run.order, row(&layout, sorted[i - 1]).at, shared[i] * sizeof *orders);
        for (uint32_t later = i + 1; depth > shared[i]; later++) {
            branches[branch_count] = depth;
            branch_count += shared[later] < depth;
            depth = MIN(depth, shared[later]);
            work_step(w, 1);
        }
        for (; branch_count > 0; run.start = run.stop) {
            run.stop = branches[--branch_count];
            if (run.stop - run.start > 1)
                arrange(w, p, run, context);
        }
    }
}

void arrange_as_given(work *w, const problem *p, trie_run run, void *context) {
    (void)context;
    span given = row(p, run.request);
    work_step(w, given.size);
    for (uint32_t at = run.start; at < run.stop; at++)
        run.marks[run.order[at]] = true;
    for (const uint32_t *chunk = given.at; run.start < run.stop; chunk++) {
        run.order[run.start] = *chunk;
        run.start += run.marks[*chunk];
        run.marks[*chunk] = false;
    }
}
