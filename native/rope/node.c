/* Making, naming and freeing nodes. */
#include "node.h"
#include "measure.h"

_Thread_local hrope_work hrope_tally;
_Thread_local hrope_error hrope_failure;

hrope_error hrope_last_error(void) {
    return hrope_failure;
}

hrope_work hrope_work_done(void) {
    return hrope_tally;
}

#ifdef HROPE_FAULTS
static _Thread_local uint64_t allocations_to_go;

uint64_t hrope_fail_allocation(uint64_t nth) {
    uint64_t left = allocations_to_go;
    allocations_to_go = nth;
    return left;
}

static bool fault(void) {
    return allocations_to_go && --allocations_to_go == 0;
}
#else
static bool fault(void) {
    return false;
}
#endif

static void *checked(void *memory) {
    if (!memory)
        hrope_fail(HROPE_NO_MEMORY, 0);
    return memory;
}

void *hrope_resize(void *memory, size_t size) {
    return checked(fault() ? NULL : realloc(memory, size ? size : 1));
}

void *hrope_zeroed(size_t count, size_t size) {
    return checked(fault() ? NULL : calloc(count ? count : 1, size));
}

static node *node_new(hrope head) {
    node *n = hrope_allocate(node_memory(&(node){.head = head}));
    if (!n)
        return NULL;
    n->head = head;
    atomic_init(&n->references, 1);
    n->stored = false;
    return n;
}

size_t node_memory(const node *n) {
    return sizeof(node) +
           (n->head.level ? n->head.width * sizeof(entry) : HEADER_SIZE + n->head.counts.bytes);
}

static void put_header(const hrope *head, uint8_t *encoding) {
    encoding[0] = TREE_SCHEME;
    encoding[1] = head->kind;
    encoding[2] = head->level;
}

node *node_unhashed_leaf(hrope_kind kind, const uint8_t *bytes, size_t size) {
    node *n = node_new((hrope){.kind = (uint8_t)kind, .counts = measure(kind, bytes, size)});
    if (n) {
        put_header(&n->head, (uint8_t *)n->entries);
        memcpy((uint8_t *)n->entries + HEADER_SIZE, bytes, size);
    }
    return n;
}

void node_hash_leaves(node *const *leaves, size_t count) {
    hrope_message messages[HASHED_TOGETHER];
    for (size_t i = 0; i < count; i++)
        messages[i] = (hrope_message){(const uint8_t *)leaves[i]->entries,
                                      HEADER_SIZE + leaves[i]->head.counts.bytes,
                                      leaves[i]->head.fingerprint};
    if (count)
        hrope_sha256_many(messages, count, HROPE_FASTEST);
    hrope_tally.hashed += count;
}

node *node_leaf(hrope_kind kind, const uint8_t *bytes, size_t size) {
    node *n = node_unhashed_leaf(kind, bytes, size);
    node_hash_leaves(&n, n != NULL);
    return n;
}

uint8_t *entry_encode(uint8_t *out, const entry *e) {
    memcpy(out, e->fingerprint, FINGERPRINT_SIZE);
    out = put_varint(out + FINGERPRINT_SIZE, e->counts.bytes);
    out = put_varint(out, e->counts.items);
    out = put_varint(out, e->counts.utf16);
    return put_varint(out, e->counts.newlines);
}

node *node_inner(hrope_kind kind, unsigned level, const entry *entries, size_t count) {
    hrope head = {.kind = (uint8_t)kind, .level = (uint8_t)level, .width = (uint32_t)count};
    uint8_t encoding[HEADER_SIZE + FAN_MAX * ENTRY_CAPACITY], *end = encoding + HEADER_SIZE;
    for (size_t i = 0; i < count; i++) {
        head.counts.bytes += entries[i].counts.bytes;
        head.counts.items += entries[i].counts.items;
        head.counts.utf16 += entries[i].counts.utf16;
        head.counts.newlines += entries[i].counts.newlines;
        end = entry_encode(end, &entries[i]);
    }
    node *n = node_new(head);
    if (!n)
        return NULL;
    memcpy(n->entries, entries, count * sizeof(entry));
    put_header(&head, encoding);
    hrope_sha256(encoding, (size_t)(end - encoding), false, n->head.fingerprint);
    hrope_tally.hashed++;
    return n;
}

node *node_stored_copy(const node *n) {
    node *copy = node_new(n->head);
    if (!copy)
        return NULL;
    memcpy(copy->entries, n->entries, node_memory(n) - sizeof(node));
    for (size_t i = 0; i < n->head.width; i++)
        copy->entries[i].child = NULL;
    copy->stored = true;
    return copy;
}

void hrope_release(hrope *rope) {
    node *n = as_node(rope);
    if (!n || atomic_fetch_sub_explicit(&n->references, 1, memory_order_acq_rel) > 1)
        return;
    for (size_t i = 0; i < n->head.width; i++)
        node_release(n->entries[i].child);
    free(n);
}
