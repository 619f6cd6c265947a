#include "work.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { POLL_STEPS = 1 << 16, FEW_TO_SORT = 24, DIGIT_BITS = 7, DIGITS = 1 << DIGIT_BITS };

/* Tests set this to 0, so that each allocation is its own block for the sanitizers to guard. */
#ifndef HPLAN_BLOCK_BYTES
#define HPLAN_BLOCK_BYTES (32 << 10)
#endif

void *(*hplan_realloc)(void *, size_t) = realloc;

struct hplan_flag {
    atomic_bool raised;
};

hplan_flag *hplan_flag_new(void) {
    hplan_flag *flag = hplan_realloc(NULL, sizeof *flag);
    if (flag)
        atomic_init(&flag->raised, false);
    return flag;
}

void hplan_stop(hplan_flag *flag) {
    atomic_store(&flag->raised, true);
}
void hplan_flag_free(hplan_flag *flag) {
    free(flag);
}

struct work_block {
    work_block *below;
    size_t size;
    uint64_t words[];
};

work *work_new(hplan_flag *stop) {
    work *w = hplan_realloc(NULL, sizeof *w);
    if (w)
        *w = (work){.stop = stop};
    return w;
}

hplan_status work_end(work *w) {
    hplan_status status = w->status;
    work_release(w, (work_mark){0});
    free(w);
    return status;
}

_Noreturn void work_fail(work *w, hplan_status status) {
    w->status = status;
    longjmp(w->escape, 1);
}

void work_poll(work *w) {
    w->next_poll = w->steps + POLL_STEPS;
    if (w->stop && atomic_load(&w->stop->raised))
        work_fail(w, HPLAN_STOPPED);
}

void *work_alloc(work *w, size_t count, size_t size) {
    if (count > SIZE_MAX / 2 / size)
        work_fail(w, HPLAN_NO_MEMORY);
    size_t bytes = (count * size + 7) / 8 * 8;
    if (!w->top.block || w->top.block->size - w->top.used < bytes) {
        size_t room = bytes > HPLAN_BLOCK_BYTES ? bytes : HPLAN_BLOCK_BYTES;
        work_block *block = hplan_realloc(NULL, sizeof *block + room);
        if (!block)
            work_fail(w, HPLAN_NO_MEMORY);
        block->below = w->top.block;
        block->size = room;
        w->top = (work_mark){block, 0};
    }
    void *memory = w->top.block->words + w->top.used / 8;
    w->top.used += bytes;
    return memset(memory, 0, bytes);
}

void work_release(work *w, work_mark mark) {
    while (w->top.block != mark.block) {
        work_block *below = w->top.block->below;
        free(w->top.block);
        w->top.block = below;
    }
    w->top = mark;
}

void *work_grow(work *w, void *items, uint32_t *capacity, size_t needed, size_t size) {
    if (items && needed <= *capacity)
        return items;
    if (needed > UINT32_MAX / 2)
        work_fail(w, HPLAN_NO_MEMORY);
    size_t larger = MAX(needed, 2 * (size_t)*capacity);
    void *copy = work_alloc(w, larger, size);
    if (items)
        memcpy(copy, items, *capacity * size);
    *capacity = (uint32_t)larger;
    return copy;
}

void *grow_lasting(work *w, void *items, uint32_t *capacity, size_t needed, size_t most,
                   size_t size) {
    if (MIN(needed, most) <= *capacity)
        return items;
    size_t larger = MIN(MAX(needed, 2 * (size_t)*capacity), most);
    char *grown = larger > SIZE_MAX / size ? NULL : hplan_realloc(items, larger * size);
    if (!grown)
        work_fail(w, HPLAN_NO_MEMORY);
    memset(grown + *capacity * size, 0, (larger - *capacity) * size);
    *capacity = (uint32_t)larger;
    return grown;
}

uint32_t *new_filled(work *w, size_t count, uint32_t value) {
    uint32_t *items = NEW(w, uint32_t, count);
    for (size_t i = 0; i < count; i++)
        items[i] = value;
    return items;
}

