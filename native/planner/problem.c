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

bool row_precedes(const void *layout, uint32_t first, uint32_t second) {
    span a = row(layout, first), b = row(layout, second);
    uint32_t common = common_prefix(a, b);
    return common < b.size && (common == a.size || a.at[common] < b.at[common]);
}

uint32_t *sorted_rows(work *w, const problem *layout) {
    uint32_t *requests = new_range(w, layout->request_count);
    sort_by(w, requests, layout->request_count, row_precedes, layout);
    return requests;
}

static void schedule_depth_first(work *w, const problem *layout, uint32_t *schedule,
                                 uint64_t *reused) {
    const uint32_t *sorted = sorted_rows(w, layout);
    span previous = {0};
    for (uint32_t i = 0; i < layout->request_count; i++) {
        span order = row(layout, schedule[i] = sorted[i]);
        reused[sorted[i]] = weigh(layout, (span){order.at, common_prefix(previous, order)});
        previous = order;
    }
}

hplan_status hplan_schedule(const problem *layout, uint32_t *schedule, uint64_t *reused,
                            hplan_flag *stop) {
    WORK_RUN(stop, schedule_depth_first(w, layout, schedule, reused));
}

void arrange_runs(work *w, const problem *p, uint32_t *orders, arranger arrange, void *context) {
    problem layout = laid_out(p, orders);
    uint32_t count = p->request_count;
    const uint32_t *sorted = sorted_rows(w, &layout);
    uint32_t *shared = NEW(w, uint32_t, (size_t)count + 1); /* with the row before */
    for (uint32_t i = 1; i < count; i++)
        shared[i] = common_prefix(row(&layout, sorted[i - 1]), row(&layout, sorted[i]));

    bool *branches = NEW(w, bool, (size_t)p->chunk_count + 1); /* by depth, on the current row */
    for (uint32_t i = 0; i < count; i++) {
        trie_run run = {sorted[i], orders + p->starts[sorted[i]], shared[i], 0};
        uint32_t size = row(p, run.request).size, depth = size;
        if (i > 0)
            memcpy(run.order, row(&layout, sorted[i - 1]).at, shared[i] * sizeof *orders);
        for (uint32_t later = i + 1; depth > shared[i]; later++) {
            branches[depth] = true;
            depth = MIN(depth, shared[later]);
            work_step(w, 1);
        }
        for (run.stop = run.start + 1; run.stop <= size; run.stop++) {
            if (!branches[run.stop])
                continue;
            branches[run.stop] = false;
            if (run.stop - run.start > 1)
                arrange(w, p, run, context);
            run.start = run.stop;
        }
    }
}

void arrange_as_given(work *w, const problem *p, trie_run run, void *context) {
    (void)context;
    span given = row(p, run.request);
    work_step(w, (uint64_t)given.size * (run.stop - run.start));
    for (uint32_t i = 0; i < given.size && run.start + 1 < run.stop; i++) {
        for (uint32_t at = run.start; at < run.stop; at++) {
            if (run.order[at] == given.at[i]) {
                run.order[at] = run.order[run.start];
                run.order[run.start++] = given.at[i];
                break;
            }
        }
    }
}
