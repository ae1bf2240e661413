#include "preload/rules.h"

#include "preload/driver.h"
#include "preload/hooks.h"
#include "wire/agent.h"

#define HOOK_RULE(symbol, how, version, function) \
    {.name = #symbol, .hook = (function), .kind = (how), .since = (version)},
#define RULE(how, pattern) {.name = (pattern), .kind = (how)}
#define MARK(what, pattern) {.name = (pattern), .kind = CALL_MARKS, .limit = (what)}

/* The first match holds. */
static const struct rule rules[] = {
    HOOKS(HOOK_RULE) //
    {.name = "cuStreamBeginCapture*", .hook = hook_capture_begin, .kind = CALL_WORK},

    RULE(CALL_SETTLED, "cuCtxSynchronize"),
    RULE(CALL_SETTLED, "cuStreamQuery"),
    RULE(CALL_SETTLED, "cuStreamSynchronize"),
    RULE(CALL_SETTLED, "cuEventQuery"),
    RULE(CALL_SETTLED, "cuEventSynchronize"),

    RULE(CALL_POLL, "cuGetError*"),
    RULE(CALL_POLL, "cuGetExportTable"),
    RULE(CALL_POLL, "cuDriverGetVersion"),
    RULE(CALL_POLL, "cuDeviceGet*"),
    RULE(CALL_POLL, "cuDeviceCanAccessPeer"),
    RULE(CALL_POLL, "cuDeviceComputeCapability"),
    RULE(CALL_POLL, "cuDevicePrimaryCtxGetState"),
    RULE(CALL_POLL, "cuCtxGet*"),
    RULE(CALL_POLL, "cuStreamGet*"),
    RULE(CALL_POLL, "cuStreamIsCapturing"),
    RULE(CALL_POLL, "cuThreadExchangeStreamCaptureMode"),
    RULE(CALL_POLL, "cuEventElapsedTime"),
    RULE(CALL_POLL, "cuMemPoolGet*"),
    RULE(CALL_POLL, "cuMemGetAllocationGranularity"),

    /* What a program does as it exits, which is no reason to bring its memory back. */
    RULE(CALL_POLL, "cuEventDestroy"),
    RULE(CALL_POLL, "cuGraphDestroy"),
    RULE(CALL_POLL, "cuGraphExecDestroy"),
    RULE(CALL_POLL, "cuModuleUnload"),
    RULE(CALL_POLL, "cuLibraryUnload"),
    RULE(CALL_POLL, "cuMemAddressFree"),
    RULE(CALL_POLL, "cuMemFreeHost"),
    RULE(CALL_POLL, "cuMemHostUnregister"),

    /* Code is loaded on first use, and a launch may enlarge the threads' local memory. */
    RULE(CALL_GROWS, "cuLaunchHostFunc"),
    RULE(CALL_LAUNCH, "cuLaunch*"),
    RULE(CALL_GROWS, "cuModule*"),
    RULE(CALL_GROWS, "cuLibrary*"),
    RULE(CALL_GROWS, "cuKernel*"),
    RULE(CALL_GROWS, "cuFunc*"),
    RULE(CALL_GROWS, "cuGraphInstantiate*"),
    RULE(CALL_GROWS, "cuGraphExecUpdate"),
    RULE(CALL_LAUNCH, "cuGraphLaunch"),
    RULE(CALL_GROWS, "cuGraphUpload"),
    RULE(CALL_GROWS, "cuArrayCreate"),
    RULE(CALL_GROWS, "cuArray3DCreate"),
    RULE(CALL_GROWS, "cuMipmappedArrayCreate"),
    RULE(CALL_GROWS, "cuStreamCreate*"),
    RULE(CALL_GROWS, "cuEventCreate"),
    RULE(CALL_GROWS, "cuCtxSetLimit"),

    RULE(CALL_COPY, "cuMemcpyHtoD*"),
    RULE(CALL_COPY, "cuMemcpyDtoH*"),
    RULE(CALL_HAUL, "cuMemcpy*"),

    MARK(LIMIT_RDMA, "cuMemGetHandleForAddressRange"),
    MARK(LIMIT_GRAPHICS, "cuGraphics*"),
    MARK(LIMIT_GRAPHICS, "cuGL*"),
    MARK(LIMIT_GRAPHICS, "cuEGL*"),
    MARK(LIMIT_GRAPHICS, "cuVDPAU*"),
    MARK(LIMIT_GRAPHICS, "cuImportExternal*"),
    MARK(LIMIT_SHARED_MEMORY, "cuMemImportFromShareableHandle"),
    MARK(LIMIT_SHARED_MEMORY, "cuMemPoolExport*"),
    MARK(LIMIT_SHARED_MEMORY, "cuMemPoolImport*"),
    MARK(LIMIT_SHARED_MEMORY, "cuIpcGetEventHandle"),
    MARK(LIMIT_SHARED_MEMORY, "cuIpcOpenEventHandle"),
    MARK(LIMIT_SHARED_MEMORY, "cuMulticastCreate"),

    /* Later versions of these would make things that we cannot see, or be handed things that only we understand. */
    MARK(LIMIT_UNGATED, "cuCtxCreate"),
    MARK(LIMIT_UNGATED, "cuMemMap"),
    MARK(LIMIT_UNGATED, "cuMemSetAccess"),
    MARK(LIMIT_UNGATED, "cuMulticastBind*"),

    RULE(CALL_WORK, "*"),
};

/* Compares names up to their suffixes. */
static bool name_matches(const char *pattern, const char *name)
{
    size_t length = strcspn(pattern, "_*");
    return strncmp(pattern, name, length) == 0 && (pattern[length] == '*' || !name[length] || name[length] == '_');
}

const struct rule *rule_for_symbol(const char *symbol)
{
    for (const struct rule *rule = rules;; rule++) {
        size_t length = strlen(rule->name);
        if (!rule->since ? name_matches(rule->name, symbol)
                         : strncmp(rule->name, symbol, length) == 0 &&
                               (!symbol[length] || strncmp(symbol + length, "_pt", 3) == 0))
            return rule;
    }
}

const struct rule *rule_for_lookup(const char *name, void *real, cuuint64_t flags)
{
    /* Per-thread streams came with CUDA 7, and an earlier version gets the legacy variant. */
    int least = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM ? 7000 : 0;
    /* One name has several signatures, and a later driver may add more. The driver itself says which one this is. */
    for (const struct rule *rule = rules;; rule++)
        if (name_matches(rule->name, name) &&
            (!rule->since || driver_lookup(name, greater(rule->since, least), flags) == real))
            return rule;
}
