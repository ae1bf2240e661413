/*
 * Byte-range locks as a way to own numbered things: lock byte N to own thing N.
 *
 * These are open-file-description locks. The kernel drops one when the last reference to its description goes, be
 * that a descriptor in a process that dies or one in flight on a socket. So ownership needs no recovery code, and
 * no process can hold up another by stopping at a bad moment.
 */
#pragma once

#include "util.h"

struct extent {
    uint64_t start, count;
};

struct extents {
    struct extent *items;
    size_t count;
};

/* Visits every number in every extent. A break leaves the current extent only. */
#define FOR_EACH(number, extents)                                                                              \
    for (const struct extent *at_ = (extents)->items; at_ && at_ < (extents)->items + (extents)->count; at_++) \
        for (uint64_t number = at_->start; number < at_->start + at_->count; number++)

void extents_add(struct extents *extents, uint64_t start, uint64_t count);
uint64_t extents_total(const struct extents *extents);
void extents_free(struct extents *extents);

/* Each of these takes extents that count from base. */

/* Fails if any other description holds a byte of the extent. On success, others may join. */
bool locks_take(int fd, uint64_t base, struct extent extent);
bool locks_join(int fd, uint64_t base, struct extent extent);
void locks_drop(int fd, uint64_t base, struct extent extent);

/* What other descriptions hold of the first count bytes, in ascending order. */
struct extents locks_list(int fd, uint64_t base, uint64_t count);
