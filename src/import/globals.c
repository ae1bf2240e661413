#include "import/globals.h"

#include "config/serving.h"
#include "import/patterns.h"
#include "import/rules.h"

/* llama-swap raises a shorter one to this. */
#define SHORTEST_START "15"

#define MOST_PATTERNS 1000

static int carry_health_check_timeout(struct draft *draft, struct model *model, const struct item *item)
{
    long long seconds;
    struct item raised = *item;
    if (rule_number(draft, item, &seconds) < 0)
        return -1;
    if (seconds < strtoll(SHORTEST_START, NULL, 10) && !has_variable(item->text))
        raised.text = SHORTEST_START;
    return rule_seconds(draft, model, &raised, "start_timeout");
}

static int carry_global_ttl(struct draft *draft, struct model *model, const struct item *item)
{
    return rule_seconds(draft, model, item, "stop_after");
}

/* A key that cannot be carried over is an error, since leaving it out might leave the gateway open. */
static int carry_api_keys(struct draft *draft, struct model *model, const struct item *item)
{
    (void)model;
    draft->api_keys = *item;
    return read_api_keys(&draft->reading, item, &(struct words){0});
}

static int carry_preload(struct draft *draft, struct model *model, const struct item *item)
{
    (void)model;
    draft->preload = *item;
    return 0;
}

static int carry_ignored_paths(struct draft *draft, struct model *model, const struct item *item)
{
    struct words patterns = {0};
    if (item->count > MOST_PATTERNS)
        return schema_refuse(&draft->reading, item, "there are more than %d, which is the limit", MOST_PATTERNS);
    ITEMS_EACH (child, item)
        if (child->kind != ITEM_SCALAR || !patterns_from_regex(child->text, draft->reading.arena, &patterns))
            draft_note(draft, model, &(struct item){.line = child->line, .key = item->key},
                       "'%.80s' is left out: add its paths to 'passive', with * for any text", child->text);
    if (patterns.count)
        draft_set(draft, model, item, "passive", draft_list(draft, &patterns));
    return 0;
}

#define BY_MEMORY "not needed: services run together whenever they fit; 'min_stay' keeps one on the GPU for longer"
#define LOGGING "not carried over: the daemon logs to stderr, and 'gpudoze logs' prints a service's output"
#define STATISTICS "not carried over: see 'gpudoze top', /top and /metrics"

static const struct rule startup_rules[] = {{"preload", ITEM_LIST, .carry = carry_preload}, {0}};
static const struct rule hook_rules[] = {{"on_startup", .within = startup_rules}, {0}};
static const struct rule upstream_rules[] = {{"ignorePaths", ITEM_LIST, .carry = carry_ignored_paths}, {0}};
static const struct rule routing_rules[] = {
    {"router", .instead = BY_MEMORY},
    {"scheduler", .instead = "not carried over: services take turns; give an urgent one a shorter 'max_wait'"},
    {0},
};

static const struct rule rules[] = {
    {.key = "models"},
    {.key = "macros"},
    {"healthCheckTimeout", ITEM_SCALAR, .carry = carry_health_check_timeout},
    {"globalTTL", ITEM_SCALAR, .carry = carry_global_ttl},
    {"unloadTimeout", ITEM_SCALAR, .carry = carry_unload_timeout},
    {"apiKeys", ITEM_LIST, .carry = carry_api_keys},
    {"hooks", .within = hook_rules},
    {"upstream", .within = upstream_rules},
    {"routing", .within = routing_rules},
    {"groups", .instead = BY_MEMORY},
    {"matrix", .instead = BY_MEMORY},
    {"profiles", .instead = "not carried over: to point a name at another model, move it in 'aliases' and reload"},
    {"selectors", .instead = "not carried over: give one service the name in 'aliases', and use 'replicas' for load"},
    {"peers", .instead = "not carried over: gpudoze serves one machine; put a proxy in front to join several"},
    {"startPort",
     .instead = "not needed: ${PORT} is a free port at each start; a service's 'listen' gives it a fixed one"},
    {"includeAliasesInList", .instead = "not carried over: /v1/models always lists aliases"},
    {"sendLoadingState", .instead = LOADING_STATE},
    {"logLevel", .instead = LOGGING},
    {"logRequests", .instead = LOGGING},
    {"logTimeFormat", .instead = LOGGING},
    {"logToStdout", .instead = LOGGING},
    {"metricsMaxInMemory", .instead = STATISTICS},
    {"captureBuffer", .instead = STATISTICS},
    {"performance", .instead = STATISTICS},
    {"store", .instead = STATISTICS},
    {"ui", .instead = STATISTICS},
    {0},
};

int globals_read(struct draft *draft, const struct item *root)
{
    /* llama-swap stops whatever is in the way, and waits for 200 from /health. */
    draft_add(draft, &draft->defaults, "may_stop", PLAIN("true"));
    draft_add(draft, &draft->defaults, "ready", TEXT("/health"));
    return scope_read(&draft->reading, root, &draft->macros.global) < 0 ? -1 : rules_apply(draft, NULL, root, rules);
}

void globals_preload(struct draft *draft)
{
    ITEMS_EACH (item, &draft->preload) {
        const char *name = arena_copy(draft->reading.arena, span_trim(span_of(item->text)));
        const json_t *index = json_object_get(draft->names, name);
        if (index)
            draft->models[json_integer_value(index)].at_boot = true;
        else
            draft_note(draft, NULL, &(struct item){.line = item->line, .key = draft->preload.key},
                       "left out, since no model is named '%.60s'", name);
    }
}
