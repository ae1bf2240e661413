/* A folder of logs, among which other files may lie. */
#pragma once

#include "sources/source.h"

/* Reads the files in it and below it, but not hidden ones. A note names those that are no logs. */
int folder_read(struct usage *usage, const char *path, const struct source_options *options, struct error *err);
