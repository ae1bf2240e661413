#include "import/model.h"

#include "base/engine.h"
#include "config/serving.h"
#include "import/traffic.h"

#include <errno.h>

/* llama-swap splits a variable's value into words. After an option, it is most likely one. */
static bool may_be_several(const struct words *words, size_t index)
{
    const char *word = words->items[index];
    return span_starts(span_of(word), "${env.") && strcspn(word, "}") + 1 == strlen(word) &&
           (!index || *words->items[index - 1] != '-');
}

static void check_words(struct draft *draft, const struct model *model, const struct item *item,
                        const struct words *words)
{
    for (size_t i = 0; i < words->count; i++) {
        const char *word = words->items[i];
        if (may_be_several(words, i))
            draft_note(draft, model, item, "%.60s is now one word: if it has none or several, write them out", word);
        else if (strcmp(word, "#") == 0)
            draft_note(draft, model, item,
                       "a # within a line is an argument, as in llama-swap: give a comment its own line");
        else if (strstr(word, NO_BREAK_SPACE))
            draft_note(draft, model, item, "a no-break space does not part words, as in llama-swap: type it again");
    }
}

static int carry_command(struct draft *draft, struct model *model, const struct item *item)
{
    struct command *command = strcmp(item->key, "cmd") == 0 ? &model->cmd : &model->stop;
    *command = command_split(item->text, draft->reading.arena);
    check_words(draft, model, item, &command->words);
    return 0;
}

static int carry_env(struct draft *draft, struct model *model, const struct item *item)
{
    ITEMS_EACH (child, item)
        if (draft_accepts(draft, model, &(struct item){.line = child->line, .key = item->key}, "env",
                          (struct item){.kind = ITEM_LIST, .text = "", .count = 1, .items = child}))
            words_add(&model->env, draft->reading.arena, span_of(child->text));
    return 0;
}

static bool is_this_machine(struct span host)
{
    return span_is_like(host, "localhost") || span_is(host, "127.0.0.1") || span_is(host, "0.0.0.0");
}

static int carry_proxy(struct draft *draft, struct model *model, const struct item *item)
{
    struct span path = span_trim(span_of(item->text));
    if (span_starts_like(path, "https://")) {
        error_set(draft->reading.err, EINVAL, "gpudoze speaks plain HTTP to its servers");
        draft_leave_out(draft, model, item);
        return 0;
    }
    path = span_from(path, span_starts_like(path, "http://") ? strlen("http://") : 0);
    const char *address = arena_copy(draft->reading.arena, span_take(&path, '/')), *port = strstr(address, ":${PORT}");
    if (path.size)
        draft_note(draft, model, item, "its path is left out: clients must now begin theirs with /%.*s",
                   SPAN_ARGUMENTS(path));
    if (port && !is_this_machine((struct span){address, (size_t)(port - address)}))
        draft_note(draft, model, item, "its host is left out: the server must listen at ${PORT} on 127.0.0.1");
    bool has_port = strchr(*address == '[' ? strchrnul(address, ']') : address, ':') || has_variable(address);
    model->address = port ? NULL : has_port ? address : draft_print(draft, "%s:80", address);
    return 0;
}

static int carry_check_endpoint(struct draft *draft, struct model *model, const struct item *item)
{
    struct span path = span_trim(span_of(item->text));
    bool whole = span_is(path, "none") || span_starts(path, "/");
    if (!span_is(path, "/health"))
        draft_set(draft, model, item, "ready",
                  TEXT(draft_print(draft, "%s%.*s", whole ? "" : "/", SPAN_ARGUMENTS(path))));
    return 0;
}

static int carry_ttl(struct draft *draft, struct model *model, const struct item *item)
{
    long long seconds;
    if (rule_number(draft, item, &seconds) < 0)
        return -1;
    if (seconds == 0 && item_find(&draft->defaults, "stop_after"))
        draft_set(draft, model, item, "stop_after", TEXT("never"));
    return rule_seconds(draft, model, item, "stop_after");
}

static int carry_concurrency(struct draft *draft, struct model *model, const struct item *item)
{
    long long limit;
    if (rule_number(draft, item, &limit) < 0)
        return -1;
    if (limit > 0)
        draft_set(draft, model, item, "concurrency", PLAIN(item->text));
    return 0;
}

static int carry_response_timeout(struct draft *draft, struct model *model, const struct item *item)
{
    return rule_seconds(draft, model, item, "response_timeout");
}

#define CONNECTIONS "not needed: the gateway looks after its connections to a server"

static const struct rule timeout_rules[] = {
    {"responseHeader", ITEM_SCALAR, .carry = carry_response_timeout},
    {"connect", .instead = CONNECTIONS},
    {"keepalive", .instead = CONNECTIONS},
    {"tlsHandshake", .instead = CONNECTIONS},
    {"expectContinue", .instead = CONNECTIONS},
    {"idleConn", .instead = CONNECTIONS},
    {0},
};

static const struct rule filter_rules[] = {
    {"stripParams", ITEM_SCALAR, .carry = carry_strip_params},
    {"strip_params", ITEM_SCALAR, .carry = carry_strip_params},
    {"setParams", ITEM_MAP, .carry = carry_set_params},
    {"setParamsByID", ITEM_MAP, .carry = carry_params_by_name},
    {0},
};

