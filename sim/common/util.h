/*
 * Small things that every part of the simulator needs. It shares no code with the product that it checks.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>
#include <time.h>

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)
#define NEVER UINT64_MAX

/* Times are nanoseconds on the monotonic clock. */
uint64_t time_now(void);
struct timespec time_spec(uint64_t time);
void sleep_until(uint64_t time);

/* One line on stderr, for trouble that no return code could explain. Takes %m. */
__attribute__((format(printf, 1, 2))) void complain(const char *format, ...);

/* The simulator has no honest way on when the host refuses it memory, a mapping or a thread. */
_Noreturn void die(const char *what);

/* Zeroed. */
void *must_allocate(size_t size);

/* Makes room for one more item in an array that holds count items and was only ever grown by this function. */
void *must_grow(void *items, size_t count, size_t item_size);
