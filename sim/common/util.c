#include "util.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

uint64_t time_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

struct timespec time_spec(uint64_t time)
{
    return (struct timespec){.tv_sec = time / SECOND, .tv_nsec = time % SECOND};
}

void sleep_until(uint64_t time)
{
    struct timespec until = time_spec(time);
    while (time_now() < time)
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

void complain(const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fprintf(stderr, "simulated GPU: %s\n", text);
}

void die(const char *what)
{
    complain("%s: %m", what);
    abort();
}

void *must_allocate(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        die("calloc");
    return memory;
}

void *must_grow(void *items, size_t count, size_t item_size)
{
    if (!powerof2(count))
        return items;
    items = reallocarray(items, count ? 2 * count : 1, item_size);
    if (!items)
        die("realloc");
    return items;
}
