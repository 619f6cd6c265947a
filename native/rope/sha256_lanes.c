/* SHA-256 of eight messages at once, one in each lane of a vector, for x86 CPUs that have AVX2 and
 * no SHA instructions. A lane that finishes its message takes the next. */
#include <string.h>

#include "sha256.h"

static void hash_one_by_one(const hrope_message *messages, size_t count) {
    for (size_t i = 0; i < count; i++)
        hrope_sha256(messages[i].bytes, messages[i].size, false, messages[i].digest);
}

#if defined(__x86_64__)
#include <immintrin.h>

enum { LANES = 8, BLOCK_SIZE = 64 };

typedef uint32_t words __attribute__((vector_size(4 * LANES)));
/* Hashes `count` blocks from each of the addresses. */
typedef void compressor(words state[8], const uint8_t *const blocks[LANES], size_t count);

#define INLINE_AVX2 static inline __attribute__((always_inline, target("avx2")))
#define ROTATE(x, bits) ((x) >> (bits) | (x) << (32 - (bits)))

/* Sets w[i] to the ith big-endian word after `offset` in each lane, for i below 8. */
INLINE_AVX2 void load_words(words *w, const uint8_t *const blocks[LANES], size_t offset) {
    const __m256i big_endian = _mm256_set_epi64x(0x0c0d0e0f08090a0b, 0x0405060700010203,
                                                 0x0c0d0e0f08090a0b, 0x0405060700010203);
    for (size_t half = 0; half < 2; half++, w += 4, offset += 16) {
        __m256i rows[4];
        for (size_t i = 0; i < 4; i++) {
            __m128i low = _mm_loadu_si128((const void *)(blocks[i] + offset));
            __m128i high = _mm_loadu_si128((const void *)(blocks[i + 4] + offset));
            __m256i both = _mm256_inserti128_si256(_mm256_castsi128_si256(low), high, 1);
            rows[i] = _mm256_shuffle_epi8(both, big_endian);
        }
        __m256i a = _mm256_unpacklo_epi32(rows[0], rows[1]);
        __m256i b = _mm256_unpacklo_epi32(rows[2], rows[3]);
        __m256i c = _mm256_unpackhi_epi32(rows[0], rows[1]);
        __m256i d = _mm256_unpackhi_epi32(rows[2], rows[3]);
        w[0] = (words)_mm256_unpacklo_epi64(a, b);
        w[1] = (words)_mm256_unpackhi_epi64(a, b);
        w[2] = (words)_mm256_unpacklo_epi64(c, d);
        w[3] = (words)_mm256_unpackhi_epi64(c, d);
    }
}

INLINE_AVX2 void compress(words state[8], const uint8_t *const blocks[LANES], size_t count) {
    for (size_t offset = 0; offset < count * BLOCK_SIZE; offset += BLOCK_SIZE) {
        words w[16], a = state[0], b = state[1], c = state[2], d = state[3];
        words e = state[4], f = state[5], g = state[6], h = state[7];
        load_words(w, blocks, offset);
        load_words(w + 8, blocks, offset + 32);
        for (size_t round = 0; round < 64; round += 16) {
#pragma GCC unroll 16
            for (size_t i = 0; i < 16; i++) {
                if (round) {
                    words x = w[(i + 1) % 16], y = w[(i + 14) % 16];
                    w[i] += (ROTATE(x, 7) ^ ROTATE(x, 18) ^ x >> 3) + w[(i + 9) % 16] +
                            (ROTATE(y, 17) ^ ROTATE(y, 19) ^ y >> 10);
                }
                words t1 = h + SHA256_ROUND_CONSTANTS[round + i] + w[i] + (g ^ (e & (f ^ g))) +
                           (ROTATE(e, 6) ^ ROTATE(e, 11) ^ ROTATE(e, 25));
                words t2 =
                    (ROTATE(a, 2) ^ ROTATE(a, 13) ^ ROTATE(a, 22)) + (b ^ ((a ^ b) & (b ^ c)));
                h = g, g = f, f = e, e = d + t1;
                d = c, c = b, b = a, a = t1 + t2;
            }
        }
        state[0] += a, state[1] += b, state[2] += c, state[3] += d;
        state[4] += e, state[5] += f, state[6] += g, state[7] += h;
    }
}

