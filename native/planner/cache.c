#include "cache.h"

cache cache_new(uint64_t capacity_tokens, uint32_t block_tokens, uint32_t node_limit) {
    return (cache){.node_limit = node_limit,
                   .block_tokens = block_tokens,
                   .block_limit = capacity_tokens / block_tokens};
}

size_t cache_room_for(const cache *c, const problem *layout) {
    uint32_t longest = 0;
    for (uint32_t r = 0; r < layout->request_count; r++)
        longest = MAX(longest, row(layout, r).size);
    return 1 + MIN((size_t)c->node_count + entry_count(layout), (size_t)c->node_limit + longest);
}

static uint32_t *bucket_of(const cache *c, uint32_t parent, uint32_t name) {
    return &c->nodes[(mix((uint64_t)parent << 32 | name) >> 32) * c->room >> 32].bucket;
}

static void hash_in(cache *c, uint32_t index) {
    uint32_t *bucket = bucket_of(c, c->nodes[index].parent, c->nodes[index].name);
    c->nodes[index].next = *bucket;
    *bucket = index;
}

void cache_move(cache *c, cache_node *nodes, uint32_t room) {
    if (c->used == 0)
        nodes[c->used++] = (cache_node){0};
    c->nodes = nodes;
    c->room = room;
    for (uint32_t i = 0; i < room; i++)
        nodes[i].bucket = CACHE_ROOT;
    for (uint32_t i = nodes[CACHE_ROOT].older; i != CACHE_ROOT; i = nodes[i].older)
        hash_in(c, i);
}

uint32_t cache_child(const cache *c, uint32_t parent, uint32_t name) {
    uint32_t at = c->node_count ? *bucket_of(c, parent, name) : CACHE_ROOT;
    while (at != CACHE_ROOT && (c->nodes[at].parent != parent || c->nodes[at].name != name))
        at = c->nodes[at].next;
    return at;
}

uint64_t cache_match(const cache *c, const problem *layout, const uint32_t *names, uint32_t r) {
    span order = row(layout, r);
    uint64_t tokens = 0, blocks = 0;
    for (uint32_t i = 0, at = CACHE_ROOT; i < order.size; i++) {
        if ((at = cache_child(c, at, names[order.at[i]])) == CACHE_ROOT)
            break;
        tokens += layout->weights[order.at[i]];
        blocks = MIN(blocks + c->nodes[at].blocks, tokens / c->block_tokens);
    }
    return blocks * c->block_tokens;
}

static void leave_ring(cache_node *nodes, uint32_t index) {
    nodes[nodes[index].older].newer = nodes[index].newer;
    nodes[nodes[index].newer].older = nodes[index].older;
}

static void make_newest(cache_node *nodes, uint32_t index) {
    leave_ring(nodes, index);
    nodes[index].newer = CACHE_ROOT;
    nodes[index].older = nodes[CACHE_ROOT].older;
    nodes[nodes[index].older].newer = nodes[CACHE_ROOT].older = index;
}

static uint32_t add_child(cache *c, uint32_t parent, uint32_t name) {
    uint32_t index = c->unused == CACHE_ROOT ? c->used++ : c->unused;
    cache_node *node = &c->nodes[index];
    if (index == c->unused)
        c->unused = node->next;
    *node = (cache_node){parent, name, .older = index, .newer = index, .bucket = node->bucket};
    hash_in(c, index);
    c->nodes[parent].child_count++;
    c->node_count++;
    return index;
}

static void remove_leaf(cache *c, uint32_t index) {
    cache_node *node = &c->nodes[index];
    uint32_t *link = bucket_of(c, node->parent, node->name);
    while (*link != index)
        link = &c->nodes[*link].next;
    *link = node->next;
    leave_ring(c->nodes, index);
    c->nodes[node->parent].child_count--;
    c->node_count--;
    c->block_count -= node->blocks;
    node->next = c->unused;
    c->unused = index;
}

static void evict(cache *c) {
    while (c->node_count > c->node_limit)
        remove_leaf(c, c->nodes[CACHE_ROOT].newer);
    while (c->block_count > c->block_limit) {
        uint32_t oldest = c->nodes[CACHE_ROOT].newer;
        uint64_t excess = c->block_count - c->block_limit;
        if (c->nodes[oldest].blocks <= excess) {
            remove_leaf(c, oldest);
        } else {
            c->nodes[oldest].blocks -= (uint32_t)excess;
            c->block_count -= excess;
        }
    }
}

void cache_serve(cache *c, const problem *layout, const uint32_t *names, uint32_t r) {
    span order = row(layout, r);
    uint32_t at = CACHE_ROOT;
    uint64_t tokens = 0;
    for (uint32_t i = 0; i < order.size; i++) {
        uint32_t name = names[order.at[i]], child = cache_child(c, at, name);
        at = child == CACHE_ROOT ? add_child(c, at, name) : child;
        uint64_t blocks_before = tokens / c->block_tokens;
        tokens += layout->weights[order.at[i]];
        c->block_count -= c->nodes[at].blocks;
        c->nodes[at].blocks = (uint32_t)(tokens / c->block_tokens - blocks_before);
        c->block_count += c->nodes[at].blocks;
    }
    for (; at != CACHE_ROOT; at = c->nodes[at].parent)
        make_newest(c->nodes, at);
    evict(c);
}
