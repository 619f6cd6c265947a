/* A model of an engine's prefix cache: a trie of chunks that holds whole blocks of tokens, and
 * evicts the least recently used first. A block belongs to the chunk in which it ends.
 *
 * Threads: calls that take a const cache may overlap; others may not.
 *
 * Ownership: the caller lends the memory, and sees that there is room before each cache_serve.
 * Nothing here can fail. A node's number dies at the next cache_serve.
 */
#ifndef HPLAN_CACHE_H
#define HPLAN_CACHE_H

#include "problem.h"

enum { CACHE_ROOT = 0 };

typedef struct {
    uint32_t parent, name, child_count;
    uint32_t blocks;       /* held now: eviction takes the end of a leaf first */
    uint32_t older, newer; /* a ring through the root, in which parents are newer than children */
    uint32_t next;         /* in its hash bucket, or in the list of unused nodes */
    uint32_t bucket;       /* the first node of the bucket with this node's number */
} cache_node;

typedef struct {
    cache_node *nodes;
    uint32_t room, used, unused;
    uint32_t node_count, node_limit; /* without the root */
    uint32_t block_tokens;
    uint64_t block_count, block_limit;
} cache;

cache cache_new(uint64_t capacity_tokens, uint32_t block_tokens, uint32_t node_limit);

/* The room, in nodes, that serving all of `layout` takes. */
size_t cache_room_for(const cache *c, const problem *layout);

/* Moves to memory with more room, which starts with a copy of the old. */
void cache_move(cache *c, cache_node *nodes, uint32_t room);

/* Returns CACHE_ROOT if there is no such child. */
uint32_t cache_child(const cache *c, uint32_t parent, uint32_t name);

/* The tokens of request r that are cached. Chunk x goes by names[x]. */
uint64_t cache_match(const cache *c, const problem *layout, const uint32_t *names, uint32_t r);

/* Caches request r, and then evicts down to the limits. */
void cache_serve(cache *c, const problem *layout, const uint32_t *names, uint32_t r);

#endif
