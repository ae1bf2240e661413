/*
 * Sharing memory by its address: legacy IPC with other processes, and dma-buf descriptors for other devices.
 */
#pragma once

#include "driver.h"

CUresult ipc_export(CUipcMemHandle *handle, CUdeviceptr ptr);
CUresult ipc_open(CUdeviceptr *ptr, const CUipcMemHandle *handle, unsigned flags);
CUresult ipc_close(CUdeviceptr ptr);

CUresult dma_buf_export(int *fd, CUdeviceptr ptr, size_t size, CUmemRangeHandleType type, unsigned long long flags);
