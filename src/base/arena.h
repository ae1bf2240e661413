/* Memory that is freed all at once, when its last user lets go. */
#pragma once

#include "base/buffer.h"

struct arena *arena_create(void);
struct arena *arena_keep(struct arena *arena);

/* Takes NULL. */
void arena_drop(struct arena **arena);

/* Zeroed. */
void *arena_allocate(struct arena *arena, size_t count, size_t size);

/* Makes room for one more in an array that began as NULL and has only ever grown by this. A zeroed item follows. */
void *arena_grow(struct arena *arena, void *array, size_t count, size_t size);

/* A terminated copy. */
char *arena_copy(struct arena *arena, struct span span);
char *arena_printf(struct arena *arena, const char *format, ...) __attribute__((format(printf, 2, 3)));
