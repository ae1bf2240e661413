/* Reading the kernel's small text files, and removing a folder of our own. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Reads the start of the file that `format` names into `text`, terminated. */
bool file_read(char *text, size_t size, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* The number after `key` at the start of a line of `text`. An empty key means the first line. */
bool text_number(const char *text, const char *key, uint64_t *value);

/* Removes what it can of the folder and all in it. Follows no link. */
void folder_remove(const char *path);
