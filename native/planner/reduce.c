/* Splits a problem into independent parts. An optimal layout of each makes an optimal whole. */
#include "problem.h"

static uint32_t find_root(uint32_t *links, uint32_t item) {
    while (links[item] != item)
        item = links[item] = links[links[item]];
    return item;
}

/* The contested chunks, part by part, and rarest first in each. `part_of` is by original number. */
static span rank_chunks(work *w, const problem *p, const uint32_t *wanted_by, uint32_t *part_of) {
    for (uint32_t r = 0; r < p->request_count; r++) {
        span chunks = row(p, r);
        uint32_t root = NONE;
        work_step(w, chunks.size);
        for (uint32_t i = 0; i < chunks.size; i++) {
            if (!is_contested(p, wanted_by, chunks.at[i]))
                continue;
            uint32_t other = find_root(part_of, chunks.at[i]);
            root = part_of[other] = root == NONE ? other : root;
        }
    }
    uint32_t *ranked = NEW(w, uint32_t, p->chunk_count), count = 0;
    work_mark mark = w->top;
    uint64_t *keys = NEW(w, uint64_t, p->chunk_count);
    for (uint32_t c = 0; c < p->chunk_count; c++) {
        part_of[c] = find_root(part_of, c);
        keys[c] = ~((uint64_t)part_of[c] << 32 | wanted_by[c]);
        if (is_contested(p, wanted_by, c))
            ranked[count++] = c;
    }
    sort_by(w, ranked, count, larger_key, keys);
    work_release(w, mark);
    return (span){ranked, count};
}

/* The requests as sorted rows of ranks, by way of the inverted index. */
static problem rows_of_ranks(work *w, const problem *p, span ranked) {
    uint32_t *rank_of = new_filled(w, p->chunk_count, ranked.size);
    for (uint32_t rank = 0; rank < ranked.size; rank++)
        rank_of[ranked.at[rank]] = rank;
    uint32_t *ranks = NEW(w, uint32_t, entry_count(p));
    for (uint32_t i = 0; i < entry_count(p); i++)
        ranks[i] = rank_of[p->chunks[i]];
    problem index =
        transpose(w, &(problem){p->request_count, ranked.size + 1, p->starts, ranks, NULL});
    index.request_count--; /* the last row gathered the chunks that are set aside */
    return transpose(w, &index);
}

reduction reduce(work *w, const problem *p) {
    reduction out = {.wanted_by = count_requests(w, p)};
    uint32_t *part_of = new_range(w, p->chunk_count);
    span ranked = rank_chunks(w, p, out.wanted_by, part_of);
    uint32_t *original = (uint32_t *)ranked.at;
    uint32_t *weights = NEW(w, uint32_t, ranked.size), part_count = 0;
    for (uint32_t rank = 0; rank < ranked.size; rank++) {
        weights[rank] = p->weights[original[rank]];
        part_count += rank == 0 || part_of[original[rank]] != part_of[original[rank - 1]];
    }
    out.parts = NEW(w, problem, part_count);
    out.original = NEW(w, uint32_t *, part_count);
    out.row_of = new_filled(w, p->request_count, NONE);
    uint32_t *chunks = NEW(w, uint32_t, entry_count(p));
    uint32_t *starts = NEW(w, uint32_t, (size_t)p->request_count + 1);
    uint32_t *part_starts = NEW(w, uint32_t, (size_t)p->request_count + part_count);
    out.all = (problem){0, p->chunk_count, starts, chunks, p->weights};

    /* Sorting the rows gathers each part, and puts equal rows side by side. */
    work_mark mark = w->top;
    problem rows = rows_of_ranks(w, p, ranked);
    const uint32_t *sorted = sorted_rows(w, &rows);
    problem *part = NULL;
    uint32_t first_rank = 0, end_rank = 0;
    span previous = {0};
    for (uint32_t i = 0; i < p->request_count; i++) {
        span ranks = row(&rows, sorted[i]);
        work_step(w, ranks.size);
        if (ranks.size == 0)
            continue;
        if (ranks.at[0] >= end_rank) {
            first_rank = end_rank;
            while (end_rank < ranked.size &&
                   part_of[original[end_rank]] == part_of[original[first_rank]])
                end_rank++;
            out.original[out.part_count] = original + first_rank;
            part_starts += part != NULL;
            part = &out.parts[out.part_count++];
            *part = (problem){0, end_rank - first_rank, part_starts, chunks + entry_count(&out.all),
                              weights + first_rank};
        }
        if (common_prefix(previous, ranks) < ranks.size) {
            uint32_t used = entry_count(&out.all);
            for (uint32_t j = 0; j < ranks.size; j++)
                chunks[used + j] = ranks.at[j] - first_rank;
            starts[++out.all.request_count] = used + ranks.size;
            part_starts[1] = part_starts[0] + ranks.size;
            part_starts++;
            part->request_count++;
        }
        out.row_of[sorted[i]] = out.all.request_count - 1;
        previous = ranks;
    }
    work_release(w, mark);
    return out;
}
