/* What sha256.c, which hashes one message, shares with sha256_lanes.c, which hashes eight. */
#ifndef HROPE_SHA256_H
#define HROPE_SHA256_H

#include "rope.h"

extern const uint32_t SHA256_ROUND_CONSTANTS[64], SHA256_INITIAL_STATE[8];

/* Whether this CPU has instructions for SHA-256, which beat hashing in lanes. */
bool sha256_has_instructions(void);
/* Writes the last, partial block of a message with its padding. Returns 1 or 2, for the blocks. */
size_t sha256_pad(const uint8_t *bytes, size_t size, uint8_t tail[128]);
void sha256_write_digest(const uint32_t state[8], uint8_t *digest);

#endif
