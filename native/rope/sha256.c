/* SHA-256 (FIPS 180-4), with x86's or Arm's instructions where the CPU has them. */
#include <stdatomic.h>
#include <string.h>

#include "sha256.h"

typedef void compressor(uint32_t state[8], const uint8_t *blocks, size_t count);

const uint32_t SHA256_INITIAL_STATE[8] = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                                          0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19};

const uint32_t SHA256_ROUND_CONSTANTS[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
};

static uint32_t rotate(uint32_t x, unsigned bits) {
    return x >> bits | x << (32 - bits);
}

static void compress_portable(uint32_t state[8], const uint8_t *blocks, size_t count) {
    for (; count; count--, blocks += 64) {
        uint32_t w[64], v[8];
        for (size_t i = 0; i < 16; i++) {
            const uint8_t *p = blocks + 4 * i;
            w[i] = (uint32_t)p[0] << 24 | (uint32_t)p[1] << 16 | (uint32_t)p[2] << 8 | p[3];
        }
        for (size_t i = 16; i < 64; i++)
            w[i] = w[i - 16] + (rotate(w[i - 15], 7) ^ rotate(w[i - 15], 18) ^ w[i - 15] >> 3) +
                   w[i - 7] + (rotate(w[i - 2], 17) ^ rotate(w[i - 2], 19) ^ w[i - 2] >> 10);
        memcpy(v, state, sizeof v);
#pragma GCC unroll 8
        for (size_t i = 0; i < 64; i++) {
            uint32_t a = v[0], e = v[4];
            uint32_t t1 = v[7] + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) +
                          ((e & v[5]) ^ (~e & v[6])) + SHA256_ROUND_CONSTANTS[i] + w[i];
            uint32_t t2 = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) +
                          ((a & v[1]) ^ (a & v[2]) ^ (v[1] & v[2]));
            v[7] = v[6], v[6] = v[5], v[5] = e, v[4] = v[3] + t1;
            v[3] = v[2], v[2] = v[1], v[1] = a, v[0] = t1 + t2;
        }
        for (size_t i = 0; i < 8; i++)
            state[i] += v[i];
    }
}

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>

static __m128i load(const void *from) {
    return _mm_loadu_si128(from);
}

__attribute__((target("sha,sse4.1"))) static void
compress_x86(uint32_t state[8], const uint8_t *blocks, size_t count) {
    const __m128i big_endian = _mm_set_epi64x(0x0c0d0e0f08090a0b, 0x0405060700010203);
    /* The instructions want the state's eight words in this order. */
    __m128i abef = _mm_set_epi32((int)state[0], (int)state[1], (int)state[4], (int)state[5]);
    __m128i cdgh = _mm_set_epi32((int)state[2], (int)state[3], (int)state[6], (int)state[7]);
    for (; count; count--, blocks += 64) {
        __m128i abef_before = abef, cdgh_before = cdgh, w[4];
#pragma GCC unroll 16
        for (size_t i = 0; i < 16; i++) {
            if (i < 4) {
                w[i] = _mm_shuffle_epi8(load(blocks + 16 * i), big_endian);
            } else {
                __m128i sum = _mm_add_epi32(_mm_sha256msg1_epu32(w[i % 4], w[(i + 1) % 4]),
                                            _mm_alignr_epi8(w[(i + 3) % 4], w[(i + 2) % 4], 4));
                w[i % 4] = _mm_sha256msg2_epu32(sum, w[(i + 3) % 4]);
            }
            __m128i wk = _mm_add_epi32(w[i % 4], load(SHA256_ROUND_CONSTANTS + 4 * i));
            cdgh = _mm_sha256rnds2_epu32(cdgh, abef, wk);
            abef = _mm_sha256rnds2_epu32(abef, cdgh, _mm_shuffle_epi32(wk, 0x0e));
        }
        abef = _mm_add_epi32(abef, abef_before);
        cdgh = _mm_add_epi32(cdgh, cdgh_before);
    }
    _mm_storeu_si128((void *)state, _mm_shuffle_epi32(_mm_unpackhi_epi64(cdgh, abef), 0x1b));
    _mm_storeu_si128((void *)(state + 4), _mm_shuffle_epi32(_mm_unpacklo_epi64(cdgh, abef), 0x1b));
}

