/* Myers's O(ND) search in linear space. Where that would cost too much, symbols that occur once on
 * each side split the problem, and failing that the search settles for its best partial path. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "hdiff.h"

#ifndef HDIFF_MAX_COST /* of one search, from each end; the self-test makes it tiny */
#define HDIFF_MAX_COST 1024
#endif

enum { UNREACHED = -1, NOWHERE = -1, SEVERAL = -2 };

typedef struct {
    const uint32_t *all;
    int32_t all_count;
    bool *changed;     /* for each of `all` */
    int32_t *where;    /* for each symbol: its one place among `all`, NOWHERE or SEVERAL */
    uint32_t *symbols; /* those that the other side has too, which alone are searched */
    int32_t *places;   /* where each of those is among `all` */
    int32_t count;
} side;

typedef struct {
    side a, b;
    int64_t effort;
    /* From the start and from the end: how far along `a` each diagonal has been followed. */
    int32_t reach[2][2 * HDIFF_MAX_COST + 1];
} search;

typedef struct {
    int32_t a, b;
} point;

static size_t least(size_t x, size_t y) {
    return x < y ? x : y;
}

static void keep(search *s, point p) {
    s->a.changed[s->a.places[p.a]] = s->b.changed[s->b.places[p.b]] = false;
}

/* How far diagonal k gets at `cost`, before its free moves, given the reach at one less. */
static int32_t one_edit_on(const int32_t *reach, int32_t k, int32_t cost, point size) {
    int32_t x = cost ? UNREACHED : 0;
    if (k > -cost && reach[k - 1] != UNREACHED && reach[k - 1] < size.a)
        x = reach[k - 1] + 1;
    if (k < cost && reach[k + 1] > x && reach[k + 1] - k <= size.b)
        x = reach[k + 1];
    return x;
}

/* Finds a point halfway along a shortest path, and returns true; or else the farthest point that
 * it reached. The two ranges must not be empty, and must differ at both ends. */
static bool find_middle(search *s, point from, point to, point *middle) {
    point size = {to.a - from.a, to.b - from.b};
    int32_t farthest = 0;
    for (int32_t cost = 0; cost <= HDIFF_MAX_COST; cost++)
        for (int32_t back = 0; back < 2; back++) {
            int32_t *reach = s->reach[back] + HDIFF_MAX_COST;
            const int32_t *opposite = s->reach[!back] + HDIFF_MAX_COST;
            int32_t opposite_cost = cost - !back, step = back ? -1 : 1;
            bool can_meet = (cost + opposite_cost + size.a + size.b) % 2 == 0;
            const uint32_t *a = s->a.symbols + (back ? to.a - 1 : from.a);
            const uint32_t *b = s->b.symbols + (back ? to.b - 1 : from.b);
            for (int32_t k = -cost; k <= cost; k += 2) {
                int32_t x = reach[k] = one_edit_on(reach, k, cost, size), y = x - k;
                if (x == UNREACHED)
                    continue;
                while (x < size.a && y < size.b && a[x * step] == b[y * step])
                    x++, y++;
                s->effort -= 1 + (x - reach[k]) / 4;
                reach[k] = x;
                int32_t facing = size.a - size.b - k;
                bool met = can_meet && abs(facing) <= opposite_cost &&
                           opposite[facing] != UNREACHED && x >= size.a - opposite[facing];
                if (met || (!back && x + y > farthest)) {
                    farthest = x + y;
                    *middle = back ? (point){to.a - x, to.b - y} : (point){from.a + x, from.b + y};
                }
                if (met)
                    return true;
            }
        }
    return false;
}

/* Keeps what the ranges have in common at their ends. False if that leaves nothing to search. */
static bool trim(search *s, point *from, point *to) {
    const uint32_t *a = s->a.symbols, *b = s->b.symbols;
    for (; from->a < to->a && from->b < to->b && a[from->a] == b[from->b]; from->a++, from->b++)
        keep(s, *from);
    while (from->a < to->a && from->b < to->b && a[to->a - 1] == b[to->b - 1])
        keep(s, (point){--to->a, --to->b});
    return from->a < to->a && from->b < to->b && s->effort > 0;
}

