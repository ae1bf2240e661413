/* Finds a route by its name, an alias or a variant. */
#pragma once

#include "gateway/route.h"

#define NAME_LONGEST 200

struct name {
    struct span text;
    struct route *route;
    const struct params *params; /* of a variant */
};

void names_index(void);

/* NULL if there is none. It lasts until the next names_index(). */
const struct name *name_find(struct span text);

/* The same for a part of a URL. In a query, '+' is a space. */
const struct name *name_find_encoded(struct span text, bool in_query);

/* All of them, in order. */
const struct name *names_all(size_t *count);
