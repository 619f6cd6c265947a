/* Counting and checking flat content. Pure functions, which are safe on any bytes. */
#ifndef HROPE_MEASURE_H
#define HROPE_MEASURE_H

#include "rope.h"

static inline bool is_continuation(uint8_t byte) {
    return (byte & 0xc0) == 0x80;
}

static inline uint64_t counts_in(const hrope_counts *counts, hrope_unit unit) {
    const uint64_t by_unit[] = {counts->bytes, counts->items, counts->utf16, counts->newlines};
    return by_unit[unit];
}

hrope_counts measure(hrope_kind kind, const uint8_t *bytes, size_t size);
/* The size of the longest prefix that is whole, valid items. */
size_t measure_valid(hrope_kind kind, const uint8_t *bytes, size_t size);
/* The start of the item that holds byte `at`, or `size` itself. */
size_t measure_floor(hrope_kind kind, const uint8_t *bytes, size_t size, size_t at);
/* The byte at which `offset` units have passed, or SIZE_MAX if that is inside an item. `counts`
 * are those of `bytes`, and `offset` is within them. */
size_t measure_seek(hrope_kind kind, const uint8_t *bytes, const hrope_counts *counts,
                    size_t offset, hrope_unit unit);

#endif
