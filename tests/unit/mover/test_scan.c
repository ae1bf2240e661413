/* The scan kernel: digests, constant chunks, and the choice of a format. */
#include "mover/samples.h"

#define WORDS (CHUNK_SIZE / 4)
#define TILE_WORDS (WARP * STRIP_VECTORS * 4)

static uint64_t seed = 1;
static uint32_t *words;
static struct hash_key *key;

static int start(void **state)
{
    words = guarded_allocate(CHUNK_SIZE);
    key = guarded_allocate(sizeof *key);
    random_fill(&seed, key, sizeof *key);
    return gpu_start(state);
}

static void survey_all(uint32_t **chunks, size_t count, struct survey *surveys)
{
    memset(surveys, 0, count * sizeof *surveys);
    kernel_run(gpu.scan, count * SCAN_THREADS, (void *[]){&chunks, &key, &surveys});
}

static struct survey survey(void)
{
    struct survey result;
    survey_all(&words, 1, &result);
    return result;
}

static enum format chosen_format(void)
{
    struct survey result = survey();
    return format_for(&result);
}

/* Each lane must notice by itself, or the stated bound does not hold. */
static void assert_changed(const struct survey *before)
{
    struct survey after = survey();
    for (int lane = 0; lane < DIGEST_LANES; lane++)
        assert_int_not_equal(before->digest[lane], after.digest[lane]);
}

static size_t word_index(size_t strip, size_t vector)
{
    return strip / WARP * TILE_WORDS + (vector * WARP + strip % WARP) * 4;
}

static uint64_t reference_digest(int lane)
{
    uint64_t digest = 0;
    for (size_t strip = 0; strip < STRIPS; strip++) {
        uint64_t sum = 0;
        for (size_t vector = 0; vector < STRIP_VECTORS; vector++) {
            const uint32_t *data = words + word_index(strip, vector), *secret = key->vectors[vector][lane];
            for (int i = 0; i < 4; i += 2)
                sum += (uint64_t)(uint32_t)(data[i] + secret[i]) * (uint32_t)(data[i + 1] + secret[i + 1]);
        }
        const uint32_t *secret = key->strips[strip][lane];
        digest += (uint64_t)(uint32_t)(sum + secret[0]) * (uint32_t)((sum >> 32) + secret[1]);
    }
    return digest;
}

/* The first and last words of a vector, a row, a tile, each half and the chunk; then random ones. */
static size_t sampled_word(size_t i)
{
    static const size_t edges[] = {0,         1,        3, 4, 127, 128, TILE_WORDS - 1, TILE_WORDS, WORDS / 2 - 1,
                                   WORDS / 2, WORDS - 1};
    return i < COUNT(edges) ? edges[i] : random_in(&seed, 0, WORDS - 1);
}

static void exchange(size_t first, size_t second, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t word = words[first + i];
        words[first + i] = words[second + i];
        words[second + i] = word;
    }
}

TEST(the_digest_is_two_level_nh)
{
    for (int fill = 0; fill < 3; fill++) {
        memset(words, -fill, CHUNK_SIZE);
        random_fill(&seed, words, fill == 2 ? CHUNK_SIZE : 0);
        struct survey result = survey();
        for (int lane = 0; lane < DIGEST_LANES; lane++)
            assert_int_equal(result.digest[lane], reference_digest(lane));
    }
}

TEST(a_flipped_bit_is_noticed_and_so_is_its_undoing)
{
    for (int fill = 0; fill < 3; fill++) {
        memset(words, -fill, CHUNK_SIZE);
        random_fill(&seed, words, fill == 2 ? CHUNK_SIZE : 0);
        struct survey before = survey();
        for (size_t i = 0; i < 128; i++) {
            size_t at = sampled_word(i / 4);
            uint32_t bit = 1U << (i % 4 == 0 ? 0 : i % 4 == 1 ? 31 : random_in(&seed, 1, 30));
            words[at] ^= bit;
            assert_changed(&before);
            words[at] ^= bit;
        }
        struct survey after = survey();
        assert_memory_equal(&before, &after, sizeof before);
    }
}

