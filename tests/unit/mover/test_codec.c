/* The pack and unpack kernels. Every buffer ends at a guard page, so a stray access is a fault. */
#include "mover/samples.h"

#include <math.h>

static uint64_t seed = 1;
static uint16_t *plain, *unpacked;
static uint8_t *packed;

static int start(void **state)
{
    plain = guarded_allocate(CHUNK_SIZE);
    unpacked = guarded_allocate(CHUNK_SIZE);
    packed = guarded_allocate(PACKED_MOST);
    return gpu_start(state);
}

/* Returns the size, which is beyond PACKED_MOST for a chunk that does not fit. */
static size_t pack(enum format format)
{
    struct packing packing = {(uintptr_t)plain, (uintptr_t)packed, format, 0}, *table = &packing;
    random_fill(&seed, packed, PACKED_MOST);
    kernel_run(gpu.pack, STRIPS, (void *[]){&table});
    return PACKED_ESCAPES(format) + packing.escapes;
}

/* Moves the packed bytes up against the guard page first. */
static void unpack(enum format format, size_t size)
{
    size = round_up(size, 16);
    uint8_t *source = memmove(packed + PACKED_MOST - size, packed, size);
    struct packing packing = {(uintptr_t)unpacked, (uintptr_t)source, format, size - PACKED_ESCAPES(format)};
    memset(unpacked, 0x5a, CHUNK_SIZE);
    kernel_run(gpu.unpack, STRIPS, (void *[]){&(struct packing *){&packing}});
}

/* Returns the share of the chunk that is stored. */
static double round_trip(enum format format)
{
    size_t size = pack(format);
    assert_in_range(size, 0, PACKED_MOST);
    unpack(format, size);
    assert_int_equal(memcmp(plain, unpacked, CHUNK_SIZE), 0);
    return (double)round_up(size, SLAB_UNIT) / CHUNK_SIZE;
}

static void sprinkle(const uint16_t *values, size_t count, size_t times)
{
    for (size_t i = 0; i < times; i++)
        plain[random_in(&seed, 0, VALUES - 1)] = values[i % count];
}

TEST(gaussian_bf16_packs_to_under_0_73_at_any_scale)
{
    /* Steps of 2^7.3 also visit every position within an octave. */
    for (int step = -15; step <= 15; step++) {
        fill_gaussian(&seed, plain, FORMAT_BF16, exp2f(7.3F * step));
        assert_true(round_trip(FORMAT_BF16) <= 0.73);
    }
}

TEST(gaussian_fp16_packs_at_any_scale_down_to_denormals)
{
    for (int step = -9; step <= 6; step++) {
        fill_gaussian(&seed, plain, FORMAT_FP16, exp2f(2.3F * step));
        assert_true(round_trip(FORMAT_FP16) <= 0.92);
    }
}

TEST(heavy_tails_and_outliers_survive)
{
    for (enum format format = FORMAT_BF16; format <= FORMAT_FP16; format++) {
        for (size_t i = 0; i < VALUES; i++)
            plain[i] = half_from(0.02F * gaussian(&seed) / sqrtf(fabsf(gaussian(&seed)) + 0.2F), format);
        round_trip(format);
        fill_gaussian(&seed, plain, format, 0.02F);
        sprinkle((uint16_t[]){half_from(6e4F, format), half_from(-500, format)}, 2, VALUES / 200);
        round_trip(format);
    }
}

TEST(zeros_infinities_nans_and_denormals_survive)
{
    static const uint16_t special[] = {0, 0x8000, 1, 0x807f, 0x03ff, 0x7c00, 0xfc00, 0x7e01, 0x7f80, 0x7fc1, 0xffff};
    for (enum format format = FORMAT_BF16; format <= FORMAT_FP16; format++) {
        fill_gaussian(&seed, plain, format, 1);
        sprinkle(special, COUNT(special), VALUES / 100);
        round_trip(format);
        for (size_t i = 0; i < COUNT(special); i++) {
            for (size_t at = 0; at < VALUES; at++)
                plain[at] = special[i];
            assert_int_equal(pack(format), PACKED_ESCAPES(format));
            round_trip(format);
        }
    }
}

