/* The real driver. We never load it: we find the one that the program has loaded. */
#pragma once

#include "nvidia/cuda.h"

#include <stdbool.h>

/* Filled by driver_bind(). What an old driver lacks is NULL. */
extern struct driver {
#define DRIVER_FIELD(name, parameters) __typeof__(name) *(name);
    CUDA_FUNCTIONS(DRIVER_FIELD)
#undef DRIVER_FIELD
} driver;

void driver_bind(void);

typedef void *dlsym_function(void *handle, const char *name);
dlsym_function *libc_dlsym(void);

/* A symbol of a library that is already loaded, or NULL. Leaves no error for dlerror(). */
void *loaded_symbol(const char *soname, const char *symbol);
void *driver_symbol(const char *symbol);
void *driver_lookup(const char *name, int version, cuuint64_t flags);
