#pragma once

#include <stdbool.h>
#include <stdio.h>

/* Carries out one line, such as "alloc a plain 600M". The line is cut into words in place. */
bool command_run(char *line);

void commands_describe(FILE *out);

/* What the "exec" command starts the program again with. */
extern char **program_arguments;