static const struct rule rules[] = {
    {.key = "macros"},
    {"cmd", ITEM_SCALAR, .carry = carry_command},
    {"cmdStop", ITEM_SCALAR, .carry = carry_command},
    {"env", ITEM_LIST, .carry = carry_env},
    {"proxy", ITEM_SCALAR, .carry = carry_proxy},
    {"checkEndpoint", ITEM_SCALAR, .carry = carry_check_endpoint},
    {"ttl", ITEM_SCALAR, .carry = carry_ttl},
    {"unloadTimeout", ITEM_SCALAR, .carry = carry_unload_timeout},
    {"concurrencyLimit", ITEM_SCALAR, .carry = carry_concurrency},
    {"aliases", ITEM_LIST, .carry = carry_aliases},
    {"useModelName", ITEM_SCALAR, .carry = carry_model_name},
    {"unlisted", ITEM_SCALAR, .carry = carry_unlisted},
    {"name", ITEM_SCALAR, .carry = carry_label},
    {"description", ITEM_SCALAR, .carry = carry_label},
    {"metadata", ITEM_MAP, .carry = carry_metadata},
    {"filters", .within = filter_rules},
    {"timeouts", .within = timeout_rules},
    {"capabilities",
     .instead = "not carried over: put the keys that your clients read, such as context_length, in 'info'"},
    {"compat",
     .instead = "not needed for a silent WebSocket, which keeps nothing awake; otherwise add its path to 'passive'"},
    {"sendLoadingState", .instead = LOADING_STATE},
    {"healthCheckTimeout",
     .instead = "left out, since llama-swap uses only the global one; here 'start_timeout' can be set for each"},
    {0},
};

int model_read(struct draft *draft, struct model *model)
{
    draft->macros.model = model->source->key;
    model->info = model->variants = model->others = EMPTY_MAP;
    if (scope_read(&draft->reading, model->source, &draft->macros.local) < 0 ||
        rules_apply(draft, model, model->source, rules) < 0)
        return -1;
    if (serving_check_name(&draft->reading, model->source, model->source->key) < 0)
        draft_leave_out(draft, model, model->source);
    return 0;
}

static bool mentions(const struct words *words, const char *text)
{
    for (size_t i = 0; i < words->count; i++)
        if (strstr(words->items[i], text))
            return true;
    return false;
}

static void check_command(struct draft *draft, const struct model *model)
{
    const struct words *words = &model->cmd.words;
    const struct item *item = model_item(model, "cmd");
    const char *program = basename(words->items[0]);
    if (!model->address && !mentions(words, "${PORT}") && !mentions(&model->env, "${PORT}"))
        draft_note(draft, model, item, "edit it, so that the server listens on ${PORT}");
    if (!engine_prefix(words) && (strcmp(program, "docker") == 0 || strcmp(program, "podman") == 0 ||
                                  mentions(words, "docker run") || mentions(words, "podman run")))
        draft_note(draft, model, item,
                   "its container can be put to sleep only if cmd begins with 'docker run' or 'podman run'");
}

/* llama-swap lets an alias repeat the model's name, or a name in setParamsByID. */
static struct item other_names(struct draft *draft, const struct model *model)
{
    struct item list = EMPTY_LIST;
    json_auto_t *seen = json_pack("{sb}", model->source->key, true);
    ITEMS_EACH (variant, &model->variants)
        json_object_set_new(seen, variant->key, json_true());
    for (size_t i = 0; i < model->aliases.count; i++) {
        if (!json_object_get(seen, model->aliases.items[i]))
            draft_add(draft, &list, NULL, TEXT(model->aliases.items[i]));
        json_object_set_new(seen, model->aliases.items[i], json_true());
    }
    return list;
}

static void add_if_any(struct draft *draft, struct item *service, const char *key, struct item value)
{
    if (value.count || *value.text)
        draft_add(draft, service, key, value);
}

static struct item service_of(struct draft *draft, const struct model *model)
{
    struct arena *arena = draft->reading.arena;
    struct item service = EMPTY_MAP;
    add_if_any(draft, &service, "cmd", TEXT(model->cmd.words.count ? command_join(&model->cmd, arena) : ""));
    add_if_any(draft, &service, "stop_cmd", TEXT(model->stop.words.count ? command_join(&model->stop, arena) : ""));
    add_if_any(draft, &service, "env", draft_list(draft, &model->env));
    add_if_any(draft, &service, "address", TEXT(model->address ? model->address : ""));
    add_if_any(draft, &service, "start", TEXT(model->at_boot ? "boot" : ""));
    add_if_any(draft, &service, "aliases", other_names(draft, model));
    ITEMS_EACH (other, &model->others)
        draft_add(draft, &service, other->key, *other);
    add_if_any(draft, &service, "variants", model->variants);
    add_if_any(draft, &service, "info", model->info);
    service.key = model->source->key;
    return service;
}

void model_write(struct draft *draft, struct model *model, struct item *services)
{
    if (model->left_out)
        return;
    struct service_settings settings = service_defaults;
    struct item service = service_of(draft, model);
    if (schema_read(&draft->reading, &service, service_keys, &settings) < 0 ||
        service_complete(&draft->reading, &service, &settings) < 0) {
        draft_leave_out(draft, model, model->source);
        return;
    }
    check_command(draft, model);
    draft_add(draft, services, service.key, service);
}
