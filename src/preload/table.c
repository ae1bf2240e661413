#include "preload/table.h"

#include <stdlib.h>
#include <string.h>

/* The place of the first item that ends after `key`. */
static size_t place(const struct table *table, uint64_t key)
{
    size_t low = 0, high = table->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (range_end(table->items[middle]) > key)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

bool table_insert(struct table *table, struct range *item)
{
    if (table->count == table->capacity) {
        size_t capacity = table->capacity ? 2 * table->capacity : 64;
        void *items = realloc((void *)table->items, capacity * sizeof(struct range *));
        if (!items)
            return false;
        table->items = (struct range **)items;
        table->capacity = capacity;
    }
    size_t at = place(table, item->start);
    memmove((void *)(table->items + at + 1), (void *)(table->items + at), (table->count - at) * sizeof(struct range *));
    table->items[at] = item;
    table->count++;
    return true;
}

void table_remove(struct table *table, const struct range *item)
{
    size_t at = place(table, item->start);
    table->count--;
    memmove((void *)(table->items + at), (void *)(table->items + at + 1), (table->count - at) * sizeof(struct range *));
}

void *table_first(const struct table *table, uint64_t start, uint64_t end)
{
    size_t at = place(table, start);
    return start < end && at < table->count && table->items[at]->start < end ? table->items[at] : NULL;
}
