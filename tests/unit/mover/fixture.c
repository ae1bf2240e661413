#include "mover/fixture.h"

#include <fcntl.h>
#include <sys/mman.h>

/* As far as the 24 bits of a strip's header can point. */
#define GUARD (16 * MIB)

int gpu_start(void **state)
{
    (void)state;
    unsetenv("CUDA_VISIBLE_DEVICES");
    setenv("GPUDOZE_SIMULATE", "1x128MiB", true);
    setenv("GPUDOZE_DIR", scratch_dir(), true);
    struct error err;
    if (cuda_load(&err) < 0 || gpu_open(&err) < 0)
        fail_msg("%s", err.text);
    return 0;
}

void *guarded_allocate(size_t size)
{
    size_t pages = round_up(size, (uint64_t)getpagesize());
    char *memory = mmap(NULL, pages + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(memory != MAP_FAILED && mprotect(memory + GUARD, pages, PROT_READ | PROT_WRITE) == 0);
    return memory + GUARD + pages - size;
}

void kernel_run(CUfunction kernel, size_t threads, void **arguments)
{
    AUTO(lane_release) struct lane *lane = lane_take(LANE_SAVE);
    struct error err;
    if (lane_launch(lane, kernel, threads, arguments, &err) < 0 || lane_wait(lane, &err) < 0)
        fail_msg("%s", err.text);
}

int image_file(void)
{
    int fd = memfd_create("image", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    assert_true(fd >= 0 && ftruncate(fd, IMAGE_SHARED_SIZE) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    return fd;
}

struct image *image_of(int fd, int spill)
{
    struct image *image = NULL;
    struct error err;
    if (image_open(dup(fd), spill < 0 ? -1 : dup(spill), &image, &err) < 0)
        fail_msg("%s", err.text);
    return image;
}

struct entry *chunk_put(struct image *image, uint64_t chunk, enum format format, uint32_t size)
{
    struct entry value = {.chunk = chunk, .place = chunk, .size = size, .format = format},
                 *entry = image_add(image, chunk);
    assert_non_null(entry);
    image_strike(image, entry);
    random_fill(&(uint64_t){~chunk}, value.digest, sizeof value.digest);
    while (size && !slabs_allocate(&image->slabs, size, &value.place))
        assert_int_equal(slabs_grow(&image->slabs, 1, &(struct error){0}), 0);
    if (size)
        random_fill(&(uint64_t){chunk}, slabs_address(&image->slabs, value.place), size);
    image_commit(image, entry, &value);
    return entry;
}

bool chunk_bytes_right(const struct entry *entry, const void *bytes)
{
    static char expected[CHUNK_SIZE];
    random_fill(&(uint64_t){entry->chunk}, expected, entry->size);
    return memcmp(bytes, expected, entry->size) == 0;
}

bool chunk_intact(const struct image *image, uint64_t chunk)
{
    const struct entry *entry = image_find(image, chunk);
    uint64_t digest[DIGEST_LANES];
    random_fill(&(uint64_t){~chunk}, digest, sizeof digest);
    if (!entry || entry->on_disk || entry->format == FORMAT_NONE || memcmp(digest, entry->digest, sizeof digest) != 0)
        return false;
    return entry_in_ram(entry) ? chunk_bytes_right(entry, slabs_address(&image->slabs, entry->place))
                               : entry->place == chunk;
}