TEST(swapped_words_vectors_and_tiles_are_noticed)
{
    random_fill(&seed, words, CHUNK_SIZE);
    struct survey before = survey();
    static const size_t sizes[] = {1, 2, 4, 4 * WARP, TILE_WORDS, WORDS / 2};
    for (const size_t *size = sizes; size < sizes + COUNT(sizes); size++) {
        /* Every distance that is a power of two, which is where a sum that ignores position would be blind. */
        for (size_t distance = *size; distance < WORDS; distance *= 2) {
            size_t at = random_in(&seed, 0, WORDS / *size - 1) * *size;
            exchange(at, at ^ distance, *size);
            assert_changed(&before);
            exchange(at, at ^ distance, *size);
        }
    }
}

TEST(swapped_strips_are_noticed)
{
    random_fill(&seed, words, CHUNK_SIZE);
    for (size_t distance = 1; distance < STRIPS; distance *= 2) {
        struct survey before = survey();
        size_t strip = random_in(&seed, 0, STRIPS - 1);
        for (size_t vector = 0; vector < STRIP_VECTORS; vector++)
            exchange(word_index(strip, vector), word_index(strip ^ distance, vector), 4);
        assert_changed(&before);
    }
}

TEST(another_key_gives_another_digest)
{
    memset(words, 0, CHUNK_SIZE);
    struct survey before = survey();
    random_fill(&seed, key, sizeof *key);
    assert_changed(&before);
}

TEST(chunks_of_one_launch_are_surveyed_apart)
{
    uint32_t *zeros = guarded_allocate(CHUNK_SIZE);
    random_fill(&seed, words, CHUNK_SIZE);
    struct survey alone = survey(), *together = guarded_allocate(3 * sizeof *together);
    survey_all((uint32_t *[]){words, zeros, words}, 3, together);
    assert_memory_equal(&together[0], &alone, sizeof alone);
    assert_int_equal(format_for(&together[1]), FORMAT_CONSTANT);
    assert_memory_equal(&together[2], &alone, sizeof alone);
}

TEST(a_chunk_is_constant_only_if_every_word_is_the_same)
{
    static const uint32_t constants[] = {0, UINT32_MAX, 0x3f803f80, 0x12345678};
    for (const uint32_t *constant = constants; constant < constants + COUNT(constants); constant++) {
        for (size_t i = 0; i < WORDS; i++)
            words[i] = *constant;
        assert_int_equal(chosen_format(), FORMAT_CONSTANT);
        assert_int_equal(survey().first_word, *constant);
        for (size_t i = 0; i < 32; i++) {
            size_t at = sampled_word(i);
            words[at] ^= 1U << i;
            assert_int_not_equal(chosen_format(), FORMAT_CONSTANT);
            words[at] ^= 1U << i;
        }
    }
    for (size_t i = 0; i < WORDS; i++)
        words[i] = i % 2;
    assert_int_not_equal(chosen_format(), FORMAT_CONSTANT);
}

TEST(weights_are_taken_for_their_own_type)
{
    static const float scales[] = {0.001F, 0.02F, 1, 100};
    for (enum format format = FORMAT_BF16; format <= FORMAT_FP16; format++) {
        for (size_t i = 0; i < COUNT(scales); i++) {
            fill_gaussian(&seed, (uint16_t *)words, format, scales[i]);
            assert_int_equal(chosen_format(), format);
        }
    }
}

TEST(other_data_goes_raw)
{
    random_fill(&seed, words, CHUNK_SIZE);
    assert_int_equal(chosen_format(), FORMAT_RAW);
    for (size_t i = 0; i < WORDS; i++)
        memcpy(&words[i], &(float){0.02F * gaussian(&seed)}, sizeof(float));
    assert_int_equal(chosen_format(), FORMAT_RAW);
    for (int spread = 8; spread <= 32; spread *= 2) {
        for (size_t i = 0; i < CHUNK_SIZE; i++)
            ((uint8_t *)words)[i] = (uint8_t)(int)(spread * gaussian(&seed));
        assert_int_equal(chosen_format(), FORMAT_RAW);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_digest_is_two_level_nh),
        cmocka_unit_test(a_flipped_bit_is_noticed_and_so_is_its_undoing),
        cmocka_unit_test(swapped_words_vectors_and_tiles_are_noticed),
        cmocka_unit_test(swapped_strips_are_noticed),
        cmocka_unit_test(another_key_gives_another_digest),
        cmocka_unit_test(chunks_of_one_launch_are_surveyed_apart),
        cmocka_unit_test(a_chunk_is_constant_only_if_every_word_is_the_same),
        cmocka_unit_test(weights_are_taken_for_their_own_type),
        cmocka_unit_test(other_data_goes_raw),
    };
    return cmocka_run_group_tests(tests, start, NULL);
}
