/* The oracle: content in one buffer, counted a byte at a time. */
#include "harness.h"

uint64_t choose(choices *c, uint64_t bound) {
    uint64_t value = 0;
    for (uint64_t rest = bound - 1; rest && c->at < c->end; rest >>= 8)
        value = value << 8 | *c->at++;
    return value % bound;
}

void fill_random(uint8_t *bytes, size_t size, uint64_t seed) {
    for (size_t i = 0; i < size; i++) {
        seed = seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
        bytes[i] = (uint8_t)(seed >> 56);
    }
}

flat flat_splice(flat f, size_t start, size_t stop, const uint8_t *bytes, size_t size) {
    flat out = {f.kind, NULL, f.size - (stop - start) + size};
    out.bytes = malloc(out.size + 1);
    memcpy(out.bytes, f.bytes, start);
    memcpy(out.bytes + start, bytes, size);
    memcpy(out.bytes + start + size, f.bytes + stop, f.size - stop);
    return out;
}

static size_t put_item(hrope_kind kind, uint8_t symbol, uint8_t *out) {
    static const char *const CHARACTERS[] = {"\n", "\u00e9", "\u20ac", "\U0001f600", "\U0001f601"};
    if (kind == HROPE_TOKENS) {
        memcpy(out, (uint8_t[]){symbol & 15, symbol >> 4 & 3, 0, symbol >> 6}, 4);
        return 4;
    }
    if (kind == HROPE_BYTES || symbol < 128) {
        *out = symbol;
        return 1;
    }
    size_t size = strlen(CHARACTERS[symbol % 5]);
    memcpy(out, CHARACTERS[symbol % 5], size);
    return size;
}

flat flat_choose(choices *c, hrope_kind kind, size_t most_bytes) {
    uint64_t style = choose(c, 4);
    size_t period = 1 + choose(c, style == 3 ? FLAT_MAX_BYTES / 2 : 16);
    size_t count = style ? choose(c, FLAT_MAX_BYTES) >> choose(c, 8) : period - 1;
    uint8_t *symbols = malloc(period);
    if (style >= 2)
        fill_random(symbols, period, choose(c, 256));
    for (size_t i = 0; style < 2 && i < period; i++)
        symbols[i] = (uint8_t)choose(c, 256);
    flat f = {kind, malloc(4 * count + 1), 0};
    for (size_t i = 0; i < count && f.size + 4 <= most_bytes; i++)
        f.size += put_item(kind, symbols[i % period], f.bytes + f.size);
    free(symbols);
    return f;
}

static bool is_boundary(flat f, size_t at) {
    if (f.kind == HROPE_TOKENS)
        return at % 4 == 0;
    return f.kind == HROPE_BYTES || at == f.size || f.bytes[at] >> 6 != 2;
}

size_t flat_boundary(flat f, choices *c) {
    size_t at = choose(c, f.size + 1);
    at = choose(c, 2) ? f.size - at : at;
    while (!is_boundary(f, at))
        at--;
    return at;
}

/* How many units the item at `at` holds. Moves `at` past it. */
static uint64_t pass_item(flat f, size_t *at, hrope_unit unit) {
    size_t start = *at;
    while (!is_boundary(f, ++*at))
        continue;
    if (unit == HROPE_LINE)
        return f.bytes[start] == '\n';
    return unit == HROPE_BYTE ? *at - start : 1 + (unit == HROPE_UTF16 && *at - start == 4);
}

uint64_t flat_rank(flat f, size_t offset_bytes, hrope_unit unit) {
    uint64_t passed = 0;
    for (size_t at = 0; at < offset_bytes;) {
        uint64_t units = pass_item(f, &at, unit);
        passed += at <= offset_bytes ? units : 0;
    }
    return passed;
}

int64_t flat_seek(flat f, uint64_t offset, hrope_unit unit) {
    uint64_t passed = 0;
    size_t at = 0;
    while (passed < offset && at < f.size)
        passed += pass_item(f, &at, unit);
    if (unit == HROPE_LINE && at && f.bytes[at - 1] != '\n')
        passed++;
    return passed == offset ? (int64_t)at : -1;
}

hrope_unit choose_unit(choices *c, hrope_kind kind) {
    hrope_unit unit = (hrope_unit)choose(c, kind == HROPE_TOKENS ? 2 : 4);
    return kind == HROPE_BYTES && unit == HROPE_UTF16 ? HROPE_ITEM : unit;
}

bool check_reads(hrope_source *source, hrope *rope, flat f, choices *c) {
    REQUIRE(rope->kind == f.kind && rope->counts.bytes == f.size);
    size_t start = choose(c, 2) ? choose(c, f.size + 1) : 0;
    size_t size = start ? choose(c, f.size - start + 1) : f.size;
    uint8_t *out = malloc(size + !size);
    bool ok = hrope_read(source, rope, start, start + size, out);
    REQUIRE(!ok || !memcmp(out, f.bytes + start, size));
    free(out);
    if (!ok)
        return false;

    hrope_unit unit = choose_unit(c, f.kind);
    size_t at = choose(c, f.size + 1);
    int64_t rank = hrope_rank(source, rope, at, unit);
    if (rank < 0)
        return false;
    REQUIRE((uint64_t)rank == flat_rank(f, at, unit));

    uint64_t offset = (uint64_t)rank + choose(c, 3);
    int64_t found = hrope_seek(source, rope, offset, unit);
    hrope_status status = found < 0 ? hrope_last_error().status : HROPE_OK;
    if (status != HROPE_OK && status != HROPE_OUT_OF_RANGE && status != HROPE_INSIDE_ITEM)
        return false;
    REQUIRE(found == flat_seek(f, offset, unit));
    return true;
}
