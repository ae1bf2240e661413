/* The GPUs that the daemon has chosen for a workload, in its environment. */
#pragma once

#include "wire/spec.h"

/* The user's own CUDA_VISIBLE_DEVICES, while ours takes its place. */
#define PINNED_VARIABLE "GPUDOZE_PINNED"

static inline void placed_set(const char *visible)
{
    const char *pinned = getenv("CUDA_VISIBLE_DEVICES");
    if (pinned)
        setenv(PINNED_VARIABLE, pinned, 1);
    setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 1);
    setenv("CUDA_VISIBLE_DEVICES", visible, 1);
    setenv(PLACED_VARIABLE, visible, 1);
}

/* A workload that another starts, as from a notebook, is not confined to the GPUs of that one. */
static inline void placed_undo(void)
{
    const char *placed = getenv(PLACED_VARIABLE), *visible = getenv("CUDA_VISIBLE_DEVICES"),
               *pinned = getenv(PINNED_VARIABLE);
    bool is_ours = placed && visible && strcmp(placed, visible) == 0;
    if (is_ours && pinned)
        setenv("CUDA_VISIBLE_DEVICES", pinned, 1);
    else if (is_ours)
        unsetenv("CUDA_VISIBLE_DEVICES");
    unsetenv(PLACED_VARIABLE);
    unsetenv(PINNED_VARIABLE);
}
