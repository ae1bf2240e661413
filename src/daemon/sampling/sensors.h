/* Reads a card through NVML. Any call may be missing, refused, or start to fail later; its gauges are then unknown. */
#pragma once

#include "daemon/sampling/sample.h"

/* The processes on a card, by the host's PIDs. */
struct card_processes {
    bool listed; /* NVML has answered for `users` */
    struct card_users users;
    unsigned use_count;
    nvmlProcessUtilizationSample_t uses[2048];
};

/* Of the time since the last call for that GPU, as far as NVML remembers it. */
void sensors_read(size_t gpu, struct gpu_sample *sample, struct card_processes *processes);