/* Each level of recursion at least halves the cost, which starts under twice HDIFF_MAX_COST. */
static void compare(search *s, point from, point to) {
    for (point middle; trim(s, &from, &to); from = middle) {
        find_middle(s, from, to, &middle);
        compare(s, from, middle);
    }
}

/* Compares between the longest chain of symbols that occur once on each side, in the same order. */
static bool compare_between_anchors(search *s, point from, point to) {
    size_t count = (size_t)s->b.count;
    int32_t *in_a = malloc((3 * count + (size_t)s->a.all_count) * sizeof *in_a);
    if (!in_a)
        return false;
    int32_t *before = in_a + count, *chain_ends = before + count, *index = chain_ends + count;
    int32_t longest = 0;
    for (int32_t x = 0; x < s->a.count; x++)
        index[s->a.places[x]] = x;
    for (int32_t y = from.b; y < to.b; y++) {
        uint32_t symbol = s->b.symbols[y];
        if (s->a.where[symbol] == SEVERAL || s->b.where[symbol] == SEVERAL)
            continue;
        in_a[y] = index[s->a.where[symbol]];
        int32_t low = 0, high = longest;
        while (low < high) {
            int32_t half = low + (high - low) / 2;
            if (in_a[chain_ends[half]] < in_a[y])
                low = half + 1;
            else
                high = half;
        }
        before[y] = low ? chain_ends[low - 1] : NOWHERE;
        chain_ends[low] = y;
        longest += low == longest;
    }
    for (int32_t y = longest ? chain_ends[longest - 1] : NOWHERE; y != NOWHERE; y = before[y]) {
        compare(s, (point){in_a[y], y}, to);
        to = (point){in_a[y], y};
    }
    compare(s, from, to);
    free(in_a);
    return true;
}

static bool compare_all(search *s) {
    point from = {0, 0}, to = {s->a.count, s->b.count}, middle;
    if (!trim(s, &from, &to))
        return true;
    if (!find_middle(s, from, to, &middle))
        return compare_between_anchors(s, from, to);
    compare(s, from, middle);
    compare(s, middle, to);
    return true;
}

static bool open_side(side *d, const uint32_t *all, size_t count, size_t alphabet) {
    *d = (side){.all = all, .all_count = (int32_t)count};
    if (!(d->where = calloc(1, (alphabet + 2 * count) * sizeof(int32_t) + count + 1)))
        return false;
    d->places = d->where + alphabet;
    d->symbols = (uint32_t *)(d->places + count);
    d->changed = (bool *)(d->symbols + count);
    for (size_t symbol = 0; symbol < alphabet; symbol++)
        d->where[symbol] = NOWHERE;
    return true;
}

/* Marks everything between the common ends as changed, until the search keeps it. */
static void take_census(side *d, int32_t prefix, int32_t suffix) {
    for (int32_t i = prefix; i < d->all_count - suffix; i++) {
        d->changed[i] = true;
        d->where[d->all[i]] = d->where[d->all[i]] == NOWHERE ? i : SEVERAL;
    }
}

static void gather_shared(side *d, const side *other) {
    for (int32_t i = 0; i < d->all_count; i++)
        if (d->changed[i] && other->where[d->all[i]] != NOWHERE) {
            d->symbols[d->count] = d->all[i];
            d->places[d->count++] = i;
        }
}

/* A run of changed symbols, with `kept` unchanged ones before it. */
typedef struct {
    int32_t start, stop, kept;
} run;

static void absorb_neighbours(const side *d, run *r) {
    while (r->start > 0 && d->changed[r->start - 1])
        r->start--;
    while (r->stop < d->all_count && d->changed[r->stop])
        r->stop++;
}

static bool move_up(side *d, run *r) {
    if (r->start == 0 || d->all[r->start - 1] != d->all[r->stop - 1])
        return false;
    d->changed[--r->start] = true;
    d->changed[--r->stop] = false;
    r->kept--;
    absorb_neighbours(d, r);
    return true;
}

static bool move_down(side *d, run *r) {
    if (r->stop == d->all_count || d->all[r->start] != d->all[r->stop])
        return false;
    d->changed[r->start++] = false;
    d->changed[r->stop++] = true;
    r->kept++;
    absorb_neighbours(d, r);
    return true;
}

