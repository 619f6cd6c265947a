/* Checked nodes by fingerprint, evicted oldest first, with a second chance for those in use. */
#include <pthread.h>

#include "node.h"

struct hrope_cache {
    pthread_mutex_t lock;
    size_t capacity_bytes, used_bytes, count, bucket_count; /* buckets: a power of two */
    node **buckets, *oldest, *newest;
};

hrope_cache *hrope_cache_new(size_t capacity_bytes) {
    hrope_cache *cache = hrope_zeroed(1, sizeof *cache);
    if (!cache)
        return NULL;
    cache->capacity_bytes = capacity_bytes;
    cache->bucket_count = 64;
    cache->buckets = hrope_zeroed(cache->bucket_count, sizeof *cache->buckets);
    if (cache->buckets && pthread_mutex_init(&cache->lock, NULL) == 0)
        return cache;
    free(cache->buckets);
    free(cache);
    hrope_fail(HROPE_NO_MEMORY, 0);
    return NULL;
}

void hrope_cache_free(hrope_cache *cache) {
    if (!cache)
        return;
    for (node *n = cache->oldest, *next; n; n = next) {
        next = n->newer;
        node_release(n);
    }
    pthread_mutex_destroy(&cache->lock);
    free(cache->buckets);
    free(cache);
}

/* The link that points to that node, or the NULL at the end of its bucket. */
static node **link_to(hrope_cache *cache, const uint8_t *fingerprint) {
    node **link = &cache->buckets[fingerprint_hash(fingerprint, cache) & (cache->bucket_count - 1)];
    while (*link && !same_fingerprint((*link)->head.fingerprint, fingerprint))
        link = &(*link)->same_bucket;
    return link;
}

node *cache_find(hrope_cache *cache, const uint8_t *fingerprint) {
    pthread_mutex_lock(&cache->lock);
    node *n = node_retain(*link_to(cache, fingerprint));
    if (n)
        n->recently_used = true;
    pthread_mutex_unlock(&cache->lock);
    return n;
}

static void enqueue(hrope_cache *cache, node *n) {
    n->recently_used = false;
    n->newer = NULL;
    *(cache->oldest ? &cache->newest->newer : &cache->oldest) = n;
    cache->newest = n;
}

static void evict(hrope_cache *cache) {
    while (cache->used_bytes > cache->capacity_bytes) {
        node *n = cache->oldest;
        cache->oldest = n->newer;
        if (n->recently_used) {
            enqueue(cache, n);
            continue;
        }
        *link_to(cache, n->head.fingerprint) = n->same_bucket;
        cache->used_bytes -= node_memory(n);
        cache->count--;
        node_release(n);
    }
}

/* Without the memory for more buckets, the old ones serve. */
static void grow(hrope_cache *cache) {
    node **buckets = hrope_zeroed(4 * cache->bucket_count, sizeof *buckets);
    if (!buckets)
        return;
    free(cache->buckets);
    cache->buckets = buckets;
    cache->bucket_count *= 4;
    for (node *n = cache->oldest; n; n = n->newer) {
        n->same_bucket = NULL;
        *link_to(cache, n->head.fingerprint) = n;
    }
}

void cache_keep(hrope_cache *cache, node *stored) {
    pthread_mutex_lock(&cache->lock);
    node **link = link_to(cache, stored->head.fingerprint);
    if (!*link) {
        stored->same_bucket = NULL;
        enqueue(cache, *link = node_retain(stored));
        cache->used_bytes += node_memory(stored);
        if (++cache->count > cache->bucket_count / 2)
            grow(cache);
        evict(cache);
    }
    pthread_mutex_unlock(&cache->lock);
}

void hrope_cache_adopt(hrope_cache *cache, const hrope_batch *batch) {
    for (size_t i = 0; i < hrope_batch_count(batch); i++) {
        node *copy = node_stored_copy(batch_node(batch, i));
        if (copy)
            cache_keep(cache, copy);
        node_release(copy);
    }
}
