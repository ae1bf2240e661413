/* Catches calls that a program was linked to make to driver functions newer than our list of exports. */
#pragma once

#include <stdbool.h>

/* Points such imports, in every object loaded so far, at stubs. Returns whether there were any left to do. */
bool imports_redirect(void);
