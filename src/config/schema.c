#include "config/schema.h"

#include "base/address.h"
#include "base/clock.h"
#include "base/environment.h"
#include "base/units.h"

#include <ctype.h>
#include <errno.h>
#include <sys/stat.h>

#define MOST_EXPANDED (16 * MIB)

/* What other tools call things. */
static const char *const synonyms[][2] = {
    {"command", "cmd"},    {"environment", "env"},     {"cwd", "dir"},     {"workdir", "dir"},
    {"ttl", "stop_after"}, {"port", "address"},        {"port", "listen"}, {"proxy", "address"},
    {"health", "ready"},   {"checkEndpoint", "ready"}, {"vram", "memory"}, {"cmdStop", "stop_cmd"},
    {"preload", "start"},  {"models", "services"},     {"args", "cmd"},    {"healthcheck", "ready"},
    {"host", "listen"},    {"image", "cmd"},           {"name", "model"},
};

int schema_refuse(struct reading *reading, const struct item *item, const char *format, ...)
{
    AUTO(buffer_free) struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    reading->line = item->line;
    return error_set(reading->err, EINVAL, "%s", buffer_string(&text));
}

const char *schema_origin(struct reading *reading, const struct item *item)
{
    AUTO(buffer_free) struct buffer text = {0};
    buffer_printf(&text, "%s, line %zu: %s", reading->path, item->line, item->key);
    return arena_copy(reading->arena, buffer_span(&text));
}

static bool spells(const char *text, const char *name)
{
    for (; *name; text++, name++)
        if (tolower((unsigned char)*text) != *name && !(*name == '_' && (*text == '-' || *text == ' ')))
            return false;
    return !*text;
}

const struct key *schema_key(const struct key *keys, const char *text)
{
    while (keys->name && !spells(text, keys->name))
        keys++;
    return keys->name ? keys : NULL;
}

const struct item *schema_find(const struct item *map, const char *name)
{
    ITEMS_EACH (child, map)
        if (child->key && spells(child->key, name))
            return child;
    return NULL;
}

/* NULL if none is near, since a wild guess misleads. */
static const char *nearest(const char *text, const struct key *keys)
{
    const struct key *best = keys;
    for (const struct key *key = keys; key->name; key++) {
        for (size_t i = 0; i < COUNT(synonyms); i++)
            if (strcasecmp(text, synonyms[i][0]) == 0 && strcmp(key->name, synonyms[i][1]) == 0)
                return key->name;
        if (text_distance(text, key->name) < text_distance(text, best->name))
            best = key;
    }
    size_t distance = text_distance(text, best->name);
    /* `idle_timeout` is nearer to `idle`, and `mem` to `memory`, than their letters say. */
    for (const struct key *key = keys; key->name && distance > lesser(strlen(text) / 2, 2); key++)
        if (span_starts_like(span_of(text), key->name) || span_starts_like(span_of(key->name), text))
            return key->name;
    return distance <= greater(strlen(text) / 3, 2) ? best->name : NULL;
}

static int refuse_unknown(struct reading *reading, const struct item *item, const struct key *keys)
{
    const char *guess = nearest(item->key, keys);
    return guess ? schema_refuse(reading, item, "unknown key '%.40s': did you mean '%s'?", item->key, guess)
                 : schema_refuse(reading, item, "unknown key '%.40s': %s lists the keys", item->key,
                                 reading->manual ? reading->manual : "docs/configuration.md");
}

int schema_read(struct reading *reading, const struct item *map, const struct key *keys, void *target)
{
    if (map->kind != ITEM_MAP && !item_is_null(map))
        return schema_refuse(reading, map, "expected lines of the form 'key: value', such as '%s: ...'", keys->name);
    ITEMS_EACH (item, map) {
        if (strncmp(item->key, "x-", 2) == 0)
            continue;
        const struct key *key = schema_key(keys, item->key);
        if (!key)
            return refuse_unknown(reading, item, keys);
        if (schema_find(map, key->name) != item)
            return schema_refuse(reading, item, "%s is given twice", key->name);
        reading->line = item->line;
        if (key->read && (!reading->passed_over || key < reading->passed_over) &&
            key->read(reading, item, (char *)target + key->offset) < 0)
            return error_wrap(reading->err, "%s", key->name);
    }
    return 0;
}

int schema_map(struct reading *reading, const struct item *item)
{
    if (item->kind != ITEM_MAP && !item_is_null(item))
        return schema_refuse(reading, item, "expected lines of the form 'key: value'");
    json_auto_t *seen = json_object();
    ITEMS_EACH (child, item) {
        if (json_object_get(seen, child->key))
            return schema_refuse(reading, child, "%.60s is given twice", child->key);
        json_object_set_new(seen, child->key, json_true());
    }
    return 0;
}

