/* The canonical rope: one content, one tree. docs/format.md defines the tree and its encodings.
 *
 * Threads. Ropes, packs and caches may be shared.
 * A builder, a batch or a source belongs to one thread at a time. Don't use a cache after fork().
 *
 * Ownership. A function that returns a handle gives the caller one reference, to be given back
 * with the matching release or free. Arguments are borrowed for the call, unless it says otherwise.
 *
 * Errors. A call that fails returns NULL, false or -1, and hrope_last_error() says why. Nothing
 * aborts: not bad input, damaged data or a failed allocation. A builder that failed can only be
 * freed.
 *
 * I/O. There is none. A stored node knows its children by fingerprint alone, and the core asks a
 * source for them, a batch at a time. Ropes that are wholly in memory take a NULL source. */
#ifndef HROPE_ROPE_H
#define HROPE_ROPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* BEGIN BINDINGS: cffi reads from here on. */

typedef enum { HROPE_TEXT, HROPE_BYTES, HROPE_TOKENS } hrope_kind;

/* An item is a character of text, a byte of bytes, or a token of tokens. */
typedef enum { HROPE_BYTE, HROPE_ITEM, HROPE_UTF16, HROPE_LINE } hrope_unit;

typedef enum {
    HROPE_OK,
    HROPE_NO_MEMORY,
    HROPE_OUT_OF_RANGE, /* detail: the offset, or for hrope_edit the index of the edit */
    HROPE_INSIDE_ITEM,  /* detail: the offset */
    HROPE_BAD_CONTENT,  /* not UTF-8, or not whole tokens. detail: the byte offset in the input */
    HROPE_MIXED_KINDS,
    HROPE_TOO_LONG, /* past 64 GiB */
    HROPE_CORRUPT,
    HROPE_HOST_FAILED,
    HROPE_NOT_CACHED /* by a source that has no `fetch` */
} hrope_status;

typedef struct {
    hrope_status status;
    uint64_t detail;
} hrope_error;

/* Nodes that the calling thread has hashed and looked into, since it began. */
typedef struct {
    uint64_t hashed, visited;
} hrope_work;

typedef struct {
    uint64_t bytes, items, utf16, newlines;
} hrope_counts;

/* The visible head of a node. Any node, root or not, can be used as a rope. */
typedef struct {
    uint8_t fingerprint[32];
    hrope_counts counts;
    uint8_t kind, level;
    uint32_t width; /* the number of children, or 0 in a leaf */
} hrope;

typedef struct hrope_builder hrope_builder;
typedef struct hrope_cache hrope_cache;
typedef struct hrope_batch hrope_batch;
typedef struct hrope_pack hrope_pack;

/* `fetch` fills every found[i] through hrope_pack_supply, or returns false. A source whose `fetch`
 * is NULL serves only what is in its cache, and may be shared between threads. */
typedef struct {
    hrope_cache *cache;
    bool (*fetch)(void *host, const uint8_t *fingerprints, size_t count, hrope **found);
    void *host;
} hrope_source;

hrope_error hrope_last_error(void);
hrope_work hrope_work_done(void);
void hrope_release(hrope *rope);

/* Reading. */

hrope *hrope_load(hrope_source *source, const uint8_t *fingerprint);
/* Loads `count` nodes at once. On success the caller owns each ropes[i]. */
bool hrope_load_many(hrope_source *source, const uint8_t *fingerprints, size_t count,
                     hrope **ropes);
hrope *hrope_child(hrope_source *source, hrope *rope, size_t index);
/* Writes the fingerprint and the counts of each of the `width` children. */
void hrope_children(hrope *rope, uint8_t *fingerprints, hrope_counts *counts);
/* The length in `unit`. A last line with no LF counts as a line. */
int64_t hrope_length(hrope_source *source, hrope *rope, hrope_unit unit);
/* The byte offset at which `offset` units have passed. */
int64_t hrope_seek(hrope_source *source, hrope *rope, uint64_t offset, hrope_unit unit);
/* The inverse: how many whole units end at or before `offset_bytes`. Lines end with their LF. */
int64_t hrope_rank(hrope_source *source, hrope *rope, uint64_t offset_bytes, hrope_unit unit);
bool hrope_read(hrope_source *source, hrope *rope, uint64_t start_bytes, uint64_t stop_bytes,
                uint8_t *out);
/* The longest common prefix, in whole units. `order`, unless NULL, gets -1, 0 or 1 as `a` sorts
 * before, with or after `b`: by code point, byte or token. */
