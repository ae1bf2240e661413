/*
 * Puts a launcher before the command in a kernelspec, and takes it away again. A kernelspec of the user's own is
 * changed where it is. Any other is shadowed by one in the user's folder, which has its logos and remembers its
 * origin. Undoing works on the file as it is then, so it keeps what the user has changed since.
 */
#pragma once

#include "base/error.h"
#include "base/json.h"
#include "base/words.h"

#include <limits.h>

/* A launcher is `PROGRAM jupyter --start ... --`. */
#define LAUNCHER_COMMAND "jupyter"
#define LAUNCHER_FLAG "start"

struct kernelspec {
    const char *name;
    const json_t *listed; /* its `spec`, as Jupyter lists it */
    char folder[PATH_MAX];
};

bool kernelspec_is_wrapped(const json_t *spec);
bool kernelspec_is_shadow(const struct kernelspec *kernel);

/* Whether kernelspec_wrap() needs the user's folder. */
bool kernelspec_needs_shadow(const struct kernelspec *kernel);

/* Why it is better left alone, or NULL. */
const char *kernelspec_obstacle(const struct kernelspec *kernel);

/* Replaces any launcher that it has. If it makes a shadow, that becomes the kernel's folder. */
int kernelspec_wrap(struct kernelspec *kernel, const struct words *launcher, const char *user_folder,
                    struct error *err);

int kernelspec_unwrap(const struct kernelspec *kernel, struct error *err);
