/* The mover's kernels. kernels.h describes their data. */
#include <device.h>

#include "mover/kernels.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")

#define BOTH(half) ((uint32_t)(half) * 0x10001)
#define WINDOW 7
#define ESCAPE 7
#define STEP_VECTORS 4 /* 32 values: one word of each plane */
#define STEPS (STRIP_VECTORS / STEP_VECTORS)

typedef uint32_t vector __attribute__((vector_size(16)));

INLINE uint32_t global_thread(void)
{
    return block_index() * block_size() + thread_index();
}

/* The place of a strip's first item in an array that holds `items` of them for each strip, interleaved as vectors are.
 */
INLINE uint32_t strip_start(uint32_t strip, uint32_t items)
{
    return strip / WARP * WARP * items + strip % WARP;
}

INLINE uint32_t value_at(vector data, int index)
{
    return data[index / 2] >> (index % 2 * 16) & 0xffff;
}

INLINE uint32_t exponent_of(uint32_t value, int fp16)
{
    return fp16 ? value >> 10 & 0x1f : value >> 7 & 0xff;
}

INLINE uint64_t votes_for(vector data, int fp16)
{
    uint32_t most = 0, votes = 0;
    UNROLL for (int i = 0; i < 8; i++) most =
        exponent_of(value_at(data, i), fp16) > most ? exponent_of(value_at(data, i), fp16) : most;
    UNROLL for (int i = 0; i < 8; i++) votes += most - exponent_of(value_at(data, i), fp16) < WINDOW;
    return votes;
}

INLINE uint64_t nh_pair(uint32_t a, uint32_t b, uint32_t key_a, uint32_t key_b)
{
    return (uint64_t)(a + key_a) * (b + key_b);
}

/* Hashes each chunk, sees whether it is one repeated word, and samples it for floats, all in one pass. */
KERNEL void scan(GLOBAL const uint64_t *chunks, GLOBAL const struct hash_key *key, GLOBAL struct survey *surveys)
{
    uint32_t thread = global_thread() % SCAN_THREADS;
    GLOBAL const vector *chunk = (GLOBAL const vector *)chunks[global_thread() / SCAN_THREADS];
    GLOBAL struct survey *survey = &surveys[global_thread() / SCAN_THREADS];
    uint32_t first = chunk[0][0];
    vector varied = {0};
    uint64_t digest[DIGEST_LANES] = {0};

    for (uint32_t strip = thread; strip < STRIPS; strip += SCAN_THREADS) {
        GLOBAL const vector *data = chunk + strip_start(strip, STRIP_VECTORS);
        uint64_t sums[DIGEST_LANES] = {0};
        _Pragma("GCC unroll 4") for (size_t i = 0; i < STRIP_VECTORS; i++)
        {
            vector words = data[i * WARP];
            varied |= words ^ first;
            UNROLL for (int lane = 0; lane < DIGEST_LANES; lane++)
            {
                vector keyed = words + *(GLOBAL const vector *)key->vectors[i][lane];
                sums[lane] += (uint64_t)keyed[0] * keyed[1] + (uint64_t)keyed[2] * keyed[3];
            }
        }
        UNROLL for (int lane = 0; lane < DIGEST_LANES; lane++) digest[lane] +=
            nh_pair((uint32_t)sums[lane], (uint32_t)(sums[lane] >> 32), key->strips[strip][lane][0],
                    key->strips[strip][lane][1]);
    }

    UNROLL for (int lane = 0; lane < DIGEST_LANES; lane++) atomic_add_u64(&survey->digest[lane], digest[lane]);
    vector sample = chunk[strip_start(thread + thread / WARP % 2 * SCAN_THREADS, STRIP_VECTORS)];
    uint64_t any_varied = (varied[0] | varied[1] | varied[2] | varied[3]) != 0;
    atomic_add_u64(&survey->votes, any_varied << VOTES_VARIED | votes_for(sample, 0) << VOTES_BF16 |
                                       votes_for(sample, 1) << VOTES_FP16);
    if (thread == 0)
        survey->first_word = first;
}

/* One thread's share of a packed chunk. */
struct strip {
    GLOBAL vector *plain;
    GLOBAL vector *noise;
    GLOBAL uint32_t *header;
    GLOBAL uint32_t *planes;
    GLOBAL uint8_t *escapes;
};

