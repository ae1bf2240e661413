#pragma once

#include <stdbool.h>
#include <stdio.h>

enum { COMMAND_BYTES = 256 };

/* Carries out one line, such as "alloc a plain 600M". */
__attribute__((format(printf, 1, 2))) bool command(const char *format, ...);

void commands_describe(FILE *out);

/* What the "exec" command starts the program again with. */
extern char **program_arguments;
