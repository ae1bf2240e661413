/*
 * Which GPUs a process should see. Just before its first cuInit it sends this to the agents' socket, on a connection of
 * its own, and gets it back brought up to date. A daemon that does not know the message hangs up.
 */
#pragma once

#include <stdint.h>

#define VISIBLE_VARIABLE "CUDA_VISIBLE_DEVICES"

#define GPU_LIST_SIZE 3072 /* 64 UUIDs fit */

struct visibility {
    uint64_t workload;     /* its id */
    uint32_t pci_order;    /* CUDA_DEVICE_ORDER makes CUDA's indexes NVML's */
    uint32_t unrestricted; /* CUDA_VISIBLE_DEVICES is not set */
    char visible[GPU_LIST_SIZE];
    char placed[GPU_LIST_SIZE]; /* PLACED_VARIABLE, or empty */
};
