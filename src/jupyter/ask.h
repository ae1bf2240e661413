/* Asks Jupyter itself where its kernels are, since that depends on its version, its Python and its configuration. */
#pragma once

#include "base/error.h"
#include "base/json.h"

#include <limits.h>

/* From each name to the `resource_dir` and `spec` of the kernel that wins it. */
int jupyter_kernels(const char *jupyter, json_t **kernels, struct error *err);

/* Where the user's own kernels go. It may not exist yet. */
int jupyter_user_folder(const char *jupyter, char path[static PATH_MAX], struct error *err);
