#include "config/traffic.h"

#include "base/clock.h"
#include "base/json.h"
#include "gateway/settings.h"

#define LARGEST_BATCH 4096

int read_amount(struct reading *reading, const struct item *item, void *field)
{
    return schema_count(reading, item, 1, 1000000, field);
}

static int read_path(struct reading *reading, const struct item *item, void *field)
{
    const char *text = schema_text(reading, item);
    if (!text)
        return -1;
    bool sound = *text == '/' && strlen(text) < 2 * KIB;
    for (const char *c = text; *c; c++)
        sound &= *c > ' ' && *c < 0x7f;
    if (!sound)
        return schema_refuse(reading, item, "'%.80s' is not a path, such as /health", text);
    *(const char **)field = text;
    return 0;
}

int read_ready(struct reading *reading, const struct item *item, void *field)
{
    *(const char **)field = "";
    return schema_says(reading, item, "none") || schema_says(reading, item, "tcp") ? 0
                                                                                   : read_path(reading, item, field);
}

int read_patterns(struct reading *reading, const struct item *item, void *field)
{
    struct words *patterns = field;
    if (read_words(reading, item, patterns) < 0)
        return -1;
    for (size_t i = 0; i < patterns->count; i++)
        if (!strchr("/*", *patterns->items[i]))
            return schema_refuse(reading, item, "'%.80s' matches no path: begin it with / or *", patterns->items[i]);
    return 0;
}

/* A copy with each ${env.NAME} replaced. */
static int expand_tree(struct reading *reading, const struct item *item, struct item *copy)
{
    struct item *children = arena_allocate(reading->arena, item->count, sizeof *children);
    *copy = *item;
    copy->items = children;
    reading->line = item->line;
    if (!(copy->text = schema_expand(reading, item->text)) || (item->kind == ITEM_MAP && schema_map(reading, item) < 0))
        return -1;
    for (size_t i = 0; i < item->count; i++)
        if (expand_tree(reading, &item->items[i], &children[i]) < 0)
            return -1;
    return 0;
}

static int write_json(struct reading *reading, const struct item *item, struct buffer *text)
{
    struct item expanded;
    if (expand_tree(reading, item, &expanded) < 0)
        return -1;
    json_auto_t *json = item_json(&expanded);
    json_write(json, text);
    return 0;
}

int read_info(struct reading *reading, const struct item *item, void *field)
{
    AUTO(buffer_free) struct buffer text = {0};
    if (schema_map(reading, item) < 0 || write_json(reading, item, &text) < 0)
        return -1;
    *(const char **)field = item->count ? arena_copy(reading->arena, buffer_span(&text)) : NULL;
    return 0;
}

int read_params(struct reading *reading, const struct item *item, void *field)
{
    struct params params = {0};
    if (schema_map(reading, item) < 0)
        return -1;
    ITEMS_EACH (child, item) {
        AUTO(buffer_free) struct buffer text = {0};
        if (strcmp(child->key, "model") == 0)
            return schema_refuse(reading, child, "to set model, use the service's own key 'model'");
        if (write_json(reading, &(struct item){.kind = ITEM_MAP, .text = "", .count = 1, .items = child}, &text) < 0)
            return -1;
        words_add(&params.keys, reading->arena, span_of(child->key));
        words_add(&params.members, reading->arena, (struct span){text.bytes + 1, text.size - 2});
    }
    *(struct params *)field = params;
    return 0;
}

int read_variants(struct reading *reading, const struct item *item, void *field)
{
    struct variants *variants = field;
    if (schema_map(reading, item) < 0)
        return -1;
    *variants = (struct variants){item->count, arena_allocate(reading->arena, item->count, sizeof(struct variant))};
    for (size_t i = 0; i < item->count; i++) {
        variants->items[i].name = item->items[i].key;
        if (read_params(reading, &item->items[i], &variants->items[i].params) < 0)
            return error_wrap(reading->err, "%.60s", item->items[i].key);
    }
    return 0;
}

static int read_batch_size(struct reading *reading, const struct item *item, void *field)
{
    return schema_count(reading, item, 1, LARGEST_BATCH, field);
}

int read_batch(struct reading *reading, const struct item *item, void *field)
{
    static const struct key keys[] = {{"max_size", read_batch_size, offsetof(struct batch_settings, max_size)},
                                      {"max_wait", read_duration, offsetof(struct batch_settings, max_wait)},
                                      {"path", read_path, offsetof(struct batch_settings, path)},
                                      {"input", read_text, offsetof(struct batch_settings, input)},
                                      {"output", read_text, offsetof(struct batch_settings, output)},
                                      {0}};
    struct batch_settings *batch = field;
    bool wanted = true;
    if (!batch->max_size)
        *batch = (struct batch_settings){32, 2 * MILLISECOND, NULL, "input", "data"};
    if (item->kind == ITEM_SCALAR && *item->text >= '1' && *item->text <= '9')
        return read_batch_size(reading, item, &batch->max_size);
    if (schema_says(reading, item, "none"))
        wanted = false;
    else if (item->kind == ITEM_SCALAR ? read_flag(reading, item, &wanted) : schema_read(reading, item, keys, batch))
        return -1;
    batch->max_size *= wanted;
    return 0;
}
