/* Questions that programs ask the driver and NVML. Each says its answers. */
#pragma once

#include "buffer.h"

bool query_pointer(const struct buffer *buffer, uint64_t offset);
bool query_memory(void);
bool query_nvml(void);

/* What an event loop or a metrics thread asks again and again, none of which touches device memory. */
bool query_poll(void);
bool query_count(void);
