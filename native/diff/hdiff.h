/* Aligning two sequences: which symbols stay, and which are replaced.
 *
 * Threads. There is no shared state, so any number of calls may run at once.
 *
 * Ownership. Every buffer is the caller's, and is borrowed for the call alone.
 *
 * Errors. Nothing aborts. A call that fails returns a negative status. */
#ifndef HDIFF_H
#define HDIFF_H

#include <stddef.h>
#include <stdint.h>

enum { HDIFF_NO_MEMORY = -1, HDIFF_BAD_INPUT = -2 };

/* Symbols [a_start, a_stop) of `a` give way to symbols [b_start, b_stop) of `b`. */
typedef struct {
    uint32_t a_start, a_stop, b_start, b_stop;
} hdiff_hunk;

/* Writes the hunks that turn `a` into `b`, in order, and returns their number. `hunks` needs room
 * for one more than the shorter sequence has symbols. Each symbol must be less than
 * a_count + b_count, and that sum less than 2^31.
 *
 * The result is always right, and is the shortest while about 2,000 of the symbols that both sides
 * have are deleted or inserted, or fewer. The search takes its steps from `*effort`; once that is
 * spent, whatever is left counts as changed. A hunk that could stand in several places stands as
 * late as it can, unless it can join a change on the other side. */
int64_t hdiff_align(const uint32_t *a, size_t a_count, const uint32_t *b, size_t b_count,
                    int64_t *effort, hdiff_hunk *hunks);

/* How many bytes the two have in common at their starts, and at their ends. */
size_t hdiff_prefix(const char *a, size_t a_size, const char *b, size_t b_size);
size_t hdiff_suffix(const char *a, size_t a_size, const char *b, size_t b_size);

#endif
