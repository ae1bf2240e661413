/* Built three times. With LINKED the program links the driver; with FUTURE it also links the function that only the
 * simulator has; with neither, the driver stays out of the global scope, as under the CUDA runtime. */
#include "driver.h"

#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

struct driver driver;
void *(*driver_dlsym)(void *library, const char *symbol) = dlsym;

struct function {
    const char *name;
    int version;
    const char *symbols[2]; /* plain, then per-thread */
    void *linked[2];
    size_t member;
};

#ifdef LINKED
#define DECLARE_VARIANT(name, suffix, version, variant) extern __typeof__(name##suffix) name##suffix##variant;
DRIVER_FUNCTIONS(DECLARE_VARIANT)
#define ADDRESS(symbol) (void *)symbol
#else
#define ADDRESS(symbol) NULL
#endif

#define DESCRIBE(name, suffix, version, variant)              \
    {#name,                                                   \
     version,                                                 \
     {#name #suffix, #name #suffix #variant},                 \
     {ADDRESS(name##suffix), ADDRESS(name##suffix##variant)}, \
     offsetof(struct driver, name)},
static const struct function functions[] = {DRIVER_FUNCTIONS(DESCRIBE)};

static void *library;

static void *by_link(const struct function *function)
{
    return function->linked[driver.per_thread];
}

static void *by_dlsym(const struct function *function)
{
    dlerror();
    void *address = driver_dlsym(library, function->symbols[driver.per_thread]);
    /* Triton trusts dlerror over the result. */
    return dlerror() ? NULL : address;
}

/* The oldest version that has this signature, in the variant that is wanted. */
static int version_of(const struct function *function)
{
    enum { PER_THREAD_STREAMS = 7000 };
    return driver.per_thread && function->version < PER_THREAD_STREAMS ? PER_THREAD_STREAMS : function->version;
}

static uint64_t lookup_flags(void)
{
    return driver.per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : CU_GET_PROC_ADDRESS_LEGACY_STREAM;
}

/* As the runtime does: one dlsym, and then the lookup function is asked for itself. */
static void *lookup_function(int version)
{
    __typeof__(cuGetProcAddress_v2) *first = driver_dlsym(library, "cuGetProcAddress_v2");
    void *address = NULL;
    if (first)
        first("cuGetProcAddress", &address, version, 0, NULL);
    return address;
}

static void *by_proc(const struct function *function)
{
    __typeof__(cuGetProcAddress) *lookup = lookup_function(11030);
    void *address = NULL;
    if (lookup)
        lookup(function->name, &address, version_of(function), lookup_flags());
    return address;
}

static void *by_proc2(const struct function *function)
{
    __typeof__(cuGetProcAddress_v2) *lookup = lookup_function(12000);
    CUdriverProcAddressQueryResult found = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    void *address = NULL;
    if (lookup)
        lookup(function->name, &address, version_of(function), lookup_flags(), &found);
    return found == CU_GET_PROC_ADDRESS_SUCCESS ? address : NULL;
}

static const struct route {
    const char *name;
    void *(*find)(const struct function *function);
} routes[] = {{"link", by_link}, {"dlsym", by_dlsym}, {"proc", by_proc}, {"proc2", by_proc2}};

static const struct route *chosen;

bool driver_load(const char *route, bool per_thread)
{
    chosen = NULL;
    for (size_t i = 0; i < COUNT(routes); i++)
        if (!strcmp(routes[i].name, route))
            chosen = &routes[i];
    if (!chosen)
        return FAIL("unknown route '%s'; use link, dlsym, proc or proc2", route);
    if (chosen->find != by_link && !(library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL)))
        return FAIL("%s", dlerror());

    driver.per_thread = per_thread;
    for (size_t i = 0; i < COUNT(functions); i++) {
        void *address = chosen->find(&functions[i]);
        if (!address)
            return FAIL("no %s by route %s", functions[i].symbols[per_thread], route);
        memcpy((char *)&driver + functions[i].member, &address, sizeof address);
    }
    return true;
}

void *driver_future_function(void)
{
    struct function future = {"cuSimFutureFill", 13000, {"cuSimFutureFill", "cuSimFutureFill"}, {NULL, NULL}, 0};
#ifdef FUTURE
    extern void cuSimFutureFill(void);
    future.linked[0] = future.linked[1] = (void *)cuSimFutureFill;
#endif
    return chosen->find(&future);
}
