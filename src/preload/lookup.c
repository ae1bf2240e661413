/* The two ways in which a program asks for a driver function by name: dlsym and cuGetProcAddress. */
#include "preload/driver.h"
#include "preload/hooks.h"
#include "preload/shown.h"

#include <dlfcn.h>

dlsym_function *lookup_route(void *handle, const char *name);

/* Whether a lookup searches the whole program, and so would meet our exports. */
static bool is_scope(void *handle)
{
    return handle == RTLD_DEFAULT || handle == RTLD_NEXT || handle == dlopen(NULL, RTLD_LAZY);
}

static void *dlsym_driver(void *handle, const char *name)
{
    void *real = driver_symbol(name);
    /* Last, so that dlerror() tells of this lookup and not of ours. */
    void *found = is_scope(handle) ? real : libc_dlsym()(handle, name);
    return found == real ? entry_stub_for_symbol(real, name) : found;
}

/* Our exports must not make a program believe that it has a function which its driver lacks, or a driver at all. */
static void *dlsym_past_us(void *handle, const char *name)
{
    (void)handle;
    /* Not a tail call: RTLD_NEXT has to be relative to this library. */
    void *volatile found = libc_dlsym()(RTLD_NEXT, name);
    return found;
}

static void *dlsym_nvml(void *handle, const char *name)
{
    void *real = loaded_symbol(NVML_SONAME, name);
    void *found = is_scope(handle) ? real : libc_dlsym()(handle, name);
    return found == real ? shown_nvml_hook(name) : found;
}

static dlsym_function *route_nvidia(void *handle, const char *name)
{
    bool nvml = name[0] == 'n';
    if (nvml ? shown_nvml_hook(name) && loaded_symbol(NVML_SONAME, name) : driver_symbol(name) != NULL)
        return nvml ? dlsym_nvml : dlsym_driver;
    bool ours = nvml ? shown_nvml_hook(name) != NULL : entry_exported(name);
    return ours && is_scope(handle) ? dlsym_past_us : libc_dlsym();
}

/* Says where our dlsym should jump. A sanitizer's runtime gets here before it is ready to check anything. */
__attribute__((no_sanitize("address", "thread", "undefined"))) dlsym_function *lookup_route(void *handle,
                                                                                            const char *name)
{
    bool cuda = name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z';
    bool nvml = name[0] == 'n' && name[1] == 'v' && name[2] == 'm' && name[3] == 'l';
    return cuda || nvml ? route_nvidia(handle, name) : libc_dlsym();
}

static CUresult substitute(CUresult result, const char *name, void **function, cuuint64_t flags)
{
    if (result == CUDA_SUCCESS && function && *function)
        *function = entry_stub(*function, rule_for_lookup(name, *function, flags),
                               flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    return result;
}

CUresult hook_get_proc_address(const char *name, void **function, int version, cuuint64_t flags)
{
    return substitute(REAL(cuGetProcAddress)(name, function, version, flags), name, function, flags);
}

CUresult hook_get_proc_address_v2(const char *name, void **function, int version, cuuint64_t flags,
                                  CUdriverProcAddressQueryResult *status)
{
    return substitute(REAL(cuGetProcAddress_v2)(name, function, version, flags, status), name, function, flags);
}
