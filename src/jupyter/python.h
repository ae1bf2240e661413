/* What Jupyter makes of a kernel's `python`, which it leaves alone once a launcher has taken first place. */
#pragma once

#include <limits.h>

/* For a process that Jupyter, installed under `prefix`, has started. Returns `program`, or Jupyter's own Python. */
const char *python_resolve(const char *program, const char *prefix, char path[static PATH_MAX]);
