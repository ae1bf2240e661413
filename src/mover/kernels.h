/*
 * What the kernels and the host code agree on.
 *
 * A chunk is 64 tiles of 32 KiB. A tile is 32 interleaved strips, each of 64 vectors of 16 bytes. One thread works on
 * one strip at a time, so the threads of a warp always touch neighbouring vectors.
 */
#pragma once

#include <stdint.h>

#define WARP 32
#define STRIP_VECTORS 64
#define STRIPS 2048
#define BLOCK_THREADS 256

/*
 * The digest is four independent lanes of two-level NH, the hash inside UMAC: each strip is hashed to 64 bits, and
 * those to 64 bits. For a secret random key, NH gives two different inputs of one length the same value with
 * probability at most 2^-32, so two different chunks agree in a lane with probability at most 2^-31, and in all four
 * 2^-124.
 */
#define DIGEST_LANES 4
#define SCAN_THREADS 1024 /* for each chunk */

struct hash_key {
    _Alignas(16) uint32_t vectors[STRIP_VECTORS][DIGEST_LANES][4];
    uint32_t strips[STRIPS][DIGEST_LANES][2];
};

/* What scan() finds out about a chunk. It must be zeroed first. */
struct survey {
    uint64_t digest[DIGEST_LANES];
    uint64_t votes; /* three counts, at the shifts below */
    uint64_t first_word;
};

#define VOTES_VARIED 0 /* threads that saw a word other than the first */
#define VOTES_BF16 16  /* sampled values whose exponent, read as that type, is near their neighbours' */
#define VOTES_FP16 32
#define VOTES_CAST (SCAN_THREADS * 8)

enum format { FORMAT_NONE, FORMAT_CONSTANT, FORMAT_RAW, FORMAT_BF16, FORMAT_FP16 };

static inline enum format format_for(const struct survey *survey)
{
    if ((uint16_t)(survey->votes >> VOTES_VARIED) == 0)
        return FORMAT_CONSTANT;
    /* Weights get about 97% of the votes for their own type, and random bytes about a third. */
    if ((uint16_t)(survey->votes >> VOTES_BF16) > VOTES_CAST * 80 / 100)
        return FORMAT_BF16;
    return (uint16_t)(survey->votes >> VOTES_FP16) > VOTES_CAST * 93 / 100 ? FORMAT_FP16 : FORMAT_RAW;
}

/*
 * A packed chunk. The exponents of trained weights crowd into a few values, and the other bits are noise. So each strip
 * picks a window of seven exponents and codes one in 3 bits, with the eighth code for "see the next escape byte".
 *
 *     1 MiB      the 8 noise bits of each value
 *     8 KiB      for each strip: its window, and where its escapes begin
 *     n planes   of one bit for each value: the 3 bits of the code, and for fp16 its 3 further noise bits
 *     the rest   escapes
 *
 * Every part has a fixed place but the escapes, so threads decode independently.
 */
#define PACKED_HEADERS (1024 * 1024)
#define PACKED_PLANES (PACKED_HEADERS + STRIPS * 4)
#define PLANE_SIZE (128 * 1024)
#define PACKED_ESCAPES(format) (PACKED_PLANES + ((format) == FORMAT_FP16 ? 6 : 3) * PLANE_SIZE)

/* A chunk that needs more stays raw. */
#define PACKED_MOST (1888 * 1024)

/* One chunk for pack() or unpack(), which take STRIPS threads for each. */
struct packing {
    uint64_t plain; /* device addresses */
    uint64_t packed;
    uint32_t format;
    uint32_t escapes; /* pack() adds their number to it; unpack() reads no more than this many */
};
