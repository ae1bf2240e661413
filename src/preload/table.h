/* A sorted array of pointers to items that begin with a `struct range`. The ranges do not overlap. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct range {
    uint64_t start;
    uint64_t size;
};

struct table {
    struct range **items;
    size_t count;
    size_t capacity;
};

static inline uint64_t range_end(const struct range *range)
{
    return range->start + range->size;
}

/* Adds `next` to the range if that is empty, or ends where `next` begins. */
static inline bool range_extend(struct range *range, struct range next)
{
    if (range->size && range_end(range) != next.start)
        return false;
    *range = (struct range){range->size ? range->start : next.start, range->size + next.size};
    return true;
}

/* False if there is no memory for it. */
bool table_insert(struct table *table, struct range *item);
void table_remove(struct table *table, const struct range *item);

/* The first item that has anything in [start, end), or NULL. */
void *table_first(const struct table *table, uint64_t start, uint64_t end);

static inline void *table_find(const struct table *table, uint64_t key)
{
    return table_first(table, key, key + 1);
}

/* Visits each item that has anything in [start, end). The body may remove and free the item. */
#define FOR_EACH(item, table, start, end) \
    for (uint64_t item##_next = (start);  \
         ((item) = table_first(table, item##_next, end)) && (item##_next = range_end((struct range *)(item)));)