INLINE struct strip strip_of(GLOBAL const struct packing *packing, int fp16)
{
    uint32_t strip = global_thread() % STRIPS;
    GLOBAL uint8_t *packed = (GLOBAL uint8_t *)packing->packed;
    return (struct strip){
        .plain = (GLOBAL vector *)packing->plain + strip_start(strip, STRIP_VECTORS),
        .noise = (GLOBAL vector *)packed + strip_start(strip, STRIP_VECTORS / 2),
        .header = (GLOBAL uint32_t *)(packed + PACKED_HEADERS) + strip,
        .planes = (GLOBAL uint32_t *)(packed + PACKED_PLANES) + strip_start(strip, STEPS),
        .escapes = packed + PACKED_ESCAPES(fp16 ? FORMAT_FP16 : FORMAT_BF16),
    };
}

INLINE GLOBAL uint32_t *plane_word(struct strip strip, int plane, size_t step)
{
    return strip.planes + (size_t)plane * (PLANE_SIZE / 4) + step * WARP;
}

/* The next three work on both values of a word at once. */
INLINE uint32_t exponents_of(uint32_t word, int fp16)
{
    return fp16 ? word >> 10 & BOTH(0x1f) : word >> 7 & BOTH(0xff);
}

/* All but the exponent: 8 bits of a bf16, 11 of an fp16. */
INLINE uint32_t noise_of(uint32_t word, int fp16)
{
    return fp16 ? (word & BOTH(0x3ff)) | (word >> 5 & BOTH(0x400)) : (word & BOTH(0x7f)) | (word >> 8 & BOTH(0x80));
}

INLINE uint32_t word_from(uint32_t exponents, uint32_t noise, int fp16)
{
    return fp16 ? (noise & BOTH(0x3ff)) | (noise & BOTH(0x400)) << 5 | (exponents & BOTH(0x1f)) << 10
                : (noise & BOTH(0x7f)) | (noise & BOTH(0x80)) << 8 | (exponents & BOTH(0xff)) << 7;
}

/* 1 in each half whose exponent is outside the window. Bit 8 of a half survives a subtraction that does not borrow. */
INLINE uint32_t outside(uint32_t exponents, uint32_t window)
{
    uint32_t from_start = (exponents | BOTH(0x100)) - BOTH(window),
             to_end = BOTH(0x100 + WINDOW - 1 + window) - exponents;
    return ~(from_start & to_end) >> 8 & BOTH(1);
}

/* For bell-shaped data the best window ends a little over two above the mean exponent. Outliers barely move a mean. */
INLINE uint32_t window_choose(struct strip strip, int fp16)
{
    uint32_t sums = 0, counts = 0;
    for (size_t i = 0; i < STRIP_VECTORS; i++) {
        vector data = strip.plain[i * WARP];
        UNROLL for (int j = 0; j < 4; j++)
        {
            sums += exponents_of(data[j], fp16);
            counts += (exponents_of(data[j], fp16) + BOTH(0xff)) >> 8 & BOTH(1);
        }
    }
    /* Zeros are left out of the mean, unless they are the majority. */
    uint32_t sum = (sums & 0xffff) + (sums >> 16), count = (counts & 0xffff) + (counts >> 16);
    uint32_t top = count > STRIP_VECTORS * 4 ? (sum * 4 / count + 11) / 4 : 0;
    return top > 0xff ? 0x100 - WINDOW : top >= WINDOW ? top + 1 - WINDOW : 0;
}

INLINE uint32_t escapes_count(struct strip strip, uint32_t window, int fp16)
{
    uint32_t counts = 0;
    for (size_t i = 0; i < STRIP_VECTORS; i++) {
        vector data = strip.plain[i * WARP];
        UNROLL for (int j = 0; j < 4; j++) counts += outside(exponents_of(data[j], fp16), window);
    }
    return (counts & 0xffff) + (counts >> 16);
}

