#include "mover/fixture.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

#define PACKED_SIZE (1440 * KIB)

static void reopen(struct image **image, int fd)
{
    image_close(image);
    *image = image_of(fd, -1);
}

static void assert_refused(int fd, const char *reason)
{
    struct image *image = NULL;
    struct error err;
    assert_int_equal(image_open(fd, -1, &image, &err), -1);
    assert_contains(err.text, reason);
    assert_null(image);
    assert_true(fcntl(fd, F_GETFD) < 0 && errno == EBADF);
}

TEST(a_file_that_could_shrink_is_refused)
{
    assert_refused(memfd_create("image", MFD_ALLOW_SEALING), "not sealed");
    assert_refused(memfd_create("image", 0), "not sealed");
    assert_refused(open(scratch_path("image"), O_RDWR | O_CREAT, 0600), "not sealed");
}

TEST(a_file_that_cannot_be_grown_or_written_is_refused)
{
    static const int seals[] = {F_SEAL_GROW, F_SEAL_WRITE};
    for (size_t i = 0; i < COUNT(seals); i++) {
        int fd = image_file();
        assert_int_equal(fcntl(fd, F_ADD_SEALS, seals[i]), 0);
        assert_refused(fd, "cannot map");
    }
}

TEST(another_layout_is_refused)
{
    int fd = image_file();
    assert_int_equal(pwrite(fd, "gpudoze\x7f", 8, offsetof(struct manifest, magic)), 8);
    assert_refused(fd, "newer gpudoze");
}

TEST(each_image_has_a_key_of_its_own_for_life)
{
    AUTO(fd_close) int fd = image_file(), other_fd = image_file();
    AUTO(image_close) struct image *image = image_of(fd, -1), *other = image_of(other_fd, -1);
    for (size_t at = 0; at < sizeof image->key; at += 16)
        assert_memory_not_equal((char *)&image->key + at, (char *)&other->key + at, 16);
    other->key = image->key;
    reopen(&image, fd);
    assert_memory_equal(&image->key, &other->key, sizeof image->key);
}

TEST(entries_outlive_the_mover)
{
    AUTO(fd_close) int fd = image_file();
    AUTO(image_close) struct image *image = image_of(fd, -1);
    for (uint64_t chunk = 1; chunk <= 2000; chunk++) {
        bool raw = chunk % 200 == 0, packed = chunk % 200 == 100;
        chunk_put(image, chunk << 20,
                  raw      ? FORMAT_RAW
                  : packed ? FORMAT_BF16
                           : FORMAT_CONSTANT,
                  raw ? CHUNK_SIZE : packed * PACKED_SIZE);
    }
    reopen(&image, fd);
    chunk_put(image, 7, FORMAT_RAW, CHUNK_SIZE);
    for (uint64_t chunk = 1; chunk <= 2000; chunk++)
        assert_true(chunk_intact(image, chunk << 20));
    assert_null(image_find(image, 8));
}

TEST(a_struck_or_uncommitted_entry_does_not_come_back)
{
    AUTO(fd_close) int fd = image_file();
    AUTO(image_close) struct image *image = image_of(fd, -1);
    chunk_put(image, 1, FORMAT_RAW, CHUNK_SIZE);
    image_strike(image, chunk_put(image, 2, FORMAT_RAW, CHUNK_SIZE));
    assert_non_null(image_add(image, 3));
    assert_false(chunk_intact(image, 2));
    reopen(&image, fd);
    assert_true(chunk_intact(image, 1));
    assert_null(image_find(image, 2));
    assert_null(image_find(image, 3));
}

TEST(a_sweep_leaves_what_was_seen_or_kept_and_its_places_are_used_again)
{
    AUTO(fd_close) int fd = image_file();
    AUTO(image_close) struct image *image = image_of(fd, -1);
    for (uint64_t chunk = 1; chunk <= 6; chunk++)
        chunk_put(image, chunk, FORMAT_CONSTANT, 0)->seen = true;
    image_unmark(image);
    image_find(image, 1)->seen = true;
    image_keep(image, 3, 2);
    image_sweep(image);
    assert_non_null(image_add(image, 9));
    assert_int_equal(image->entry_count, 6);
    reopen(&image, fd);
    for (uint64_t chunk = 1; chunk <= 9; chunk++)
        assert_int_equal(image_find(image, chunk) != NULL, chunk == 1 || chunk == 3 || chunk == 4);
}

TEST(a_full_manifest_takes_no_more)
{
    AUTO(fd_close) int fd = image_file();
    AUTO(image_close) struct image *image = image_of(fd, -1);
    for (uint64_t chunk = 1; chunk <= MAX_ENTRIES; chunk++)
        assert_non_null(image_add(image, chunk));
    assert_null(image_add(image, MAX_ENTRIES + 1));
    assert_non_null(image_add(image, MAX_ENTRIES));
}

TEST(what_the_workload_writes_later_is_not_read)
{
    AUTO(fd_close) int fd = image_file();
    AUTO(image_close) struct image *image = image_of(fd, -1);
    chunk_put(image, 1, FORMAT_RAW, CHUNK_SIZE);
    memset(&image->manifest->entry_count, 0xff, MIB);
    chunk_put(image, 2, FORMAT_RAW, CHUNK_SIZE);
    assert_true(chunk_intact(image, 1) && chunk_intact(image, 2));
    assert_int_equal(image->entry_count, 2);
    assert_memory_not_equal(&image->key, &image->manifest->key, sizeof image->key);
}

