#include "locks.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

void extents_add(struct extents *extents, uint64_t start, uint64_t count)
{
    struct extent *last = extents->count ? &extents->items[extents->count - 1] : NULL;
    if (last && last->start + last->count == start) {
        last->count += count;
        return;
    }
    extents->items = must_grow(extents->items, extents->count, sizeof(*extents->items));
    extents->items[extents->count++] = (struct extent){start, count};
}

uint64_t extents_total(const struct extents *extents)
{
    uint64_t total = 0;
    for (size_t i = 0; i < extents->count; i++)
        total += extents->items[i].count;
    return total;
}

void extents_free(struct extents *extents)
{
    free(extents->items);
    *extents = (struct extents){0};
}

static bool set_lock(int fd, short type, uint64_t base, struct extent extent)
{
    struct flock lock = {.l_type = type, .l_start = base + extent.start, .l_len = extent.count};
    if (fcntl(fd, F_OFD_SETLK, &lock) == 0)
        return true;
    if (errno != EAGAIN)
        die("cannot set a lock on the shared state");
    return false;
}

bool locks_take(int fd, uint64_t base, struct extent extent)
{
    return set_lock(fd, F_WRLCK, base, extent) && locks_join(fd, base, extent);
}

bool locks_join(int fd, uint64_t base, struct extent extent)
{
    return set_lock(fd, F_RDLCK, base, extent);
}

void locks_drop(int fd, uint64_t base, struct extent extent)
{
    set_lock(fd, F_UNLCK, base, extent);
}

static void list_between(int fd, uint64_t base, uint64_t from, uint64_t to, struct extents *held)
{
    while (from < to) {
        struct flock lock = {.l_type = F_WRLCK, .l_start = from, .l_len = to - from};
        if (fcntl(fd, F_OFD_GETLK, &lock) < 0)
            die("cannot read the locks on the shared state");
        if (lock.l_type == F_UNLCK)
            return;

        /* The kernel reports some lock in the range, not the lowest. */
        uint64_t start = MAX((uint64_t)lock.l_start, from);
        uint64_t end = lock.l_len ? MIN((uint64_t)(lock.l_start + lock.l_len), to) : to;
        list_between(fd, base, from, start, held);
        extents_add(held, start - base, end - start);
        from = end;
    }
}

struct extents locks_list(int fd, uint64_t base, uint64_t count)
{
    struct extents held = {0};
    list_between(fd, base, base, base + count, &held);
    return held;
}
