/*
 * The library's functions, made from CUDA_FUNCTIONS and calls.h.
 *
 * Each exists twice: exported, and private for cuGetProcAddress. As with the real driver, the two addresses differ,
 * and nothing inside the library goes through a symbol that a preloaded library could take over.
 */
#include "calls.h"
#include "capture.h"
#include "common/faults.h"
#include "control.h"
#include "copy.h"
#include "devices.h"
#include "errors.h"
#include "event.h"
#include "graphmem.h"
#include "host.h"
#include "kernel.h"
#include "memory.h"
#include "pool.h"
#include "region.h"
#include "share.h"
#include "vmm.h"

#include <string.h>

enum rules {
    NEEDS_INIT = 1 << 0,
    WAITS = 1 << 1, /* while a checkpoint has the process locked */
    TAKES_LOCK = 1 << 2,
    NEEDS_CONTEXT = 1 << 3,
    UNSAFE = 1 << 4,       /* forbidden by the capture modes */
    DELAY_INSIDE = 1 << 5, /* spends an injected delay itself */

    ANYTIME = 0,
    CONTROL = NEEDS_INIT,
    QUICK = NEEDS_INIT | WAITS,
    LOCKED = QUICK | TAKES_LOCK,
    IN_CONTEXT = LOCKED | NEEDS_CONTEXT,
};

#define NEWEST_VERSION 13000

#define FUTURE_FUNCTIONS(X)                                                                                        \
    X(cuSimFutureFill, (CUdeviceptr ptr, size_t words, unsigned a, unsigned b, unsigned c, unsigned d, unsigned e, \
                        unsigned f, float g))

/* Set once it is known that no knob concerns individual calls. */
static atomic_bool no_knobs;

static CUresult apply_knobs(const char *symbol, int since, enum rules rules)
{
    driver_configure();
    if (!faults_armed() && settings.cuda_version >= NEWEST_VERSION) {
        no_knobs = true;
        return CUDA_SUCCESS;
    }
    struct fault fault = faults_apply(symbol);
    if (rules & DELAY_INSIDE && !fault.error)
        this_thread.delay_ms = fault.delay_ms;
    else if (fault.delay_ms)
        sleep_until(time_now() + fault.delay_ms * MILLISECOND);
    return since > settings.cuda_version ? CUDA_ERROR_NOT_SUPPORTED : (CUresult)fault.error;
}

static CUresult check_rules(enum rules rules)
{
    CUresult result = rules & NEEDS_CONTEXT ? context_check(this_thread.current) : CUDA_SUCCESS;
    return !result && rules & UNSAFE ? captures_forbid_unsafe() : result;
}

/* On success, the caller holds the lock if the rules say so. */
static CUresult begin_slowly(const char *symbol, int since, enum rules rules)
{
    CUresult result = no_knobs ? CUDA_SUCCESS : apply_knobs(symbol, since, rules);
    if (result || !(rules & NEEDS_INIT))
        return result;
    if (!(rules & WAITS))
        return driver_phase == PHASE_OPEN || driver_phase == PHASE_BLOCKED ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;

    result = driver_enter();
    if (result)
        return result;
    result = check_rules(rules);
    if (result || !(rules & TAKES_LOCK))
        driver_leave();
    return result;
}

/* Calls that take no lock write nothing shared, so that a benchmark against them measures the caller alone. */
static inline CUresult begin(const char *symbol, int since, enum rules rules)
{
    if (rules & TAKES_LOCK || !no_knobs || driver_phase != PHASE_OPEN || this_thread.is_driver_thread)
        return begin_slowly(symbol, since, rules);
    return rules & NEEDS_CONTEXT ? context_check(this_thread.current) : CUDA_SUCCESS;
}

static inline CUresult finish(enum rules rules, CUresult result)
{
    if (rules & TAKES_LOCK)
        driver_leave();
    return result;
}

static CUresult future_fill(CUdeviceptr ptr, size_t words, unsigned value)
{
    return fill_sync(ptr, value, sizeof(value), words, CU_STREAM_LEGACY) ?: stream_synchronize(CU_STREAM_LEGACY);
}

static CUresult look_up(const char *name, void **function, int version, cuuint64_t flags,
                        CUdriverProcAddressQueryResult *status);

/* The extra step lets a line of calls.h expand into three arguments. */
#define APPLY(macro, ...) macro(__VA_ARGS__)
#define INVOKE(symbol, since, rules, expression) (begin(symbol, since, rules) ?: finish(rules, expression))
#define SINCE(since, rules, expression) since

#define DEFINE(symbol, parameters)                                    \
    __attribute__((visibility("default"))) CUresult symbol parameters \
    {                                                                 \
        return APPLY(INVOKE, #symbol, CALL_##symbol);                 \
    }                                                                 \
    static CUresult private_##symbol parameters                       \
    {                                                                 \
        return APPLY(INVOKE, #symbol, CALL_##symbol);                 \
    }

#define DESCRIBE(symbol, parameters) {#symbol, APPLY(SINCE, CALL_##symbol), private_##symbol},

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
CUDA_FUNCTIONS(DEFINE)
FUTURE_FUNCTIONS(DEFINE)
#pragma GCC diagnostic pop

static const struct entry {
    const char *symbol;
    int since;
    void *function;
} entries[] = {CUDA_FUNCTIONS(DESCRIBE) FUTURE_FUNCTIONS(DESCRIBE)};

/* The newest form wins, and of two equally new the per-thread one. */
static int rank(const struct entry *entry)
{
    return 2 * entry->since + !!strstr(entry->symbol, "_pt");
}

static CUresult look_up(const char *name, void **function, int version, cuuint64_t flags,
                        CUdriverProcAddressQueryResult *status)
{
    if (!name || !function || version > settings.cuda_version || flags > CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
        return CUDA_ERROR_INVALID_VALUE;

    const struct entry *best = NULL;
    CUdriverProcAddressQueryResult failure = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    for (const struct entry *entry = entries; entry < entries + COUNT(entries); entry++) {
        if (!symbol_has_name(entry->symbol, name) || entry->since > settings.cuda_version ||
            (strstr(entry->symbol, "_pt") && flags != CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM))
            continue;
        if (entry->since > version)
            failure = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
        else if (!best || rank(entry) > rank(best))
            best = entry;
    }
    *function = best ? best->function : NULL;
    if (status)
        *status = best ? CU_GET_PROC_ADDRESS_SUCCESS : failure;
    return CUDA_SUCCESS;
}
