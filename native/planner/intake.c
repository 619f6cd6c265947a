/* The loops over every chunk of every request that the host would be slow at. */
#include "problem.h"

static void number(work *w, uint32_t request_count, uint32_t *starts, uint32_t *chunks) {
    size_t entries = 0;
    for (uint32_t r = 0; r < request_count; r++)
        entries += starts[r + 1];
    uint32_t *number_at = NEW(w, uint32_t, entries), count = 0, read = 0, used = 0;
    uint32_t *last_in = NEW(w, uint32_t, entries); /* by number: a request, counted from 1 */
    for (uint32_t r = 1; r <= request_count; r++) {
        for (uint32_t stop = read + starts[r]; read < stop; read++) {
            number_at[read] = count;
            count += chunks[read] == read;
            uint32_t chunk = chunks[used] = number_at[chunks[read]];
            used += last_in[chunk] != r;
            last_in[chunk] = r;
        }
        starts[r] = used;
    }
}

hplan_status hplan_number(uint32_t request_count, uint32_t *starts, uint32_t *chunks) {
    WORK_RUN(NULL, number(w, request_count, starts, chunks));
}

hplan_measures hplan_measure(const problem *p) {
    hplan_measures found = {.total = weigh(p, (span){p->chunks, entry_count(p)})};
    for (uint32_t r = 0; r < p->request_count; r++)
        found.most_chunks = MAX(found.most_chunks, row(p, r).size);
    for (uint32_t c = 0; c < p->chunk_count; c++)
        found.heaviest = MAX(found.heaviest, p->weights[c]);
    return found;
}
