/* One of the libraries among which loader.c looks symbols up. */
#include <dlfcn.h>

#define EXPORT __attribute__((visibility("default")))

EXPORT const char *layer_name(void)
{
    return LAYER;
}

/* Calls what the symbol means as seen from this library. */
EXPORT const char *layer_lookup(void *handle, const char *symbol)
{
    const char *(*function)(void) = dlsym(handle, symbol);
    return function ? function() : "missing";
}

#ifdef IS_PLUGIN
EXPORT const char *layer_private(void)
{
    return LAYER;
}

/* A driver function's name in a library that is not the driver. */
EXPORT const char *cuMemGetInfo_v2(void)
{
    return LAYER;
}
#endif
