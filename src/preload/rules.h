/* How each driver function is treated. One that no rule names is work: it waits at the gate. */
#pragma once

#include "nvidia/cuda.h"

enum call_kind {
    CALL_WORK,    /* may touch device memory */
    CALL_COPY,    /* work that copies as many bytes as its third argument says */
    CALL_HAUL,    /* any other copy */
    CALL_GROWS,   /* work for which the driver may allocate; it is tried again when room has been made */
    CALL_LAUNCH,  /* the same, and it starts kernels */
    CALL_MARKS,   /* work whose success puts a limit on the process */
    CALL_POLL,    /* touches no device memory, so it neither wakes the workload nor keeps it awake */
    CALL_SETTLED, /* a poll that asks whether the GPU is done; in a released process the answer is yes */
    CALL_SETUP,   /* its hook runs even before the process is managed */
};

struct rule {
    const char *name; /* an exact symbol if `since` is set; else a name in any version, or a prefix ending in '*' */
    void *hook;       /* called in place of the driver, with the same signature */
    enum call_kind kind;
    int since; /* the CUDA version at which cuGetProcAddress starts to return this symbol */
    unsigned limit;
};

const struct rule *rule_for_symbol(const char *symbol);

/* For the function `real`, which cuGetProcAddress gave for `name` and `flags`. */
const struct rule *rule_for_lookup(const char *name, void *real, cuuint64_t flags);
