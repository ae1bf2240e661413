#include "mover/spill.h"

#include "base/parallel.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <xxhash.h>

struct move {
    struct entry *entry;
    char *memory;
    uint64_t checksum;
    int code;
};

struct moves {
    const struct image *image;
    struct move *items;
};

int spill_create(const char *dir, struct error *err)
{
    /* Not O_TMPFILE, which gVisor and several file systems lack. */
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.4000s/gpudoze-spill-XXXXXX", dir);
    AUTO(fd_close) int fd = mkostemp(path, O_CLOEXEC);
    struct statfs disk;
    if (fd < 0 || unlink(path) < 0 || fcntl(fd, F_SETFL, O_DIRECT) < 0 || fstatfs(fd, &disk) < 0)
        return error_errno(err, "cannot spill to %s", dir);
    if (disk.f_type == TMPFS_MAGIC)
        return error_set(err, EINVAL, "cannot spill to %s, which is itself in RAM", dir);
    return fd_steal(&fd);
}

bool spill_is_ours(int fd)
{
    struct stat file;
    return fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && file.st_nlink == 0 && file.st_uid == geteuid();
}

static off_t position(const struct image *image, const struct entry *entry)
{
    return (off_t)((size_t)(entry - image->entries) * CHUNK_SIZE);
}

/* Seeded, so that a chunk which lands in another's place does not pass for it. */
static uint64_t checksum(const struct move *move)
{
    return XXH3_64bits_withSeed(move->memory, move->entry->size, move->entry->digest[0]);
}

static void write_one(size_t index, void *data)
{
    const struct moves *moves = data;
    struct move *move = &moves->items[index];
    move->checksum = checksum(move);
    ssize_t written = pwrite(moves->image->spill, move->memory, move->entry->size, position(moves->image, move->entry));
    move->code = written == move->entry->size ? 0 : written < 0 ? errno : ENOSPC;
}

static void read_one(size_t index, void *data)
{
    const struct moves *moves = data;
    struct move *move = &moves->items[index];
    if (!move->entry)
        return;
    ssize_t got = pread(moves->image->spill, move->memory, move->entry->size, position(moves->image, move->entry));
    move->code = got < 0 ? errno : got == move->entry->size && checksum(move) == move->entry->checksum ? 0 : EBADMSG;
}

/* Leaves a twentieth of the disk, up to 8 GiB, to everyone else. */
static bool disk_has_room(int fd, uint64_t bytes)
{
    struct statfs disk;
    return fstatfs(fd, &disk) == 0 && disk.f_bavail * (uint64_t)disk.f_bsize >=
                                          bytes + lesser(disk.f_blocks * (uint64_t)disk.f_bsize / 20, 8 * GIB);
}

int spill_out(struct image *image, size_t slab_count, struct error *err)
{
    uint64_t end = slabs_end_of_first(&image->slabs, slab_count);
    size_t count = 0;
    AUTO(memory_free) struct move *items = must_calloc(image->entry_count, sizeof *items);
    uint64_t bytes = 0;
    for (struct entry *entry = image->entries; entry < image->entries + image->entry_count; entry++) {
        if (entry_in_ram(entry) && entry->place < end) {
            items[count++] = (struct move){.entry = entry, .memory = slabs_address(&image->slabs, entry->place)};
            bytes += entry->size;
        }
    }
    if (!disk_has_room(image->spill, bytes))
        return error_set(err, ENOSPC, "the spill disk is full");
    parallel_for(count, write_one, &(struct moves){image, items});

    int code = 0;
    for (const struct move *move = items; move < items + count; move++) {
        if (move->code)
            code = move->code;
        else
            image_commit_spilled(image, move->entry, move->checksum);
    }
    errno = code;
    return code ? error_errno(err, "cannot spill to disk") : count > 0;
}

int spill_in(const struct image *image, const struct entry *const *entries, size_t count, char *buffer,
             struct error *err)
{
    AUTO(memory_free) struct move *items = must_calloc(count, sizeof *items);
    for (size_t i = 0; i < count; i++)
        items[i] = (struct move){.entry = (struct entry *)entries[i], .memory = buffer + i * CHUNK_SIZE};
    parallel_for(count, read_one, &(struct moves){image, items});
    for (size_t i = 0; i < count; i++) {
        if (items[i].code == EBADMSG)
            return error_set(err, EBADMSG, "its spill file is damaged");
        if ((errno = items[i].code))
            return error_errno(err, "cannot read its spill file");
    }
    return 0;
}
