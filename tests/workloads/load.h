/* Threads that keep changing and checking every filled buffer, each in its own part and on its own stream. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

bool load_start(uint64_t threads);
bool load_running(void);

/* The rounds that the slowest thread has finished. Makes no CUDA call. Fails if a thread has. */
bool load_progress(uint64_t *rounds);

bool load_stop(void);
