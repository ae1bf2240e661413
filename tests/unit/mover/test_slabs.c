#include "mover/fixture.h"

#include <sys/stat.h>

#define UNITS (SLAB_SIZE / SLAB_UNIT)

static bool has_run(const bool *taken, size_t slab_count, size_t units)
{
    for (size_t unit = 0, run = 0; unit < slab_count * UNITS; unit++)
        if ((run = taken[unit] ? 0 : unit % UNITS ? run + 1 : 1) == units)
            return true;
    return false;
}

TEST(places_never_overlap_and_none_that_fits_is_refused)
{
    AUTO(fd_close) int fd = image_file();
    AUTO(image_close) struct image *image = image_of(fd, -1);
    assert_int_equal(slabs_grow(&image->slabs, 2, &(struct error){0}), 0);
    static bool taken[2 * UNITS];
    struct entry held[100] = {0};
    size_t refused = 0;
    for (uint64_t round = 0, seed = 1; round < 5000; round++) {
        struct entry *entry = &held[random_in(&seed, 0, COUNT(held) - 1)];
        if (entry->size) {
            slabs_free(&image->slabs, entry->place, entry->size);
            memset(taken + entry->place / SLAB_UNIT, false, entry->size / SLAB_UNIT);
        }
        size_t units = random_in(&seed, 1, CHUNK_SIZE / SLAB_UNIT);
        bool placed = slabs_allocate(&image->slabs, units * SLAB_UNIT, &entry->place);
        assert_int_equal(placed, has_run(taken, 2, units));
        entry->size = placed * units * SLAB_UNIT;
        refused += !placed;
        if (!placed)
            continue;
        assert_true(entry->place % SLAB_UNIT == 0 && entry->place % SLAB_SIZE + entry->size <= SLAB_SIZE);
        assert_null(memchr(taken + entry->place / SLAB_UNIT, true, units));
        memset(taken + entry->place / SLAB_UNIT, true, units);
    }
    assert_in_range(refused, 100, 4000);
}

static uint64_t slabs_in_file(int fd)
{
    struct stat file;
    assert_int_equal(fstat(fd, &file), 0);
    return (uint64_t)file.st_blocks * 512 / SLAB_SIZE;
}

TEST(new_slabs_are_pinned_and_unused_ones_go_back_to_the_system)
{
    AUTO(fd_close) int fd = image_file();
    AUTO(image_close) struct image *image = image_of(fd, -1);
    struct slabs *slabs = &image->slabs;
    struct error err;
    assert_int_equal(slabs_grow(slabs, 3, &err), 0);
    assert_true(slabs->items[0].pinned && slabs->items[2].pinned);
    assert_int_equal(slabs_in_file(fd), 3);

    assert_int_equal(slabs_claim(slabs, SLAB_SIZE + MIB, MIB, &err), 1);
    assert_int_equal(slab_extent(&slabs->items[1]), 2 * MIB);
    *slabs_address(slabs, SLAB_SIZE + MIB) = 'x';
    slabs_trim(slabs);
    assert_int_equal(slabs_in_file(fd), 1);
    assert_int_equal(image_in_ram(image), SLAB_SIZE);
    assert_int_equal(*slabs_address(slabs, SLAB_SIZE + MIB), 'x');

    assert_int_equal(slabs_grow(slabs, 1, &err), 0);
    assert_true(slabs->items[0].pinned);
}

TEST(what_a_dead_mover_added_and_did_not_use_is_given_back)
{
    AUTO(fd_close) int fd = image_file();
    AUTO(image_close) struct image *image = image_of(fd, -1);
    assert_int_equal(slabs_grow(&image->slabs, 2, &(struct error){0}), 0);
    image_close(&image);
    assert_int_equal(slabs_in_file(fd), 2);
    image = image_of(fd, -1);
    assert_int_equal(slabs_in_file(fd), 0);
}

TEST(an_image_has_a_largest_size)
{
    struct error err;
    assert_int_equal(slabs_grow(&(struct slabs){.fd = -1}, MAX_SLABS + 1, &err), -1);
    assert_contains(err.text, "512 GiB");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(places_never_overlap_and_none_that_fits_is_refused),
        cmocka_unit_test(new_slabs_are_pinned_and_unused_ones_go_back_to_the_system),
        cmocka_unit_test(what_a_dead_mover_added_and_did_not_use_is_given_back),
        cmocka_unit_test(an_image_has_a_largest_size),
    };
    return cmocka_run_group_tests(tests, gpu_start, NULL);
}
