/*
 * Converts a llama-swap configuration. A file that llama-swap itself would refuse is an error. Of any other, the result
 * has passed gpudoze's own reader, and whatever differs from the file has a note. No environment variable is read.
 */
#pragma once

#include "base/document.h"

struct note {
    size_t line;
    const char *model; /* NULL outside `models` */
    const char *key, *reason;
    const char *text; /* all of that, in a line */
};

/* It points only into the arena. */
struct import {
    struct item config;
    const char *yaml; /* with the notes as comments */
    size_t note_count;
    const struct note *notes; /* by line */
};

int import_read(const char *path, struct arena *arena, struct import *import, struct error *err);
