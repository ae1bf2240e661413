#include "import/stops.h"

#include "base/engine.h"
#include "base/json.h"

#include <ctype.h>

#define NAME_OPTION "--name="

/* The word that ends in the container's name, or NULL. */
static const char **name_word(const struct model *model)
{
    const struct words *words = &model->cmd.words;
    if (model->left_out || !engine_prefix(words))
        return NULL;
    for (size_t i = engine_options(words), image = engine_image(words); i < lesser(image, words->count); i++) {
        if (span_starts(span_of(words->items[i]), NAME_OPTION))
            return &words->items[i];
        if (strcmp(words->items[i], "--name") == 0 && i + 1 < words->count)
            return &words->items[i + 1];
    }
    return NULL;
}

static const char *name_in(const char *word)
{
    return word + (span_starts(span_of(word), NAME_OPTION) ? strlen(NAME_OPTION) : 0);
}

static const char *fresh_name(struct draft *draft, json_t *users, const char *name, const char *model)
{
    char *suffix = arena_copy(draft->reading.arena, span_of(model));
    for (char *c = suffix; *c; c++)
        *c = (char)(isalnum((unsigned char)*c) || *c == '.' || *c == '_' ? *c : '-');
    const char *fresh = draft_print(draft, "%s-%s", name, suffix);
    for (uint64_t number = json_object_size(users); json_object_get(users, fresh); number++)
        fresh = draft_print(draft, "%s-%s-%ju", name, suffix, (uintmax_t)number);
    tally(users, fresh);
    return fresh;
}

static void rename_container(struct draft *draft, struct model *model, json_t *users)
{
    const char **word = name_word(model), *name = word ? name_in(*word) : NULL;
    const struct words *stop = &model->stop.words;
    /* Each has a port of its own. */
    if (!name || json_count(users, name) < 2 || strstr(name, "${PORT}"))
        return;
    size_t mentions = 0, place = 0;
    for (size_t i = 1; i < stop->count; i++) {
        if (strcmp(stop->items[i], name) == 0) {
            place = i;
            mentions++;
        }
    }
    if (stop->count && mentions != 1) {
        draft_note(draft, model, model_item(model, "cmd"),
                   "edit it and stop_cmd: other containers are named '%.60s' too, and all now stay alive", name);
        return;
    }
    const char *fresh = fresh_name(draft, users, name, model->source->key);
    *word = draft_print(draft, "%.*s%s", (int)(name - *word), *word, fresh);
    if (mentions)
        stop->items[place] = fresh;
    draft_note(draft, model, model_item(model, "cmd"),
               "the container '%.60s' has become '%.100s', since others need the name at the same time", name, fresh);
}

static void drop_restart(struct draft *draft, struct model *model)
{
    const struct words *words = &model->cmd.words;
    const char *option = engine_unfollowable(words);
    if (!option || !span_starts(span_of(option), "--restart"))
        return;
    size_t index = 0;
    while (words->items[index] != option)
        index++;
    command_remove(&model->cmd, draft->reading.arena, index);
    if (!strchr(option, '=') && index < words->count)
        command_remove(&model->cmd, draft->reading.arena, index);
    draft_note(draft, model, model_item(model, "cmd"), "--restart is left out: gpudoze itself restarts what crashes");
}

/* NULL if there is none, or if it is sure to mean this server alone. */
static const char *general_stop(struct draft *draft, const struct model *model)
{
    const char *text = command_join(&model->stop, draft->reading.arena);
    return model->left_out || !model->stop.words.count || strstr(text, "${PID}") || strstr(text, "${PORT}") ? NULL
                                                                                                            : text;
}

void stops_separate(struct draft *draft)
{
    json_auto_t *names = json_object(), *stops = json_object();
    struct model *first = draft->models, *end = first + draft->model_count;
    for (const struct model *model = first; model < end; model++)
        if (name_word(model))
            tally(names, name_in(*name_word(model)));
    for (struct model *model = first; model < end; model++) {
        drop_restart(draft, model);
        rename_container(draft, model, names);
        if (general_stop(draft, model))
            tally(stops, general_stop(draft, model));
    }
    for (const struct model *model = first; model < end; model++)
        if (general_stop(draft, model) && json_count(stops, general_stop(draft, model)) > 1)
            draft_note(draft, model, model_item(model, "cmdStop"),
                       "edit or remove stop_cmd: other models have the same, so it may stop their servers too");
}