/* Word k of a step has bits k and k + 16 of each plane, and every other byte of noise word k / 2. */
INLINE void pack_strip(GLOBAL struct packing *packing, int fp16)
{
    struct strip strip = strip_of(packing, fp16);
    uint32_t window = window_choose(strip, fp16);
    uint32_t escape = atomic_add_u32(&packing->escapes, escapes_count(strip, window, fp16));
    uint32_t room = PACKED_MOST - PACKED_ESCAPES(fp16 ? FORMAT_FP16 : FORMAT_BF16);
    const int plane_count = fp16 ? 6 : 3;
    *strip.header = escape << 8 | window;

    for (size_t step = 0; step < STEPS; step++) {
        vector data[STEP_VECTORS];
        uint32_t planes[6] = {0}, noise[8] = {0};
        UNROLL for (size_t i = 0; i < STEP_VECTORS; i++) data[i] = strip.plain[(step * STEP_VECTORS + i) * WARP];
        UNROLL for (int k = 0; k < 16; k++)
        {
            uint32_t word = data[k / 4][k % 4], exponents = exponents_of(word, fp16),
                     escaped = outside(exponents, window);
            /* Checked against the room, not the count: a program that wakes may be rewriting the data. */
            if ((escaped & 1) && escape < room)
                strip.escapes[escape++] = (uint8_t)exponents;
            if (escaped >> 16 && escape < room)
                strip.escapes[escape++] = (uint8_t)(exponents >> 16);
            uint32_t codes = (((exponents | BOTH(0x100)) - BOTH(window)) & BOTH(7)) | escaped * ESCAPE |
                             (noise_of(word, fp16) >> 8 & BOTH(7)) << 3;
            noise[k / 2] |= (noise_of(word, fp16) & BOTH(0xff)) << (k % 2 * 8);
            UNROLL for (int plane = 0; plane < plane_count; plane++) planes[plane] |= (codes >> plane & BOTH(1)) << k;
        }
        strip.noise[step * 2 * WARP] = (vector){noise[0], noise[1], noise[2], noise[3]};
        strip.noise[(step * 2 + 1) * WARP] = (vector){noise[4], noise[5], noise[6], noise[7]};
        UNROLL for (int plane = 0; plane < plane_count; plane++) * plane_word(strip, plane, step) = planes[plane];
    }
}

INLINE void unpack_strip(GLOBAL const struct packing *packing, int fp16)
{
    struct strip strip = strip_of(packing, fp16);
    uint32_t window = *strip.header & 0xff, escape = *strip.header >> 8, escapes = packing->escapes;
    const int plane_count = fp16 ? 6 : 3;

    for (size_t step = 0; step < STEPS; step++) {
        vector noise[2] = {strip.noise[step * 2 * WARP], strip.noise[(step * 2 + 1) * WARP]};
        uint32_t planes[6] = {0}, words[16];
        UNROLL for (int plane = 0; plane < plane_count; plane++) planes[plane] = *plane_word(strip, plane, step);
        uint32_t escaped = planes[0] & planes[1] & planes[2];
        UNROLL for (int k = 0; k < 16; k++)
        {
            uint32_t codes = 0;
            UNROLL for (int plane = 0; plane < plane_count; plane++) codes |= (planes[plane] >> k & BOTH(1)) << plane;
            uint32_t exponents = BOTH(window) + (codes & BOTH(7));
            /* The header comes from an image, which its workload can write. */
            if (escaped >> k & 1 && escape < escapes)
                exponents = (exponents & 0xffff0000) | strip.escapes[escape++];
            if (escaped >> (k + 16) & 1 && escape < escapes)
                exponents = (exponents & 0xffff) | (uint32_t)strip.escapes[escape++] << 16;
            uint32_t bits = (noise[k / 8][k / 2 % 4] >> (k % 2 * 8) & BOTH(0xff)) | (codes >> 3 & BOTH(7)) << 8;
            words[k] = word_from(exponents, bits, fp16);
        }
        UNROLL for (size_t i = 0; i < STEP_VECTORS; i++) strip.plain[(step * STEP_VECTORS + i) * WARP] =
            (vector){words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]};
    }
}

KERNEL void pack(GLOBAL struct packing *packings)
{
    GLOBAL struct packing *packing = &packings[global_thread() / STRIPS];
    if (packing->format == FORMAT_FP16)
        pack_strip(packing, 1);
    else
        pack_strip(packing, 0);
}

KERNEL void unpack(GLOBAL const struct packing *packings)
{
    GLOBAL const struct packing *packing = &packings[global_thread() / STRIPS];
    if (packing->format == FORMAT_FP16)
        unpack_strip(packing, 1);
    else
        unpack_strip(packing, 0);
}
