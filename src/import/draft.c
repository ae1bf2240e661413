#include "import/draft.h"

#include "base/json.h"
#include "config/service.h"

bool draft_is_overfull(const struct draft *draft)
{
    /* No comment is shorter than a note's own bytes. */
    return draft->notes.size > DOCUMENT_LARGEST;
}

void draft_note(struct draft *draft, const struct model *model, const struct item *item, const char *format, ...)
{
    if (draft_is_overfull(draft))
        return;
    AUTO(buffer_free) struct buffer reason = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&reason, format, arguments);
    va_end(arguments);
    struct note note = {item->line, model ? model->source->key : NULL, item->key,
                        arena_copy(draft->reading.arena, buffer_span(&reason)), NULL};
    bool within = model && item != model->source;
    /* For its care to make one harmless line. */
    struct error line;
    error_set(&line, 0, "line %zu: %.60s%s%.60s: %s", note.line, within ? note.model : "", within ? ": " : "", note.key,
              note.reason);
    note.text = arena_copy(draft->reading.arena, span_of(line.text));
    *BUFFER_PUSH(&draft->notes, struct note) = note;
}

const struct item *model_item(const struct model *model, const char *key)
{
    const struct item *item = item_find(model->source, key);
    return item ? item : model->source;
}

void draft_leave_out(struct draft *draft, struct model *model, const struct item *item)
{
    model->left_out = true;
    draft_note(draft, model, item, "the model is left out: %s", draft->reading.err->text);
}

bool draft_accepts(struct draft *draft, const struct model *model, const struct item *source, const char *key,
                   struct item value)
{
    struct service_settings service = service_defaults;
    const struct key *ours = schema_key(service_keys, key);
    if (ours->read(&draft->reading, &value, (char *)&service + ours->offset) == 0)
        return true;
    draft_note(draft, model, source, "left out: %s", draft->reading.err->text);
    return false;
}

void draft_set(struct draft *draft, struct model *model, const struct item *source, const char *key, struct item value)
{
    if (draft_accepts(draft, model, source, key, value))
        draft_add(draft, model ? &model->others : &draft->defaults, key, value);
}

void draft_add(struct draft *draft, struct item *parent, const char *key, struct item child)
{
    struct item *items = arena_grow(draft->reading.arena, (void *)parent->items, parent->count, sizeof child);
    child.key = key;
    items[parent->count++] = child;
    parent->items = items;
}

struct item draft_list(struct draft *draft, const struct words *words)
{
    struct item list = EMPTY_LIST;
    for (size_t i = 0; i < words->count; i++)
        draft_add(draft, &list, NULL, TEXT(words->items[i]));
    return list;
}

void tally(json_t *counts, const char *key)
{
    json_object_set_new(counts, key, json_integer((json_int_t)json_count(counts, key) + 1));
}
