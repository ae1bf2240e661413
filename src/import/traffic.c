#include "import/traffic.h"

#include "config/serving.h"

static bool mentions_port(const struct item *item)
{
    ITEMS_EACH (child, item)
        if (mentions_port(child))
            return true;
    return strstr(item->text, "${PORT}");
}

static bool is_constant(struct draft *draft, const struct model *model, const struct item *item)
{
    if (mentions_port(item))
        draft_note(draft, model, item, "left out, since ${PORT} changes at each start");
    return !mentions_port(item);
}

/* Returns whether the name is now this model's. */
static bool claim(struct draft *draft, const struct model *model, const struct item *source, const char *name)
{
    const json_t *index = json_object_get(draft->names, name);
    const struct model *owner = index ? &draft->models[json_integer_value(index)] : model;
    if (owner != model) {
        draft_note(draft, model, source, "'%.60s' is left out, since it already means %.60s", name, owner->source->key);
        return false;
    }
    if (serving_check_name(&draft->reading, source, name) < 0) {
        draft_note(draft, model, source, "left out: %s", draft->reading.err->text);
        return false;
    }
    json_object_set_new(draft->names, name, json_integer(model - draft->models));
    return true;
}

int carry_aliases(struct draft *draft, struct model *model, const struct item *item)
{
    ITEMS_EACH (alias, item) {
        const struct item *name = alias->kind == ITEM_MAP ? item_find(alias, "id") : alias;
        if (!name || name->kind != ITEM_SCALAR)
            return schema_refuse(&draft->reading, alias, "expected a name, or 'id: NAME'");
        if (claim(draft, model, item, name->text))
            words_add(&model->aliases, draft->reading.arena, span_of(name->text));
        ITEMS_EACH (detail, alias)
            if (detail != name)
                draft_note(draft, model, detail, "left out: the alias '%.60s' is listed as its service is", name->text);
    }
    return 0;
}

int carry_label(struct draft *draft, struct model *model, const struct item *item)
{
    if (is_constant(draft, model, item))
        draft_add(draft, &model->info, item->key, TEXT(item->text));
    return 0;
}

/* Under meta.llamaswap, where clients of llama-swap's /v1/models look for it. */
int carry_metadata(struct draft *draft, struct model *model, const struct item *item)
{
    struct item kept = EMPTY_MAP, meta = EMPTY_MAP;
    ITEMS_EACH (child, item)
        if (is_constant(draft, model, child))
            draft_add(draft, &kept, child->key, *child);
    draft_add(draft, &meta, "llamaswap", kept);
    if (kept.count)
        draft_add(draft, &model->info, "meta", meta);
    return 0;
}

int carry_unlisted(struct draft *draft, struct model *model, const struct item *item)
{
    bool unlisted = false;
    if (has_variable(item->text))
        draft_note(draft, model, item, "left out: write 'listed', with a variable that says the opposite");
    else if (read_flag(&draft->reading, item, &unlisted) < 0)
        return -1;
    if (unlisted)
        draft_set(draft, model, item, "listed", PLAIN("false"));
    return 0;
}

int carry_model_name(struct draft *draft, struct model *model, const struct item *item)
{
    draft_set(draft, model, item, "model", TEXT(item->text));
    return 0;
}

/* To llama-swap's filters a key is a path, and `model` is out of reach. */
static bool is_filtered(struct draft *draft, const struct model *model, const struct item *source, const char *key)
{
    if (strpbrk(key, ".*?\\"))
        draft_note(draft, model, source, "'%.60s' is left out: only whole top-level keys can be set or stripped", key);
    return *key && !strpbrk(key, ".*?\\") && strcmp(key, "model") != 0;
}

int carry_strip_params(struct draft *draft, struct model *model, const struct item *item)
{
    struct words keys = {0};
    /* Of the key's two spellings, the newer one wins. */
    const struct item *newer = item_find(item_find(model->source, "filters"), "stripParams");
    if (newer && *newer->text && !item_is_null(newer) && strcmp(item->key, newer->key) != 0)
        return 0;
    for (struct span rest = span_of(item->text); rest.size;) {
        const char *key = arena_copy(draft->reading.arena, span_trim(span_take(&rest, ',')));
        if (is_filtered(draft, model, item, key))
            words_add(&keys, draft->reading.arena, span_of(key));
    }
    if (keys.count)
        draft_set(draft, model, item, "strip_params", draft_list(draft, &keys));
    return 0;
}

static struct item params_of(struct draft *draft, const struct model *model, const struct item *map)
{
    struct item params = EMPTY_MAP;
    ITEMS_EACH (child, map)
        if (is_filtered(draft, model, &(struct item){.line = child->line, .key = map->key}, child->key) &&
            is_constant(draft, model, child))
            draft_add(draft, &params, child->key, *child);
    return params;
}

int carry_set_params(struct draft *draft, struct model *model, const struct item *item)
{
    struct item params = params_of(draft, model, item);
    if (params.count)
        draft_set(draft, model, item, "set_params", params);
    return 0;
}

int carry_params_by_name(struct draft *draft, struct model *model, const struct item *item)
{
    ITEMS_EACH (child, item) {
        struct item name;
        if (schema_map(&draft->reading, child) < 0 ||
            macros_expand(&draft->reading, &draft->macros, &(struct item){.line = child->line, .text = child->key},
                          &name) < 0)
            return -1;
        if (claim(draft, model, child, name.text))
            draft_add(draft, &model->variants, name.text, params_of(draft, model, child));
    }
    return schema_map(&draft->reading, &model->variants);
}