uint32_t *new_range(work *w, uint32_t count) {
    uint32_t *items = NEW(w, uint32_t, count);
    for (uint32_t i = 0; i < count; i++)
        items[i] = i;
    return items;
}

void bring_forward(uint32_t *items, uint32_t item) {
    uint32_t at = 0;
    while (items[at] != item)
        at++;
    memmove(items + 1, items, at * sizeof *items);
    items[0] = item;
}

static void merge_sort(work *w, uint32_t *items, uint32_t *spare, uint32_t count, precedes before,
                       const void *context) {
    if (count < 2)
        return;
    uint32_t half = count / 2;
    merge_sort(w, items, spare, half, before, context);
    merge_sort(w, items + half, spare, count - half, before, context);
    work_step(w, count);
    memcpy(spare, items, half * sizeof *items);
    for (uint32_t left = 0, right = half; left < half;) {
        uint32_t *next = &items[left + right - half];
        bool take_right = right < count && before(context, items[right], spare[left]);
        *next = take_right ? items[right++] : spare[left++];
    }
}

void sort_by(work *w, uint32_t *items, uint32_t count, precedes before, const void *context) {
    work_mark mark = w->top;
    merge_sort(w, items, NEW(w, uint32_t, count / 2), count, before, context);
    work_release(w, mark);
}

bool larger_key(const void *keys, uint32_t a, uint32_t b) {
    return ((const uint64_t *)keys)[a] > ((const uint64_t *)keys)[b];
}

static void sort_by_digit(const keyed *from, keyed *to, uint32_t count, int shift) {
    uint32_t starts[DIGITS] = {0};
    for (uint32_t i = 0; i < count; i++)
        starts[from[i].key >> shift & (DIGITS - 1)]++;
    for (uint32_t digit = 0, start = 0; digit < DIGITS; digit++) {
        uint32_t size = starts[digit];
        starts[digit] = start;
        start += size;
    }
    for (uint32_t i = 0; i < count; i++)
        to[starts[from[i].key >> shift & (DIGITS - 1)]++] = from[i];
}

void sort_keyed(work *w, keyed *items, keyed *spare, uint32_t count) {
    work_step(w, count);
    uint32_t differing = 0; /* the bits that not all keys agree on */
    for (uint32_t i = 1; i < count; i++)
        differing |= items[i].key ^ items[0].key;
    if (differing && count <= FEW_TO_SORT) {
        for (uint32_t i = 0; i < count; i++) {
            uint32_t place = 0;
            for (uint32_t j = 0; j < count; j++)
                place += items[j].key < (uint64_t)items[i].key + (j < i);
            spare[place] = items[i];
        }
        memcpy(items, spare, count * sizeof *items);
        return;
    }
    for (int shift = 0; differing; shift += DIGIT_BITS, differing >>= DIGIT_BITS) {
        sort_by_digit(items, spare, count, shift);
        memcpy(items, spare, count * sizeof *items);
    }
}

ranking ranking_new(work *w, uint32_t count) {
    uint32_t leaves = 1;
    while (leaves < count)
        leaves *= 2;
    ranking r = {leaves, NEW(w, uint32_t, 2 * (size_t)leaves), NEW(w, uint64_t, leaves)};
    for (size_t at = 2 * (size_t)leaves - 1; at > 0; at--)
        r.winners[at] = at >= leaves ? (uint32_t)(at - leaves) : r.winners[2 * at];
    return r;
}

void ranking_set(ranking *r, uint32_t item, uint64_t key) {
    r->keys[item] = key;
    for (size_t at = ((size_t)r->leaves + item) / 2; at > 0; at /= 2) {
        uint32_t left = r->winners[2 * at], right = r->winners[2 * at + 1];
        uint32_t winner = r->keys[right] > r->keys[left] ? right : left;
        if (winner == r->winners[at] && winner != item)
            break;
        r->winners[at] = winner;
    }
}
