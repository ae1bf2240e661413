/* What the parts of an import share: the configuration as it grows, and the notes. */
#pragma once

#include "config/schema.h"
#include "import/command.h"
#include "import/import.h"
#include "import/macros.h"

struct model {
    const struct item *source;
    bool left_out, at_boot;

    /* These may still change, where models have them in common. */
    struct command cmd, stop;
    struct words env;
    const char *address; /* NULL if it takes ${PORT} */

    struct words aliases;
    struct item info, variants, others; /* maps; the last is of service keys */
};

struct draft {
    struct reading reading;
    struct macros macros;
    struct item api_keys, defaults, preload;
    unsigned port; /* the gateway's */
    size_t model_count;
    struct model *models;
    json_t *names; /* of models and aliases, to indexes in `models` */
    struct buffer notes;
};

/* `model` is NULL outside `models`. The item gives the line and the key. */
void draft_note(struct draft *draft, const struct model *model, const struct item *item, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* Whether it has more notes than a file could hold. It then takes no more, and the import must fail. */
bool draft_is_overfull(const struct draft *draft);

/* The model's key, or else the model itself. */
const struct item *model_item(const struct model *model, const char *key);

/* Leaves the model out for the error in the draft's reading. */
void draft_leave_out(struct draft *draft, struct model *model, const struct item *item);

/* Whether a service may have this key with this value. If not, it notes why, at `source`. */
bool draft_accepts(struct draft *draft, const struct model *model, const struct item *source, const char *key,
                   struct item value);

/* If so, sets it for the model, or without one in `defaults`. */
void draft_set(struct draft *draft, struct model *model, const struct item *source, const char *key, struct item value);

#define draft_print(draft, ...) arena_printf((draft)->reading.arena, __VA_ARGS__)

#define EMPTY_MAP ((struct item){.kind = ITEM_MAP, .text = ""})
#define EMPTY_LIST ((struct item){.kind = ITEM_LIST, .text = ""})
#define TEXT(value) ((struct item){.text = (value)})
#define PLAIN(value) ((struct item){.text = (value), .plain = true})

/* Only for a map or a list that began empty. `key` is NULL for a list. */
void draft_add(struct draft *draft, struct item *parent, const char *key, struct item child);

struct item draft_list(struct draft *draft, const struct words *words);

/* Adds 1 to the number that the object has for this key. */
void tally(json_t *counts, const char *key);