__attribute__((target("avx2"))) static void
compress_avx2(words state[8], const uint8_t *const blocks[LANES], size_t count) {
    compress(state, blocks, count);
}

/* The same code, where a rotation and a choice among three words are one instruction each. */
__attribute__((target("avx2,avx512vl"))) static void
compress_avx512(words state[8], const uint8_t *const blocks[LANES], size_t count) {
    compress(state, blocks, count);
}

typedef struct {
    const hrope_message *message; /* NULL if the lane is idle */
    const uint8_t *at;
    size_t blocks_left, tail_blocks; /* the tail is hashed once the whole blocks have been */
    uint8_t tail[2 * BLOCK_SIZE];
} lane;

static void begin_message(lane *l, size_t index, words state[8], const hrope_message *message) {
    l->message = message;
    l->at = message->bytes;
    l->blocks_left = message->size / BLOCK_SIZE;
    l->tail_blocks = sha256_pad(message->bytes, message->size, l->tail);
    for (size_t i = 0; i < 8; i++)
        state[i][index] = SHA256_INITIAL_STATE[i];
}

static void end_message(lane *l, size_t index, const words state[8]) {
    uint32_t own[8];
    for (size_t i = 0; i < 8; i++)
        own[i] = state[i][index];
    sha256_write_digest(own, l->message->digest);
    l->message = NULL;
}

static void hash_in_lanes(compressor *run, const hrope_message *next, const hrope_message *end) {
    words state[8] = {{0}};
    lane lanes[LANES] = {{0}};
    for (;;) {
        const lane *shortest = NULL;
        for (size_t i = 0; i < LANES; i++) {
            lane *l = &lanes[i];
            if (l->message && !l->blocks_left && !l->tail_blocks)
                end_message(l, i, state);
            if (!l->message && next < end)
                begin_message(l, i, state, next++);
            if (l->message && !l->blocks_left)
                l->at = l->tail, l->blocks_left = l->tail_blocks, l->tail_blocks = 0;
            if (l->message && (!shortest || l->blocks_left < shortest->blocks_left))
                shortest = l;
        }
        if (!shortest)
            return;
        const uint8_t *blocks[LANES];
        size_t count = shortest->blocks_left;
        for (size_t i = 0; i < LANES; i++) /* an idle lane hashes another's blocks, in vain */
            blocks[i] = lanes[i].message ? lanes[i].at : shortest->at;
        run(state, blocks, count);
        for (size_t i = 0; i < LANES; i++)
            if (lanes[i].message)
                lanes[i].at += count * BLOCK_SIZE, lanes[i].blocks_left -= count;
    }
}

bool hrope_sha256_many(const hrope_message *messages, size_t count, hrope_hasher hasher) {
    bool has_avx2 = __builtin_cpu_supports("avx2");
    bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512vl");
    if (hasher == HROPE_FASTEST && has_avx2 && count > 1 && !sha256_has_instructions())
        hasher = has_avx512 ? HROPE_AVX512 : HROPE_AVX2;
    if (hasher == HROPE_FASTEST)
        hash_one_by_one(messages, count);
    else if (hasher == HROPE_AVX2 ? has_avx2 : has_avx512)
        hash_in_lanes(hasher == HROPE_AVX2 ? compress_avx2 : compress_avx512, messages,
                      messages + count);
    else
        return false;
    return true;
}

#else
bool hrope_sha256_many(const hrope_message *messages, size_t count, hrope_hasher hasher) {
    if (hasher == HROPE_FASTEST)
        hash_one_by_one(messages, count);
    return hasher == HROPE_FASTEST;
}
#endif
