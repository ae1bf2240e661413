#include "import/import.h"

#include "config/serving.h"
#include "import/emit.h"
#include "import/globals.h"
#include "import/model.h"
#include "import/ports.h"
#include "import/stops.h"

static void draft_free(struct draft *draft)
{
    macros_free(&draft->macros);
    json_decref(draft->names);
    buffer_free(&draft->notes);
}

static int read_models(struct draft *draft, const struct item *models)
{
    if (schema_map(&draft->reading, models) < 0)
        return -1;
    if (models->count > MOST_SERVICES)
        return schema_refuse(&draft->reading, models, "there are more than %d, which is the limit", MOST_SERVICES);
    draft->model_count = models->count;
    draft->models = arena_allocate(draft->reading.arena, models->count, sizeof *draft->models);
    /* A model's own name comes before any alias. */
    for (size_t i = 0; i < models->count; i++) {
        draft->models[i].source = &models->items[i];
        json_object_set_new(draft->names, models->items[i].key, json_integer((json_int_t)i));
    }
    for (size_t i = 0; i < models->count; i++)
        if (model_read(draft, &draft->models[i]) < 0)
            return error_wrap(draft->reading.err, "%.60s", models->items[i].key);
    return 0;
}

static int read_root(struct draft *draft, const struct item *root)
{
    const struct item *models = item_find(root, "models");
    if (!models)
        return schema_refuse(&draft->reading, root, "there is no key 'models', so this is %s",
                             schema_find(root, "services") ? "a gpudoze configuration already"
                                                           : "no llama-swap configuration");
    if (globals_read(draft, root) < 0)
        return -1;
    return read_models(draft, models) < 0 ? error_wrap(draft->reading.err, "models") : 0;
}

static struct item config_of(struct draft *draft)
{
    struct item config = EMPTY_MAP, services = EMPTY_MAP;
    for (size_t i = 0; i < draft->model_count; i++)
        model_write(draft, &draft->models[i], &services);
    draft_add(draft, &config, "listen", TEXT(draft_print(draft, "127.0.0.1:%u", draft->port)));
    if (draft->api_keys.count)
        draft_add(draft, &config, "api_keys", draft->api_keys);
    draft_add(draft, &config, "defaults", draft->defaults);
    draft_add(draft, &config, "services", services);
    return config;
}

static int by_line(const void *a, const void *b)
{
    const struct note *first = a, *second = b;
    return first->line != second->line ? (first->line > second->line ? 1 : -1) : strcmp(first->text, second->text);
}

static int write_text(struct draft *draft, struct import *import)
{
    struct reading *reading = &draft->reading;
    AUTO(buffer_free) struct buffer text = {0};
    emit_comment(draft_print(draft, "Converted by 'gpudoze import' from %s.%s", reading->path,
                             import->note_count ? " What differs from that file:" : ""),
                 &text);
    for (size_t i = 0; i < import->note_count; i++)
        emit_comment(draft_print(draft, "  %s", import->notes[i].text), &text);
    buffer_text(&text, "\n# Only this machine can connect. For the network too, write 0.0.0.0 for 127.0.0.1.\n");
    if (emit_config(&import->config, &text, reading->err) < 0)
        return -1;
    import->yaml = arena_copy(reading->arena, buffer_span(&text));
    /* With macros and aliases written out, it may have outgrown the limits of a file. */
    return document_parse("the result", buffer_span(&text), reading->arena, &(struct item){0}, reading->err);
}

int import_read(const char *path, struct arena *arena, struct import *import, struct error *err)
{
    /* To the reader, 1 is a number, a port, a host and a key. */
    AUTO(draft_free)
    struct draft draft = {
        .reading = {path, arena, .stand_in = "1", .err = err}, .defaults = EMPTY_MAP, .names = json_object()};
    struct item root;
    if (document_read(path, arena, &root, err) < 0)
        return -1;
    if (read_root(&draft, &root) < 0)
        return error_wrap(err, "%s, line %zu", path, draft.reading.line);
    globals_preload(&draft);
    ports_separate(&draft);
    stops_separate(&draft);

    struct import result = {.config = config_of(&draft)};
    struct note *notes = (void *)arena_copy(arena, buffer_span(&draft.notes));
    result.note_count = BUFFER_COUNT(&draft.notes, struct note);
    result.notes = notes;
    qsort(notes, result.note_count, sizeof *notes, by_line);
    if (write_text(&draft, &result) < 0)
        return error_wrap(err, "%s", path);
    *import = result;
    return 0;
}
