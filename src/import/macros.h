/* llama-swap's macros. ${PORT}, ${PID} and ${env.NAME} mean the same to gpudoze, and stay. */
#pragma once

#include "config/schema.h"

struct scope {
    const struct item *map;
    json_t *index; /* names to places in the map */
};

struct macros {
    struct scope global, local;
    const char *model; /* the value of ${MODEL_ID}, or NULL */
    size_t work;       /* of all expansions, which has a limit */
};

/* Takes the macros from the key `macros` of `owner`, in place of those that the scope had. */
int scope_read(struct reading *reading, const struct item *owner, struct scope *scope);

void macros_free(struct macros *macros);

/* A copy with the macros in its values written out. A value that is one macro takes that macro's type. */
int macros_expand(struct reading *reading, struct macros *macros, const struct item *item, struct item *copy);
