/* Where nodes end. These rules name every stored tree: docs/format.md freezes them. */
#ifndef HROPE_CUT_H
#define HROPE_CUT_H

#include "node.h"

/* The size of the leaf that starts at `bytes`, or 0 if it goes on past `size`. The first `scanned`
 * bytes are known to hold no cut. The item that a cut falls in must be there whole. */
size_t cut_leaf(hrope_kind kind, const uint8_t *bytes, size_t scanned, size_t size);

/* Whether an inner node ends after `last`, its `count`th child. */
static inline bool cut_inner(const entry *last, size_t count) {
    return count == FAN_MAX || (count >= FAN_MIN && !(last->fingerprint[0] & FAN_CUT_MASK));
}

#endif