const char *schema_expand(struct reading *reading, const char *text)
{
    AUTO(buffer_free) struct buffer out = {0};
    for (const char *mark, *end; (mark = strstr(text, "${env.")) && (end = strchr(mark, '}')); text = end + 1) {
        const char *start = mark + strlen("${env.");
        const char *name = arena_copy(reading->arena, (struct span){start, (size_t)(end - start)});
        const char *value = reading->stand_in ? reading->stand_in : environment_inherited(name);
        if (!value || (reading->expanded += strlen(value)) > MOST_EXPANDED) {
            error_set(reading->err, EINVAL,
                      value ? "%.60s makes it too long" : "the environment variable %.60s is not set", name);
            return NULL;
        }
        buffer_add(&out, (struct span){text, (size_t)(mark - text)});
        buffer_text(&out, value);
    }
    buffer_text(&out, text);
    return arena_copy(reading->arena, buffer_span(&out));
}

const char *schema_text(struct reading *reading, const struct item *item)
{
    reading->line = item->line;
    const char *text = schema_expand(reading, item->text), *mistake = NULL;
    if (!*item->text || item_is_null(item))
        mistake = "needs a plain value";
    else if (strstr(item->text, "${PORT}") || strstr(item->text, "${NAME}"))
        mistake = "${PORT} and ${NAME} work only in cmd, stop_cmd and env";
    else if (text && !*text)
        mistake = "its environment variable is empty";
    if (mistake)
        schema_refuse(reading, item, "%s", mistake);
    return mistake ? NULL : text;
}

bool schema_says(struct reading *reading, const struct item *item, const char *word)
{
    const char *text = schema_expand(reading, item->text);
    return text && strcasecmp(text, word) == 0;
}

int schema_count(struct reading *reading, const struct item *item, unsigned least, unsigned most, unsigned *count)
{
    const char *text = schema_text(reading, item);
    if (!text)
        return -1;
    unsigned long number = strtoul(text, NULL, 10);
    if (text[strspn(text, "0123456789")] || number < least || number > most)
        return schema_refuse(reading, item, "'%.40s' is not a whole number from %u to %u", text, least, most);
    *count = (unsigned)number;
    return 0;
}

int read_text(struct reading *reading, const struct item *item, void *field)
{
    return (*(const char **)field = schema_text(reading, item)) ? 0 : -1;
}

int read_flag(struct reading *reading, const struct item *item, void *field)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on"};
    const char *text = schema_text(reading, item);
    for (size_t i = 0; text && i < COUNT(words); i++) {
        *(bool *)field = i % 2;
        if (strcasecmp(text, words[i]) == 0)
            return 0;
    }
    return text ? schema_refuse(reading, item, "'%.40s' is neither true nor false", text) : -1;
}

int read_size(struct reading *reading, const struct item *item, void *field)
{
    const char *text = schema_text(reading, item);
    return text ? size_parse(text, field, reading->err) : -1;
}

int read_duration(struct reading *reading, const struct item *item, void *field)
{
    const char *text = schema_text(reading, item);
    return text ? duration_parse(text, field, reading->err) : -1;
}

int read_timeout(struct reading *reading, const struct item *item, void *field)
{
    if (read_duration(reading, item, field) < 0)
        return -1;
    return *(int64_t *)field ? 0 : schema_refuse(reading, item, "must be longer than 0");
}

int read_deadline(struct reading *reading, const struct item *item, void *field)
{
    *(int64_t *)field = NEVER;
    if (schema_says(reading, item, "never") || schema_says(reading, item, "none"))
        return 0;
    if (read_duration(reading, item, field) < 0)
        return -1;
    return *(int64_t *)field ? 0 : schema_refuse(reading, item, "must be longer than 0, or never");
}

int read_address(struct reading *reading, const struct item *item, void *field)
{
    const char *text = schema_text(reading, item);
    return text ? address_parse(text, field, reading->err) : -1;
}

int read_words(struct reading *reading, const struct item *item, void *field)
{
    struct words words = {0};
    if (item->kind != ITEM_LIST && !item_is_null(item)) {
        const char *text = schema_text(reading, item);
        if (!text)
            return -1;
        for (struct span rest = span_of(text), word; rest.size;)
            if ((word = span_trim(span_take(&rest, ','))).size)
                words_add(&words, reading->arena, word);
    }
    ITEMS_EACH (child, item) {
        const char *text = schema_text(reading, child);
        if (!text)
            return -1;
        words_add(&words, reading->arena, span_of(text));
    }
    *(struct words *)field = words;
    return 0;
}

int read_file(struct reading *reading, const struct item *item, void *field)
{
    const char *text = schema_text(reading, item);
    if (!text)
        return -1;
    AUTO(buffer_free) struct buffer path = {0};
    const char *home = span_starts(span_of(text), "~/") ? getenv("HOME") : NULL;
    buffer_printf(&path, "%s%s", home ? home : "", text + (home != NULL));
    *(const char **)field = arena_copy(reading->arena, buffer_span(&path));
    return 0;
}

int read_folder(struct reading *reading, const struct item *item, void *field)
{
    struct stat folder;
    const char **path = field;
    if (read_file(reading, item, field) < 0)
        return -1;
    if (stat(*path, &folder) < 0 || !S_ISDIR(folder.st_mode))
        return schema_refuse(reading, item, "'%.200s' is not a folder", *path);
    return 0;
}
