/*
 * Says who holds a GPU, and shares its busy time among them so that the parts never exceed the whole.
 *
 * NVML's figures for each process give the proportions. In a container its PIDs may be the host's, which mean nothing
 * here; then, and where it has no such figures, the time in which each preload saw calls gives them.
 */
#pragma once

#include "daemon/sampling/sensors.h"

/* Adds the GPU's holders to the sample, and sets its GAUGE_ALLOCATED. They point into the census. */
void holders_find(struct sample *sample, size_t gpu, const struct census *census,
                  const struct card_processes *processes);
