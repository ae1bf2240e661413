#include "kernel.h"
#include "devices.h"
#include "region.h"
#include "stream.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SHARED_BYTES (48 << 10)

struct module {
    struct range id;
    struct context *context;
    native_run_fn *run;
    struct function *functions;
    size_t count;
};

struct function {
    struct range id;
    struct module *module;
    char name[256];
    void *code;
    unsigned parameter_count;
    unsigned sizes[NATIVE_MAX_PARAMETERS];
};

static struct ranges modules, functions;
static char library_folder[PATH_MAX];

/* Done at load time because the path may be relative, and the program may change directory. */
__attribute__((constructor)) static void find_library_folder(void)
{
    Dl_info self;
    if (dladdr(library_folder, &self) && realpath(self.dli_fname, library_folder))
        *strrchr(library_folder, '/') = '\0';
}

/* Never closed: queued work and graphs can outlive a module. */
static void *open_native(const char *ptx)
{
    char name[128], path[PATH_MAX + 256];
    if (sscanf(ptx, NATIVE_MARK "%127[A-Za-z0-9_-]", name) != 1)
        return NULL;
    snprintf(path, sizeof(path), "%s/kernels/%s.so", library_folder, name);
    void *native = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!native)
        complain("%s", dlerror());
    return native;
}

/* Reads ".entry name(.param .u64 a, .param .u32 b)". */
static bool parse_entry(const char *text, struct function *function)
{
    const char *end = strchr(text, ')');
    if (!end || sscanf(text, ".entry %255[A-Za-z0-9_$]", function->name) != 1)
        return false;
    while ((text = memmem(text + 1, end - text - 1, ".param", strlen(".param")))) {
        char bits[4];
        if (function->parameter_count == NATIVE_MAX_PARAMETERS || sscanf(text, ".param .%*[usb]%3[0-9]", bits) != 1)
            return false;
        unsigned size = strtoul(bits, NULL, 10) / CHAR_BIT;
        if (size < 1 || size > sizeof(uint64_t))
            return false;
        function->sizes[function->parameter_count++] = size;
    }
    return true;
}

static CUresult link_module(struct module *module, const char *ptx)
{
    if (!strstr(ptx, ".version"))
        return CUDA_ERROR_INVALID_IMAGE;
    void *native = open_native(ptx);
    if (!native || !(module->run = (native_run_fn *)dlsym(native, NATIVE_RUN)))
        return CUDA_ERROR_NO_BINARY_FOR_GPU;

    for (const char *entry = ptx; (entry = strstr(entry + 1, ".entry "));) {
        struct function function = {.module = module};
        if (!parse_entry(entry, &function)) {
            complain("kernel %s must take only integers and pointers, and at most %d", function.name,
                     NATIVE_MAX_PARAMETERS);
            return CUDA_ERROR_INVALID_PTX;
        }
        function.code = dlsym(native, function.name);
        if (!function.code)
            return CUDA_ERROR_NO_BINARY_FOR_GPU;
        module->functions = must_grow(module->functions, module->count, sizeof(function));
        module->functions[module->count++] = function;
    }
    return CUDA_SUCCESS;
}

static void module_free(struct module *module)
{
    free(module->functions);
    free(module);
}

CUresult module_load(CUmodule *handle, const char *ptx)
{
    if (!handle || !ptx)
        return CUDA_ERROR_INVALID_VALUE;
    struct module *module = must_allocate(sizeof(*module));
    module->context = this_thread.current;

    /* The loader has a lock of its own, under which constructors may call CUDA. */
    driver_unlock();
    CUresult result = link_module(module, ptx);
    driver_lock();
    if (result) {
        module_free(module);
        return result;
    }
    for (size_t i = 0; i < module->count; i++)
        objects_add(&functions, &module->functions[i].id);
    *handle = objects_add(&modules, &module->id);
    return CUDA_SUCCESS;
}

