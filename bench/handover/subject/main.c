#include "subject.h"

#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/prctl.h>

#define BALLAST_UNIT (2 * MIB)

static void answer(json_t *reply)
{
    json_dumpf(reply, stdout, JSON_COMPACT);
    putchar('\n');
    fflush(stdout);
    json_decref(reply);
}

void give_up(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_t *text = json_vsprintf(format, arguments);
    va_end(arguments);
    answer(json_pack("{so}", "error", text));
    _exit(EXIT_FAILURE);
}

void must_succeed(CUresult result, const char *function)
{
    if (result == CUDA_SUCCESS)
        return;
    const char *name = NULL;
    cuGetErrorName(result, &name);
    give_up("%s failed with %s (%d)", function, name ? name : "an unknown error", result);
}

void context_enter(void)
{
    static CUcontext context;
    if (!context)
        MUST(cuDevicePrimaryCtxRetain, &context, 0);
    MUST(cuCtxSetCurrent, context);
}

CUdeviceptr device_allocate(uint64_t size)
{
    CUdeviceptr address;
    MUST(cuMemAlloc_v2, &address, size);
    return address;
}

void *pinned_allocate(uint64_t size)
{
    void *memory;
    MUST(cuMemHostAlloc, &memory, size, 0);
    return memory;
}

static json_t *serve_start(const json_t *request)
{
    (void)request;
    MUST(cuInit, 0);
    return json_object();
}

static json_t *serve_open(const json_t *request)
{
    (void)request;
    context_enter();
    return json_object();
}

static int attribute_of(CUdevice_attribute attribute)
{
    int value;
    MUST(cuDeviceGetAttribute, &value, attribute, 0);
    return value;
}

static json_t *serve_card(const json_t *request)
{
    (void)request;
    char name[128];
    size_t available, total;
    MUST(cuDeviceGetName, name, sizeof name, 0);
    MUST(cuMemGetInfo_v2, &available, &total);
    return json_pack("{ss sI sI so}", "name", name, "total", (json_int_t)total, "free", (json_int_t)available, "bus",
                     json_sprintf("%04x:%02x:%02x.0", attribute_of(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID),
                                  attribute_of(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID),
                                  attribute_of(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)));
}

/* Takes all of the card but "leave" bytes. */
static json_t *serve_ballast(const json_t *request)
{
    size_t available, total;
    MUST(cuMemGetInfo_v2, &available, &total);
    uint64_t size = excess(available, json_count(request, "leave")) / BALLAST_UNIT * BALLAST_UNIT;
    if (size)
        device_allocate(size);
    return json_object();
}

static json_t *serve_call(const json_t *request)
{
    (void)request;
    kernel_round_trip();
    return json_object();
}

static const struct verb {
    const char *name;
    serve_fn *serve;
} verbs[] = {
    {"start", serve_start},       {"open", serve_open},   {"card", serve_card},
    {"ballast", serve_ballast},   {"call", serve_call},   {"build", serve_build},
    {"work", serve_work},         {"check", serve_check}, {"pin", serve_pin},
    {"copy-out", serve_copy_out}, {"wipe", serve_wipe},   {"copy-in", serve_copy_in},
    {"store", serve_store},       {"load", serve_load},   {"checkpoint", serve_checkpoint},
    {"restore", serve_restore},   {"link", serve_link},   {"kernels", serve_kernels},
};

static const struct verb *verb_find(const char *name)
{
    for (const struct verb *verb = verbs; name && verb < verbs + COUNT(verbs); verb++)
        if (strcmp(verb->name, name) == 0)
            return verb;
    give_up("this program takes its orders from the benchmark: run 'handover' instead");
}

int main(void)
{
    /* A suspended subject would never read the end of its input. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (char line[1024]; fgets(line, sizeof line, stdin);) {
        json_auto_t *request = json_loads(line, 0, NULL);
        const struct verb *verb = verb_find(json_text(request, "do"));
        int64_t began = clock_now();
        json_t *reply = verb->serve(request);
        /* The monotonic clock is the same in every process. */
        json_object_set_new(reply, "ended", json_integer(clock_now()));
        json_object_set_new(reply, "began", json_integer(began));
        answer(reply);
    }
    return EXIT_SUCCESS;
}
