#include "wire/spec.h"

#include <inttypes.h>
#include <string.h>

#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS "._-"

void spec_format(const struct spec *spec, char text[static SPEC_TEXT_SIZE])
{
    snprintf(text, SPEC_TEXT_SIZE, "%" PRIu64 ":%" PRId64 ":%" PRIu64 ":%s", spec->id, spec->idle, spec->memory,
             spec->name);
}

/* Not strtoull(): a newer libc redirects it to a symbol that old container images lack. */
static bool field_take(const char **text, uint64_t *value)
{
    size_t length = strspn(*text, DIGITS);
    if (length == 0 || length > 19 || (*text)[length] != ':')
        return false;
    *value = 0;
    for (size_t i = 0; i < length; i++)
        *value = *value * 10 + (uint64_t)((*text)[i] - '0');
    *text += length + 1;
    return *value <= INT64_MAX;
}

bool spec_parse(const char *text, struct spec *spec)
{
    struct spec parsed = {0};
    uint64_t idle;
    if (!field_take(&text, &parsed.id) || !field_take(&text, &idle) || !field_take(&text, &parsed.memory) ||
        idle > INT64_MAX / 4 || !spec_name_valid(text))
        return false;
    parsed.idle = (int64_t)idle;
    memcpy(parsed.name, text, strlen(text));
    *spec = parsed;
    return true;
}

bool spec_name_valid(const char *name)
{
    size_t length = strnlen(name, SPEC_NAME_SIZE);
    /* Digits alone are a PID, and a leading dash is an option. */
    return length < SPEC_NAME_SIZE && strspn(name, NAME_CHARACTERS) == length && strspn(name, DIGITS) < length &&
           name[0] != '-';
}

void spec_name_from(const char *command, char name[static SPEC_NAME_SIZE])
{
    const char *slash = strrchr(command, '/');
    snprintf(name, SPEC_NAME_SIZE, "%.48s", slash ? slash + 1 : command);
    for (char *c = name; *c; c++)
        if (!strchr(NAME_CHARACTERS, *c))
            *c = '_';
    if (!spec_name_valid(name))
        snprintf(name, SPEC_NAME_SIZE, "workload");
}
