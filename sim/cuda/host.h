/*
 * Host memory that CUDA knows about: pinned, registered or managed. Managed memory never moves to a card here.
 */
#pragma once

#include "driver.h"

CUresult host_allocate(void **host, size_t size, unsigned flags);
CUresult host_free(void *host);
CUresult host_register(void *host, size_t size, unsigned flags);
CUresult host_unregister(void *host);
CUresult host_device_pointer(CUdeviceptr *ptr, void *host, unsigned flags);
CUresult managed_allocate(CUdeviceptr *ptr, size_t size, unsigned flags);
