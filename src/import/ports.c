#include "import/ports.h"

#include "base/engine.h"
#include "base/json.h"
#include "config/serving.h"

#include <ctype.h>

enum role { ROLE_NONE, ROLE_LISTENS, ROLE_PUBLISHES, ROLES };

/* The places in a command that have the number, for one role. */
struct places {
    size_t count;
    const char **word; /* of the last */
    const char *at;
};

static bool is_part_of_name(char c)
{
    return isalnum((unsigned char)c) || c == '.' || c == '_' || c == '-';
}

static const char *find_number(const char *word, const char *from, const char *number)
{
    for (; (from = strstr(from, number)); from++)
        if ((from == word || !is_part_of_name(from[-1])) && !is_part_of_name(from[strlen(number)]))
            return from;
    return NULL;
}

static const char *token_start(const char *word, const char *end)
{
    for (size_t left = 256; left && end > word && !strchr("= \t\n", end[-1]); left--)
        end--;
    return end;
}

/* Judged by the option or the variable whose value has the number. The word may be a whole script. */
static enum role role_of(const char *previous, const char *word, const char *at, const char *after)
{
    const char *value = token_start(word, at), *name = value > word ? token_start(word, value - 1) : NULL;
    struct span option =
        name ? (struct span){name, (size_t)(value - 1 - name)} : (struct span){previous, strnlen(previous, 256)};
    if (span_is(option, "-p") || span_is(option, "--publish"))
        return *after == ':' ? ROLE_PUBLISHES : at == value ? ROLE_LISTENS : ROLE_NONE;
    bool has_host = span_has_like(option, "listen") || span_has_like(option, "bind") || span_has_like(option, "host") ||
                    span_has_like(option, "addr");
    return (at == value ? has_host || span_has_like(option, "port") : has_host && at[-1] == ':') ? ROLE_LISTENS
                                                                                                 : ROLE_NONE;
}

static void survey(const struct words *words, const char *number, struct places places[static ROLES])
{
    for (size_t i = 0; i < words->count; i++) {
        const char *word = words->items[i];
        for (const char *at = word; (at = find_number(word, at, number)); at++) {
            struct places *same = &places[role_of(i ? words->items[i - 1] : "", word, at, at + strlen(number))];
            *same = (struct places){same->count + 1, &words->items[i], at};
        }
    }
}

static const char *replace_all(struct draft *draft, const char *word, const char *number)
{
    AUTO(buffer_free) struct buffer out = {0};
    const char *rest = word;
    for (const char *at; (at = find_number(word, rest, number)); rest = at + strlen(number))
        buffer_printf(&out, "%.*s${PORT}", (int)(at - rest), rest);
    return draft_print(draft, "%s%s", buffer_string(&out), rest);
}

static bool has_option(const struct words *words, const char *start)
{
    for (size_t i = 0; i < words->count; i++)
        if (span_starts(span_of(words->items[i]), start))
            return true;
    return false;
}

static bool give_port(struct draft *draft, struct model *model, const char *number)
{
    const struct words *words = &model->cmd.words;
    const char *program = words->count ? basename(words->items[0]) : "";
    struct places places[ROLES] = {0};
    survey(words, number, places);
    survey(&model->env, number, places);
    /* Within a container the port can stay, unless it has the host's network. */
    bool published = places[ROLE_PUBLISHES].count || (engine_prefix(words) && !has_option(words, "--net"));
    const struct places *place = &places[published ? ROLE_PUBLISHES : ROLE_LISTENS];
    if (place->count == 1) {
        *place->word = draft_print(draft, "%.*s${PORT}%s", (int)(place->at - *place->word), *place->word,
                                   place->at + strlen(number));
    } else if ((strcmp(program, "llama-server") == 0 || strcmp(program, "vllm") == 0) && !has_option(words, "--port")) {
        command_append(&model->cmd, draft->reading.arena, "--port");
        command_append(&model->cmd, draft->reading.arena, "${PORT}");
    } else {
        return false;
    }
    for (size_t i = 0; i < model->stop.words.count; i++)
        model->stop.words.items[i] = replace_all(draft, model->stop.words.items[i], number);
    return true;
}

struct use {
    const char *name;    /* the same however the address is spelt; NULL if the model has none */
    unsigned local_port; /* 0 if it is not known to be on this machine */
};

static struct use use_of(struct draft *draft, struct model *model)
{
    struct address address;
    if (model->left_out || !model->address)
        return (struct use){0};
    if (read_address(&draft->reading, &(struct item){.text = model->address}, &address) < 0) {
        draft_leave_out(draft, model, model_item(model, "proxy"));
        return (struct use){0};
    }
    if (strstr(model->address, "${"))
        return (struct use){model->address, 0};
    address = address_reached(&address);
    return (struct use){draft_print(draft, "%s", address_text(&address)),
                        address_is_loopback(&address) ? address_port(&address) : 0};
}

static void separate(struct draft *draft, struct model *model, struct use use, bool shared, json_t *kept)
{
    const struct item *proxy = model_item(model, "proxy");
    if (shared && use.local_port && give_port(draft, model, draft_print(draft, "%u", use.local_port))) {
        draft_note(draft, model, proxy, "port %u has become ${PORT}, since others need it at the same time",
                   use.local_port);
        model->address = NULL;
    } else if (json_object_get(kept, use.name)) {
        draft_note(draft, model, proxy, "left out, since %.60s has this address, and both now stay alive",
                   json_text(kept, use.name));
        model->address = NULL;
    } else {
        json_object_set_new(kept, use.name, json_string(model->source->key));
    }
}

static const char *loopback_name(struct draft *draft, unsigned port)
{
    struct address address = address_loopback(port);
    return draft_print(draft, "%s", address_text(&address));
}

void ports_separate(struct draft *draft)
{
    json_auto_t *users = json_object(), *kept = json_object();
    struct use *uses = arena_allocate(draft->reading.arena, draft->model_count, sizeof *uses);
    tally(users, loopback_name(draft, DEFAULT_PORT));
    for (size_t i = 0; i < draft->model_count; i++)
        if ((uses[i] = use_of(draft, &draft->models[i])).name)
            tally(users, uses[i].name);
    for (size_t i = 0; i < draft->model_count; i++)
        if (uses[i].name)
            separate(draft, &draft->models[i], uses[i], json_count(users, uses[i].name) > 1, kept);
    for (draft->port = DEFAULT_PORT; json_object_get(kept, loopback_name(draft, draft->port));)
        draft->port++;
    for (size_t i = 0; i < draft->model_count; i++)
        if (draft->port != DEFAULT_PORT && uses[i].local_port == DEFAULT_PORT && draft->models[i].address)
            draft_note(draft, &draft->models[i], model_item(&draft->models[i], "proxy"),
                       "it keeps port %u, so the gateway listens on %u", DEFAULT_PORT, draft->port);
}
