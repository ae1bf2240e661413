#include "import/macros.h"

#include "import/command.h"

#include <ctype.h>

#define LONGEST_NAME 63
#define DEEPEST 100
#define MOST_WORK (4 * MIB)

struct expansion {
    struct reading *reading;
    struct macros *macros;
    const struct item *item;
    bool is_command, has_pid;
};

int scope_read(struct reading *reading, const struct item *owner, struct scope *scope)
{
    json_decref(scope->index);
    *scope = (struct scope){item_find(owner, "macros"), json_object()};
    if (!scope->map)
        return 0;
    if (schema_map(reading, scope->map) < 0)
        return error_wrap(reading->err, "macros");
    ITEMS_EACH (macro, scope->map) {
        if (macro->kind != ITEM_SCALAR)
            return schema_refuse(reading, macro, "macros: %.60s: needs a plain value", macro->key);
        json_object_set_new(scope->index, macro->key, json_integer(macro - scope->map->items));
    }
    return 0;
}

void macros_free(struct macros *macros)
{
    json_decref(macros->global.index);
    json_decref(macros->local.index);
}

static const struct item *scope_find(const struct scope *scope, const char *name)
{
    const json_t *place = json_object_get(scope->index, name);
    return place ? &scope->map->items[json_integer_value(place)] : NULL;
}

static const struct item *macro_find(const struct macros *macros, const char *name)
{
    const struct item *local = scope_find(&macros->local, name);
    return local ? local : scope_find(&macros->global, name);
}

/* If the text ends in ${name}, gives the name and returns the length of it all. Otherwise 0. */
static size_t ending_mark(struct span text, char name[static LONGEST_NAME + 1])
{
    if (!text.size || text.bytes[text.size - 1] != '}')
        return 0;
    const char *end = text.bytes + text.size - 1, *start = end;
    while (start > text.bytes && end - start < LONGEST_NAME &&
           (isalnum((unsigned char)start[-1]) || start[-1] == '_' || start[-1] == '-'))
        start--;
    if (start == end || start - text.bytes < 2 || start[-2] != '$' || start[-1] != '{')
        return 0;
    snprintf(name, LONGEST_NAME + 1, "%.*s", (int)(end - start), start);
    return strlen(name) + strlen("${}");
}

static int write_out(const struct expansion *job, struct span text, unsigned depth, struct buffer *out);

/* Looking back from each closing brace, it also finds a name that is made from another macro, as in ${size_${kind}}. */
static int replace_ending(const struct expansion *job, unsigned depth, struct buffer *out)
{
    char name[LONGEST_NAME + 1];
    size_t length = ending_mark(buffer_span(out), name);
    if (!length || strcmp(name, "PORT") == 0 || (job->has_pid && strcmp(name, "PID") == 0))
        return 0;
    const struct item *macro = macro_find(job->macros, name);
    const char *value = macro ? macro->text : strcmp(name, "MODEL_ID") == 0 ? job->macros->model : NULL;
    if (!value)
        return schema_refuse(job->reading, job->item, "there is no macro ${%s}; for a variable write ${env.%s}", name,
                             name);
    if (depth == DEEPEST)
        return schema_refuse(job->reading, macro ? macro : job->item,
                             "the macro ${%s} contains itself, or is nested more than %d deep", name, DEEPEST);
    out->size -= length;
    return write_out(job, span_of(value), depth + 1, out);
}

static int write_out(const struct expansion *job, struct span text, unsigned depth, struct buffer *out)
{
    if ((job->macros->work += text.size) > MOST_WORK)
        return schema_refuse(job->reading, job->item, "with its macros written out, the file is too large");
    for (size_t i = 0; i < text.size; i++) {
        *buffer_extend(out, 1) = text.bytes[i];
        if (replace_ending(job, depth, out) < 0)
            return -1;
    }
    return 0;
}

static bool stays_plain(const struct macros *macros, const struct item *item, const char *expanded)
{
    char name[LONGEST_NAME + 1];
    for (const struct item *macro; *item->text && ending_mark(span_of(item->text), name) == strlen(item->text) &&
                                   strcmp(item->text, expanded) != 0 && (macro = macro_find(macros, name));)
        item = macro;
    return item->plain && strcmp(item->text, expanded) == 0;
}

static int expand_item(struct expansion *job, const struct item *item, struct item *copy)
{
    AUTO(buffer_free) struct buffer out = {0};
    struct item *children = arena_allocate(job->reading->arena, item->count, sizeof *children);
    job->item = item;
    for (const char *line = item->text, *next; *line; line = next) {
        next = strchrnul(line, '\n');
        next += *next != '\0';
        struct span span = {line, (size_t)(next - line)};
        if (job->is_command && line_is_comment(span))
            buffer_add(&out, span);
        else if (write_out(job, span, 0, &out) < 0)
            return -1;
    }
    *copy = *item;
    copy->text = arena_copy(job->reading->arena, buffer_span(&out));
    copy->plain = stays_plain(job->macros, item, copy->text);
    copy->items = children;
    for (size_t i = 0; i < item->count; i++)
        if (expand_item(job, &item->items[i], &children[i]) < 0)
            return -1;
    return 0;
}

int macros_expand(struct reading *reading, struct macros *macros, const struct item *item, struct item *copy)
{
    bool stops = item->key && strcmp(item->key, "cmdStop") == 0, starts = item->key && strcmp(item->key, "cmd") == 0;
    return expand_item(&(struct expansion){reading, macros, item, starts || stops, stops}, item, copy);
}
