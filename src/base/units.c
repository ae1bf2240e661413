#include "base/units.h"

#include "base/clock.h"
#include "base/util.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>

struct unit {
    const char *spellings[4];
    uint64_t scale;
};

static const struct unit size_units[] = {
    {{"B"}, 1},
    {{"KiB", "K", "KB", "Ki"}, KIB},
    {{"MiB", "M", "MB", "Mi"}, MIB},
    {{"GiB", "G", "GB", "Gi"}, GIB},
    {{"TiB", "T", "TB", "Ti"}, 1024 * GIB},
};

static const struct unit duration_units[] = {
    {{"ms"}, MILLISECOND},      {{"s", "sec"}, SECOND},    {{"m", "min"}, MINUTE},
    {{"h", "hr"}, 60 * MINUTE}, {{"d"}, MINUTE * 60 * 24},
};

static bool quantity_parse(const char *text, const struct unit *units, size_t count, uint64_t most, uint64_t *value)
{
    text += strspn(text, " ");
    char *end;
    double number = strtod(text, &end);
    /* strtod() also takes signs, exponents, hexadecimal and "inf". */
    if (end == text || end != text + strspn(text, "0123456789."))
        return false;
    const char *name = end + strspn(end, " ");
    size_t length = strcspn(name, " ");
    if (name[length + strspn(name + length, " ")])
        return false;
    if (length == 0 && number == 0) {
        *value = 0;
        return true;
    }
    for (const struct unit *unit = units; unit < units + count; unit++) {
        for (size_t i = 0; i < COUNT(unit->spellings) && unit->spellings[i]; i++) {
            if (strlen(unit->spellings[i]) != length || strncasecmp(name, unit->spellings[i], length) != 0)
                continue;
            double scaled = number * (double)unit->scale;
            if (scaled > (double)most)
                return false;
            *value = (uint64_t)(scaled + 0.5);
            return true;
        }
    }
    return false;
}

int size_parse(const char *text, uint64_t *bytes, struct error *err)
{
    if (!quantity_parse(text, size_units, COUNT(size_units), GIB * 1024 * 1024, bytes))
        return error_set(err, EINVAL,
                         "'%.40s' is not a size: use a number with B, K, M, G or T, such as 20G, up to 1024T", text);
    return 0;
}

int duration_parse(const char *text, int64_t *duration, struct error *err)
{
    uint64_t value;
    if (!quantity_parse(text, duration_units, COUNT(duration_units), MINUTE * 60 * 24 * 3650, &value))
        return error_set(err, EINVAL,
                         "'%.40s' is not a duration: use a number with ms, s, m, h or d, such as 10s, up to 3650d",
                         text);
    *duration = (int64_t)value;
    return 0;
}

static const char *quantity_format(char text[static 32], uint64_t value, const struct unit *units, size_t count)
{
    const struct unit *unit = units + count - 1;
    while (unit > units && value < unit->scale)
        unit--;
    double number = (double)value / (double)unit->scale;
    int decimals = value % unit->scale == 0 || number >= 100 ? 0 : number >= 10 ? 1 : 2;
    snprintf(text, 32, "%.*f %s", decimals, number, unit->spellings[0]);
    return text;
}

const char *size_format(char text[static 32], uint64_t bytes)
{
    return quantity_format(text, bytes, size_units, COUNT(size_units));
}

const char *duration_format(char text[static 32], int64_t duration)
{
    return quantity_format(text, (uint64_t)duration, duration_units, COUNT(duration_units));
}