TEST(each_unsound_entry_is_struck_and_harms_no_other)
{
    static const struct entry unsound[] = {
        {.chunk = 1, .format = FORMAT_CONSTANT},
        {.chunk = 2, .format = FORMAT_FP16 + 1},
        {.chunk = 3, .format = FORMAT_CONSTANT, .on_disk = true},
        {.chunk = 4, .format = FORMAT_RAW, .size = CHUNK_SIZE, .on_disk = true},
        {.chunk = 5, .format = FORMAT_RAW, .size = CHUNK_SIZE, .place = CHUNK_SIZE - SLAB_UNIT},
        {.chunk = 6, .format = FORMAT_RAW, .size = CHUNK_SIZE, .place = CHUNK_SIZE + 1},
        {.chunk = 7, .format = FORMAT_RAW, .size = CHUNK_SIZE, .place = SLAB_SIZE - SLAB_UNIT},
        {.chunk = 8, .format = FORMAT_RAW, .size = CHUNK_SIZE, .place = MAX_SLABS * SLAB_SIZE},
        {.chunk = 9, .format = FORMAT_RAW, .size = CHUNK_SIZE, .place = -CHUNK_SIZE},
        {.chunk = 10, .format = FORMAT_RAW, .size = SLAB_UNIT, .place = SLAB_SIZE},
        {.chunk = 11, .format = FORMAT_FP16, .size = PACKED_SIZE, .place = SLAB_SIZE},
        {.chunk = 12, .format = FORMAT_BF16, .size = CHUNK_SIZE, .place = SLAB_SIZE},
        {.chunk = 13, .format = FORMAT_BF16, .size = PACKED_SIZE + 1, .place = SLAB_SIZE},
        {.chunk = 0, .format = FORMAT_RAW, .size = CHUNK_SIZE, .place = SLAB_SIZE},
    };
    AUTO(fd_close) int fd = image_file();
    AUTO(image_close) struct image *image = image_of(fd, -1);
    chunk_put(image, 1, FORMAT_RAW, CHUNK_SIZE);
    memcpy(&image->manifest->entries[1], unsound, sizeof unsound);
    image->manifest->entry_count = UINT64_MAX;
    reopen(&image, fd);
    assert_true(chunk_intact(image, 1));
    for (size_t i = 1; i <= COUNT(unsound); i++)
        assert_true(image->entries[i].format == FORMAT_NONE && image->manifest->entries[i].format == FORMAT_NONE);
    assert_int_equal(image_in_ram(image), SLAB_SIZE);
}

/* Mostly plausible, or none would pass the first check. */
static struct entry random_entry(uint64_t *seed)
{
    static const uint32_t sizes[] = {0, PACKED_SIZE, PACKED_MOST, CHUNK_SIZE};
    struct entry entry;
    random_fill(seed, &entry, sizeof entry);
    entry.chunk %= random_chance(seed, 90) ? 1000 : UINT64_MAX;
    entry.format %= random_chance(seed, 90) ? FORMAT_FP16 + 1 : 256;
    entry.on_disk *= random_chance(seed, 20);
    if (random_chance(seed, 90))
        entry.size = sizes[entry.size % COUNT(sizes)];
    if (random_chance(seed, 90))
        entry.place = entry.place % (8 * SLAB_SIZE) / SLAB_UNIT * SLAB_UNIT;
    return entry;
}

TEST(a_random_manifest_yields_only_entries_that_are_apart_and_in_bounds)
{
    size_t adopted = 0;
    for (uint64_t round = 0, seed = 1; round < 50; round++) {
        AUTO(fd_close) int fd = image_file(), spill = memfd_create("spill", 0);
        AUTO(image_close) struct image *image = image_of(fd, -1);
        for (image->manifest->entry_count = 0; image->manifest->entry_count < 600;)
            image->manifest->entries[image->manifest->entry_count++] = random_entry(&seed);
        image_close(&image);
        image = image_of(fd, round % 2 ? spill : -1);

        for (const struct entry *entry = image->entries; entry < image->entries + image->entry_count; entry++) {
            assert_true(!entry->chunk || image_find(image, entry->chunk) == entry);
            assert_true(entry->format < FORMAT_RAW || (entry->size && entry->size <= CHUNK_SIZE));
            if (!entry_in_ram(entry))
                continue;
            adopted++;
            assert_true(entry->place % SLAB_SIZE + entry->size <= SLAB_SIZE);
            assert_int_equal(slabs_address(&image->slabs, entry->place)[entry->size - 1], 0);
            for (const struct entry *other = image->entries; other < entry; other++)
                assert_true(!entry_in_ram(other) || other->place + other->size <= entry->place ||
                            entry->place + entry->size <= other->place);
        }
        image_unmark(image);
        image_sweep(image);
        slabs_trim(&image->slabs);
        assert_int_equal(image_in_ram(image) + image->on_disk, 0);
    }
    assert_true(adopted > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_that_could_shrink_is_refused),
        cmocka_unit_test(a_file_that_cannot_be_grown_or_written_is_refused),
        cmocka_unit_test(another_layout_is_refused),
        cmocka_unit_test(each_image_has_a_key_of_its_own_for_life),
        cmocka_unit_test(entries_outlive_the_mover),
        cmocka_unit_test(a_struck_or_uncommitted_entry_does_not_come_back),
        cmocka_unit_test(a_sweep_leaves_what_was_seen_or_kept_and_its_places_are_used_again),
        cmocka_unit_test(a_full_manifest_takes_no_more),
        cmocka_unit_test(what_the_workload_writes_later_is_not_read),
        cmocka_unit_test(each_unsound_entry_is_struck_and_harms_no_other),
        cmocka_unit_test(a_random_manifest_yields_only_entries_that_are_apart_and_in_bounds),
    };
    return cmocka_run_group_tests(tests, gpu_start, NULL);
}
