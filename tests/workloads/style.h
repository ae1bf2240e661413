/* The ways in which real programs get device memory, and share it with other processes. */
#pragma once

#include "buffer.h"

/* Ordinary memory on the chosen GPU. */
CUmemAllocationProp device_memory(void);

bool buffer_allocate(const char *name, const char *style, uint64_t size);
bool buffer_free(struct buffer *buffer);

/* Forgets the buffers that end with the chosen GPU's context. */
void buffers_drop_with_context(void);

/* Sends a buffer over a Unix socket: as an exported handle if it is "shareable", otherwise by legacy IPC. */
bool buffer_share(struct buffer *buffer, int socket);
bool buffer_accept(const char *name, int socket);
