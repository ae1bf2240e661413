#include "ranges.h"

#include <string.h>

/* The index of the first item that ends above address. */
static size_t position(const struct ranges *ranges, uintptr_t address)
{
    size_t low = 0, high = ranges->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (range_end(ranges->items[middle]) > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

void ranges_add(struct ranges *ranges, struct range *range)
{
    size_t at = position(ranges, range->base);
    ranges->items = must_grow(ranges->items, ranges->count, sizeof(*ranges->items));
    memmove(&ranges->items[at + 1], &ranges->items[at], (ranges->count++ - at) * sizeof(*ranges->items));
    ranges->items[at] = range;
}

void ranges_remove(struct ranges *ranges, struct range *range)
{
    size_t at = position(ranges, range->base);
    memmove(&ranges->items[at], &ranges->items[at + 1], (--ranges->count - at) * sizeof(*ranges->items));
}

void *ranges_first(const struct ranges *ranges, uintptr_t base, size_t size)
{
    size_t at = position(ranges, base);
    if (at == ranges->count)
        return NULL;
    struct range *range = ranges->items[at];
    return range->base <= base || range->base - base < size ? range : NULL;
}

void *objects_add(struct ranges *objects, struct range *object)
{
    /* Wider than 32 bits, so that a caller who truncates a handle is caught. */
    static uintptr_t last = UINT64_C(0x51) << 40;
    *object = (struct range){.base = last += 16, .size = 1};
    ranges_add(objects, object);
    return object_handle(object);
}
