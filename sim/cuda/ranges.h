/*
 * Two kinds of look-up: from an address to the range that holds it, and from an opaque handle to its object.
 */
#pragma once

#include "common/util.h"

/* The first member of whatever a struct ranges holds. */
struct range {
    uintptr_t base;
    size_t size;
};

/* Disjoint and sorted. It does not own its items. */
struct ranges {
    struct range **items;
    size_t count;
};

static inline uintptr_t range_end(const struct range *range)
{
    return range->base + range->size;
}

static inline bool range_holds(const struct range *range, uintptr_t base, size_t size)
{
    return base >= range->base && base < range_end(range) && size <= range_end(range) - base;
}

void ranges_add(struct ranges *ranges, struct range *range);
void ranges_remove(struct ranges *ranges, struct range *range);

/* The lowest item that overlaps the given bytes, or NULL. */
void *ranges_first(const struct ranges *ranges, uintptr_t base, size_t size);

static inline void *ranges_find(const struct ranges *ranges, uintptr_t address)
{
    return ranges_first(ranges, address, 1);
}

/*
 * Objects are ranges of one byte. Their handles are never reused, so a stale one always fails, and code that has
 * waited can keep a handle where a pointer might dangle.
 */
void *objects_add(struct ranges *objects, struct range *object);

static inline void *objects_find(const struct ranges *objects, const void *handle)
{
    return ranges_find(objects, (uintptr_t)handle);
}

static inline void *object_handle(const struct range *object)
{
    return (void *)object->base;
}