/* Gives each run its one proper place, so that two sides of a merge agree on where a change is. */
static void settle(side *d, side *other) {
    bool *faces_change = (bool *)other->where; /* by symbols kept before; the census is done with */
    int32_t kept = 0;
    faces_change[0] = false;
    for (int32_t i = 0; i < other->all_count; i++)
        if (other->changed[i])
            faces_change[kept] = true;
        else
            faces_change[++kept] = false;
    for (run r = {0, 0, 0}; r.start < d->all_count; r.start = r.stop) {
        r.stop = r.start + 1;
        if (!d->changed[r.start]) {
            r.kept++;
            continue;
        }
        absorb_neighbours(d, &r);
        int32_t size, facing;
        do {
            size = r.stop - r.start;
            while (move_up(d, &r))
                continue;
            facing = NOWHERE;
            do
                facing = faces_change[r.kept] ? r.kept : facing;
            while (move_down(d, &r));
        } while (size != r.stop - r.start);
        while (facing != NOWHERE && r.kept > facing && move_up(d, &r))
            continue;
    }
}

static int64_t list_hunks(const side *a, const side *b, hdiff_hunk *hunks) {
    int64_t count = 0;
    for (uint32_t x = 0, y = 0; x <= (uint32_t)a->all_count; x++, y++) {
        hdiff_hunk hunk = {.a_start = x, .b_start = y};
        while (a->changed[x]) /* one more entry, always false, ends each array */
            x++;
        while (b->changed[y])
            y++;
        hunk.a_stop = x, hunk.b_stop = y;
        if (x > hunk.a_start || y > hunk.b_start)
            hunks[count++] = hunk;
    }
    return count;
}

static bool all_below(const uint32_t *symbols, size_t count, size_t bound) {
    for (size_t i = 0; i < count; i++)
        if (symbols[i] >= bound)
            return false;
    return true;
}

static int64_t align(search *s, hdiff_hunk *hunks) {
    const char *a = (const char *)s->a.all, *b = (const char *)s->b.all;
    size_t a_size = (size_t)s->a.all_count * 4, b_size = (size_t)s->b.all_count * 4;
    size_t prefix = hdiff_prefix(a, a_size, b, b_size) / 4;
    size_t suffix =
        least(hdiff_suffix(a, a_size, b, b_size), least(a_size, b_size) - prefix * 4) / 4;
    take_census(&s->a, (int32_t)prefix, (int32_t)suffix);
    take_census(&s->b, (int32_t)prefix, (int32_t)suffix);
    gather_shared(&s->a, &s->b);
    gather_shared(&s->b, &s->a);
    if (!compare_all(s))
        return HDIFF_NO_MEMORY;
    settle(&s->a, &s->b);
    settle(&s->b, &s->a);
    return list_hunks(&s->a, &s->b, hunks);
}

int64_t hdiff_align(const uint32_t *a, size_t a_count, const uint32_t *b, size_t b_count,
                    int64_t *effort, hdiff_hunk *hunks) {
    size_t alphabet = a_count + b_count;
    if (a_count > INT32_MAX || b_count > INT32_MAX - a_count || !all_below(a, a_count, alphabet) ||
        !all_below(b, b_count, alphabet))
        return HDIFF_BAD_INPUT;
    if (!alphabet)
        return 0;
    search s;
    s.effort = *effort;
    bool opened = open_side(&s.a, a, a_count, alphabet);
    opened &= open_side(&s.b, b, b_count, alphabet);
    int64_t count = opened ? align(&s, hunks) : HDIFF_NO_MEMORY;
    free(s.a.where);
    free(s.b.where);
    *effort = s.effort;
    return count;
}

size_t hdiff_prefix(const char *a, size_t a_size, const char *b, size_t b_size) {
    size_t most = least(a_size, b_size), size = 0;
    while (most - size >= 16 && !memcmp(a + size, b + size, 16))
        size += 16;
    while (size < most && a[size] == b[size])
        size++;
    return size;
}

size_t hdiff_suffix(const char *a, size_t a_size, const char *b, size_t b_size) {
    size_t most = least(a_size, b_size), size = 0;
    while (most - size >= 16 && !memcmp(a + a_size - size - 16, b + b_size - size - 16, 16))
        size += 16;
    while (size < most && a[a_size - size - 1] == b[b_size - size - 1])
        size++;
    return size;
}
