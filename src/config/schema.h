/* Reads YAML maps into structures, by tables of keys. A reader that fails leaves `line` at the mistake. */
#pragma once

#include "base/document.h"
#include "base/words.h"

struct cards;

struct reading {
    const char *path;
    struct arena *arena;
    const struct cards *cards;     /* NULL leaves GPUs out */
    const struct key *passed_over; /* if not NULL, keys from this one on are known but not read */
    const char *stand_in;          /* if not NULL, the value of every environment variable */
    const char *manual;            /* the page that lists the keys, if it is not docs/configuration.md */
    size_t expanded;               /* bytes that variables have added */
    size_t line;
    struct error *err;
};

typedef int reader(struct reading *reading, const struct item *item, void *field);

struct key {
    const char *name;
    reader *read; /* NULL if the caller reads it */
    size_t offset;
};

/*
 * The table ends with an empty key. Keys are the same in any case, and with a dash or a space for an underscore. Those
 * that begin with `x-` are passed over, as a place for anchors.
 */
int schema_read(struct reading *reading, const struct item *map, const struct key *keys, void *target);

/* The table's key that is spelt so, or NULL. */
const struct key *schema_key(const struct key *keys, const char *text);

/* The item of a map that has this key, however it is spelt, or NULL. */
const struct item *schema_find(const struct item *map, const char *name);

/* Refuses all but a map that has each key once, or nothing. */
int schema_map(struct reading *reading, const struct item *item);

/* Returns -1. */
int schema_refuse(struct reading *reading, const struct item *item, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* "FILE, line N: KEY", for what can fail only later. */
const char *schema_origin(struct reading *reading, const struct item *item);

/* With each ${env.NAME} replaced. NULL on failure. */
const char *schema_expand(struct reading *reading, const char *text);

/* The same for an item that must be a scalar, and not empty. */
const char *schema_text(struct reading *reading, const struct item *item);

/* Whether it is this word, in any case, once variables are replaced. */
bool schema_says(struct reading *reading, const struct item *item, const char *word);

int schema_count(struct reading *reading, const struct item *item, unsigned least, unsigned most, unsigned *count);

reader read_text;     /* const char * */
reader read_flag;     /* bool */
reader read_size;     /* uint64_t */
reader read_duration; /* int64_t */
reader read_timeout;  /* the same, above 0 */
reader read_deadline; /* the same, or NEVER */
reader read_address;  /* struct address */
reader read_words;    /* struct words: a list, or one value with commas in it */
reader read_file;     /* const char *, with ~/ replaced */
reader read_folder;   /* the same, of one that exists */
