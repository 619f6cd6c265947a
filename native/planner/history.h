/* Recent requests, as a sample of those to come: they vote on the order of chunks that are free.
 *
 * Threads: calls that take a const history may overlap; others may not.
 *
 * Ownership: a zeroed history is empty. It owns its arrays until history_free.
 */
#ifndef HPLAN_HISTORY_H
#define HPLAN_HISTORY_H

#include "problem.h"

#ifndef HISTORY_ENTRIES
#define HISTORY_ENTRIES (1u << 16)
#endif

/* One chunk of one request. Entries are numbered from 1 for ever, and kept in a ring. */
typedef struct {
    uint64_t previous; /* the entry before it with the same name */
    uint64_t request;  /* the number of the request's first entry */
} history_entry;

typedef struct {
    history_entry *ring;
    uint64_t *latest; /* for each name, its last entry */
    uint32_t ring_room, name_room;
    uint64_t entry_count;
} history;

void history_add(work *w, history *h, const problem *window, const uint32_t *names);
void history_free(history *h);

/* Orders a run of a request that has been added, so that most requests like it could follow far. */
void history_arrange(work *w, const history *h, const problem *window, const uint32_t *names,
                     trie_run run);

#endif
