/* Finds the `model` field of a multipart form as it streams past, wherever among the files it is. */
#pragma once

#include "base/buffer.h"

struct form {
    unsigned models;     /* how many fields have that name */
    uint64_t value, end; /* offsets of the last one's value */

    char delimiter[80];
    size_t delimiter_size, matched;
    uint64_t offset, part_start;
    bool in_head, in_model;
    struct buffer head;
};

/* False if the content type is not that of a form, with a boundary. */
bool form_init(struct form *form, struct span content_type);
void form_feed(struct form *form, struct span bytes);
void form_free(struct form *form);
