/* Prints how the dynamic loader answers questions that a careless dlsym hook gets wrong. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

/* From loader_layer.c, which is built three times under different names. */
const char *layer_lookup(void *handle, const char *symbol);

static void show(const char *key, const char *value)
{
    printf("%s=%s\n", key, value);
}

static void show_lookup(const char *key, void *handle, const char *symbol)
{
    dlerror();
    void *address = dlsym(handle, symbol);
    const char *error = dlerror();
    const char *complaint = !error ? "quiet" : strstr(error, symbol) ? "named" : error;
    printf("%s=%s,%s%s\n", key, address ? "found" : "missing", complaint, dlerror() ? ",repeated" : "");
}

int main(void)
{
    const char *(*name)(void) = dlsym(RTLD_NEXT, "layer_name");
    show("next_from_program", name ? name() : "missing");
    show("next_from_first", layer_lookup(RTLD_NEXT, "layer_name"));

    void *plugin = dlopen(PLUGIN, RTLD_NOW | RTLD_LOCAL);
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!plugin || !cuda) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    /* The default scope is the caller's: a local library sees itself in it, and nobody else does. */
    __typeof__(layer_lookup) *plugin_lookup = dlsym(plugin, "layer_lookup");
    show("default_from_plugin", plugin_lookup(RTLD_DEFAULT, "layer_private"));
    show_lookup("default_from_program", RTLD_DEFAULT, "layer_private");

    name = dlsym(plugin, "cuMemGetInfo_v2");
    show("driver_name_in_plugin", name ? name() : "missing");
    show_lookup("driver_name_not_in_plugin", plugin, "cuLaunchKernel");
    show_lookup("cudnn_name", cuda, "cudnnCreate");
    show_lookup("absent_from_driver", cuda, "cuNoSuchFunction");
    show_lookup("in_driver", cuda, "cuLaunchKernel");
    show_lookup("in_driver_again", cuda, "cuLaunchKernel");
    show_lookup("hooked_in_driver", cuda, "cuMemAlloc_v2");
    show_lookup("libc_through_driver", cuda, "getpid");
    return 0;
}
