/*
 * Copies and fills. With a size of zero they touch nothing, and need no lock.
 */
#pragma once

#include "driver.h"

/* Where the name of the call says that each end lies. */
enum route { ANY_TO_ANY, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, PEER_TO_PEER };

/* The synchronous calls. As in CUDA, they return early if both ends are on a device. */
CUresult copy_sync(enum route route, uintptr_t to, uintptr_t from, size_t size, CUstream handle);

/* These too wait if an end is pageable. */
CUresult copy_async(enum route route, uintptr_t to, uintptr_t from, size_t size, CUstream handle);

/* Fills count elements of 1 or 4 bytes. The "synchronous" calls wait only if the target is on the host. */
CUresult fill_sync(CUdeviceptr to, uint32_t value, size_t width, size_t count, CUstream handle);
CUresult fill_async(CUdeviceptr to, uint32_t value, size_t width, size_t count, CUstream handle);
