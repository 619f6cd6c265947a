#include "memo.h"

enum { BUCKETS = 4096, MEMO_MAX_BYTES = 96 << 20 };

memo_step *memo_step_new(size_t key_size) {
    memo_step *step = hrope_allocate(sizeof *step + key_size);
    if (step)
        *step = (memo_step){.key_size = key_size};
    return step;
}

bool memo_step_push(memo_step *step, const entry *e, unsigned level) {
    if (step->push_count == step->push_capacity) {
        size_t capacity = 2 * step->push_capacity + 2;
        memo_push *pushes = hrope_resize(step->pushes, capacity * sizeof *pushes);
        if (!pushes)
            return false;
        step->pushes = pushes;
        step->push_capacity = capacity;
    }
    node_retain(e->child);
    step->pushes[step->push_count++] = (memo_push){*e, level};
    return true;
}

void memo_step_free(memo_step *step) {
    for (size_t i = 0; i < step->push_count; i++)
        node_release(step->pushes[i].entry.child);
    free(step->pushes);
    free(step->leaf);
    free(step);
}

static memo_step **bucket(const memo *m, const memo_step *step) {
    return &m->buckets[(fingerprint_hash(step->key, m) + step->key_size) % BUCKETS];
}

const memo_step *memo_find(const memo *m, const memo_step *like) {
    for (memo_step *step = m->buckets ? *bucket(m, like) : NULL; step; step = step->same_bucket)
        if (step->key_size == like->key_size && !memcmp(step->key, like->key, like->key_size))
            return step;
    return NULL;
}

bool memo_add(memo *m, memo_step *step, const uint8_t *leaf, size_t leaf_size) {
    if (!m->buckets && !(m->buckets = hrope_zeroed(BUCKETS, sizeof *m->buckets)))
        return false;
    if (!(step->leaf = hrope_allocate(leaf_size)))
        return false;
    memcpy(step->leaf, leaf, step->leaf_size = leaf_size);
    step->same_bucket = *bucket(m, step);
    *bucket(m, step) = step;
    m->memory +=
        sizeof *step + step->key_size + leaf_size + step->push_capacity * sizeof(memo_push);
    return true;
}

void memo_trim(memo *m) {
    if (m->memory > MEMO_MAX_BYTES)
        memo_clear(m);
}

void memo_clear(memo *m) {
    for (size_t i = 0; m->buckets && i < BUCKETS; i++)
        for (memo_step *step = m->buckets[i], *next; step; step = next) {
            next = step->same_bucket;
            memo_step_free(step);
        }
    free(m->buckets);
    *m = (memo){0};
}
