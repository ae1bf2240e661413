#include "preload/driver.h"

#include <dlfcn.h>
#include <stdatomic.h>

struct driver driver;

/* A sanitizer's runtime calls dlsym before it is ready to check anything. */
__attribute__((no_sanitize("address", "thread", "undefined"))) dlsym_function *libc_dlsym(void)
{
    static dlsym_function *found;
    dlsym_function *function = __atomic_load_n(&found, __ATOMIC_RELAXED);
    if (!function) {
        function = (dlsym_function *)dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
        __atomic_store_n(&found, function, __ATOMIC_RELAXED);
    }
    return function;
}

static void *symbol_or_null(void *library, const char *symbol)
{
    void *address = library ? libc_dlsym()(library, symbol) : NULL;
    if (!address)
        dlerror();
    return address;
}

void *loaded_symbol(const char *soname, const char *symbol)
{
    void *library = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);
    void *address = symbol_or_null(library, symbol);
    if (library)
        dlclose(library);
    return address;
}

void *driver_symbol(const char *symbol)
{
    /* Never closed, because our entries point into it. */
    static void *_Atomic library;
    if (!library)
        library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return symbol_or_null(library, symbol);
}

void *driver_lookup(const char *name, int version, cuuint64_t flags)
{
    __typeof__(cuGetProcAddress) *lookup = (__typeof__(cuGetProcAddress) *)driver_symbol("cuGetProcAddress");
    void *function = NULL;
    return lookup && lookup(name, &function, version, flags) == CUDA_SUCCESS ? function : NULL;
}

void driver_bind(void)
{
#define DRIVER_BIND(name, parameters) driver.name = (__typeof__(name) *)driver_symbol(#name);
    CUDA_FUNCTIONS(DRIVER_BIND)
#undef DRIVER_BIND
}
