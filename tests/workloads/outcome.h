/* What a command has to say. Functions here return true on success; on failure they record why, for this thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

struct outcome {
    int code; /* 0, a CUresult, or -1 for a failure that is not the driver's */
    char text[512];
};

extern _Thread_local struct outcome outcome;

/* Adds " key=value" to a successful outcome. */
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);

/* Both keep the first failure, so that cleaning up does not hide the cause. */
__attribute__((format(printf, 1, 2))) void record_failure(const char *format, ...);
bool driver_succeeded(int result, const char *call);

#define FAIL(...) (record_failure(__VA_ARGS__), false)

/* Prints "ok key=value..." or "error CODE TEXT", and starts afresh. Returns whether it was "ok". */
bool outcome_print(void);

/* Takes a number with an optional binary K, M or G. A negative one wraps around. */
bool parse_number(const char *text, uint64_t *number);