int64_t hrope_lcp(hrope_source *source, hrope *a, hrope *b, hrope_unit unit, int *order);

/* Making. Each result is the canonical tree of its content. */

hrope *hrope_build(hrope_kind kind, const uint8_t *bytes, size_t size);
/* Where a long insert repeats what it replaces, or what stands just before it, and those nodes are
 * cached, the result shares them: they are compared, and not hashed or stored again. */
hrope *hrope_splice(hrope_source *source, hrope *rope, uint64_t offset, uint64_t count,
                    hrope_unit unit, const uint8_t *bytes, size_t size);
/* Applies `count` edits in order, counted in items. Edit i takes its lengths[i] new items from
 * `added`, where they follow those of edit i - 1. No version but the last is hashed. */
hrope *hrope_edit(hrope_source *source, hrope *rope, hrope *added, const int64_t *offsets,
                  const int64_t *deletes, const int64_t *lengths, size_t count);
hrope *hrope_repeat(hrope_source *source, hrope *rope, uint64_t times);

hrope_builder *hrope_builder_new(hrope_kind kind);
/* `bytes` must hold whole characters or tokens. */
bool hrope_builder_write(hrope_builder *builder, const uint8_t *bytes, size_t size);
/* Appends a range that starts and stops between items. `last` promises that nothing follows, which
 * lets the builder keep the rope's right edge as it is. */
bool hrope_builder_feed(hrope_builder *builder, hrope_source *source, hrope *rope,
                        uint64_t start_bytes, uint64_t stop_bytes, bool last);
/* Moves the nodes finished so far to `batch`, and from then on treats them as stored. */
bool hrope_builder_drain(hrope_builder *builder, hrope_batch *batch);
/* The roots of the finished nodes. Returns their number, and writes them unless given NULL. */
size_t hrope_builder_frontier(hrope_builder *builder, uint8_t *fingerprints);
/* After this the builder can only be freed. */
hrope *hrope_builder_finish(hrope_builder *builder, hrope_source *source);
void hrope_builder_free(hrope_builder *builder);

/* A batch is a list of distinct nodes on their way to storage, children before parents. */

hrope_batch *hrope_batch_new(void);
/* Adds the nodes of `rope` that are not stored. */
bool hrope_batch_add_rope(hrope_batch *batch, hrope *rope);
/* Adds the root of `rope` alone, stored or not. */
bool hrope_batch_add_root(hrope_batch *batch, hrope *rope);
/* Adds the nodes of `pack`. Returns how many could not be decoded, and were left out. */
int64_t hrope_batch_add_pack(hrope_batch *batch, hrope_pack *pack);
size_t hrope_batch_count(const hrope_batch *batch);
/* About how many bytes the nodes would take in a pack. */
uint64_t hrope_batch_size(const hrope_batch *batch);
hrope *hrope_batch_get(const hrope_batch *batch, size_t index);
void hrope_batch_fingerprints(const hrope_batch *batch, uint8_t *fingerprints);
/* Adds node i of `other` wherever wanted[i] is not 0. */
bool hrope_batch_add_some(hrope_batch *batch, const hrope_batch *other, const uint8_t *wanted);
/* Reorders by level, so that like nodes stand together. */
bool hrope_batch_group(hrope_batch *batch);
void hrope_batch_free(hrope_batch *batch);

/* A pack is a run of nodes in one buffer, each in a numbered slot. */

/* Chooses where the pack that begins with node `start` stops, to hold about `target_bytes`.
 * Returns the size of buffer that hrope_pack_encode needs. */
size_t hrope_pack_plan(const hrope_batch *batch, size_t start, size_t target_bytes, size_t *stop);
size_t hrope_pack_encode(const hrope_batch *batch, size_t start, size_t stop, uint8_t *out);
/* The whole way out for a small edit. If `rope` has at most `most` nodes that are not stored, puts
 * copies in `cache`, and writes to `out` their number as one byte, their fingerprints and their
 * pack. Returns that size, which is at most 8 KiB a node, or 0 if there are more. */
int64_t hrope_pack_few(hrope *rope, uint8_t most, hrope_cache *cache, uint8_t *out);
/* Borrows `body` until hrope_pack_free. */
hrope_pack *hrope_pack_open(const uint8_t *body, size_t size);
/* `hints` holds `count` pairs (i, slot). Where found[i] is NULL and the node in that slot has
 * fingerprint i, sets found[i]. Damaged nodes are passed over. `cache`, unless NULL, gets all that
 * is decoded on the way. Returns how many were set. */