CUresult module_unload(CUmodule handle)
{
    struct module *module = objects_find(&modules, handle);
    if (!module)
        return CUDA_ERROR_INVALID_HANDLE;
    for (size_t i = 0; i < module->count; i++)
        ranges_remove(&functions, &module->functions[i].id);
    ranges_remove(&modules, &module->id);
    module_free(module);
    return CUDA_SUCCESS;
}

void modules_drop(const struct context *context)
{
    for (size_t i = modules.count; i-- > 0;)
        if (((struct module *)modules.items[i])->context == context)
            module_unload(object_handle(modules.items[i]));
}

CUresult module_get_function(CUfunction *function, CUmodule handle, const char *name)
{
    const struct module *module = objects_find(&modules, handle);
    if (!function || !name)
        return CUDA_ERROR_INVALID_VALUE;
    if (!module)
        return CUDA_ERROR_INVALID_HANDLE;
    for (size_t i = 0; i < module->count; i++) {
        if (!strcmp(module->functions[i].name, name)) {
            *function = object_handle(&module->functions[i].id);
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

/* Points at each parameter in the single buffer that `extra` describes. */
static bool unpack(const struct function *function, void **extra, void *parameters[NATIVE_MAX_PARAMETERS])
{
    char *buffer = NULL;
    size_t size = 0, offset = 0;
    for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
        if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
            buffer = extra[1];
        else if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE)
            size = *(size_t *)extra[1];
        else
            return false;
    }
    for (unsigned i = 0; i < function->parameter_count && buffer; i++) {
        offset = roundup(offset, function->sizes[i]);
        parameters[i] = buffer + offset;
        offset += function->sizes[i];
    }
    return offset <= size;
}

static bool read_parameters(const struct function *function, void **parameters, void **extra, uint64_t *values)
{
    void *unpacked[NATIVE_MAX_PARAMETERS] = {0};
    if (extra && (parameters || !unpack(function, extra, unpacked)))
        return false;
    parameters = parameters ?: unpacked;
    for (unsigned i = 0; i < function->parameter_count; i++) {
        if (!parameters[i])
            return false;
        memcpy(&values[i], parameters[i], function->sizes[i]);
    }
    return true;
}

static void run_kernel(const struct op *op, unsigned card)
{
    (void)card;
    /* Backwards, so that a kernel that counts on the order of its blocks goes wrong here too. */
    for (uint32_t block = op->kernel.grid_size; block-- > 0;)
        op->kernel.run(op->kernel.code, op->kernel.parameters, block, op->kernel.grid_size, op->kernel.block_size);
}

CUresult kernel_launch(CUfunction handle, struct dimensions grid, struct dimensions block, unsigned shared_bytes,
                       CUstream stream_handle, void **parameters, void **extra)
{
    struct stream *stream;
    CUresult result = stream_find(stream_handle, &stream);
    if (result)
        return result;
    const struct function *function = objects_find(&functions, handle);
    if (!function || function->module->context != stream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!grid.x || !grid.y || !grid.z || !block.x || !block.y || !block.z || grid.x > INT_MAX ||
        block.x > MAX_BLOCK_SIZE || shared_bytes > MAX_SHARED_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    if (grid.y > 1 || grid.z > 1 || block.y > 1 || block.z > 1)
        return CUDA_ERROR_NOT_SUPPORTED;

    struct op op = {
        .is_kernel = true,
        .run = run_kernel,
        .kernel = {.run = function->module->run, .code = function->code, .grid_size = grid.x, .block_size = block.x},
    };
    if (!read_parameters(function, parameters, extra, op.kernel.parameters))
        return CUDA_ERROR_INVALID_VALUE;

    /* The host's page tables cannot open memory to one device and close it to another, so that is checked here. */
    for (unsigned i = 0; i < function->parameter_count; i++) {
        const struct region *region = ranges_find(&regions, op.kernel.parameters[i]);
        op.faults |= region && region_is_open(region) && !region_access(region, stream->context);
    }
    return stream_submit(stream, &op);
}
