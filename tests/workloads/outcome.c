#include "outcome.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Thread_local struct outcome outcome;

void say(const char *format, ...)
{
    size_t used = strlen(outcome.text);
    if (outcome.code || used + 1 == sizeof outcome.text)
        return;
    if (used)
        outcome.text[used++] = ' ';
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(outcome.text + used, sizeof outcome.text - used, format, arguments);
    va_end(arguments);
}

void record_failure(const char *format, ...)
{
    if (outcome.code)
        return;
    outcome.code = -1;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(outcome.text, sizeof outcome.text, format, arguments);
    va_end(arguments);
}

bool driver_succeeded(int result, const char *call)
{
    if (result && !outcome.code) {
        record_failure("%s", call);
        outcome.code = result;
    }
    return result == 0;
}

bool outcome_print(void)
{
    bool ok = outcome.code == 0;
    if (ok)
        printf("ok%s%s\n", outcome.text[0] ? " " : "", outcome.text);
    else
        printf("error %d %s\n", outcome.code, outcome.text);
    fflush(stdout);
    outcome = (struct outcome){0};
    return ok;
}

bool parse_number(const char *text, uint64_t *number)
{
    static const char units[] = "KMG";
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, 0);
    const char *unit = *end ? strchr(units, *end) : NULL;
    if (errno || end == text || end[unit != NULL])
        return FAIL("'%s' is not a number such as 7, 0x1f or 600M", text);
    *number = unit ? value << (10 * (unit - units + 1)) : value;
    return true;
}