TEST(sparse_and_half_filled_chunks_survive)
{
    for (enum format format = FORMAT_BF16; format <= FORMAT_FP16; format++) {
        memset(plain, 0, CHUNK_SIZE);
        sprinkle((uint16_t[]){half_from(1.5F, format)}, 1, VALUES / 50);
        round_trip(format);
        fill_gaussian(&seed, plain, format, 1);
        memset(plain + VALUES / 2 + 77, 0, CHUNK_SIZE / 4);
        round_trip(format);
    }
}

TEST(every_value_survives_in_either_half_of_a_word_coded_or_escaped)
{
    for (enum format format = FORMAT_BF16; format <= FORMAT_FP16; format++) {
        /* In order, so that a strip's exponents are close. */
        for (size_t i = 0; i < VALUES; i++)
            plain[i] = (uint16_t)(i / 16);
        round_trip(format);
        for (size_t shift = 0; shift < 2; shift++) {
            for (size_t part = 0; part < 4; part++) {
                memset(plain, 0, CHUNK_SIZE);
                for (size_t i = 0; i < 1 << 14; i++)
                    plain[i * 64 + shift] = (uint16_t)(part << 14 | i);
                round_trip(format);
            }
        }
    }
}

TEST(random_bytes_are_reported_as_too_large_and_left_as_they_were)
{
    for (enum format format = FORMAT_BF16; format <= FORMAT_FP16; format++) {
        random_fill(&seed, plain, CHUNK_SIZE);
        memcpy(unpacked, plain, CHUNK_SIZE);
        assert_true(pack(format) > PACKED_MOST);
        assert_int_equal(memcmp(plain, unpacked, CHUNK_SIZE), 0);
    }
}

TEST(the_last_escape_that_fits_is_kept_and_one_more_is_reported)
{
    /* Zeros are the majority of each strip, so the window is on them and each infinity escapes. */
    size_t room = PACKED_MOST - PACKED_ESCAPES(FORMAT_FP16);
    memset(plain, 0, CHUNK_SIZE);
    for (size_t i = 0; i < room; i++)
        plain[8 * i] = 0x7c00;
    assert_int_equal(pack(FORMAT_FP16), PACKED_MOST);
    round_trip(FORMAT_FP16);
    plain[VALUES - 1] = 0x7c00;
    assert_int_equal(pack(FORMAT_FP16), PACKED_MOST + 1);
}

TEST(a_hostile_chunk_unpacks_within_its_bounds)
{
    for (enum format format = FORMAT_BF16; format <= FORMAT_FP16; format++) {
        const size_t sizes[] = {PACKED_ESCAPES(format), PACKED_ESCAPES(format) + SLAB_UNIT, PACKED_MOST};
        for (size_t i = 0; i < 3 * COUNT(sizes); i++) {
            /* All ones makes every value an escape; the headers then point far off, or at the very end. */
            size_t size = sizes[i / 3];
            memset(packed, 0xff, PACKED_MOST);
            random_fill(&seed, packed, i % 3 == 0 ? PACKED_MOST : 0);
            for (size_t strip = 0; i % 3 == 1 && strip < STRIPS; strip++)
                ((uint32_t *)(packed + PACKED_HEADERS))[strip] = excess(size - PACKED_ESCAPES(format), strip) << 8;
            uint8_t noise = packed[0];
            unpack(format, size);
            assert_int_equal(unpacked[0] & 0x7f, noise & 0x7f);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gaussian_bf16_packs_to_under_0_73_at_any_scale),
        cmocka_unit_test(gaussian_fp16_packs_at_any_scale_down_to_denormals),
        cmocka_unit_test(heavy_tails_and_outliers_survive),
        cmocka_unit_test(zeros_infinities_nans_and_denormals_survive),
        cmocka_unit_test(sparse_and_half_filled_chunks_survive),
        cmocka_unit_test(every_value_survives_in_either_half_of_a_word_coded_or_escaped),
        cmocka_unit_test(random_bytes_are_reported_as_too_large_and_left_as_they_were),
        cmocka_unit_test(the_last_escape_that_fits_is_kept_and_one_more_is_reported),
        cmocka_unit_test(a_hostile_chunk_unpacks_within_its_bounds),
    };
    return cmocka_run_group_tests(tests, start, NULL);
}