static compressor *detect(void) {
    unsigned a, b, c, d;
    bool sse4 = __get_cpuid(1, &a, &b, &c, &d) && c & bit_SSE4_1;
    bool sha = __get_cpuid_count(7, 0, &a, &b, &c, &d) && b & bit_SHA;
    return sse4 && sha ? compress_x86 : compress_portable;
}

#elif defined(__aarch64__) &&                                                                      \
    (defined(__ARM_FEATURE_SHA2) || (defined(__linux__) && !defined(__clang__)))
#include <arm_neon.h>

#ifndef __ARM_FEATURE_SHA2
#include <sys/auxv.h>
#endif

#ifndef __clang__ /* GCC's intrinsics ask for all of "crypto", even where the flags give SHA-2 */
__attribute__((target("+crypto")))
#endif
static void compress_arm(uint32_t state[8], const uint8_t *blocks, size_t count) {
    uint32x4_t abcd = vld1q_u32(state), efgh = vld1q_u32(state + 4);
    for (; count; count--, blocks += 64) {
        uint32x4_t abcd_before = abcd, efgh_before = efgh, w[4];
#pragma GCC unroll 16
        for (size_t i = 0; i < 16; i++) {
            w[i % 4] = i < 4 ? vreinterpretq_u32_u8(vrev32q_u8(vld1q_u8(blocks + 16 * i)))
                             : vsha256su1q_u32(vsha256su0q_u32(w[i % 4], w[(i + 1) % 4]),
                                               w[(i + 2) % 4], w[(i + 3) % 4]);
            uint32x4_t wk = vaddq_u32(w[i % 4], vld1q_u32(SHA256_ROUND_CONSTANTS + 4 * i)),
                       old = abcd;
            abcd = vsha256hq_u32(abcd, efgh, wk);
            efgh = vsha256h2q_u32(efgh, old, wk);
        }
        abcd = vaddq_u32(abcd, abcd_before);
        efgh = vaddq_u32(efgh, efgh_before);
    }
    vst1q_u32(state, abcd);
    vst1q_u32(state + 4, efgh);
}

static compressor *detect(void) {
#ifdef __ARM_FEATURE_SHA2
    return compress_arm;
#else
    return getauxval(AT_HWCAP) & HWCAP_SHA2 ? compress_arm : compress_portable;
#endif
}

#else
static compressor *detect(void) {
    return compress_portable;
}
#endif

static compressor *fastest(void) {
    static compressor *_Atomic chosen;
    compressor *compress = atomic_load_explicit(&chosen, memory_order_relaxed);
    if (!compress)
        atomic_store_explicit(&chosen, compress = detect(), memory_order_relaxed);
    return compress;
}

bool sha256_has_instructions(void) {
    return fastest() != compress_portable;
}

size_t sha256_pad(const uint8_t *bytes, size_t size, uint8_t tail[128]) {
    size_t rest = size % 64, tail_size = rest < 56 ? 64 : 128;
    memset(tail, 0, 128);
    memcpy(tail, bytes + size - rest, rest);
    tail[rest] = 0x80;
    for (size_t i = 0; i < 8; i++)
        tail[tail_size - 1 - i] = (uint8_t)((uint64_t)size * 8 >> 8 * i);
    return tail_size / 64;
}

void sha256_write_digest(const uint32_t state[8], uint8_t *digest) {
    for (size_t i = 0; i < 32; i++)
        digest[i] = (uint8_t)(state[i / 4] >> (24 - 8 * (i % 4)));
}

void hrope_sha256(const uint8_t *bytes, size_t size, bool portable, uint8_t *digest) {
    compressor *compress = portable ? compress_portable : fastest();
    uint32_t state[8];
    uint8_t tail[128];
    memcpy(state, SHA256_INITIAL_STATE, sizeof state);
    compress(state, bytes, size / 64);
    compress(state, tail, sha256_pad(bytes, size, tail));
    sha256_write_digest(state, digest);
}
