#include "base/log.h"

#include "base/clock.h"

#include <stdarg.h>
#include <stdio.h>

void log_line(const char *format, ...)
{
    char text[1024], stamp[32];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    struct timespec now;
    struct tm local;
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(stamp, sizeof stamp, "%F %T", localtime_r(&now.tv_sec, &local));
    fprintf(stderr, "%s.%03d %s\n", stamp, (int)(now.tv_nsec / MILLISECOND), text);
}
