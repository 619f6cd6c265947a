/* Splits a problem into independent parts. An optimal layout of each makes an optimal whole. */
#include "problem.h"

static uint32_t find_root(uint32_t *links, uint32_t item) {
    while (links[item] != item)
        item = links[item] = links[links[item]];
    return item;
}

/* Each request's contested chunks. */
static problem contested_rows(work *w, const problem *p, const uint32_t *wanted_by) {
    uint32_t *starts = NEW(w, uint32_t, (size_t)p->request_count + 1);
    uint32_t *chunks = NEW(w, uint32_t, entry_count(p)), used = 0;
    for (uint32_t r = 0; r < p->request_count; r++) {
        span given = row(p, r);
        work_step(w, given.size);
        for (uint32_t i = 0; i < given.size; i++) {
            chunks[used] = given.at[i];
            used += is_contested(p, wanted_by, given.at[i]);
        }
        starts[r + 1] = used;
    }
    return (problem){p->request_count, p->chunk_count, starts, chunks, p->weights};
}

/* Links the chunks of each part to one root. */
static uint32_t *link_parts(work *w, const problem *contested) {
    uint32_t *links = new_range(w, contested->chunk_count);
    for (uint32_t r = 0; r < contested->request_count; r++) {
        span chunks = row(contested, r);
        uint32_t root = chunks.size ? find_root(links, chunks.at[0]) : NONE;
        work_step(w, chunks.size);
        for (uint32_t i = 1; i < chunks.size; i++)
            links[find_root(links, chunks.at[i])] = root;
    }
    return links;
}

/* The contested chunks, part by part, and rarest first in each. The keys name the parts. */
static keyed *rank_chunks(work *w, const problem *contested, const uint32_t *wanted_by,
                          uint32_t *count) {
    uint32_t *links = link_parts(w, contested), used = 0;
    keyed *ranked = NEW(w, keyed, contested->chunk_count);
    for (uint32_t c = 0; c < contested->chunk_count; c++) {
        ranked[used] = (keyed){wanted_by[c], c};
        used += is_contested(contested, wanted_by, c);
    }
    keyed *spare = NEW(w, keyed, *count = used);
    sort_keyed(w, ranked, spare, used);
    for (uint32_t rank = 0; rank < used; rank++)
        ranked[rank].key = find_root(links, ranked[rank].item);
    sort_keyed(w, ranked, spare, used);
    return ranked;
}

/* Turns the rows into sorted rows of ranks, by way of the inverted index. */
static problem rows_of_ranks(work *w, problem contested, const keyed *ranked, uint32_t count) {
    uint32_t *rank_of = NEW(w, uint32_t, contested.chunk_count);
    for (uint32_t rank = 0; rank < count; rank++)
        rank_of[ranked[rank].item] = rank;
    uint32_t *chunks = (uint32_t *)contested.chunks;
    for (uint32_t i = 0, entries = entry_count(&contested); i < entries; i++)
        chunks[i] = rank_of[chunks[i]];
    contested.chunk_count = count;
    problem index = transpose(w, &contested);
    return transpose(w, &index);
}

reduction reduce(work *w, const problem *p) {
    reduction out = {.wanted_by = count_requests(w, p)};
    problem contested = contested_rows(w, p, out.wanted_by);
    uint32_t rank_count, part_count = 0;
    const keyed *ranked = rank_chunks(w, &contested, out.wanted_by, &rank_count);
    uint32_t *original = NEW(w, uint32_t, rank_count), *weights = NEW(w, uint32_t, rank_count);
    for (uint32_t rank = 0; rank < rank_count; rank++) {
        weights[rank] = p->weights[original[rank] = ranked[rank].item];
        part_count += rank == 0 || ranked[rank].key != ranked[rank - 1].key;
    }
    out.parts = NEW(w, problem, part_count);
    out.original = NEW(w, uint32_t *, part_count);
    out.row_of = new_filled(w, p->request_count, NONE);
    uint32_t *chunks = (uint32_t *)contested.chunks; /* reused, once the rows are ranked */
    uint32_t *starts = NEW(w, uint32_t, (size_t)p->request_count + 1);
    uint32_t *part_starts = NEW(w, uint32_t, (size_t)p->request_count + part_count);
    out.all = (problem){0, p->chunk_count, starts, chunks, p->weights};

    /* Sorting the rows gathers each part, and puts equal rows side by side. */
    work_mark mark = w->top;
    problem rows = rows_of_ranks(w, contested, ranked, rank_count);
    trie sorted = trie_of(w, &rows);
    problem *part = NULL;
    uint32_t first_rank = 0, end_rank = 0;
    for (uint32_t i = 0; i < p->request_count; i++) {
        span ranks = row(&rows, sorted.rows[i]);
        work_step(w, ranks.size);
        if (ranks.size == 0)
            continue;
        if (ranks.at[0] >= end_rank) {
            first_rank = end_rank;
            while (end_rank < rank_count && ranked[end_rank].key == ranked[first_rank].key)
                end_rank++;
            out.original[out.part_count] = original + first_rank;
            part_starts += part != NULL;
            part = &out.parts[out.part_count++];
            *part = (problem){0, end_rank - first_rank, part_starts, chunks + entry_count(&out.all),
                              weights + first_rank};
        }
        if (sorted.shared[i] < ranks.size) {
            uint32_t used = entry_count(&out.all);
            for (uint32_t j = 0; j < ranks.size; j++)
                chunks[used + j] = ranks.at[j] - first_rank;
            starts[++out.all.request_count] = used + ranks.size;
            part_starts[1] = part_starts[0] + ranks.size;
            part_starts++;
            part->request_count++;
        }
        out.row_of[sorted.rows[i]] = out.all.request_count - 1;
    }
    work_release(w, mark);
    return out;
}
