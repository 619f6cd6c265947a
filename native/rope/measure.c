#include "measure.h"

#include <string.h>

hrope_counts measure(hrope_kind kind, const uint8_t *bytes, size_t size) {
    if (kind == HROPE_TOKENS)
        return (hrope_counts){.bytes = size, .items = size / 4};
    uint64_t newlines = 0, continuations = 0, pairs = 0;
    /* Blocks short enough for byte-wide sums, which compilers turn into vector code. */
    for (size_t at = 0; at < size; at += 224) {
        size_t block = size - at < 224 ? size - at : 224;
        uint8_t lf = 0, continuation = 0, pair = 0;
        for (size_t i = 0; i < block; i++) {
            lf += bytes[at + i] == '\n';
            continuation += (int8_t)bytes[at + i] < -64;
            pair += bytes[at + i] >= 0xf0;
        }
        newlines += lf;
        continuations += continuation;
        pairs += pair;
    }
    if (kind == HROPE_BYTES)
        return (hrope_counts){.bytes = size, .items = size, .newlines = newlines};
    return (hrope_counts){size, size - continuations, size - continuations + pairs, newlines};
}

/* The width of the multibyte character at `p`, or 0: overlong, a surrogate, too high, cut short. */
static size_t character_width(const uint8_t *p, size_t available) {
    size_t width = p[0] >= 0xf0 ? 4 : p[0] >= 0xe0 ? 3 : 2;
    if (p[0] < 0xc2 || p[0] > 0xf4 || width > available)
        return 0;
    uint8_t low = p[0] == 0xe0 ? 0xa0 : p[0] == 0xf0 ? 0x90 : 0x80;
    uint8_t high = p[0] == 0xed ? 0x9f : p[0] == 0xf4 ? 0x8f : 0xbf;
    if (p[1] < low || p[1] > high)
        return 0;
    for (size_t i = 2; i < width; i++)
        if (!is_continuation(p[i]))
            return 0;
    return width;
}

static bool is_ascii_32(const uint8_t *bytes) {
    uint64_t w[4];
    memcpy(w, bytes, sizeof w);
    return !((w[0] | w[1] | w[2] | w[3]) & UINT64_C(0x8080808080808080));
}

size_t measure_valid(hrope_kind kind, const uint8_t *bytes, size_t size) {
    if (kind != HROPE_TEXT)
        return kind == HROPE_TOKENS ? size - size % 4 : size;
    size_t at = 0;
    while (at < size) {
        while (size - at >= 32 && is_ascii_32(bytes + at))
            at += 32;
        for (size_t stop = size - at < 32 ? size : at + 32; at < stop;) {
            size_t width = bytes[at] < 0x80 ? 1 : character_width(bytes + at, size - at);
            if (!width)
                return at;
            at += width;
        }
    }
    return size;
}

size_t measure_floor(hrope_kind kind, const uint8_t *bytes, size_t size, size_t at) {
    if (kind == HROPE_TOKENS)
        return at - at % 4;
    while (kind == HROPE_TEXT && at > 0 && at < size && is_continuation(bytes[at]))
        at--;
    return at;
}

static size_t seek_line(const uint8_t *bytes, size_t size, size_t lines) {
    const uint8_t *at = bytes, *end = bytes + size;
    for (; lines; lines--, at++)
        if (!(at = memchr(at, '\n', (size_t)(end - at))))
            return size;
    return (size_t)(at - bytes);
}

static size_t seek_character(const uint8_t *bytes, size_t size, size_t offset, hrope_unit unit) {
    size_t at = 0, passed = 0;
    /* No 64 bytes hold more than 65 units, so whole blocks can be counted at once. */
    for (; offset - passed > 65 && size - at > 64; at += 64) {
        hrope_counts block = measure(HROPE_TEXT, bytes + at, 64);
        passed += counts_in(&block, unit);
    }
    for (; at < size && (passed < offset || is_continuation(bytes[at])); at++)
        passed += !is_continuation(bytes[at]) + (unit == HROPE_UTF16 && bytes[at] >= 0xf0);
    return passed == offset ? at : SIZE_MAX;
}

size_t measure_seek(hrope_kind kind, const uint8_t *bytes, const hrope_counts *counts,
                    size_t offset, hrope_unit unit) {
    if (unit == HROPE_LINE)
        return seek_line(bytes, counts->bytes, offset);
    if (unit == HROPE_BYTE)
        return measure_floor(kind, bytes, counts->bytes, offset) == offset ? offset : SIZE_MAX;
    if (kind == HROPE_TOKENS)
        return offset * 4;
    if (counts->items == counts->bytes)
        return offset;
    return seek_character(bytes, counts->bytes, offset, unit);
}
