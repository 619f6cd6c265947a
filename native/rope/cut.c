#include "cut.h"
#include "measure.h"

/* The gear table is the first 256 outputs of SplitMix64 from seed 0. */
#define SCRAMBLE(z, shift, factor) (((z) ^ (z) >> (shift)) * UINT64_C(factor))
#define STATE(i) (((i) + UINT64_C(1)) * UINT64_C(0x9e3779b97f4a7c15))
#define GEAR_1(i)                                                                                  \
    SCRAMBLE(SCRAMBLE(SCRAMBLE(STATE(i), 30, 0xbf58476d1ce4e5b9), 27, 0x94d049bb133111eb), 31, 1)
#define GEAR_4(i) GEAR_1(i), GEAR_1(i + 1), GEAR_1(i + 2), GEAR_1(i + 3)
#define GEAR_16(i) GEAR_4(i), GEAR_4(i + 4), GEAR_4(i + 8), GEAR_4(i + 12)
#define GEAR_64(i) GEAR_16(i), GEAR_16(i + 16), GEAR_16(i + 32), GEAR_16(i + 48)

static const uint64_t GEAR[256] = {GEAR_64(0), GEAR_64(64), GEAR_64(128), GEAR_64(192)};

/* The size at which the hash first calls for a cut, or the limit does; 0 if neither. */
static size_t first_trigger(const uint8_t *bytes, size_t scanned, size_t size) {
    size_t first = scanned > LEAF_MIN - 1 ? scanned : LEAF_MIN - 1, stop = least(size, LEAF_MAX);
    if (first >= stop)
        return 0;
    /* A byte has been shifted out of the hash 64 bytes later, so earlier ones need no reading. */
    uint64_t hash = 0;
    for (size_t i = first > 63 ? first - 63 : 0; i < first; i++)
        hash = (hash << 1) + GEAR[bytes[i]];
#pragma GCC unroll 4
    for (size_t i = first; i < stop; i++) {
        hash = (hash << 1) + GEAR[bytes[i]];
        if (hash < UINT64_C(1) << (64 - LEAF_CUT_BITS))
            return i + 1;
    }
    return stop == LEAF_MAX ? stop : 0;
}

size_t cut_leaf(hrope_kind kind, const uint8_t *bytes, size_t scanned, size_t size) {
    size_t end = first_trigger(bytes, scanned, size), stop = least(size, end + 3);
    if (kind == HROPE_TOKENS)
        return least((end + 3) / 4 * 4, size);
    while (kind == HROPE_TEXT && end && end < stop && is_continuation(bytes[end]))
        end++;
    return end;
}