int64_t hrope_pack_supply(hrope_pack *pack, hrope_cache *cache, const uint32_t *hints, size_t count,
                          const uint8_t *fingerprints, hrope **found);
/* The bytes that it takes beside its body. */
size_t hrope_pack_memory(const hrope_pack *pack);
void hrope_pack_free(hrope_pack *pack);

/* A cache holds checked nodes by fingerprint. A hit does not prove that a node is still stored. */

hrope_cache *hrope_cache_new(size_t capacity_bytes);
/* Keeps copies of the batch's nodes, as memory allows. */
void hrope_cache_adopt(hrope_cache *cache, const hrope_batch *batch);
void hrope_cache_free(hrope_cache *cache);

/* A graph records which nodes are children of which. It belongs to one thread at a time.
 *
 * The host owns its three arrays, which may be mapped files, and makes room before each call: a
 * vertex for each node, edge or fingerprint that it passes, an edge for each edge, and a power of
 * two of cells, more than the vertices. A vertex's index is its id. No call here fails. */

enum {
    HROPE_SEEN = 1,     /* it has been added, so its children are known */
    HROPE_REPEATED = 2, /* more than once */
    HROPE_REACHED = 4,  /* from a root */
    HROPE_COMPLETE = 8, /* so is all below it. The host sets this to stop marking at a node. */
    HROPE_LOST = 16,    /* set by the host: it can't be added */
    HROPE_KEPT = 32,    /* swept after it was reached */
    HROPE_DROPPED = 64  /* swept before */
};

typedef struct {
    uint8_t fingerprint[32];
    uint64_t first_edge;
    uint32_t pass; /* the last marking that visited it */
    uint16_t leaf_bytes, packed_bytes;
    uint8_t width, flags;
} hrope_vertex;

typedef struct {
    hrope_vertex *vertices;
    uint32_t *edges, *cells;
    uint64_t vertex_count, edge_count, cell_count;
    uint64_t reached_leaf_bytes, kept_leaf_bytes, dropped_nodes, dropped_bytes;
    uint32_t pass;
    uint8_t last_lost[32];
} hrope_graph;

size_t hrope_batch_edges(const hrope_batch *batch);
/* Fills new cells, which are all zero. */
void hrope_graph_index(hrope_graph *graph);
/* Writes the id of each node of the batch. */
void hrope_graph_add(hrope_graph *graph, const hrope_batch *batch, uint32_t *ids);
/* Marks what the roots reach. Writes up to `capacity` fingerprints that it reached and has not
 * seen, and returns how many: add or flag them, and mark again. With none of those, returns 0 if
 * every tree is complete, or -1 if it met a lost node, which is then `last_lost`. */
int64_t hrope_graph_mark(hrope_graph *graph, const uint8_t *roots, size_t count, uint8_t *unseen,
                         size_t capacity);
void hrope_graph_flag(hrope_graph *graph, const uint8_t *fingerprints, size_t count, uint8_t flags);
/* Sets matches[i] to whether, of the flags in `mask`, vertex ids[i] has just `flags`. */
void hrope_graph_test(const hrope_graph *graph, const uint32_t *ids, size_t count, uint8_t mask,
                      uint8_t flags, uint8_t *matches);
void hrope_graph_fingerprints(const hrope_graph *graph, const uint32_t *ids, size_t count,
                              uint8_t *fingerprints);
/* Flags each vertex as kept or dropped, and adds it to those totals the first time. */
void hrope_graph_sweep(hrope_graph *graph, const uint32_t *ids, size_t count);

/* SHA-256 by the CPU's instructions where it has them, or by the portable code if told to. */
void hrope_sha256(const uint8_t *bytes, size_t size, bool portable, uint8_t *digest);

typedef struct {
    const uint8_t *bytes;
    size_t size;
    uint8_t *digest;
} hrope_message;

typedef enum { HROPE_FASTEST, HROPE_AVX2, HROPE_AVX512 } hrope_hasher;

/* Hashes each message, eight at a time where that is faster. False if the CPU lacks that hasher. */
bool hrope_sha256_many(const hrope_message *messages, size_t count, hrope_hasher hasher);

/* END BINDINGS */

#ifdef HROPE_FAULTS
/* Makes the calling thread's nth allocation from now fail, once; 0 disarms. Returns how many
 * allocations the previous setting still had to go. */
uint64_t hrope_fail_allocation(uint64_t nth);
#endif

#endif
