/* What the simulated NVML's functions share. */
#pragma once

#include "common/board.h"
#include "nvidia/nvml.h"

struct nvmlDevice_st {
    unsigned card;
    bool instance;
};

nvmlReturn_t enter(const char *symbol);

/* The start of every call but nvmlInit_v2. */
static inline nvmlReturn_t admit(const char *symbol, bool valid_arguments)
{
    return enter(symbol) ?: valid_arguments ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

bool is_device(nvmlDevice_t device);
bool is_card(nvmlDevice_t device);

static inline unsigned shown_pid(int pid)
{
    /* No pid reaches this, so a hidden pid never names a real process. */
    return pid + (settings.hide_pids ? 1 << 22 : 0);
}
